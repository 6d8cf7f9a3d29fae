//! Commits the transactions that a client has discharged, and answers in the sessions that took part.

use std::task::{Poll, Waker};
use std::time::Duration;

use super::codec::{Fault, condition};
use super::context::Context;
use super::delivery_state::Outcome;
use super::session::{Session, Sessions};
use super::transactions::{PENDING_COMMIT_BYTES, PendingCommit, Retirement};
use crate::broker::client::{ClientApi, FlowControl, RollbackCause, Ticket};
use crate::message::Uptime;

/// A large commit that may be in a deadlock goes past flow control once it has stood still for this
/// long. If it did so at once, it would overrun a subscriber on its own connection that keeps up.
const DEADLOCK_TIME: Duration = Duration::from_secs(2);

/// Takes a step with each pending commit. `may_deadlock` says that some publisher waits for this
/// client, so that a commit must not wait for flow control.
pub fn commit_pending(
    sessions: &mut Sessions,
    waker: &Waker,
    may_deadlock: bool,
    context: &mut Context,
) {
    for mut commit in std::mem::take(&mut context.transactions.commits) {
        take_unsettled(&mut commit, sessions);
        let follows_a_large_one = context.transactions.commits.iter().any(|earlier| {
            earlier.request.coordinator == commit.request.coordinator
                && earlier.open.work.is_large()
        });
        if follows_a_large_one {
            context.transactions.commits.push_back(commit);
            continue;
        }
        let flow_control = commit.flow_control(may_deadlock, context.uptime);
        let step = commit.open.work.poll_commit(&mut context.publisher, waker, flow_control);
        if matches!(step, Poll::Ready(Ok(_))) || commit.open.work.is_rolling_forward() {
            commit.apply_outcomes(&context.broker);
        }
        match step {
            Poll::Pending => context.transactions.commits.push_back(commit),
            Poll::Ready(result) => {
                context.held_bytes.remove(PENDING_COMMIT_BYTES);
                finish(commit, result, sessions);
            }
        }
    }
}

impl PendingCommit {
    /// Applies the outcomes other than `accepted`. A large commit must do so at its mark. Otherwise
    /// its sends would overtake the messages that it returns, and a connection that is lost before
    /// the last step would take the outcomes along.
    fn apply_outcomes(&mut self, broker: &ClientApi) {
        let outcomes = self.open.after_commit.drain(..);
        let tickets = outcomes.map(|(held, outcome)| outcome.apply(held, broker));
        self.applied = tickets.fold(self.applied, Ticket::max);
    }

    fn flow_control(&mut self, may_deadlock: bool, now: Uptime) -> FlowControl {
        let work = &self.open.work;
        let has_stalled = self.held_back_since.is_some_and(|since| now >= since + DEADLOCK_TIME);
        if may_deadlock && (has_stalled || !work.is_large()) {
            return FlowControl::Ignore;
        }
        self.held_back_since = work.is_held_back().then(|| self.held_back_since.unwrap_or(now));
        FlowControl::Obey
    }
}

/// Moves the deliveries that have an outcome but are unsettled from their links to the transaction.
fn take_unsettled(commit: &mut PendingCommit, sessions: &mut Sessions) {
    let open = &mut commit.open;
    for Retirement { channel, deliveries, outcome } in std::mem::take(&mut open.unsettled) {
        let Some(session) = sessions.get_mut(&channel) else { continue };
        for sent in open.take_deliveries(&mut session.unsettled, deliveries) {
            if let Some(link) = session.outbound(sent.handle) {
                open.add(link.subscriber.hold(sent.tags()), outcome);
            }
            commit.to_settle.push(Retirement { channel, deliveries: sent, outcome });
        }
    }
}

/// Settles the deliveries, and answers the `discharge`.
fn finish(commit: PendingCommit, result: Result<Ticket, RollbackCause>, sessions: &mut Sessions) {
    let ticket = commit.applied.max(result.clone().unwrap_or_default());
    for Retirement { channel, deliveries, outcome } in commit.to_settle {
        let outcome = if result.is_ok() { outcome } else { Outcome::Failed };
        if let Some(Session { endpoint, .. }) = sessions.get_mut(&channel) {
            endpoint
                .defer_disposition(ticket, deliveries.settlement(), |state| outcome.write(state));
        }
    }
    let fault = result.err().map(|cause| Fault::new(condition::ROLLBACK, cause.to_string()));
    if let Some(session) = sessions.get_mut(&commit.request.coordinator.channel) {
        commit.request.answer(ticket, fault.as_ref(), &mut session.endpoint);
    }
}
