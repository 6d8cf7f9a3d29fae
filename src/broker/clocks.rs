//! The clocks of the members of clusters, and the stamp that is made of them.
//!
//! A member's clock rises *after* each new subscription is in its tree, and other routers hear the
//! clock together with the subscription's interest. A publisher takes the stamp *before* it routes.
//! So a message whose stamp has reached a subscription's clock is always routed to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::events::NetworkEvents;
use super::lock::{Mutex, RwLock, rank};
use crate::config::Config;
use crate::message::{Millis, Reading, Stamp};
use crate::names::RouterId;
use crate::store::Store;

/// A time has room for this many openings in each millisecond.
const TIMES_PER_MS: u64 = 1 << 16;

#[derive(Default)]
struct State {
    clocks: BTreeMap<RouterId, u64>,
    /// For each cluster, the member that gives this router's messages to its shared subscriptions.
    leads: BTreeSet<RouterId>,
    /// Earlier stamps, which publications may still be using.
    earlier: Vec<Weak<Stamp>>,
    /// Woken once, when a clock has risen.
    watcher: Option<Waker>,
}

/// The clocks at one moment.
pub struct Snapshot {
    pub clocks: BTreeMap<RouterId, u64>,
    earlier: Vec<Weak<Stamp>>,
}

impl Snapshot {
    /// Whether every publication with an earlier stamp has reached its queues or the journal.
    pub fn is_in_force(&self) -> bool {
        self.earlier.iter().all(|stamp| stamp.strong_count() == 0)
    }
}

pub struct Clocks {
    pub me: RouterId,
    /// Whether this router is in a cluster. That cannot change while it runs.
    pub is_member: bool,
    store: Arc<Store>,
    events: Arc<NetworkEvents>,
    state: Mutex<State, { rank::CLOCKS }>,
    has_stamp: AtomicBool,
    stamp: RwLock<Option<Arc<Stamp>>, { rank::LEAF }>,
    last_time: AtomicU64,
}

impl Clocks {
    pub fn new(config: &Config, store: Arc<Store>, events: Arc<NetworkEvents>) -> Self {
        let (me, is_member) = (config.name.id(), config.routing.cluster.is_some());
        let (state, has_stamp, stamp, last_time) = Default::default();
        Self { me, is_member, store, events, state, has_stamp, stamp, last_time }
    }

    /// `None` if this router knows of no cluster. A publication must hold the stamp until it has
    /// been given to its queues.
    #[inline]
    pub fn stamp(&self) -> Option<Arc<Stamp>> {
        self.has_stamp.load(Ordering::Acquire).then(|| self.stamp.read().clone())?
    }

    /// Calls `subscribe` with this router's next clock, and then makes that the clock. Outside a
    /// cluster there is none.
    pub fn advance<T>(&self, subscribe: impl FnOnce(Option<u64>) -> T) -> T {
        if !self.is_member {
            return subscribe(None);
        }
        let state = &mut *self.state.lock();
        let clock = self.store.journal().take_seqs(1).0;
        let outcome = subscribe(Some(clock));
        state.clocks.insert(self.me, clock);
        self.renew_stamp(state);
        self.events.note_clock(clock);
        outcome
    }

    /// Takes another member's clock, once its interest is in the tree. `None` forgets the member.
    pub fn hear(&self, member: RouterId, clock: Option<u64>) {
        let state = &mut *self.state.lock();
        let before = match clock {
            Some(clock) => state.clocks.insert(member, clock),
            None => state.clocks.remove(&member),
        };
        if before != clock {
            self.renew_stamp(state);
        }
    }

    pub fn set_leads(&self, leads: BTreeSet<RouterId>) {
        let state = &mut *self.state.lock();
        if std::mem::replace(&mut state.leads, leads) != state.leads {
            self.renew_stamp(state);
        }
    }

    fn renew_stamp(&self, state: &mut State) {
        let readings = state.clocks.iter().map(|(&member, &clock)| {
            (member, Reading { clock, is_lead: member == self.me || state.leads.contains(&member) })
        });
        let stamp = (!state.clocks.is_empty()).then(|| Arc::new(Stamp::new(readings)));
        let earlier = std::mem::replace(&mut *self.stamp.write(), stamp);
        self.has_stamp.store(!state.clocks.is_empty(), Ordering::Release);
        state.earlier.retain(|stamp| stamp.strong_count() > 0);
        state.earlier.extend(earlier.as_ref().map(Arc::downgrade));
        state.watcher.take().into_iter().for_each(Waker::wake);
    }

    /// `waker` is woken when the clocks next change.
    pub fn snapshot(&self, waker: &Waker) -> Snapshot {
        let state = &mut *self.state.lock();
        state.watcher = Some(waker.clone());
        Snapshot { clocks: state.clocks.clone(), earlier: state.earlier.clone() }
    }

    /// A time for an opening or a claim. It follows the wall clock, but is above every time that
    /// this router has given out or seen.
    pub fn next_time(&self, now: Millis) -> u64 {
        self.see_time(now.0.saturating_mul(TIMES_PER_MS));
        self.last_time.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn see_time(&self, time: u64) {
        self.last_time.fetch_max(time.min(u64::MAX / 2), Ordering::Relaxed);
    }
}
