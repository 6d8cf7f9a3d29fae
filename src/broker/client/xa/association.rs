//! A session's work in a branch, from its start to its end.

use std::sync::Arc;

use super::branch::{Active, Participant};
use super::error::XaError;
use super::table::SharedTable;
use super::xid::Xid;
use crate::broker::client::transaction::RollbackCause;
use crate::broker::publish::Publication;
use crate::broker::queue::{HeldDeliveries, ReturnCause};

/// Ties a session to a branch. Dropping it without [`Self::end`] rolls the branch back.
pub struct Association {
    table: SharedTable,
    xid: Xid,
    serial: u64,
    participant: Arc<Participant>,
    has_ended: bool,
}

impl Association {
    /// The caller has counted it among the branch's associations.
    pub(super) fn new(
        table: SharedTable,
        xid: Xid,
        serial: u64,
        participant: Arc<Participant>,
    ) -> Self {
        Self { table, xid, serial, participant, has_ended: false }
    }

    pub fn xid(&self) -> &Xid {
        &self.xid
    }

    fn with_active<T>(&self, action: impl FnOnce(&mut Active) -> T) -> Result<T, XaError> {
        let mut table = self.table.lock();
        let gone = || XaError::RolledBack("another session has rolled it back".into());
        table.get(&self.xid, self.serial).ok_or_else(gone)?.active().map(action)
    }

    /// Adds messages to send. If that fails, [`Self::end`] says why.
    pub fn send(&self, publication: Publication) {
        let _ = self.with_active(|active| active.work.send(publication));
    }

    /// Adds messages to acknowledge. If the branch is gone, they are returned to the caller.
    pub fn acknowledge(&self, held: HeldDeliveries) -> Result<(), HeldDeliveries> {
        let mut table = self.table.lock();
        let Some(branch) = table.get(&self.xid, self.serial) else { return Err(held) };
        branch.receivers.insert(&self.participant);
        let Ok(active) = branch.active() else { return Err(held) };
        active.work.acknowledge(held);
        Ok(())
    }

    pub fn set_rollback_only(&self, cause: RollbackCause) {
        let _ = self.with_active(|active| active.work.set_rollback_only(cause));
    }

    /// Unties the session. With `has_failed` the branch can only be rolled back. Otherwise it is an
    /// error if the branch cannot commit.
    pub fn end(mut self, has_failed: bool) -> Result<(), XaError> {
        self.has_ended = true;
        self.with_active(|active| {
            active.associations -= 1;
            if has_failed {
                active
                    .work
                    .set_rollback_only(RollbackCause::Protocol("its work has failed".into()));
                return Ok(());
            }
            active
                .work
                .rollback_cause()
                .map_or(Ok(()), |cause| Err(XaError::RolledBack(cause.to_string())))
        })?
    }

    /// Rolls the branch back, because the session has ended while it was working in it.
    pub fn abandon(mut self, cause: ReturnCause) {
        self.discard_branch(cause);
    }

    fn discard_branch(&mut self, cause: ReturnCause) {
        let mut table = self.table.lock();
        if !std::mem::replace(&mut self.has_ended, true)
            && table.get(&self.xid, self.serial).is_some_and(|branch| branch.active().is_ok())
        {
            table.discard(&self.xid, cause);
        }
    }
}

impl Drop for Association {
    fn drop(&mut self) {
        self.discard_branch(ReturnCause::Failed);
    }
}
