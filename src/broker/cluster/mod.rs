//! Makes the members of a cluster one broker, and shares the work of clustered queues.
//!
//! `docs/architecture.md` has the design, with what happens if either side dies at each step.
//! Whatever must arrive goes through lanes (`messages.rs`). Each call here is one commit, so a
//! message from a lane takes effect together with the lane's mark and with the messages that it causes.
//!
//! | File | Job |
//! |---|---|
//! | `status` | What operators are told |
//! | `state` | Passes each task and message to its part, and adopts what other members offer |
//! | `survey` | Introduces sessions to a new member, and hands them over while draining |
//! | `claims`, `lookups` | Answers other members' claims; makes this router's own |
//! | `departures`, `inheritances` | The two ends of a session or a durable that has moved |
//! | `reunion`, `cessions` | Merges what was served on both sides of a partition, with no repeats |
//! | `pools`, `pool` | Passes the work of shared subscriptions and clustered queues to free consumers |
//! | `progress`, `confirmations` | Tells when all routers have heard of a subscription |
//! | `context`, `gate`, `peers`, `messages` | What all parts work with |

mod cessions;
mod claims;
mod confirmations;
mod context;
mod departures;
mod gate;
mod inheritances;
mod lookups;
mod messages;
mod peers;
mod pool;
mod pools;
mod progress;
mod reunion;
mod state;
mod status;
mod survey;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker, ready};

use prost::Message;

pub(super) use confirmations::Confirmations;
pub use lookups::LookupError;
pub use status::{ClusterStatus, MemberStatus, Remains};

use super::access::{ConnectedClients, Logins};
use super::error::BrokerError;
use super::lineage::Opening;
use super::lock::{Mutex, rank};
use super::publish::{Pipeline, Publication};
use super::subscriptions::Resumable;
use crate::access::Identity;
use crate::message::{Malformed, Millis};
use crate::names::RouterName;
use crate::proto::link::{self, ClusterState, ClusteredQueue, routed};
use crate::signal::Signals;
use crate::store::{Mutation, StoreError, Ticket, Urgency};
use crate::topic::LaneRoot;
use context::{Context, Task};
use gate::LaneGate;
use lookups::LookupKey;
use messages::Envelope;
use peers::Peers;
use state::State;

/// A router's part in its cluster. A router that is in none has one too, for clustered queues and
/// to report its progress to the members of others' clusters.
pub struct Cluster {
    pipeline: Arc<Pipeline>,
    logins: Arc<Logins>,
    connections: Arc<ConnectedClients>,
    signals: Arc<Signals<Task>>,
    pub(super) confirmations: Arc<Confirmations>,
    gate: Arc<LaneGate>,
    /// This router's clock when it began to drain, or 0.
    drain_clock: AtomicU64,
    state: Mutex<State, { rank::CLUSTER }>,
}

/// A client's search for its session or durable. No other member gets that while this is held, so it
/// must be dropped as soon as the client has opened it.
pub struct Lookup {
    cluster: Arc<Cluster>,
    key: LookupKey,
}

impl Drop for Lookup {
    fn drop(&mut self) {
        let State { lookups, context, .. } = &mut *self.cluster.state.lock();
        lookups.end(&self.key, context);
    }
}

impl Cluster {
    pub(super) fn new(
        pipeline: Arc<Pipeline>,
        logins: Arc<Logins>,
        connections: Arc<ConnectedClients>,
    ) -> Self {
        let (config, mut peers) = (pipeline.routes.config.get(), Peers::default());
        let (signals, confirmations): (Arc<Signals<Task>>, Arc<Confirmations>) = Default::default();
        peers.cluster.clone_from(&config.routing.cluster);
        let gate = Arc::<LaneGate>::default();
        let context = Context {
            gate: gate.clone(),
            me: config.name.clone(),
            pipeline: pipeline.clone(),
            signals: signals.clone(),
            peers,
            is_draining: false,
            loopback: Default::default(),
            frames: Vec::new(),
        };
        let state = Mutex::new(State::new(context, confirmations.clone()));
        Self {
            pipeline,
            logins,
            connections,
            signals,
            confirmations,
            gate,
            drain_clock: 0.into(),
            state,
        }
    }

