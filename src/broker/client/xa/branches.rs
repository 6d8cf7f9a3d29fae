//! Takes the requests of transaction managers and of administrators.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::association::Association;
use super::branch::{Active, Branch, Participant, State};
use super::completion::{Completion, Goal};
use super::error::XaError;
use super::record::{BranchRecord, Decision};
use super::table::{SharedTable, Table};
use super::xid::Xid;
use crate::access::Identity;
use crate::broker::client::transaction::{Prepared, RollbackCause, Transaction, Transactions};
use crate::broker::queue::ReturnCause;
use crate::message::{Millis, Now, Uptime};
use crate::store::{StoreError, Ticket, Urgency};
use crate::text::excerpt;

const MAX_BRANCHES: usize = 100_000;
/// How long a branch that is not prepared waits once all its sessions have gone. A client that
/// reconnects within this time can still prepare it.
const ORPHAN_TIME: Duration = Duration::from_secs(30);
/// How long a manager is told why the router has rolled a branch back. After that the branch is unknown.
const FAILED_TIME: Duration = Duration::from_secs(600);

/// Which branch a session starts to work in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joining {
    New,
    /// A new one, for a client that repeats its start. It replaces one that is still active.
    Anew,
    Existing,
}

/// All that can be done with a broker's XA branches.
pub struct Branches {
    transactions: Arc<Transactions>,
    table: SharedTable,
    /// The timeout that a client has set, or 0.
    timeout_ms: AtomicU64,
}

/// What transaction managers ask for. A user can reach only its own branches, and an administrator all.
impl Branches {
    fn may_reach(&self, who: &Identity, branch: &Branch) -> bool {
        !who.authenticated
            || branch.record.user.as_deref().is_none_or(|user| *user == *who.user)
            || self.transactions.context().authorizer.rules().is_administrator(who)
    }

