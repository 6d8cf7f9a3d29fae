//! Holds back the answer to a new subscription until the other members know of it.
//!
//! A protocol waits for a ticket before it confirms a subscription. Here that ticket counts as not
//! committed until every reachable member has stored the subscription's clock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use crate::broker::lock::{Mutex, rank};
use crate::store::Ticket;

/// A subscription is confirmed at this many ticks at the latest, which is within two seconds.
const MAX_TICKS: u32 = 4;

struct Held {
    clock: u64,
    ticks: u32,
    waker: Option<Waker>,
}

#[derive(Default)]
pub struct Confirmations {
    /// The position of the last ticket that is held, or 0 if there is none.
    last_position: AtomicU64,
    held: Mutex<BTreeMap<Ticket, Held>, { rank::LEAF }>,
}

impl Confirmations {
    /// `ticket` must be the caller's own, and so have only one task waiting for it.
    pub(super) fn hold(&self, ticket: Ticket, clock: u64) {
        let mut held = self.held.lock();
        held.insert(ticket, Held { clock, ticks: 0, waker: None });
        self.last_position.fetch_max(ticket.position(), Ordering::Release);
    }

    #[inline]
    pub fn poll(&self, ticket: Ticket, waker: &Waker) -> Poll<()> {
        if (1..=self.last_position.load(Ordering::Acquire)).contains(&ticket.position())
            && let Some(held) = self.held.lock().get_mut(&ticket)
        {
            held.waker = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Confirms the subscriptions up to the clock that all members have heard.
    pub(super) fn release_through(&self, clock: u64) {
        self.release(|held| held.clock <= clock);
    }

    pub(super) fn tick(&self) {
        self.release(|held| {
            held.ticks += 1;
            held.ticks >= MAX_TICKS
        });
    }

    fn release(&self, mut is_due: impl FnMut(&mut Held) -> bool) {
        let mut held = self.held.lock();
        let released = Vec::from_iter(held.extract_if(.., |_, held| is_due(held)));
        let last = held.last_key_value().map_or(0, |(ticket, _)| ticket.position());
        self.last_position.store(last, Ordering::Release);
        drop(held);
        released.into_iter().filter_map(|(_, held)| held.waker).for_each(Waker::wake);
    }
}
