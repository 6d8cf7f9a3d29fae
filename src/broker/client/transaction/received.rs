//! The messages that a transaction has received, and acknowledges if it commits.

use super::limits::SMALL_TRANSACTION;
use crate::broker::queue::{HeldDeliveries, ReturnCause};
use crate::store::Ticket;

/// How many of the latest bundles are searched for one that new messages can join.
const OPEN_BUNDLES: usize = 64;

/// Messages from one consumer. A large transaction stores each bundle as one part.
pub struct Bundle {
    pub held: HeldDeliveries,
    pub count: u64,
}

/// Held messages in bundles of bounded size, in the order in which the bundles began.
#[derive(Default)]
pub struct Received {
    pub bundles: Vec<Bundle>,
    /// The size of the bodies that are not on disk.
    loaded_bytes: u64,
    overhead_bytes: u64,
}

impl Received {
    /// Roughly the memory that holding the messages takes, with the bodies that are not on disk.
    pub fn memory_bytes(&self) -> u64 {
        self.loaded_bytes + self.overhead_bytes
    }

    /// The same without the bodies, which the memory budget counts already.
    pub fn overhead_bytes(&self) -> u64 {
        self.overhead_bytes
    }

    /// A bundle takes no more messages once it has `bundle_count`.
    pub fn add(&mut self, mut held: HeldDeliveries, bundle_count: u64) {
        let count = held.count();
        if count == 0 {
            return;
        }
        held.unload();
        self.loaded_bytes += held.loaded_bytes();
        self.overhead_bytes += held.group_bytes();
        let mut latest = self.bundles.iter_mut().rev().take(OPEN_BUNDLES);
        let last = latest.find(|bundle| bundle.held.has_same_consumer(&held));
        let bundle = match last.filter(|bundle| bundle.count < bundle_count) {
            Some(bundle) => {
                self.overhead_bytes -= bundle.held.overhead_bytes();
                bundle.held.absorb(held);
                bundle.count += count;
                bundle
            }
            None => self.bundles.push_mut(Bundle { held, count }),
        };
        if bundle.count >= bundle_count {
            bundle.held.make_way_for_more();
        }
        self.overhead_bytes += bundle.held.overhead_bytes();
    }

    pub fn has_deadline(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.held.has_deadline())
    }

    pub fn is_overdue(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.held.is_overdue())
    }

    /// Returns the messages to their queues. The ticket covers the failures that this counts.
    ///
    /// Each failure is a record of its own, in memory and on disk. So failures are counted only for
    /// as many messages as a small transaction can have, and the others are just redelivered.
    pub fn give_back(self, cause: ReturnCause) -> Ticket {
        let mut before: u64 = self.bundles.iter().map(|bundle| bundle.count).sum();
        // The latest go first, so that each bundle is put at the front of its queue.
        let tickets = self.bundles.into_iter().rev().map(|Bundle { held, count }| {
            before -= count;
            let is_spared = cause == ReturnCause::Failed && before >= SMALL_TRANSACTION.count;
            held.give_back(if is_spared { ReturnCause::Interrupted } else { cause })
        });
        tickets.max().unwrap_or_default()
    }
}