    fn find<'t>(
        &self,
        table: &'t mut Table,
        who: &Identity,
        xid: &Xid,
    ) -> Result<&'t mut Branch, XaError> {
        let branch = table.by_xid.get_mut(xid).ok_or(XaError::UnknownXid)?;
        if self.may_reach(who, branch) { Ok(branch) } else { Err(XaError::NotAuthorized) }
    }

    /// The one timeout for all new branches: what a client has last set, or else the file's.
    pub fn timeout(&self) -> Option<Duration> {
        match self.timeout_ms.load(Ordering::Relaxed) {
            0 => self.transactions.pipeline.routes.config.get().xa.default_timeout,
            ms => Some(Duration::from_millis(ms)),
        }
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) {
        let ms = timeout.map_or(0, |timeout| timeout.as_millis().min(u32::MAX.into()) as u64);
        self.timeout_ms.store(ms, Ordering::Relaxed);
    }

    /// Once this is committed, the store agrees with every answer so far.
    pub fn last_change(&self) -> Ticket {
        self.table.lock().last_change
    }

    pub fn start(
        &self,
        who: &Arc<Identity>,
        xid: &Xid,
        joining: Joining,
        participant: &Arc<Participant>,
        now: Now,
    ) -> Result<Association, XaError> {
        let table = &mut *self.table.lock();
        match (joining, self.find(table, who, xid).map(|branch| branch.active().is_ok())) {
            (Joining::Existing, _) => {}
            (Joining::Anew, Ok(true)) => {
                table.discard(xid, ReturnCause::Interrupted);
                self.insert(table, who, xid, now)?;
            }
            (_, Err(XaError::UnknownXid)) => self.insert(table, who, xid, now)?,
            (_, Ok(false)) => return Err(self.find(table, who, xid)?.wrong_state()),
            _ => return Err(XaError::DuplicateXid),
        }
        let branch = self.find(table, who, xid)?;
        let (serial, active) = (branch.serial, branch.active()?);
        if let Some(cause) = active.work.rollback_cause() {
            return Err(XaError::RolledBack(cause.to_string()));
        } else if participant.must_roll_back() {
            active.work.set_rollback_only(RollbackCause::NotRolledBack);
        }
        active.associations += 1;
        active.participants.insert(participant);
        Ok(Association::new(self.table.clone(), xid.clone(), serial, participant.clone()))
    }

    fn insert(
        &self,
        table: &mut Table,
        who: &Arc<Identity>,
        xid: &Xid,
        now: Now,
    ) -> Result<(), XaError> {
        if table.by_xid.len() >= MAX_BRANCHES {
            table.by_xid.retain(|_, branch| !matches!(branch.state, State::Failed { .. }));
        }
        if !xid.is_valid() {
            return Err(XaError::InvalidXid);
        } else if table.by_xid.len() >= MAX_BRANCHES {
            return Err(XaError::TooMany);
        }
        let record = BranchRecord {
            xid: xid.clone(),
            user: who.authenticated.then(|| who.user.to_string()),
            client: excerpt(who.client.as_str()).into(),
            ..BranchRecord::default()
        };
        let active = Active {
            work: Transaction::new(self.transactions.clone(), who.clone()),
            associations: 0,
            participants: Default::default(),
            deadline: self.timeout().map_or(Uptime::NEVER, |timeout| now.uptime + timeout),
        };
        Self::add(table, record, State::Active(Box::new(active)));
        Ok(())
    }

    fn add(table: &mut Table, record: BranchRecord, state: State) {
        table.last_serial += 1;
        let (serial, receivers) = (table.last_serial, Default::default());
        table.by_xid.insert(record.xid.clone(), Branch { serial, record, state, receivers });
    }

    /// Fails, and makes the branch rollback-only, if a session is still working in it.
    pub fn check_is_idle(&self, who: &Identity, xid: &Xid) -> Result<(), XaError> {
        let table = &mut *self.table.lock();
        let active = self.find(table, who, xid)?.active()?;
        if active.associations > 0 {
            let cause = "a connection was lost before its work in the branch had ended";
            active.work.set_rollback_only(RollbackCause::Protocol(cause.into()));
        }
        active
            .work
            .rollback_cause()
            .map_or(Ok(()), |cause| Err(XaError::RolledBack(cause.to_string())))
    }

    pub fn is_prepared(&self, xid: &Xid) -> bool {
        self.table
            .lock()
            .by_xid
            .get(xid)
            .is_some_and(|branch| matches!(branch.state, State::Prepared(_)))
    }

    pub fn prepare(
        &self,
        who: &Arc<Identity>,
        xid: &Xid,
        now: Millis,
    ) -> Result<Completion, XaError> {
        self.complete(who, xid, Goal::Prepare(xid.clone(), now))
    }

    pub fn commit_in_one_phase(
        &self,
        who: &Arc<Identity>,
        xid: &Xid,
    ) -> Result<Completion, XaError> {
        self.complete(who, xid, Goal::CommitInOnePhase(xid.clone()))
    }

    fn complete(&self, who: &Arc<Identity>, xid: &Xid, goal: Goal) -> Result<Completion, XaError> {
        let table = &mut *self.table.lock();
        let branch = self.find(table, who, xid)?;
        let active = branch.active()?;
        if active.associations > 0 {
            return Err(XaError::StillAssociated);
        } else if let Some(cause) = active.work.rollback_cause().cloned() {
            return Err(table.fail(xid, cause));
        }
        let State::Active(active) = std::mem::replace(&mut branch.state, State::Completing) else {
            unreachable!("the branch is active")
        };
        Ok(self.completion(goal, active.work))
    }

    fn completion(&self, goal: Goal, work: Transaction) -> Completion {
        let publisher = self.transactions.pipeline.publisher(work.sender().clone());
        Completion { table: self.table.clone(), goal, work, publisher }
    }

    /// Commits a prepared branch. The completion only waits until its sends are in their queues.
    pub fn commit(&self, who: &Identity, xid: &Xid) -> Result<Completion, XaError> {
        let table = &mut *self.table.lock();
        let branch = self.find(table, who, xid)?;
        if let Some(cause) =
            branch.active().ok().and_then(|active| active.work.rollback_cause().cloned())
        {
            return Err(table.fail(xid, cause));
        }
        let (prepared, deletion) = (take_prepared(branch)?, branch.record.delete());
        let work = Transaction::committing(self.transactions.clone(), prepared, deletion);
        table.by_xid.remove(xid);
        table.note_change(work.last_write());
        Ok(self.completion(Goal::RollForward, work))
    }

    pub fn roll_back(&self, who: &Identity, xid: &Xid) -> Result<Ticket, XaError> {
        let table = &mut *self.table.lock();
        let branch = self.find(table, who, xid)?;
        match branch.state {
            State::Active(_) => Ok(table.discard(xid, ReturnCause::Failed)),
            State::Failed { error: XaError::TimedOut, .. } => {
                table.by_xid.remove(xid);
                Err(XaError::TimedOut)
            }
            State::Failed { .. } => {
                table.by_xid.remove(xid);
                Ok(table.last_change)
            }
            _ => {
                let (prepared, deletion) = (take_prepared(branch)?, branch.record.delete());
                table.discard(xid, ReturnCause::Failed);
                let ticket = self.transactions.roll_back(prepared, deletion, ReturnCause::Failed);
                Ok(table.note_change(ticket))
            }
        }
    }

    /// Deletes the record of a branch that an administrator has decided.
    pub fn forget(&self, who: &Identity, xid: &Xid) -> Result<Ticket, XaError> {
        let table = &mut *self.table.lock();
        let branch = self.find(table, who, xid)?;
        if !matches!(branch.state, State::Decided) {
            return Err(XaError::WrongState("not one that an administrator has decided"));
        }
        let journal = self.transactions.context().store.journal();
        let ticket = journal.submit([branch.record.delete()], Urgency::Immediate);
        table.by_xid.remove(xid);
        Ok(table.note_change(ticket))
    }

    /// The branches that are prepared or decided, and the ticket to wait for before naming them.
    pub fn recover(&self, who: &Identity) -> (Vec<Xid>, Ticket) {
        let table = self.table.lock();
        let stored = table
            .by_xid
            .values()
            .filter(|branch| branch.is_stored() && self.may_reach(who, branch));
        (stored.map(|branch| branch.record.xid.clone()).collect(), table.last_change)
    }
}

