//! Reads `routerconfig.xml` into a typed [`Config`], with diagnostics, and writes it back.
//!
//! The format is SwiftMQ's: a `<router>` holds one `<swiftlet>` for each subsystem. Every name in a
//! file is read, reported as unused, or refused. There is no schema: a `Reader` notes which names
//! the code asks for, and reports all the others.
//!
//! | Swiftlet | File | With |
//! |---|---|---|
//! | `sys$queuemanager` | `queues` | `delivery`, `composite`, `clustered`, `queue_name` |
//! | `sys$topicmanager` | `topics` | `topic_attributes`, `policy/` |
//! | `sys$authentication` | `auth` | `hosts`, `secret`, `role`, `tokens`, `ldap` |
//! | `sys$grpc`, `sys$mqtt`, `sys$amqp` | `listener`, `mqtt`, `amqp` | `connection_templates`, `tls` |
//! | `sys$mgmt` | `admin` | |
//! | `sys$routing` | `routing` | |
//! | `sys$hacontroller` | `replica` | |
//! | `sys$store` | `store` | |
//! | `sys$jms`, `sys$xa` | `jms` | `connection_factory` |
//! | `sys$jndi` | `jndi` | |
//! | `sys$scheduler` | `schedule` | `calendar`, `time_expression` |
//!
//! | Job | Files |
//! |---|---|
//! | Loading, in this order | `source`, `document`, `overlay`, `swiftlets`, then the files above |
//! | Reading one element | `reader`, `address`, `diagnostic`, `syntax_advice`, `swiftmq` |
//! | The result | `settings`, `service` |
//! | Checks across swiftlets or files | `certificates`, `router_names`, `network_check` |
//! | Reloading and exporting | `reload`, `export/` |
//!
//! # Adding a setting
//!
//! 1. **Read it.** Add a field to the struct in the swiftlet's file, and fill it in that struct's
//!    `read` with `Reader::number`, `flag`, `choice`, `text` or `parsed`. Asking for a name is what
//!    makes it valid, so ask before any `?` or early return. If `swiftmq.rs` lists the name as
//!    unused, take it out there.
//! 2. **Give the default** in the same place, with `unwrap_or`.
//! 3. **Export it** in the swiftlet's file under `export/`. The compiler does not notice an
//!    omission, which would drop the setting from the export and from the fingerprints by which
//!    instances compare their files.
//! 4. **Decide about reloading.** A reload hands the new `Config` to `Broker::configure`, so code
//!    that reads the current `Config` needs nothing more. If the setting is read only at start,
//!    add it to `reload.rs`, so that a reload says that a restart is needed.
//! 5. **Test it** in `tests.rs`: the default, a bad value, and that `to_xml` reads back the same.
//! 6. **Document it** in the swiftlet's table in `docs/configuration.md`.
//!
//! `CONTRIBUTING.md` has the further steps for an attribute of a queue.

mod address;
mod admin;
mod amqp;
mod auth;
mod calendar;
mod certificates;
mod clustered;
mod composite;
mod connection_factory;
mod connection_templates;
mod delivery;
#[cfg(test)]
mod delivery_tests;
mod diagnostic;
mod document;
mod export;
mod hosts;
mod jms;
mod jndi;
mod job;
mod ldap;
mod listener;
#[cfg(test)]
mod login_tests;
mod mqtt;
mod network_check;
mod overlay;
mod policy;
mod queue_name;
mod queues;
mod reader;
mod reload;
mod replica;
mod role;
mod router_names;
mod routing;
mod schedule;
mod secret;
mod service;
mod settings;
mod source;
mod store;
mod swiftlets;
mod swiftmq;
mod syntax_advice;
#[cfg(test)]
mod tests;
mod time_expression;
mod tls;
mod tokens;
mod topic_attributes;
mod topic_matching;
mod topics;

pub use address::{check_host, host_and_port};
pub use admin::AdminSettings;
pub use amqp::{AmqpListener, AmqpSettings, AmqpTemplate};
pub use auth::{
    ANONYMOUS, AuthSettings, PUBLIC, Password, QueueGrant, TopicGrant, User, check_entity_name,
};
pub use clustered::ClusteredQueue;
pub use composite::{CompositeBinding, CompositeQueue};
pub use connection_factory::ConnectionFactory;
pub use delivery::{
    BackOff, BadDeliveryValue, ConsumerMode, DeliveryAttributes, DeliverySettings,
    QueuePersistence, parse_milliseconds,
};
pub use diagnostic::{Diagnostic, Diagnostics, Location, Severity};
pub use document::Element;
pub use hosts::HostList;
pub use jms::{JmsListener, JmsOptions, JmsSettings};
pub use job::{BackupSettings, DeleteDurables, Job};
pub use ldap::{LdapSearch, LdapSettings, LdapUrl};
pub use listener::Listener;
pub use mqtt::{MqttListener, MqttSettings};
pub use network_check::check_network;
pub use policy::{NameFilter, POLICY_PROPERTIES, PolicyError, Protocol, TopicPolicy, Variables};
pub use queue_name::check_queue_name;
pub use queues::{DeclaredQueue, FlowStart, QueueAttributes, QueueController, QueueSettings};
pub use reader::Environment;
pub use replica::{MAX_INSTANCES, ReplicaSettings, check_instance_name};
pub use role::{ADMINISTRATORS, Role};
pub use routing::{
    Connector, RouteFilter, RoutingListener, RoutingSettings, StaticRoute, check_cluster_name,
};
pub use schedule::{Schedule, SchedulerSettings};
pub use secret::Secret;
pub use service::Service;
pub use settings::Config;
pub use source::Source;
pub use store::StoreSettings;
pub use time_expression::{TimeExpression, TimeExpressionError};
pub use tokens::{KeySource, TokenIssuer};
pub use topic_attributes::{
    AttributeError, BASE_TOPIC, TOPIC_ATTRIBUTES, TopicAttribute, TopicAttributes,
    check_object_name,
};
pub use topic_matching::TopicMatching;
pub use topics::{
    AnnounceFilter, DeclaredDurable, DeclaredTopic, MAX_TRANSFER_BYTES, PersistenceMode,
    RootFilter, SlowCondition, StaticSubscription, SubscriptionType, TopicSettings,
};