    fn is_member(&self) -> bool {
        self.pipeline.routes.clocks.is_member
    }

    /// Runs `change` under the lock, and makes one commit of all that it stores.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let _atomic = self.pipeline.routes.queues.context().store.journal().atomic();
        let outcome = change(state);
        state.finish();
        outcome
    }

    pub(super) fn recover(&self) -> Result<(), StoreError> {
        self.change(State::recover)
    }
}

/// For clients.
impl Cluster {
    /// Ready once the session or the durable is on this router, if any reachable member had it. The
    /// search is kept in `lookup`. With `is_clean`, another member deletes it instead.
    pub(super) fn poll_lookup(
        self: &Arc<Self>,
        lookup: &mut Option<Lookup>,
        name: impl FnOnce() -> Resumable,
        (who, is_clean): (&Identity, bool),
        waker: &Waker,
    ) -> Poll<Result<(), LookupError>> {
        if !self.is_member() {
            return Poll::Ready(Ok(()));
        }
        let lookup = lookup.get_or_insert_with(|| {
            let name = name();
            let key =
                self.change(|state| state.lookups.begin(name, who, is_clean, &mut state.context));
            Lookup { cluster: self.clone(), key }
        });
        self.state.lock().lookups.poll(&lookup.key, waker)
    }

    /// What a session or a durable is to remember of being opened now. `None` outside a cluster.
    pub(super) fn opening(
        &self,
        name: impl FnOnce() -> Resumable,
        is_clean: bool,
        now: Option<Millis>,
    ) -> Option<Opening> {
        let name = self.is_member().then(name)?;
        let state = self.state.lock();
        let time =
            self.pipeline.routes.clocks.next_time(now.unwrap_or_else(|| state.context.now()));
        let (clean_time, is_gated) =
            (if is_clean { time } else { 0 }, state.lookups.is_in_doubt(&name));
        Some(Opening { time, clean_time, is_gated, has_moved: false })
    }

    /// For a subscription that has just been made under `ticket`: a ticket that also waits until the
    /// reachable members know of it.
    pub(super) fn confirm(&self, ticket: Ticket) -> Ticket {
        let Some(clock) = self.pipeline.routes.clocks.advance(|clock| clock) else { return ticket };
        let ticket =
            self.pipeline.routes.queues.context().store.journal().submit([], Urgency::Immediate);
        self.confirmations.hold(ticket, clock);
        self.signals.raise(Task::Confirmations);
        ticket
    }
}

/// For the network.
impl Cluster {
    /// Does the work that is due, and returns the frames to send. `waker` is woken when there is more.
    pub fn run(&self, waker: &Waker) -> Vec<(RouterName, routed::Kind)> {
        self.signals.take(waker).into_iter().for_each(|task| self.change(|state| state.run(task)));
        std::mem::take(&mut self.state.lock().context.frames)
    }

    /// Advances the timers by one of the network's ticks.
    pub fn tick(&self) {
        self.change(State::tick);
    }

    /// Catches up with the routers that have come, gone, or announced another state.
    pub fn refresh(&self) {
        self.change(State::refresh);
    }

    /// For when the network's routes have changed. Call it before anything that has come by a new
    /// route is handled.
    pub fn set_routed(&self, routed: BTreeSet<RouterName>) {
        self.change(|state| {
            state.reunion.set_routed(routed, &state.context);
            state.refresh();
        });
    }

    /// Ready unless messages from other routers must wait for a reunion to end.
    #[inline]
    pub fn poll_lanes_open(&self, waker: &Waker) -> Poll<()> {
        self.gate.poll_open(waker)
    }