/// Takes the transaction out of a prepared branch, which the caller then removes or decides.
fn take_prepared(branch: &mut Branch) -> Result<Prepared, XaError> {
    match std::mem::replace(&mut branch.state, State::Decided) {
        State::Prepared(prepared) => Ok(*prepared),
        other => {
            branch.state = other;
            Err(branch.wrong_state())
        }
    }
}

/// What administrators and the broker itself ask for.
impl Branches {
    pub(in crate::broker) fn new(transactions: Arc<Transactions>) -> Self {
        Self { transactions, table: SharedTable::default(), timeout_ms: 0.into() }
    }

    /// Reads the stored branches, and gives each its transaction.
    pub(in crate::broker) fn restore(
        &self,
        mut prepared: BTreeMap<u64, Prepared>,
    ) -> Result<(), StoreError> {
        let table = &mut *self.table.lock();
        for record in BranchRecord::all(&self.transactions.context().store)? {
            let state = match record.decision() {
                Decision::None => {
                    let nothing = || self.transactions.prepared_nothing(&Identity::default());
                    State::Prepared(Box::new(
                        prepared.remove(&record.transaction).unwrap_or_else(nothing),
                    ))
                }
                Decision::Commit | Decision::Rollback => State::Decided,
            };
            Self::add(table, record, state);
        }
        match prepared.is_empty() {
            true => Ok(()),
            false => Err(StoreError::Damaged("a prepared transaction has no XA branch".into())),
        }
    }

    /// The branches that are in doubt or decided, in the order of their Xids.
    pub fn stored(&self) -> Vec<BranchRecord> {
        let table = self.table.lock();
        table
            .by_xid
            .values()
            .filter(|branch| branch.is_stored())
            .map(|branch| branch.record.clone())
            .collect()
    }

    /// Commits a branch that is in doubt, or else rolls it back. Its manager is told so when it comes.
    pub fn decide(&self, xid: &Xid, decision: Decision) -> Result<Ticket, XaError> {
        let table = &mut *self.table.lock();
        let branch = table.by_xid.get_mut(xid).ok_or(XaError::UnknownXid)?;
        let prepared = take_prepared(branch)?;
        let ticket = if decision == Decision::Commit {
            branch.record.set_decision(Decision::Commit);
            Transaction::committing(self.transactions.clone(), prepared, branch.record.put())
                .last_write()
        } else {
            branch.record.set_decision(Decision::Rollback);
            branch.receivers.require_rollback();
            self.transactions.roll_back(prepared, branch.record.put(), ReturnCause::Interrupted)
        };
        Ok(table.note_change(ticket))
    }

    /// Rolls back the active branches whose time is up. Call it about once a second.
    pub(in crate::broker) fn tick(&self, now: Uptime) {
        self.table.lock().by_xid.retain(|_, branch| {
            if let State::Active(active) = &mut branch.state {
                if active.participants.have_all_gone() {
                    active.deadline = active.deadline.min(now + ORPHAN_TIME);
                }
                if now >= active.deadline || active.work.is_overdue() {
                    branch.receivers.require_rollback();
                    branch.state = State::Failed { error: XaError::TimedOut, until: Uptime::NEVER };
                }
            }
            let State::Failed { until, .. } = &mut branch.state else { return true };
            *until = (*until).min(now + FAILED_TIME);
            now < *until
        });
    }
}
