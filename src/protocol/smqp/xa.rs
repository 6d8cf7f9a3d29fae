//! The requests about XA branches. The branches themselves belong to the broker.
//!
//! A client that reconnects offers to replay a branch's sends. The router never takes that up, since
//! the branch would commit without the messages that it had received. A branch that is lost before
//! it is prepared has been rolled back.

use bytes::BufMut;

use super::codec::{Answer, Fault, Put, Sends, XaCall, XaRequest};
use super::commit::add_sends;
use super::consumer::Consumer;
use super::context::{Context, Outcome};
use super::session::{Session, Work};
use crate::broker::client::{Joining, SendKey, SendStatus, XaError, Xid};

const TMJOIN: i32 = 0x0020_0000;
const TMRESUME: i32 = 0x0800_0000;
const TMFAIL: i32 = 0x2000_0000;
const XAER_RMERR: i32 = -3;

fn lost() -> XaError {
    XaError::RolledBack("the branch was lost with its connection, before it was prepared".into())
}

/// The fields of the reply to XaRecover.
pub fn recover(context: &Context) -> Outcome {
    let ((xids, ticket), mut fields) =
        (context.broker.branches().recover(context.who()), vec![0; 4]);
    fields.put_bool(true);
    fields.put_u32(xids.len() as u32);
    for Xid { format, global, qualifier } in xids {
        fields.put_bool(false);
        fields.put_i32(format);
        for part in [qualifier, global] {
            fields.put_optional(Some(&part), |bytes, out| out.put_counted(bytes));
        }
    }
    Outcome::Done(ticket, fields)
}

impl Session {
    pub fn xa(
        &mut self,
        request: &XaRequest<'_>,
        answer: Answer,
        context: &mut Context,
    ) -> Result<Outcome, Fault> {
        let broker = context.broker.clone();
        let (branches, who, XaRequest { xid, is_retry, has_replay, .. }) =
            (broker.branches(), context.who().clone(), request);
        let outcome = match request.call {
            XaCall::Start { .. } if self.association.is_some() => {
                let fault = Fault::illegal("the session is already working in a branch");
                return Err(Fault { xa_code: XAER_RMERR, ..fault });
            }
            XaCall::Start { flags } => {
                let joining = match (flags & (TMJOIN | TMRESUME) != 0, is_retry) {
                    (true, _) => Joining::Existing,
                    (false, true) => Joining::Anew,
                    (false, false) => Joining::New,
                };
                let started = branches.start(&who, xid, joining, &self.participant, context.now);
                started
                    .map(|association| self.association = Some(association))
                    .map(|()| Outcome::done())
            }
            XaCall::End { flags, sends } => {
                self.end_branch(request, flags & TMFAIL != 0, sends, context)
            }
            XaCall::Prepare => match branches.prepare(&who, xid, context.now.wall) {
                Err(XaError::WrongState(_)) if *is_retry && branches.is_prepared(xid) => {
                    Ok(Outcome::after(branches.last_change()))
                }
                started => started.map(|completion| {
                    self.start(Work::Xa(Box::new(completion)), answer, None, context);
                    Outcome::Taken
                }),
            },
            XaCall::Commit { is_one_phase: true } => {
                self.commit_in_one_phase(request, answer, context)
            }
            XaCall::Commit { is_one_phase: false } => match branches.commit(&who, xid) {
                // Only a commit ends a prepared branch without a trace once its manager has chosen that.
                Err(XaError::UnknownXid) if *is_retry => Ok(Outcome::after(branches.last_change())),
                started => started.map(|completion| {
                    self.start(Work::Xa(Box::new(completion)), answer, None, context);
                    Outcome::Taken
                }),
            },
            XaCall::Rollback { epoch } => self.roll_back_branch(request, epoch, context),
            XaCall::Forget => match branches.forget(&who, xid) {
                Err(XaError::UnknownXid) if *is_retry => Ok(branches.last_change()),
                forgotten => forgotten,
            }
            .map(Outcome::after),
        };
        let error = match outcome {
            Ok(outcome) => return Ok(outcome),
            Err(XaError::Busy) => return Ok(Outcome::Later),
            // The client knows the branch, so an earlier connection has taken it along.
            Err(XaError::UnknownXid)
                if *has_replay && !matches!(request.call, XaCall::Start { .. }) =>
            {
                if !self.consumers.is_empty() {
                    self.participant.require_rollback();
                }
                lost()
            }
            Err(error) => error,
        };
        // A manager takes an unknown branch as finished, which it is only once that is on disk.
        context.fail(answer, branches.last_change(), &error.into());
        Ok(Outcome::Taken)
    }