    /// What this router is to announce now.
    pub fn announced(&self) -> ClusterState {
        self.signals.raise(Task::Refresh);
        let config = self.pipeline.routes.config.get();
        let shares =
            if self.is_member() { self.pipeline.subscriptions.shares() } else { Vec::new() };
        let queues = config.queues.clustered.iter().map(|(name, queue)| {
            let bindings = queue.bindings.keys().cloned();
            ClusteredQueue { name: name.clone(), bindings: bindings.collect() }
        });
        ClusterState {
            name: config.routing.cluster.clone().unwrap_or_default(),
            is_draining: self.drain_clock.load(Ordering::Acquire) != 0,
            shares: shares
                .into_iter()
                .filter(|local| !local.is_replica)
                .map(|local| local.share)
                .collect(),
            queues: queues.collect(),
            hides_shares: false,
        }
    }

    pub fn receive_progress(&self, from: &RouterName, progress: link::Progress) {
        let state = &mut *self.state.lock();
        state.progress.receive(from, progress);
        state.departures.note_progress(from, &state.progress, &state.context);
        self.signals.raise(Task::Confirmations);
    }

    pub fn receive_demands(&self, from: &RouterName, demands: link::Demands) {
        let State { pools, context, .. } = &mut *self.state.lock();
        pools.receive(from, demands, context);
    }

    /// Handles the messages of one of a cluster's lanes, in one commit with the lane's `mark`.
    pub fn poll_receive(
        &self,
        (from, root): (&RouterName, &str),
        publication: &Publication,
        mark: Mutation,
        waker: &Waker,
    ) -> Poll<Ticket> {
        if root != LaneRoot::CLAIMS {
            ready!(self.gate.poll_open(waker));
        }
        ready!(self.pipeline.poll_room_to_store(waker));
        Poll::Ready(self.change(|state| {
            let batches = publication.segments.iter().map(|segment| &segment.batch);
            for message in batches.flat_map(|batch| batch.messages(0..batch.len())) {
                let content = Envelope::decode(message.body).ok().and_then(|envelope| envelope.content);
                if content.ok_or(Malformed).and_then(|content| state.receive(from, content)).is_err() {
                    tracing::error!(router = %from, "a message of the cluster cannot be read, and is ignored");
                }
            }
            state.context.journal().submit([mark], Urgency::Immediate)
        }))
    }

    /// Stops waiting for a router that has been forgotten.
    pub fn forget(&self, router: &RouterName) {
        self.change(|state| state.forget(router));
    }
}

/// For operators.
impl Cluster {
    /// `None` if the router is in no cluster.
    pub fn status(&self) -> Option<ClusterStatus> {
        self.state.lock().status()
    }

    /// Turns clients away, and hands everything to the other members. It lasts until [`Self::resume`]
    /// or a restart, and calling it again only says what remains.
    pub fn drain(&self) -> Result<Remains, BrokerError> {
        if !self.is_member() {
            let problem = "the router is in no cluster, so there is no member to hand its work to";
            return Err(BrokerError::Invalid(problem.into()));
        }
        self.logins.set_draining(true);
        self.connections.set_draining(true);
        Ok(self.change(|state| {
            if !std::mem::replace(&mut state.context.is_draining, true) {
                // The state is announced before the clock, so whoever has heard the clock knows both.
                self.pipeline.routes.clocks.advance(|clock| {
                    self.drain_clock.store(clock.unwrap_or_default(), Ordering::Release);
                    self.pipeline.routes.events.note_cluster_state();
                });
            }
            state.remains(self.drain_clock.load(Ordering::Acquire))
        }))
    }

    /// Serves clients again. What has been handed over stays where it is.
    pub fn resume(&self) {
        self.change(|state| {
            state.context.is_draining = false;
            self.drain_clock.store(0, Ordering::Release);
        });
        self.pipeline.routes.events.note_cluster_state();
        self.connections.set_draining(false);
        self.logins.set_draining(false);
    }
}
