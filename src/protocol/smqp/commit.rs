//! Commits a session's transaction, its acknowledgements or its XA branch, a step at a time.

use std::task::{Poll, Waker, ready};

use super::codec::{Answer, Fault, Sends};
use super::context::{Context, Outcome};
use super::message::Translator;
use super::session::{Operation, Session, WAITING_REQUEST_BYTES, Work};
use crate::broker::client::{
    FlowControl, Publication, ReturnCause, RollbackCause, SendKey, SendStatus,
};

/// Gives `send` a transaction's messages, in publications of bounded size.
pub fn add_sends(sends: Sends<'_>, context: &Context, mut send: impl FnMut(Publication)) {
    let (broker, mut messages) = (&context.broker, sends.iter().peekable());
    let mut translator = Translator::new(broker, context.now.wall);
    while messages.peek().is_some() {
        let mut builder = broker.publication_by(&context.publisher);
        while let Some(message) = messages.next_if(|_| !builder.is_full()) {
            translator.push(&message, &mut builder);
        }
        send(builder.finish());
    }
}

/// What a commit is recognised by when it comes again. `None` if its first message has no id.
fn commit_key(sends: Sends<'_>, context: &Context) -> Option<SendKey> {
    let first = sends.iter().next().filter(|first| first.id.is_some())?;
    Some(SendKey::of(context.who(), &[first.encoded_head, &sends.count.to_be_bytes()]))
}

impl Session {
    pub fn commit(
        &mut self,
        sends: Sends<'_>,
        answer: Answer,
        context: &mut Context,
    ) -> Result<Outcome, Fault> {
        let key = commit_key(sends, context);
        let is_first = !self.has_ended_a_transaction;
        // A client repeats a commit after a reconnect, and does not say so.
        match key.filter(|_| is_first).map(|key| context.broker.resends().status(key)) {
            Some(SendStatus::Pending) => return Ok(Outcome::Later),
            Some(SendStatus::Accepted(ticket)) => return Ok(Outcome::after(ticket)),
            Some(SendStatus::Unknown) | None => self.has_ended_a_transaction = true,
        }
        if is_first && let Err(fault) = self.check_began_here(sends, context) {
            self.participant.require_rollback();
            self.received.take().map(|work| work.roll_back(ReturnCause::Interrupted));
            return Err(fault);
        }
        let has_received = self.received.is_some();
        let mut work = self
            .received
            .take()
            .unwrap_or_else(|| context.broker.transaction(context.who().clone()));
        if self.participant.must_roll_back() {
            work.roll_back(ReturnCause::Interrupted);
            return Err(RollbackCause::NotRolledBack.into());
        }
        add_sends(sends, context, |publication| _ = work.send(publication));
        let claim = key.map(|key| context.broker.resends().claim(vec![key]));
        claim.iter().for_each(|claim| work.commit_with(claim.clone()));
        self.start(Work::Local(vec![work]), answer, claim, context);
        self.operation.iter_mut().for_each(|operation| operation.has_received = has_received);
        Ok(Outcome::Taken)
    }

    /// Takes a step with the session's operation, and answers it if that was the last.
    pub fn advance_operation(
        &mut self,
        waker: &Waker,
        flow_control: FlowControl,
        context: &mut Context,
    ) {
        let Some(operation) = &mut self.operation else { return };
        let Poll::Ready(result) = operation.poll(waker, flow_control, context) else { return };
        let Some(Operation { answer, claim, ticket, has_received, .. }) = self.operation.take()
        else {
            return;
        };
        context.held_bytes.remove(WAITING_REQUEST_BYTES);
        context.acknowledged = context.acknowledged.max(ticket);
        match result {
            Ok(()) => {
                context.succeed(answer, ticket, &[]);
                claim.into_iter().for_each(|claim| context.await_confirmation(answer, claim));
            }
            Err(fault) => {
                if has_received {
                    self.participant.require_rollback();
                }
                context.fail(answer, ticket, &fault);
            }
        }
    }
}

impl Operation {
    fn poll(
        &mut self,
        waker: &Waker,
        flow_control: FlowControl,
        context: &mut Context,
    ) -> Poll<Result<(), Fault>> {
        match &mut self.work {
            Work::Local(all) => {
                while let Some(work) = all.last_mut() {
                    let ticket =
                        ready!(work.poll_commit(&mut context.publisher, waker, flow_control))?;
                    self.ticket = self.ticket.max(ticket);
                    all.pop();
                }
            }
            Work::Xa(completion) => self.ticket = ready!(completion.poll(waker, flow_control))?,
        }
        Poll::Ready(Ok(()))
    }
}
