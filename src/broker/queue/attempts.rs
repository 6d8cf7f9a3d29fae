//! How often a message has been delivered, and how those deliveries ended.

/// The counts of one message's deliveries. `failures.rs` says how each is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempts {
    /// How often the message has been delivered, or may have been. Consumers are told this.
    pub deliveries: u32,
    /// The deliveries that are known to have failed.
    pub failed: u32,
    /// The deliveries to a consumer that was lost while it held other messages too.
    pub suspected: u32,
}

impl Attempts {
    pub const NONE: Self = Self { deliveries: 0, failed: 0, suspected: 0 };

    pub fn unsuccessful(self) -> u32 {
        self.failed.saturating_add(self.suspected)
    }

    pub fn has_failures(self) -> bool {
        self.unsuccessful() > 0
    }

    /// Whether the message has failed `max-deliveries` times, and is to be a dead letter.
    pub fn has_reached(self, limit: Option<u32>) -> bool {
        limit.is_some_and(|limit| self.failed >= limit)
    }

    /// For a message that is to blame for its last delivery. If that was the last that `limit`
    /// allows, its suspected deliveries count as failed too.
    pub fn blame(&mut self, limit: Option<u32>) {
        if limit.is_some_and(|limit| self.unsuccessful() >= limit) {
            (self.failed, self.suspected) = (self.unsuccessful(), 0);
        }
    }

    /// Whether the message is a suspect with one attempt left. Its consumer must then hold nothing
    /// else, so that another loss can be blamed on this message.
    pub fn must_go_alone(self, limit: Option<u32>) -> bool {
        self.suspected > 0
            && limit.is_some_and(|limit| self.unsuccessful() >= limit.saturating_sub(1))
    }
}

/// Why delivered messages go back to their queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnCause {
    /// The consumer did not look at them, so this delivery does not count at all.
    Unseen,
    /// The consumer may have seen them, and has left in good order or been sent away. They are
    /// marked as redelivered, and no failure is counted.
    Interrupted,
    /// The consumer says that they have failed, or has rolled them back.
    Failed,
}
