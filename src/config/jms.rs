//! `sys$jms` and `sys$xa`: the listeners for SwiftMQ's JMS clients, their connection factories, and XA.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::address::bare_host;
use super::auth::{AuthSettings, Password};
use super::connection_factory::{ConnectionFactory, FactoryAddress, FactorySettings};
use super::listener::Listener;
use super::reader::Reader;
use super::replica::ReplicaSettings;
use super::tls::{PLAIN_SOCKETS, SocketFactory, TLS_SOCKETS};
use super::topic_matching::TopicMatching;

const DEFAULT_KEEP_ALIVE_MS: i64 = 60_000;
const DEFAULT_MAX_FRAME_BYTES: usize = 128 << 20;
const MIN_FRAME_BYTES: i64 = 64 << 10;

/// What a listener's connections work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JmsOptions {
    pub keep_alive: Option<Duration>,
    /// The limit for one request, which has a whole message or all the sends of a transaction.
    pub max_frame_bytes: usize,
    pub topic_matching: TopicMatching,
    /// Whether a commit fails if its transaction has lost its received messages in a reconnect.
    pub rolls_back_on_reconnect: bool,
}

impl Default for JmsOptions {
    fn default() -> Self {
        let keep_alive = Some(Duration::from_millis(DEFAULT_KEEP_ALIVE_MS as u64));
        Self {
            keep_alive,
            max_frame_bytes: DEFAULT_MAX_FRAME_BYTES,
            topic_matching: TopicMatching::default(),
            rolls_back_on_reconnect: true,
        }
    }
}

