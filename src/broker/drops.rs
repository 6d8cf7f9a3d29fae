//! Every copy that a queue was to get and that no consumer acknowledged is counted here.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// Why a copy left its queue, or never entered it, without being acknowledged. `docs/guarantees.md`
/// explains each to operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    Expired,
    /// The queue met a slow-subscriber condition.
    SlowSubscriber,
    /// The queue had `max-messages`, and the message could not be refused.
    QueueFull,
    /// Moved to `routerdlq`, or put there instead.
    DeadLettered,
    /// A non-durable's queue was full with no flow control to hold the publisher back.
    Overflow,
    /// Non-persistent, with no room to spool it.
    DiskFull,
    /// Still in a queue when that was deleted.
    QueueDeleted,
    /// Non-persistent and spooled when the router restarted.
    Restart,
    /// Non-persistent and unacknowledged when the other router restarted. It may have arrived.
    InDoubt,
    /// QoS 0, for a session with no connection.
    Offline,
    /// Its client has unsubscribed since, or takes no packet so large.
    Undeliverable,
    /// Refused, with no way to tell its publisher.
    Refused,
    /// Its subscriber may not read its topic.
    NotAuthorized,
    /// Among the oldest in a queue that reached a policy's `MaxMessages`.
    DiscardedOld,
    /// An administrator discarded it.
    Purged,
    /// A consumer rejected it, in a queue that has no dead letters.
    Rejected,
    /// Non-persistent, from another router, and for a queue that does not exist.
    NoSuchQueue,
    /// Its id was accepted within the `duplicate-window` of its queue or its root topic.
    Duplicate,
    /// QoS 0, for a client that has stopped reading and would hold the publisher back.
    Frozen,
}

impl DropReason {
    const ALL: [(Self, &str); 19] = [
        (Self::Expired, "expired"),
        (Self::SlowSubscriber, "slow-subscriber"),
        (Self::QueueFull, "queue-full"),
        (Self::DeadLettered, "dead-lettered"),
        (Self::Overflow, "overflow"),
        (Self::DiskFull, "disk-full"),
        (Self::QueueDeleted, "queue-deleted"),
        (Self::Restart, "restart"),
        (Self::InDoubt, "in-doubt"),
        (Self::Offline, "offline"),
        (Self::Undeliverable, "undeliverable"),
        (Self::Refused, "refused"),
        (Self::NotAuthorized, "not-authorized"),
        (Self::DiscardedOld, "discarded-old"),
        (Self::Purged, "purged"),
        (Self::Rejected, "rejected"),
        (Self::NoSuchQueue, "no-such-queue"),
        (Self::Duplicate, "duplicate"),
        (Self::Frozen, "frozen"),
    ];

    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::ALL.into_iter().map(|(_, name)| name)
    }
}

impl std::fmt::Display for DropReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Self::ALL[*self as usize].1)
    }
}

/// The dropped copies since the router started, by reason. Most queues never drop one, so the
/// counters are allocated on first use.
#[derive(Debug, Default)]
pub struct Drops(OnceLock<Box<[AtomicU64; DropReason::ALL.len()]>>);

impl Drops {
    /// Counts drops, and returns whether they are the first for this reason.
    pub fn add(&self, reason: DropReason, count: u64) -> bool {
        count > 0
            && self.0.get_or_init(Box::default)[reason as usize].fetch_add(count, Ordering::Relaxed)
                == 0
    }

    pub fn get(&self, reason: DropReason) -> u64 {
        self.0.get().map_or(0, |counts| counts[reason as usize].load(Ordering::Relaxed))
    }

    /// The counts that are not 0, by the reason's name.
    pub fn by_name(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        let counts = DropReason::ALL.into_iter().map(|(reason, name)| (name, self.get(reason)));
        counts.filter(|(_, count)| *count > 0)
    }
}
