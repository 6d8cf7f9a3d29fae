//! All of a broker's branches.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::branch::{Branch, State};
use super::error::XaError;
use super::xid::Xid;
use crate::broker::lock::{Mutex, rank};
use crate::broker::queue::ReturnCause;
use crate::message::Uptime;
use crate::store::Ticket;

pub type SharedTable = Arc<Mutex<Table, { rank::XA_BRANCHES }>>;

/// The branches by their Xids.
#[derive(Default)]
pub struct Table {
    pub by_xid: BTreeMap<Xid, Branch>,
    pub last_serial: u64,
    /// Covers every change of a branch's record.
    pub last_change: Ticket,
}

impl Table {
    /// The branch, unless it has ended and another has taken its Xid.
    pub fn get(&mut self, xid: &Xid, serial: u64) -> Option<&mut Branch> {
        self.by_xid.get_mut(xid).filter(|branch| branch.serial == serial)
    }

    pub fn note_change(&mut self, ticket: Ticket) -> Ticket {
        self.last_change = self.last_change.max(ticket);
        self.last_change
    }

    /// Removes a branch that is not in the store, and puts back the messages that it holds.
    pub fn discard(&mut self, xid: &Xid, cause: ReturnCause) -> Ticket {
        let Some(Branch { state, receivers, .. }) = self.by_xid.remove(xid) else {
            return Ticket::default();
        };
        receivers.require_rollback();
        if let State::Active(active) = state {
            active.work.roll_back(cause)
        } else {
            Ticket::default()
        }
    }

    /// Rolls back a branch that has turned out unable to commit, and returns the error for its manager.
    pub fn fail(&mut self, xid: &Xid, why: impl ToString) -> XaError {
        let error = XaError::RolledBack(why.to_string());
        if let Some(branch) = self.by_xid.get_mut(xid) {
            branch.receivers.require_rollback();
            let failed = State::Failed { error: error.clone(), until: Uptime::NEVER };
            if let State::Active(active) = std::mem::replace(&mut branch.state, failed) {
                active.work.roll_back(ReturnCause::Failed);
            }
        }
        error
    }
}