/// The parts of a factory's address that the file gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectAddress {
    pub host: Option<String>,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JmsListener {
    pub listener: Listener,
    pub options: JmsOptions,
    pub first: ConnectAddress,
    pub second: ConnectAddress,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JmsSettings {
    pub listeners: Vec<JmsListener>,
    /// By name, each with the name of its listener.
    pub factories: BTreeMap<String, (String, FactorySettings)>,
    /// Whether several connections may use one client id at the same time.
    pub allows_same_client_id: bool,
}

/// Every attribute is read, so that none of them counts as unknown.
fn read_connect_address(
    reader: &Reader<'_>,
    hosts: &[&'static str],
    ports: &[&'static str],
) -> ConnectAddress {
    let hosts = Vec::from_iter(hosts.iter().filter_map(|name| reader.text(name)));
    let ports = Vec::from_iter(ports.iter().filter_map(|name| reader.number(name, -1..=65_535)));
    ConnectAddress {
        host: hosts.iter().map(|host| bare_host(host)).find(|host| !host.is_empty()),
        port: ports.into_iter().find(|port| *port > 0).map(|port| port as u16),
    }
}

impl JmsListener {
    fn read(reader: &Reader<'_>, name: String, auth: &AuthSettings) -> Option<Self> {
        let keep_alive_ms = reader
            .number("keepalive-interval", -1..=i32::MAX.into())
            .unwrap_or(DEFAULT_KEEP_ALIVE_MS);
        let options = JmsOptions {
            keep_alive: (keep_alive_ms > 0).then(|| Duration::from_millis(keep_alive_ms as u64)),
            max_frame_bytes: (reader.number("max-frame-size", MIN_FRAME_BYTES..=i32::MAX.into()))
                .map_or(DEFAULT_MAX_FRAME_BYTES, |bytes| bytes as usize),
            topic_matching: TopicMatching::read(reader),
            rolls_back_on_reconnect: reader.flag("rollback-on-reconnect").unwrap_or(true),
        };
        let first = read_connect_address(reader, &["connectaddress"], &["connectport"]);
        let second = read_connect_address(
            reader,
            &["connectaddress2", "bindaddress2", "hostname2"],
            &["connectport2", "port2"],
        );
        let mut listener = Listener::read(reader, name, None, SocketFactory::Plain)?;
        listener.read_client_settings(reader, auth);
        Some(Self { listener, options, first, second })
    }

    /// The factory's first address is the one that the file names, or else that of this machine. For
    /// a replicated router the second is another instance's, since any instance leads a client to
    /// the leader.
    pub fn factory(
        &self,
        settings: FactorySettings,
        replica: Option<&ReplicaSettings>,
    ) -> ConnectionFactory {
        let Self { listener, options, first, second } = self;
        let is_specific = |host: &String| !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        let instances = || {
            replica
                .into_iter()
                .flat_map(|replica| replica.instances.values())
                .map(|instance| instance.host.clone())
        };
        let machine = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let named = first.host.clone().or(listener.address.clone().filter(is_specific));
        let host = named.or_else(|| instances().next()).unwrap_or_else(machine);
        let port = first.port.unwrap_or(listener.port);
        let other = second.host.clone().or_else(|| instances().find(|other| *other != host));
        let other = other.or_else(|| second.port.map(|_| host.clone()));
        ConnectionFactory {
            listener: listener.name.clone(),
            socket_factory: if listener.tls.is_some() { TLS_SOCKETS } else { PLAIN_SOCKETS }.into(),
            first: FactoryAddress { host, port: port.into() },
            second: other
                .map(|host| FactoryAddress { host, port: second.port.unwrap_or(port).into() }),
            keep_alive_ms: options.keep_alive.map_or(0, |interval| interval.as_millis() as i64),
            settings,
        }
    }
}

impl JmsSettings {
    pub(super) fn read(swiftlet: &Reader<'_>, auth: &AuthSettings) -> Self {
        let mut factories = BTreeMap::new();
        let listeners = swiftlet.list("listeners", "listener", |reader, name| {
            // Not an error, since a file with such a listener was valid while `sys$jms` was unused.
            if SocketFactory::read(reader) == SocketFactory::Tls && reader.elements("tls").next().is_none() {
                reader.likely_mistake(
                    "this listener is not opened, since Martlet cannot read Java's key stores: \
                     add <tls certificate=\"...\" key=\"...\"/> with PEM files",
                );
                reader.ignore_the_rest();
                return None;
            }
            reader.list("connection-factories", "connection-factory", |factory, factory_name| {
                let settings = FactorySettings::read(factory);
                if let Some((other, _)) = factories.insert(factory_name, (name.clone(), settings)) {
                    factory.warn(format!("the listener {other:?} has a factory of this name too, which this one hides"));
                }
                Some(())
            });
            JmsListener::read(reader, name, auth)
        });
        let users = auth.users.values();
        if auth.enabled
            && !listeners.is_empty()
            && !users
                .filter_map(|user| user.password.as_ref())
                .any(|password| matches!(password, Password::Plain(_)))
        {
            swiftlet.warn("no user can log in over SMQP with a password: its login needs a password, and cannot use a password-hash");
        }
        let allows_same_client_id = swiftlet.flag("allow-same-clientid").unwrap_or(false);
        Self { listeners, factories, allows_same_client_id }
    }
}

/// `sys$xa`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct XaSettings {
    /// How long a branch may stay unprepared, unless a client has set a timeout.
    pub default_timeout: Option<Duration>,
}

impl XaSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        let ms = swiftlet.number("default-transaction-timeout", -1..=u32::MAX.into());
        Self { default_timeout: ms.filter(|ms| *ms > 0).map(|ms| Duration::from_millis(ms as u64)) }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn parse(listener: &str, inside: &str, swiftlets: &str) -> (Config, String) {
        let xml = format!(
            "<router name='r'><swiftlet name='sys$jms'><listeners>\
             <listener name='l' port='4001' {listener}>{inside}</listener>\
             </listeners></swiftlet>{swiftlets}</router>"
        );
        let (config, warnings) = Config::parse(xml.as_bytes(), &|_| None).unwrap();
        (config, warnings.to_string())
    }

    #[test]
    fn listeners_factories_xa_and_remote_queues_come_back_from_an_export() {
        let (config, warnings) = parse(
            "bindaddress='127.0.0.1' hostname2='b' port2='9' keepalive-interval='0' max-frame-size='70000'",
            "<connection-factories><connection-factory name='F' jms-client-id='c' reconnect-delay='5' \
             jms-default-delivery-mode='non_persistent'/></connection-factories>",
            "<swiftlet name='sys$xa' default-transaction-timeout='7'/>\
             <swiftlet name='sys$jndi'><remote-queues><remote-queue name='q@s'/></remote-queues></swiftlet>",
        );
        let settings = config.connection_factory("F").unwrap().settings;
        assert_eq!(
            (settings.reconnect_delay_ms, settings.is_persistent, settings.cache_size),
            (5, false, 500)
        );
        let (exported, _) = Config::parse(config.to_xml().unwrap().as_bytes(), &|_| None).unwrap();
        assert_eq!(
            (exported.jms, exported.xa, exported.jndi),
            (config.jms, config.xa, config.jndi)
        );
        assert_eq!(warnings, "");
    }

    #[test]
    fn a_factory_names_its_listeners_address_and_another_instance() {
        let instances = "<swiftlet name='sys$hacontroller' password='p'><instances>\
            <instance name='1' hostname='a' port='1'/><instance name='2' hostname='b' port='1'/>\
            <instance name='3' hostname='c' port='1'/></instances></swiftlet>";
        for (listener, swiftlets, expected) in [
            ("bindaddress='h'", "", "h:4001"),
            ("bindaddress='h' connectaddress='x' connectport='7' connectport2='8'", "", "x:7 x:8"),
            ("bindaddress='0.0.0.0'", instances, "a:4001 b:4001"),
            ("bindaddress='c'", instances, "c:4001 a:4001"),
            ("connectaddress2='y'", instances, "a:4001 y:4001"),
        ] {
            let factory = parse(listener, "", swiftlets).0.connection_factory("l@r").unwrap();
            let addresses = [factory.first].into_iter().chain(factory.second);
            let addresses = Vec::from_iter(addresses.map(|at| format!("{}:{}", at.host, at.port)));
            assert_eq!(addresses.join(" "), expected);
        }
    }

    #[test]
    fn a_listener_that_an_earlier_version_ignored_gets_a_warning_and_no_error() {
        for (listener, inside, warning, is_opened) in [
            ("", "", "OPEN TO THE NETWORK", true),
            ("socketfactory-class='com.swiftmq.net.JSSESocketFactory'", "", "is not opened", false),
            ("keepalive='1'", "", "unknown attribute \"keepalive\"", true),
            ("", "<other/>", "unknown element <other>", true),
        ] {
            let (config, warnings) = parse(listener, inside, "");
            assert!(warnings.contains(warning), "{warnings}");
            assert_eq!(config.jms.listeners.len(), usize::from(is_opened));
        }
    }
}