    fn end_branch(
        &mut self,
        request: &XaRequest<'_>,
        has_failed: bool,
        sends: Sends<'_>,
        context: &Context,
    ) -> Result<Outcome, XaError> {
        let (branches, xid) = (context.broker.branches(), &request.xid);
        let association = match self.association.take_if(|association| association.xid() == xid) {
            Some(association) => association,
            // A session that is lost while it works in a branch takes the branch along. So if this
            // one is still there, the first attempt has ended the session's work.
            None if request.is_retry => {
                return branches.check_is_idle(context.who(), xid).map(|()| Outcome::done());
            }
            // Work that was suspended can be ended without being resumed.
            None => branches.start(
                context.who(),
                xid,
                Joining::Existing,
                &self.participant,
                context.now,
            )?,
        };
        add_sends(sends, context, |publication| association.send(publication));
        association.end(has_failed).map(|()| Outcome::done())
    }

    fn commit_in_one_phase(
        &mut self,
        request: &XaRequest<'_>,
        answer: Answer,
        context: &mut Context,
    ) -> Result<Outcome, XaError> {
        let Xid { format, global, qualifier } = &request.xid;
        let key = SendKey::of(context.who(), &[&format.to_be_bytes(), global, qualifier]);
        let started = context.broker.branches().commit_in_one_phase(context.who(), &request.xid);
        let mut completion = match started {
            Err(XaError::UnknownXid) if request.is_retry => {
                return match context.broker.resends().status(key) {
                    SendStatus::Accepted(ticket) => Ok(Outcome::after(ticket)),
                    SendStatus::Pending => Ok(Outcome::Later),
                    SendStatus::Unknown => Err(XaError::UnknownXid),
                };
            }
            started => started?,
        };
        let claim = context.broker.resends().claim(vec![key]);
        completion.commit_with(claim.clone());
        self.start(Work::Xa(Box::new(completion)), answer, Some(claim), context);
        Ok(Outcome::Taken)
    }

    fn roll_back_branch(
        &mut self,
        request: &XaRequest<'_>,
        epoch: i32,
        context: &Context,
    ) -> Result<Outcome, XaError> {
        let branches = context.broker.branches();
        // The consumers stop first, so that they do not take what the branch puts back.
        let has_consumers = self.consumers.values().any(Consumer::is_started);
        self.consumers.values_mut().for_each(Consumer::stop);
        let rolled_back = match branches.roll_back(context.who(), &request.xid) {
            Err(XaError::Busy) => return Err(XaError::Busy),
            // The branch has been rolled back already. A client starts its consumers again, and
            // shows their messages again, only after a rollback that has succeeded.
            Err(XaError::UnknownXid | XaError::TimedOut)
                if has_consumers
                    || self.participant.must_roll_back()
                    || request.is_retry
                    || request.has_replay =>
            {
                Ok(branches.last_change())
            }
            outcome => outcome,
        };
        self.association.take_if(|association| *association.xid() == request.xid);
        let ticket = self.recover(epoch).max(rolled_back?);
        Ok(Outcome::Done(ticket, [0i32.to_be_bytes(), epoch.to_be_bytes()].concat()))
    }
}
