//! The sessions and durables that have left this router, while it still has messages for them or
//! may yet get some.
//!
//! A departure keeps its subscriptions. It passes on each message that its successor does not get by
//! itself, and ends once every router has heard of the successor and this one has all that they sent
//! before.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Poll;

use super::context::{Context, Task};
use super::inheritances::Inheritances;
use super::messages::{Acceptance, Content, Covered, Name, Offer, Parcel, Report, Target};
use super::progress::Progress;
use crate::broker::lineage::{Ceded, ClusterRecord, Coverages};
use crate::broker::queue::{Consumer, Inheritance};
use crate::broker::subscriptions::{Departed, Residence, Resumable};
use crate::message::Message;
use crate::names::RouterName;
use crate::store::{Key, QueueId, StoreError};

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    queue: u64,
    #[prost(message, required, tag = "2")]
    name: Name,
    #[prost(string, tag = "3")]
    successor: String,
    /// Unset until the successor has answered the offer.
    #[prost(message, optional, tag = "4")]
    acceptance: Option<Acceptance>,
}

fn key(queue: QueueId) -> Key {
    ClusterRecord::Departure.key().number(queue.0)
}

/// The state of a departure whose offer has been accepted.
struct Accepted {
    successor_queue: u64,
    clock: u64,
    covered: Coverages,
    ceded: Option<Ceded>,
    forwarder: Consumer,
    /// The routers that may still send messages which the successor does not get.
    awaited: BTreeSet<RouterName>,
    reported: Inheritance,
}

struct Departure {
    name: Resumable,
    departed: Departed,
    successor: RouterName,
    accepted: Option<Accepted>,
}

#[derive(Default)]
pub struct Departures {
    by_queue: BTreeMap<QueueId, Departure>,
    by_name: BTreeSet<(Resumable, QueueId)>,
    /// The departures that wait for each router's progress.
    by_awaited: BTreeMap<RouterName, BTreeSet<QueueId>>,
    /// Those that wait for room in a lane.
    blocked: BTreeSet<QueueId>,
    /// Those whose successors have not been told that they have everything.
    incomplete: BTreeSet<QueueId>,
}

impl Departures {
    pub fn recover(context: &Context) -> Result<Self, StoreError> {
        let (mut all, store) = (Self::default(), &context.pipeline.routes.queues.context().store);
        let damaged =
            || StoreError::Damaged("the record of a session that has moved cannot be read".into());
        for (key, record) in
            store.records::<Record>(ClusterRecord::Departure.key().prefix_range(), usize::MAX)?
        {
            let id = QueueId(record.queue);
            let Some(departed) = context.subscriptions().departed(id) else {
                context.delete(key);
                continue;
            };
            let successor = RouterName::new(&record.successor).map_err(|_| damaged())?;
            all.insert(record.name.read().ok_or_else(damaged)?, departed, successor);
            record
                .acceptance
                .iter()
                .for_each(|acceptance| all.start_forwarding(id, acceptance, context));
        }
        Ok(all)
    }

    fn insert(&mut self, name: Resumable, departed: Departed, successor: RouterName) {
        let id = departed.queue.id();
        self.by_name.insert((name.clone(), id));
        self.by_queue.insert(id, Departure { name, departed, successor, accepted: None });
    }

    pub fn count(&self) -> usize {
        self.by_queue.len()
    }

    /// How many departures wait for each router.
    pub fn awaited(&self) -> BTreeMap<RouterName, usize> {
        let awaited = self.by_awaited.iter().filter(|(_, ids)| !ids.is_empty());
        awaited.map(|(router, ids)| (router.clone(), ids.len())).collect()
    }

