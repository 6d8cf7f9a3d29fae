//! A key for each listener of a router.

use super::listener::Listener;
use super::settings::Config;

/// What a listener serves, and its index among its swiftlet's listeners. A reload cannot add,
/// remove or reorder listeners, so a value names the same listener for as long as the router runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Grpc(usize),
    Mqtt(usize),
    Amqp(usize),
    Smqp(usize),
    Admin(usize),
    Routing(usize),
}

impl Service {
    pub fn all(config: &Config) -> impl Iterator<Item = (Self, &Listener)> {
        let kinds: [fn(usize) -> Self; 6] =
            [Self::Grpc, Self::Mqtt, Self::Amqp, Self::Smqp, Self::Admin, Self::Routing];
        kinds.into_iter().flat_map(|kind| {
            (0..).map(kind).map_while(|service| Some((service, service.listener(config)?)))
        })
    }

    pub fn listener(self, config: &Config) -> Option<&Listener> {
        match self {
            Self::Grpc(index) => config.grpc.get(index),
            Self::Mqtt(index) => Some(&config.mqtt.listeners.get(index)?.listener),
            Self::Amqp(index) => Some(&config.amqp.listeners.get(index)?.listener),
            Self::Smqp(index) => Some(&config.jms.listeners.get(index)?.listener),
            Self::Admin(index) => config.admin.listeners.get(index),
            Self::Routing(index) => Some(&config.routing.listeners.get(index)?.listener),
        }
    }

    /// The kind and the name of the listener. Unlike the index, it is the same on every instance
    /// whose file has that listener.
    pub fn label(self, config: &Config) -> String {
        let name = self.listener(config).map_or("", |listener| &listener.name);
        format!("{} {name}", self.name(config).trim_end_matches("-tls"))
    }

    /// The kind of listener, such as `grpc` or `mqtt-websocket-tls`.
    pub fn name(self, config: &Config) -> String {
        let protocol = match self {
            Self::Grpc(_) => "grpc",
            Self::Mqtt(index)
                if config.mqtt.listeners.get(index).is_some_and(|mqtt| mqtt.websocket) =>
            {
                "mqtt-websocket"
            }
            Self::Mqtt(_) => "mqtt",
            Self::Amqp(_) => "amqp",
            Self::Smqp(_) => "smqp",
            Self::Admin(_) => "admin",
            Self::Routing(_) => "routing",
        };
        let has_tls = self.listener(config).is_some_and(|listener| listener.tls.is_some());
        format!("{protocol}{}", if has_tls { "-tls" } else { "" })
    }
}
