//! Any instance serves as the way in, and only those that prove themselves are instances.

use super::*;
use crate::access::tls::Authority;
use crate::mqtt::raw::{PUBLISH, Raw};

#[test]
fn a_follower_passes_on_grpc_mqtt_admin_and_links() {
    let group = Group::three(|| Node::new("r").with_mqtt(""));
    let follower = &group.nodes[group.follower()];
    let mut subscriber = Raw::connect(follower, "s", &[]).subscribed("t", 0);
    let large = "x".repeat(3 << 20);
    follower.publish("t", &large);
    assert!(subscriber.expect(PUBLISH).payload() == large);
    let edge = Node::new("edge").dialling(follower).started();
    edge.reaches(follower);
    follower.reaches(&edge);
}

#[test]
fn the_leader_learns_a_clients_certificate_and_address_from_a_follower() {
    let authority = Authority::new();
    let users = "<users><user name='root' group='admin'/><user name='till'/>\
        <user name='far'><host-access-list><host-access-entry name='192.0.2.%'/></host-access-list></user>\
        <user name='near'><host-access-list><host-access-entry name='127.0.0.1'/></host-access-list></user></users>\
        <groups><group name='public'><topic-grants><topic-grant name='t'/></topic-grants></group></groups>";
    for user in ["root", "till", "far", "near", "unlisted"] {
        authority.issue(user, "unused", "");
    }
    let node = |_| {
        let mut node = Node::new("r");
        node.tls = authority.issue(&node.host, &node.host, "");
        node.swiftlets += &swiftlet("authentication", "authentication-enabled='true'", users);
        let files = [
            ("MARTLET_TLS_CA", "ca.pem"),
            ("MARTLET_TLS_CERT", "root.pem"),
            ("MARTLET_TLS_KEY", "root.key"),
        ];
        node.environment = files.map(|(name, file)| (name, authority.path(file))).into();
        node
    };
    let group = Group::of([0; 3].map(node), "", &authority.issue("r", "unused", "")).started();
    let follower = &group.nodes[group.follower()];
    let publish_as = |user| follower.sh(&format!("pub t x {}", authority.flags(user)));
    ["till", "near"].into_iter().for_each(|user| _ = publish_as(user).success());
    ["far", "unlisted"]
        .into_iter()
        .for_each(|user| publish_as(user).fails_with("not authorized (2035)"));
}

#[test]
fn an_instance_with_another_password_or_certificate_is_kept_out() {
    let authority = Authority::new();
    // Another instance's, since one that fits nobody in the file does not let it start.
    let (own, foreign) = (authority.issue("r", "unused", ""), authority.issue("1", "unused", ""));
    let mut group = Group::of([0; 3].map(|_| Node::new("r")), "password='secret'", &own).started();
    let swiftlets = group.nodes[2].swiftlets.clone();
    for (from, to, cause) in [
        ("secret", "guess", "the passwords differ"),
        (&own, &foreign, "neither in its name nor in its router's"),
    ] {
        group.nodes[2].kill();
        group.nodes[2].swiftlets = swiftlets.replace(from, to);
        group.nodes[2].start();
        group.nodes[2].process().wait_for_log(cause);
        group.settle(0, 2);
        assert_eq!(named(&group.listing(0)["instances"], "2")["reachable"], false);
    }
}

#[test]
fn a_file_that_differs_is_flagged_until_one_reload_brings_all_into_line() {
    let mut group = Group::three(|| Node::new("r"));
    group.lead(0);
    group.nodes[0].topics.1 = durables(&["t"]);
    group.nodes[0].reload();
    let differing = |group: &Group| {
        group.nodes[0]
            .sh("status")
            .success()
            .matches("its file differs from the leader's in sys$topicmanager")
            .count()
    };
    eventually("both were flagged", || differing(&group) == 2);
    for node in &mut group.nodes {
        node.topics.1 = durables(&["t"]);
        node.file();
    }
    group.nodes[1].reload();
    eventually("none was flagged", || differing(&group) == 0);
}

#[test]
fn a_clients_certificate_makes_nobody_an_instance() {
    let authority = Authority::new();
    let group = Group::of([Node::new("r")], "", &authority.issue("r", "unused", "")).started();
    let mut intruder = Node::new("r");
    let hosts = [group.nodes[0].host.clone(), intruder.host.clone()];
    intruder.swiftlets += &controller(2, "", &authority.issue("1", "unused", ""), |index| {
        (hosts[index].clone(), PORT)
    });
    intruder.instance = Some("1".into());
    intruder.started().process().wait_for_log("no such instance is known");
}
