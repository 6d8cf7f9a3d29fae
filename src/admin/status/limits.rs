//! Lists every limit of the router with how much of it is used, for the status, its warnings and
//! the metrics.

use std::sync::Arc;

use crate::admin::api;
use crate::admin::handles::Current;
use crate::admin::settings::Settings;
use crate::broker::{Logins, Queues, RetainedValues};
use crate::passwords::MAX_WAITING;
use crate::store::Store;
use crate::transport::listen::Descriptors;

/// A limit, and what to tell an operator while it is reached.
pub struct LimitReport {
    pub limit: api::Limit,
    pub warning: String,
}

fn report(limit: api::Limit, warning: impl Into<String>) -> LimitReport {
    LimitReport { limit, warning: warning.into() }
}

fn limit(name: &str, used: u64, max: u64) -> api::Limit {
    let (name, is_reached) = (name.into(), used >= max);
    api::Limit { name, used: Some(used), max: Some(max), is_reached, ..Default::default() }
}

/// One report for all queues that are at `max-messages`. A queue under DiscardOldMessages stays at
/// its limit by design, and counts too.
fn full_queues((count, example): &(usize, Option<String>)) -> LimitReport {
    let (count, first) = (*count as u64, example.as_deref().map(crate::text::excerpt));
    let others = count.saturating_sub(1);
    let which = match (&first, others) {
        (Some(name), 1..) => format!("the queue {name:?} and {others} more are"),
        (name, _) => format!("the queue {:?} is", name.as_deref().unwrap_or_default()),
    };
    let limit = api::Limit { max: None, ..limit("queue-depth", count, 1) };
    report(limit, format!("{which} at max-messages: messages are refused or dropped"))
}

/// Measures the router against its limits.
pub struct Limits {
    pub current: Current,
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    pub queues: Arc<Queues>,
    pub retained: Arc<RetainedValues>,
    pub logins: Arc<Logins>,
}

impl Limits {
    /// `full` is how many queues are at `max-messages`, and the name of one.
    pub fn all(&self, full: &(usize, Option<String>)) -> Vec<LimitReport> {
        let mut limits = self.on_storage();
        limits.extend(self.on_connections());
        limits.push(full_queues(full));
        limits
    }

    fn on_storage(&self) -> Vec<LimitReport> {
        let config = self.current.config();
        let memory = limit(
            "memory-budget",
            self.queues.memory_used_bytes(),
            config.queues.memory_budget_bytes,
        );
        let is_disk_full = !self.store.has_room();
        let disk = api::Limit {
            name: "disk-floor".into(),
            is_reached: is_disk_full,
            ..Default::default()
        };
        let (usage, max) = (self.retained.usage(), config.mqtt.max_retained_bytes);
        // A limit of 0 switches retaining off. That is worth a warning only once a client has tried
        // to retain a value.
        let retained = api::Limit {
            refused: Some(usage.refused),
            is_reached: usage.bytes >= max && (max > 0 || usage.refused > 0),
            ..limit("retained", usage.bytes, max)
        };
        vec![
            report(memory, "the memory budget is spent: flow control starts at once"),
            report(
                disk,
                "the disk is below its free-space floor: persistent messages are refused, and scheduled ones wait",
            ),
            report(retained, "retained values have reached max-retained-mb: new ones are refused"),
        ]
    }

    fn on_connections(&self) -> Vec<LimitReport> {
        let (config, listeners) = (self.current.config(), self.settings.listeners());
        let Descriptors { open, ceiling, is_reached } = Descriptors::now();
        let refused =
            Some(listeners.values().map(|occupancy| occupancy.refused_for_descriptors()).sum());
        let checker = self.logins.password_checker();
        let logins = limit("waiting-logins", checker.waiting() as u64, MAX_WAITING as u64);
        let mut limits = vec![
            report(
                api::Limit { used: open, is_reached, refused, ..limit("descriptors", 0, ceiling) },
                "the file descriptors for clients are used up: further clients are refused; \
                 raise `ulimit -n` or LimitNOFILE",
            ),
            report(
                api::Limit { refused: Some(checker.refused()), ..logins },
                "too many logins wait for their passwords to be checked: further ones are refused",
            ),
        ];
        let mut add = |name, kind, of: String, used: usize, max: usize, refused| {
            let text = format!(
                "the {kind} {of:?} has its max-connections of {max}: further ones are refused"
            );
            let limit = limit(name, used as u64, max as u64);
            limits.push(report(api::Limit { of: Some(of), refused, ..limit }, text));
        };
        for (service, occupancy) in listeners {
            if let Some(max) =
                service.listener(&config).and_then(|listener| listener.max_connections)
            {
                let (label, refused) =
                    (service.label(&config), occupancy.refused_at_max_connections());
                add(
                    "listener-connections",
                    "listener",
                    label,
                    occupancy.connections(),
                    max,
                    Some(refused),
                );
            }
        }
        // A user who may only read the metrics has a limit of 0, which would always show as
        // reached. So users with no connections are left out.
        let mut users = self.logins.connections_by_user();
        users.retain(|(_, connections)| *connections > 0);
        users.sort();
        for (user, connections) in users {
            if let Some(max) = config.auth.max_connections(&user) {
                add("user-connections", "user", user.into(), connections, max, None);
            }
        }
        limits
    }
}
