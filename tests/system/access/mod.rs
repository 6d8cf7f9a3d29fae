//! Users, TLS, IBM MQ's topic tree and Amlen's policies. Each user's password is its name and `-pw`.

mod amlen;
mod external;
mod ibm;
mod login;
mod ownership;
mod prepared_sessions;
mod scripts;
pub mod tls;

use crate::harness::{Finished, Node, Process, swiftlet};
use crate::mqtt::raw::{self, CONNACK, PUBACK, Raw, packet, text};

const NOT_AUTHORIZED: u8 = 0x87;

/// With authentication on, MQTT, and commands that run as the administrator `root`.
fn secured(name: &str, attributes: &str, users: &[(&str, &str)], more: &str) -> Node {
    let user = |(name, group): &(&str, &str)| {
        format!("<user name='{name}' group='{group}' password='{name}-pw'/>")
    };
    let users: String = users.iter().chain(&[("root", "mqm")]).map(user).collect();
    let mut node = Node::new(name).with_mqtt("");
    node.swiftlets += &swiftlet(
        "authentication",
        &format!("authentication-enabled='true' {attributes}"),
        &format!("<users>{users}</users>{more}"),
    );
    node.environment =
        vec![("MARTLET_USER", "root".into()), ("MARTLET_PASSWORD", "root-pw".into())];
    node
}

/// `flags` are those of the will and Clean Start.
fn connect_packet(
    user: &str,
    password: &str,
    id: &str,
    properties: &[u8],
    (flags, will): (u8, &[u8]),
) -> Vec<u8> {
    packet(
        0x10,
        &[
            &text("MQTT"),
            &[5, 0xc0 | flags, 0, 0, properties.len() as u8],
            properties,
            &text(id),
            will,
            &text(user),
            &text(password),
        ],
    )
}

impl Node {
    fn spawn_as(&self, user: &str, command: &str) -> Process {
        let command = format!("{command} --user {user} --password {user}-pw");
        self.spawn(&command.split(' ').collect::<Vec<_>>(), "")
    }

    fn run_as(&self, user: &str, command: &str) -> Finished {
        self.spawn_as(user, command).finish()
    }

    fn mqsc(&self, script: &str) -> String {
        self.spawn(&["mqsc"], script).finish().success()
    }

    /// The connection, or the CONNACK's code.
    fn greet(&self, connect: &[u8]) -> Result<Raw, u8> {
        let mut raw = Raw::dial(&self.host).unwrap();
        raw.send(connect);
        let connack = raw.expect(CONNACK);
        raw.session_present = connack.body[0] == 1;
        if connack.body[1] == 0 { Ok(raw) } else { Err(connack.body[1]) }
    }

    fn mqtt_as(&self, user: &str, id: &str, properties: &[u8]) -> Result<Raw, u8> {
        self.greet(&connect_packet(user, &format!("{user}-pw"), id, properties, (0, &[])))
    }

    /// Whether `pub` or `sub` on a slashed topic succeeds, which gRPC and MQTT must agree on.
    #[track_caller]
    fn lets(&self, user: &str, action: &str, topic: &str) -> bool {
        let dotted = topic.replace('/', ".");
        let command = if action == "pub" {
            format!("pub {dotted} hello")
        } else {
            format!("sub {dotted} --count 0")
        };
        let grpc = self.run_as(user, &command);
        let mqtt = self
            .mqtt_as(user, user, &[])
            .map(|mut raw| if action == "pub" { raw.offer(topic) } else { raw.ask_for(topic, 0) });
        let (Ok(code) | Err(code)) = mqtt;
        match grpc.status.success() {
            true => assert_eq!(code, 0),
            false => assert!(
                code == NOT_AUTHORIZED && grpc.err.trim_end().ends_with("not authorized (2035)"),
                "{code} {grpc:?}"
            ),
        }
        code == 0
    }
}

impl Raw {
    /// The PUBACK's code.
    fn offer(&mut self, topic: &str) -> u8 {
        self.send(&raw::publish(2, topic, 1, topic));
        self.expect(PUBACK).body.get(2).copied().unwrap_or(0)
    }

    /// The SUBACK's code.
    fn ask_for(&mut self, filter: &str, qos: u8) -> u8 {
        self.send(&packet(0x82, &[&[0, 1, 0], &text(filter), &[qos]]));
        self.expect(9).body[3]
    }
}