    /// Gives up a session or a durable, and returns the offer for `successor`. `None` if there is
    /// none to give up.
    pub fn begin(
        &mut self,
        name: &Resumable,
        successor: &RouterName,
        context: &Context,
    ) -> Result<Option<Offer>, StoreError> {
        let Residence::Movable { opening, .. } = context.subscriptions().residence(name) else {
            return Ok(None);
        };
        let Some((departed, snapshot)) = context.subscriptions().release(name)? else {
            return Ok(None);
        };
        let id = departed.queue.id();
        let record = Record {
            queue: id.0,
            name: name.into(),
            successor: successor.to_string(),
            acceptance: None,
        };
        context.put(key(id), &record);
        let is_paused = context.pipeline.routes.queues.take_pause(&departed.queue);
        self.insert(name.clone(), departed, successor.clone());
        Ok(Some(Offer { departure: id.0, time: opening.time, snapshot, is_paused }))
    }

    /// The id of the last departure of that name, and its successor if that has not accepted it yet.
    pub fn last(&self, name: &Resumable) -> Option<(QueueId, Option<&RouterName>)> {
        let all = (name.clone(), QueueId(0))..=(name.clone(), QueueId(u64::MAX));
        let (_, id) = self.by_name.range(all).next_back()?;
        let departure = self.by_queue.get(id)?;
        Some((*id, departure.accepted.is_none().then_some(&departure.successor)))
    }

    pub fn accept(&mut self, from: &RouterName, acceptance: Acceptance, context: &Context) {
        let id = QueueId(acceptance.departure);
        let departure = self.by_queue.get(&id);
        let Some(departure) =
            departure.filter(|own| own.successor == *from && own.accepted.is_none())
        else {
            return;
        };
        context.signals.raise(Task::Claims(departure.name.clone()));
        if acceptance.successor.is_none() {
            return self.end(id, context);
        }
        let (name, successor) = ((&departure.name).into(), from.to_string());
        self.start_forwarding(id, &acceptance, context);
        context
            .put(key(id), &Record { queue: id.0, name, successor, acceptance: Some(acceptance) });
    }

    fn start_forwarding(&mut self, id: QueueId, acceptance: &Acceptance, context: &Context) {
        let Some(Departure { departed, successor, accepted, .. }) = self.by_queue.get_mut(&id)
        else {
            return;
        };
        departed.queue.set_successor(successor.id(), acceptance.clock);
        let forwarder = departed.queue.attach_forwarder(successor.id());
        forwarder.grant(u64::MAX);
        let others = context.peers.all().map(|(name, _)| name);
        let awaited = BTreeSet::from_iter(others.chain([&context.me]).cloned());
        awaited
            .iter()
            .for_each(|router| _ = self.by_awaited.entry(router.clone()).or_default().insert(id));
        *accepted = Some(Accepted {
            successor_queue: acceptance.successor.unwrap_or_default(),
            clock: acceptance.clock,
            covered: Covered::read_all(&acceptance.covered),
            ceded: acceptance.cession.as_ref().map(|cession| cession.read(successor.id())),
            forwarder,
            awaited,
            reported: Inheritance::Arriving,
        });
        self.incomplete.insert(id);
        context.signals.raise(Task::Departure(id));
    }

    /// Looks at the departures that wait for a router which has reported its progress.
    pub fn note_progress(&mut self, origin: &RouterName, progress: &Progress, context: &Context) {
        let Some(ids) = self.by_awaited.get(origin) else { return };
        let is_due = |id: &&QueueId| {
            self.incomplete.contains(id)
                || self
                    .by_queue
                    .get(id)
                    .is_some_and(|departure| departure.has_passed(origin, progress))
        };
        ids.iter().filter(is_due).for_each(|id| context.signals.raise(Task::Departure(*id)));
    }

    /// For when a lane has room again, or routers may have become reachable or unreachable.
    pub fn wake_blocked(&mut self, context: &Context) {
        std::mem::take(&mut self.blocked)
            .into_iter()
            .for_each(|id| context.signals.raise(Task::Departure(id)));
    }

    pub fn wake_incomplete(&self, context: &Context) {
        self.incomplete.iter().for_each(|id| context.signals.raise(Task::Departure(*id)));
    }

