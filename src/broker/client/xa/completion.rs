//! The steps of a branch's prepare or commit.

use std::task::{Poll, Waker, ready};

use super::branch::State;
use super::error::XaError;
use super::table::SharedTable;
use super::xid::Xid;
use crate::broker::client::resends::SendClaim;
use crate::broker::client::transaction::{FlowControl, Transaction};
use crate::broker::publish::Publisher;
use crate::broker::queue::ReturnCause;
use crate::message::Millis;
use crate::store::Ticket;

/// What a completion is to do.
pub(super) enum Goal {
    /// Prepare the branch, which was asked for at this time.
    Prepare(Xid, Millis),
    CommitInOnePhase(Xid),
    /// Apply a transaction whose branch has been committed, and is gone.
    RollForward,
}

/// A prepare or a commit that is under way. Dropping it rolls the branch back, unless that is
/// prepared or committed by then.
pub struct Completion {
    pub(super) table: SharedTable,
    pub(super) goal: Goal,
    pub(super) work: Transaction,
    pub(super) publisher: Publisher,
}

impl Completion {
    /// See [`Transaction::commit_with`].
    pub fn commit_with(&mut self, claim: SendClaim) {
        self.work.commit_with(claim);
    }

    /// Takes one step, and wakes `waker` for the next. The manager may be answered once the ticket is
    /// committed. It must not be called again once it is ready.
    pub fn poll(
        &mut self,
        waker: &Waker,
        flow_control: FlowControl,
    ) -> Poll<Result<Ticket, XaError>> {
        let Self { table, goal, work, publisher } = self;
        let outcome = match goal {
            Goal::Prepare(xid, now) => {
                let counts = work.counts();
                ready!(work.poll_prepare(publisher, waker, flow_control)).map(|mut prepared| {
                    let mut table = table.lock();
                    let branch =
                        table.by_xid.get_mut(xid).expect("only its completion ends such a branch");
                    let record = &mut branch.record;
                    (record.transaction, record.prepared_ms) = (prepared.id(), now.0);
                    (record.sends, record.acknowledgements) = counts;
                    let ticket = prepared.mark(record.put());
                    branch.state = State::Prepared(Box::new(prepared));
                    table.note_change(ticket)
                })
            }
            Goal::CommitInOnePhase(xid) => ready!(work.poll_commit(publisher, waker, flow_control))
                .inspect(|_| _ = table.lock().by_xid.remove(xid)),
            Goal::RollForward => ready!(work.poll_commit(publisher, waker, flow_control)),
        };
        let goal = std::mem::replace(goal, Goal::RollForward);
        Poll::Ready(outcome.map_err(|cause| match goal {
            Goal::Prepare(xid, _) | Goal::CommitInOnePhase(xid) => table.lock().fail(&xid, cause),
            Goal::RollForward => XaError::RolledBack(cause.to_string()),
        }))
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Goal::Prepare(xid, _) | Goal::CommitInOnePhase(xid) = &self.goal {
            self.table.lock().discard(xid, ReturnCause::Failed);
        }
    }
}
