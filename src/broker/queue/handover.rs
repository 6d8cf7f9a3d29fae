//! What a queue does to pass its messages to a queue of another router, or to take them from one.
//!
//! A *forwarder* is a reader that stands for the other queue. It takes its turn beside the consumers,
//! within its credit, and its messages leave in the commit that puts them into a lane.

use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use super::Queue;
use super::closed::Closed;
use super::consumer::Consumer;
use super::held::HeldDeliveries;
use super::reader::{Lease, Reader};
use super::state::Inheritance;
use crate::broker::lineage::Ceded;
use crate::message::{BatchBuilder, Carried, Message, Seq, Stamp};
use crate::names::RouterId;

/// How much more work a queue's own consumers can take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub has_consumers: bool,
    /// Their credit, less the messages that wait.
    pub free: u64,
}

impl Queue {
    /// Adds a forwarder, with no credit yet.
    pub(in crate::broker) fn attach_forwarder(self: &Arc<Self>, to: RouterId) -> Consumer {
        let mut reader = Reader::new(None);
        reader.forwards_to = Some(to);
        self.attach_locked(&mut self.lock_to_change(), reader)
    }

    /// Whether a client reads the queue on this router. A forwarder does not count.
    pub fn has_own_consumers(&self) -> bool {
        self.state.lock().consumers() > 0
    }

    pub fn has_forwarders(&self) -> bool {
        self.state.lock().readers.iter().any(|reader| reader.forwards_to.is_some())
    }

    pub(in crate::broker) fn capacity(&self) -> Capacity {
        let state = self.state.lock();
        let consumers = state.readers.iter().filter(|reader| reader.is_consumer());
        let credit: u64 = consumers.map(Reader::prefetch).sum();
        let delayed = state.dispatch.as_ref().map_or(0, |dispatch| dispatch.delays.count());
        let backlog = (state.waiting.count + state.reserved.count).saturating_sub(delayed);
        Capacity { has_consumers: state.consumers() > 0, free: credit.saturating_sub(backlog) }
    }

    /// Has `waker` woken once, when messages leave or the consumers or their credit change. It takes
    /// the place of any earlier waker.
    pub(in crate::broker) fn watch(&self, waker: &Waker) {
        self.lock_to_change().watcher = Some(waker.clone());
    }

    /// A number that none of the committed messages is below, or `None` if there are none.
    pub(in crate::broker) fn lowest_seq(&self) -> Option<Seq> {
        let state = self.state.lock();
        let waiting = state.subqueues.iter().filter_map(|subqueue| subqueue.front_seq());
        let leases = state.readers.iter().filter(|reader| !reader.browses);
        let leased = leases.filter_map(Reader::lowest_seq);
        // Messages that are being moved are few, and soon gone or back.
        waiting.chain(leased).chain((state.held > 0).then_some(Seq(0))).min()
    }

    pub(in crate::broker) fn set_inheritance(&self, inheritance: Inheritance) {
        let state = &mut *self.lock_to_change();
        if std::mem::replace(&mut state.inheritance, inheritance) > inheritance {
            state.pacing.allow_for(state.waiting);
            state.readers.iter_mut().filter_map(|reader| reader.waker.take()).for_each(Waker::wake);
        }
    }

    /// Whether no message waits, and none that may have been delivered is still on another router.
    pub fn has_nothing_to_deliver(&self) -> bool {
        let state = self.state.lock();
        state.waiting.count + state.reserved.count == 0
            && state.inheritance == Inheritance::Complete
    }

    /// Disconnects the consumers, and marks the queue as one whose session or durable has moved. The
    /// queue gives up its name, which a new one may take.
    pub(in crate::broker) fn mark_as_moved(&self) {
        self.detach_all(&mut self.lock_to_change(), Closed::TakenOver);
        self.moved.get_or_init(Box::default);
        self.set_paused(false);
    }

    pub fn has_moved(&self) -> bool {
        self.moved.get().is_some()
    }

    /// For a queue that has moved: its successor gets every message whose origin knew of `clock`
    /// on the router `successor`.
    pub(in crate::broker) fn set_successor(&self, successor: RouterId, clock: u64) {
        self.moved.get().inspect(|cell| _ = cell.set((successor, clock)));
    }

    pub(in crate::broker) fn set_ceded(&self, ceded: Vec<Ceded>) {
        *self.ceded.get_or_init(Box::default).lock() = ceded;
    }

    /// Whether [`Self::leaves_to_others`] can hold for any message.
    pub(in crate::broker) fn may_leave_to_others(&self) -> bool {
        self.has_moved() || self.ceded.get().is_some_and(|ceded| !ceded.lock().is_empty())
    }

    /// Whether the queue's successor or its twin takes the message in its place.
    pub(in crate::broker) fn leaves_to_others(&self, message: &Message<'_>) -> bool {
        self.leaves_to_successor(message)
            || self
                .ceded
                .get()
                .is_some_and(|all| all.lock().iter().any(|ceded| ceded.includes(message)))
    }

    /// Whether the queue has moved, and its successor gets the message by itself.
    pub(in crate::broker) fn leaves_to_successor(&self, message: &Message<'_>) -> bool {
        self.moved.get().and_then(|cell| cell.get()).is_some_and(|(successor, clock)| {
            Stamp::read(message, *successor).is_some_and(|reading| reading.clock >= *clock)
        })
    }
}

impl HeldDeliveries {
    /// Encodes those of a forwarder's messages that are `wanted`, as batches of one class. A message
    /// that has been delivered before gets a note of that.
    pub(in crate::broker) fn pack(&self, wanted: impl Fn(&Message<'_>) -> bool) -> Vec<Bytes> {
        let mut batches: Vec<BatchBuilder> = Vec::new();
        // The class of the last batch, if it has no notes and so can be continued.
        let mut open_class = None;
        for Lease { run, .. } in &self.leases {
            let batch = run.batch.as_ref().expect("a forwarder's lease is loaded");
            let first = batch.get(run.range.start);
            // The lease has counted the forwarder's own taking.
            let deliveries = run.attempts.deliveries - 1;
            let first_seq = Carried::of(&first).map_or(run.first_seq(), |carried| carried.seq);
            let mut next_position = None;
            for group in batch.header_groups(run.range.clone()).filter(|group| wanted(&group.first))
            {
                let continues = match deliveries {
                    0 => open_class.replace(first.class) == Some(first.class),
                    _ => {
                        open_class = None;
                        next_position.replace(group.positions.end) == Some(group.positions.start)
                    }
                };
                let mut builder = batches.pop_if(|_| continues).unwrap_or_default();
                if deliveries == 0 {
                    builder.push_group(&group);
                }
                for position in group.positions.filter(|_| deliveries > 0) {
                    let (failed, suspected) = (run.attempts.failed, run.attempts.suspected);
                    let seq = first_seq + (position - run.range.start);
                    Carried { seq, deliveries, failed, suspected }.with_field(|note| {
                        builder.push_with_note(&batch.get(position), [].into_iter(), note)
                    });
                }
                batches.push(builder);
            }
        }
        let finished = batches.into_iter().map(BatchBuilder::finish);
        finished.map(|batch| batch.encoded(0..batch.len())).collect()
    }
}