    /// Sends a departure's next parcel, or else reports that it has none.
    pub fn advance(
        &mut self,
        id: QueueId,
        progress: &Progress,
        inheritances: &Inheritances,
        context: &mut Context,
    ) {
        let Some(departure) = self.by_queue.get_mut(&id) else { return };
        let Some(awaited) = departure.accepted.as_ref().map(|accepted| &accepted.awaited) else {
            return;
        };
        let passed = Vec::from_iter(
            awaited.iter().filter(|origin| departure.has_passed(origin, progress)).cloned(),
        );
        let Departure { departed, successor, accepted: Some(accepted), .. } = departure else {
            return;
        };
        for origin in passed {
            accepted.awaited.remove(&origin);
            self.by_awaited.entry(origin).or_default().remove(&id);
        }
        // This is worked out before the queue is looked at, so that it holds for an empty queue.
        let is_last = accepted.awaited.is_empty() && !inheritances.has_any(id);
        let state = match progress.expects_any(&accepted.awaited, successor.id(), context) {
            true => Inheritance::Arriving,
            false => inheritances.state_of(id, context),
        };
        // An outage has ended, so the successor's own messages should wait for the older ones again.
        if (accepted.reported, state) == (Inheritance::Stalled, Inheritance::Arriving) {
            accepted.reported = state;
            let report = Report { departure: id.0, state: state.into(), is_last: false };
            context.send(successor, Content::Report(report));
        }
        let (queue, waker) = (&departed.queue, context.waker(Task::Departure(id)));
        if !context.has_room_for_parcel(successor) {
            self.blocked.insert(id);
            return;
        }
        let is_covered = |message: &Message<'_>| {
            let is_ceded = accepted.ceded.as_ref().is_some_and(|ceded| ceded.includes(message));
            queue.leaves_to_successor(message) || (accepted.covered.include(message) && !is_ceded)
        };
        match context.poll_take(&accepted.forwarder, |message| !is_covered(message), &waker) {
            Poll::Ready(Ok(taken)) => {
                let target = Some(Target::Successor(accepted.successor_queue));
                context.send_parcel(
                    successor,
                    taken,
                    Parcel { target, forwarder: id.0, ..Parcel::default() },
                );
                return waker.wake();
            }
            Poll::Ready(Err(error)) => {
                return tracing::error!(queue = ?queue.name(), %successor, "cannot hand messages over: {error}");
            }
            Poll::Pending => queue.watch(&waker),
        }
        // While the queue waits for an inheritance, it keeps its own messages back.
        if queue.stats().depth() == 0 && (is_last || state < accepted.reported) {
            accepted.reported = state;
            let report = Report { departure: id.0, state: state.into(), is_last };
            context.send(successor, Content::Report(report));
            if is_last {
                self.end(id, context);
            } else if state == Inheritance::Complete {
                self.incomplete.remove(&id);
            }
        }
    }

    fn end(&mut self, id: QueueId, context: &Context) {
        let Some(Departure { name, departed, accepted, .. }) = self.by_queue.remove(&id) else {
            return;
        };
        for router in accepted.into_iter().flat_map(|accepted| accepted.awaited) {
            self.by_awaited.entry(router).or_default().remove(&id);
        }
        self.by_name.remove(&(name, id));
        self.blocked.remove(&id);
        self.incomplete.remove(&id);
        context.subscriptions().end_departed(&departed.queue);
        context.delete(key(id));
    }

    /// Stops waiting for a router that is gone for good, and drops what was to go there.
    pub fn forget(&mut self, router: &RouterName, context: &Context) {
        let lost = self.by_queue.iter().filter(|(_, departure)| departure.successor == *router);
        Vec::from_iter(lost.map(|(id, _)| *id)).into_iter().for_each(|id| self.end(id, context));
        for id in self.by_awaited.remove(router).unwrap_or_default() {
            let accepted =
                self.by_queue.get_mut(&id).and_then(|departure| departure.accepted.as_mut());
            accepted.map(|accepted| accepted.awaited.remove(router));
            context.signals.raise(Task::Departure(id));
        }
    }
}

impl Departure {
    fn has_passed(&self, origin: &RouterName, progress: &Progress) -> bool {
        self.accepted.as_ref().is_some_and(|accepted| {
            progress.has_passed(
                origin,
                (self.successor.id(), accepted.clock),
                Some(&self.departed.patterns),
            )
        })
    }
}
