//! All of a router's settings in one value.

use super::admin::AdminSettings;
use super::amqp::AmqpSettings;
use super::auth::AuthSettings;
use super::connection_factory::{ConnectionFactory, FactorySettings};
use super::diagnostic::Diagnostic;
use super::jms::{JmsSettings, XaSettings};
use super::jndi::JndiSettings;
use super::listener::Listener;
use super::mqtt::MqttSettings;
use super::policy::Protocol;
use super::queues::QueueSettings;
use super::replica::ReplicaSettings;
use super::routing::RoutingSettings;
use super::schedule::SchedulerSettings;
use super::store::StoreSettings;
use super::topics::TopicSettings;
use crate::names::RouterName;

/// A router's checked settings, with a field for each swiftlet. A reload replaces the whole value.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub name: RouterName,
    pub store: StoreSettings,
    pub topics: TopicSettings,
    pub queues: QueueSettings,
    pub routing: RoutingSettings,
    pub grpc: Vec<Listener>,
    pub mqtt: MqttSettings,
    pub amqp: AmqpSettings,
    pub jms: JmsSettings,
    pub xa: XaSettings,
    pub admin: AdminSettings,
    pub auth: AuthSettings,
    /// `None` for a router that is not replicated.
    pub replica: Option<ReplicaSettings>,
    pub jndi: JndiSettings,
    pub scheduler: SchedulerSettings,
    /// The warnings about settings that do not do what they seem to.
    pub likely_mistakes: Vec<Diagnostic>,
}

impl Config {
    /// The listeners of every protocol for clients.
    pub fn client_listeners(&self) -> impl Iterator<Item = (Protocol, &Listener)> {
        let mqtt = self.mqtt.listeners.iter().map(|mqtt| (Protocol::Mqtt, &mqtt.listener));
        let amqp = self.amqp.listeners.iter().map(|amqp| (Protocol::Amqp, &amqp.listener));
        let jms = self.jms.listeners.iter().map(|jms| (Protocol::Smqp, &jms.listener));
        self.grpc
            .iter()
            .map(|listener| (Protocol::Grpc, listener))
            .chain(mqtt)
            .chain(amqp)
            .chain(jms)
    }

    /// A factory of the file or, as `listener@router`, a listener's factory with the defaults.
    pub fn connection_factory(&self, name: &str) -> Option<ConnectionFactory> {
        let (listener, settings) = match self.jms.factories.get(name) {
            Some((listener, settings)) => (listener.as_str(), settings.clone()),
            None => (
                name.strip_suffix(self.name.as_str())?.strip_suffix('@')?,
                FactorySettings::default(),
            ),
        };
        let listener = self.jms.listeners.iter().find(|jms| jms.listener.name == listener)?;
        Some(listener.factory(settings, self.replica.as_ref()))
    }

    pub fn connection_factories(&self) -> impl Iterator<Item = (String, ConnectionFactory)> {
        let of_listeners =
            self.jms.listeners.iter().map(|jms| format!("{}@{}", jms.listener.name, self.name));
        let names = self.jms.factories.keys().cloned().chain(of_listeners);
        names.filter_map(|name| Some((name.clone(), self.connection_factory(&name)?)))
    }
}
