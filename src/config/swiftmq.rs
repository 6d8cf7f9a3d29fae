//! The names that SwiftMQ has and Martlet does not read. Such a name is reported as unused, whereas
//! a name that neither knows is an error.

/// The swiftlets that Martlet ignores. Their contents are not checked.
pub const UNUSED_SWIFTLETS: &[&str] = &[
    "sys$accounting",
    "sys$deploy",
    "sys$filecache",
    "sys$jac",
    "sys$log",
    "sys$monitor",
    "sys$net",
    "sys$streams",
    "sys$threadpool",
    "sys$timer",
    "sys$trace",
];

const LINK_TUNING: &str = "use-tcp-no-delay inbound-transaction-size inbound-window-size \
    router-input-buffer-size router-input-extend-size router-output-buffer-size \
    router-output-extend-size use-xa";
const BUFFER_TUNING: &str = "router-input-buffer-size router-input-extend-size router-output-buffer-size router-output-extend-size";
const QUEUE_TUNING: &str = "cache-size cache-size-bytes-kb cleanup-interval \
    duplicate-detection-enabled duplicate-detection-backlog-size \
    monitor-alert-threshold";

/// The path of an element, and unused attributes that it can have. Every step of a path counts as a
/// known element.
const NAMES: &[(&str, &str)] = &[
    ("", "kernelpath release startorder use-smart-tree memory-collect-interval"),
    ("sys$topicmanager/usage/durables/durables", "boundto"),
    ("sys$topicmanager/usage/subscriber/subscriber", "clientid topic selector nolocal boundto"),
    ("sys$topicmanager/usage/subscriber-remote/router/topics/topic", ""),
    (
        "sys$routing",
        "reject-disconnect-delay stage-valid-timeout roundrobin-enabled inbound-flow-control-enabled",
    ),
    ("sys$routing/static-routes/static-route", ""),
    ("sys$routing/listeners/listener", "keepalive-interval"),
    ("sys$routing/listeners/listener", LINK_TUNING),
    ("sys$routing/connectors/connector", LINK_TUNING),
    (
        "sys$authentication/resource-limit-groups/resource-limit-group",
        "max-tempqueues max-sessions max-producers max-consumers",
    ),
    (
        "sys$queuemanager",
        "collect-interval cluster-metric-interval max-flowcontrol-delay log-expired-messages",
    ),
    (
        "sys$queuemanager",
        "log-duplicate-messages deliver-expired-messages cluster-topic multi-queue-transaction-global-lock",
    ),
    ("sys$queuemanager/queue-controllers/queue-controller", QUEUE_TUNING),
    (
        "sys$queuemanager/clustered-queues/clustered-queue",
        "message-group-expiration message-group-expiration-cleanup-interval",
    ),
    ("sys$queuemanager/queues/queue", QUEUE_TUNING),
    (
        "sys$jndi/jndi-replications/jndi-replication",
        "enabled keepalive-interval keepalive-lookup-name destination-context name-prefix",
    ),
    (
        "sys$jndi/jndi-replications/jndi-replication/environment-properties/environment-property",
        "value",
    ),
    ("sys$jms", "max-connections consumer-cache-low-water-mark crfactory-class collect-interval"),
    ("sys$jms/listeners/listener", "use-tcp-no-delay"),
    ("sys$jms/listeners/listener", BUFFER_TUNING),
    (
        "sys$jms/intravm-connection-factories/intravm-connection-factory",
        "smqp-producer-reply-interval smqp-consumer-cache-size smqp-consumer-cache-size-kb \
         jms-client-id jms-default-delivery-mode jms-default-message-priority \
         jms-default-message-ttl jms-default-message-id-enabled \
         jms-default-message-timestamp-enabled thread-context-classloader-for-getobject",
    ),
    ("sys$xa", "scan-interval"),
    ("sys$scheduler/schedules/schedule", "max-runtime"),
    ("sys$amqp", "collect-interval"),
    (
        "sys$amqp/declarations/transformer/default-inbound-transformers/default-inbound-transformer",
        "class-name",
    ),
    (
        "sys$amqp/declarations/transformer/default-inbound-transformers/default-inbound-transformer/properties/property",
        "value",
    ),
    (
        "sys$amqp/declarations/transformer/default-outbound-transformers/default-outbound-transformer",
        "class-name",
    ),
    (
        "sys$amqp/declarations/transformer/default-outbound-transformers/default-outbound-transformer/properties/property",
        "value",
    ),
    (
        "sys$amqp/declarations/transformer/destination-transformers/destination-transformer/inbound-transformers/inbound-transformer",
        "class-name",
    ),
    (
        "sys$amqp/declarations/transformer/destination-transformers/destination-transformer/inbound-transformers/inbound-transformer/properties/property",
        "value",
    ),
    (
        "sys$amqp/declarations/transformer/destination-transformers/destination-transformer/outbound-transformers/outbound-transformer",
        "class-name",
    ),
    (
        "sys$amqp/declarations/transformer/destination-transformers/destination-transformer/outbound-transformers/outbound-transformer/properties/property",
        "value",
    ),
    (
        "sys$amqp/declarations/connection-templates/connection-template",
        "use-tcp-no-delay outgoing-window-size reject-disconnect-delay",
    ),
    ("sys$amqp/declarations/connection-templates/connection-template", BUFFER_TUNING),
    ("sys$mqtt", "collect-interval"),
    (
        "sys$mqtt/declarations/connection-templates/connection-template",
        "use-tcp-no-delay idle-timeout reject-disconnect-delay",
    ),
    ("sys$mqtt/declarations/connection-templates/connection-template", BUFFER_TUNING),
    ("sys$store/backup", "path keep-generations"),
    (
        "sys$store/database",
        "initial-db-size-pages size-collect-interval page-size-current page-size-recommended page-size-max",
    ),
    ("sys$store/database", "perform-compact-on-startup perform-resize-on-startup"),
    ("sys$store/cache", "min-size max-size"),
    ("sys$store/transaction-log", "path checkpoint-size"),
    ("sys$store/swap", "path roll-over-size"),
    ("sys$store/durable-subscriber", "path"),
    ("sys$mgmt", "admintool-connect-logging-enabled password flush-interval"),
    ("sys$mgmt/jmx", "enabled groupable-objectnames"),
    ("sys$mgmt/jmx/mbean-server", "usage-option server-name"),
    ("sys$mgmt/message-interface", "enabled request-queue-name"),
    (
        "sys$mgmt/roles/role/context-filters/context-filter",
        "type cli-context-predicate read-only granted-commands",
    ),
];

/// Whether an unknown name at `path` is only a warning. Version 0.1.0 did not look into these two
/// swiftlets, and a file that it accepted must still start a router.
pub fn tolerates_unknown_names(path: &str) -> bool {
    matches!(path.split('/').next(), Some("sys$jms" | "sys$xa"))
}

/// SwiftMQ's attributes of the element at `path`.
pub fn attributes(path: &str) -> impl Iterator<Item = &'static str> {
    let rows = NAMES.iter().filter(move |(row_path, _)| *row_path == path);
    rows.flat_map(|(_, names)| names.split_whitespace()).chain(["name"])
}

/// The tags of SwiftMQ's children of the element at `path`.
pub fn children(path: &str) -> impl Iterator<Item = &'static str> {
    NAMES.iter().filter_map(move |(row_path, _)| {
        row_path.strip_prefix(path)?.strip_prefix('/')?.split('/').next()
    })
}
