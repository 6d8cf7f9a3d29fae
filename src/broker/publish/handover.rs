//! Puts messages that were accepted elsewhere straight into a lane or a queue, for a cluster or a
//! hub. Nothing is routed or refused, and no limit applies.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::copies::Copies;
use super::enqueue::Enqueue;
use super::pipeline::Pipeline;
use super::publication::{Publication, Segment};
use crate::broker::queue::{Arrival, HardLimit, Queue};
use crate::message::Batch;
use crate::names::RouterName;
use crate::store::{Mutation, Ticket};

impl Pipeline {
    /// Ready once the journal and the disk can take more from another router.
    pub fn poll_room_to_store(&self, waker: &Waker) -> Poll<()> {
        if !self.store().has_room() {
            self.wake_when_disk_has_room(waker);
            return Poll::Pending;
        }
        self.store().journal().poll_room(waker)
    }

    /// Adds messages to the lane that has this root, in one commit with `mutations`.
    pub fn put_into_lane(
        &self,
        router: &RouterName,
        root: &str,
        publication: &Publication,
        mutations: Vec<Mutation>,
    ) -> Ticket {
        // Holding the root keeps the lane from being deleted while it is still empty.
        let mut held_root = None;
        let lane = self.routes.lane_of_root(&mut held_root, root, router.clone()).queue;
        let mut enqueue = Enqueue::default();
        (enqueue.mutations, enqueue.waits_for_commit) = (mutations, true);
        enqueue.add_all(publication, &lane);
        enqueue.submit(self.store().journal(), Vec::new)
    }

    /// Makes a publication of batches that each have one class.
    pub(in crate::broker) fn publication_of(
        &self,
        batches: impl IntoIterator<Item = Batch>,
    ) -> Publication {
        Publication::forwarded(self.budget(), batches)
    }

    /// Gives a queue the messages that another has passed on. They follow those that it has.
    pub(in crate::broker) fn take_over(&self, queue: &Arc<Queue>, batches: Vec<Batch>) {
        let mut enqueue = handed_over();
        enqueue.add_all(&self.publication_of(batches), queue);
        enqueue.submit(self.store().journal(), Vec::new);
    }

    /// Gives a queue the messages that its session or durable had on another router. They go ahead
    /// of its own.
    pub(in crate::broker) fn inherit(&self, queue: &Arc<Queue>, batches: Vec<Batch>) -> Ticket {
        let mut enqueue = handed_over();
        for segment in self.publication_of(batches).segments {
            let copies = vec![Copies::new(queue.clone(), None, HardLimit::OfQueue)];
            enqueue.add(&Segment { class: segment.class.inherited(), ..segment }, copies);
        }
        enqueue.submit(self.store().journal(), Vec::new)
    }
}

fn handed_over() -> Enqueue {
    let mut enqueue = Enqueue::default();
    (enqueue.waits_for_commit, enqueue.arrival) = (true, Arrival::HandedOver);
    enqueue
}
