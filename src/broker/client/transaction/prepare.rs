//! The steps of a large commit that come before its mark. Until they are over, the transaction can
//! still fail, and nothing of it is visible.

use std::task::{Poll, Waker, ready};

use super::limits::{FlowControl, RollbackCause};
use super::received::Received;
use super::stored::{PartKind, StoredTransaction};
use crate::broker::publish::{Demand, Promises, Publication, Publisher};

/// How far the preparation of a transaction has come.
#[derive(Default)]
pub struct Preparation {
    /// How many parts of the sends have been checked.
    checked: u64,
    /// The next of those parts, while flow control holds it back.
    held_back: Option<Publication>,
    demand: Demand,
}

impl Preparation {
    pub fn is_held_back(&self) -> bool {
        self.held_back.is_some()
    }

    /// Takes one step, which stores about `step_count` acknowledgements or checks one part of the
    /// sends. After the last step it returns the room that the queues have promised.
    pub fn poll_step(
        &mut self,
        stored: &mut StoredTransaction,
        received: &Received,
        step_count: u64,
        publisher: &Publisher,
        waker: &Waker,
        flow_control: FlowControl,
    ) -> Poll<Result<Option<Promises>, RollbackCause>> {
        if self.checked < stored.parts(PartKind::Sends).end {
            ready!(self.poll_check(stored, publisher, waker, flow_control))?;
            return Poll::Ready(Ok(None));
        }
        let unstored = &received.bundles[stored.parts(PartKind::Acknowledgements).end as usize..];
        if !unstored.is_empty() {
            ready!(stored.poll_room(waker))?;
            let mut count = 0;
            let step = unstored.iter().take_while(|bundle| {
                let has_room = count < step_count;
                count += bundle.count;
                has_room
            });
            let puts =
                step.map(|bundle| stored.add(PartKind::Acknowledgements, &bundle.held.record()));
            let puts = puts.collect();
            stored.submit(puts);
            return Poll::Ready(Ok(None));
        }
        // A full disk does not stop acknowledgements, since they make room.
        if self.checked > 0 && !stored.has_disk_room(0) {
            return Poll::Ready(Err(RollbackCause::DiskFull));
        }
        Poll::Ready(Ok(Some(publisher.promise_room(std::mem::take(&mut self.demand))?)))
    }

    fn poll_check(
        &mut self,
        stored: &StoredTransaction,
        publisher: &Publisher,
        waker: &Waker,
        flow_control: FlowControl,
    ) -> Poll<Result<(), RollbackCause>> {
        ready!(stored.poll_committed(stored.last_change(), waker))?;
        let publication = match self.held_back.take() {
            Some(publication) => publication,
            None => publisher.restore(&stored.read(PartKind::Sends, self.checked)?)?,
        };
        let checked =
            publisher.poll_check(&publication, flow_control.waker(waker), &mut self.demand)?;
        match checked {
            Poll::Ready(()) => self.checked += 1,
            Poll::Pending => self.held_back = Some(publication),
        }
        checked.map(Ok)
    }
}
