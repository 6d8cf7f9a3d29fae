//! One branch, and the sessions that have taken part in it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::error::XaError;
use super::record::{BranchRecord, Decision};
use crate::broker::client::transaction::{Prepared, Transaction};
use crate::message::Uptime;

/// A session that may work in branches. It lives as long as the session.
///
/// Its client may hide a message that comes to it again. So when the session's messages are put
/// back, it can commit nothing until it has itself rolled back.
pub struct Participant {
    must_roll_back: AtomicBool,
}

impl Participant {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { must_roll_back: false.into() })
    }

    pub fn must_roll_back(&self) -> bool {
        self.must_roll_back.load(Ordering::Acquire)
    }

    pub fn require_rollback(&self) {
        self.must_roll_back.store(true, Ordering::Release);
    }

    pub fn note_rollback(&self) {
        self.must_roll_back.store(false, Ordering::Release);
    }
}

/// A set of sessions.
#[derive(Default)]
pub struct Participants(Vec<Weak<Participant>>);

impl Participants {
    pub fn insert(&mut self, participant: &Arc<Participant>) {
        if !self.0.iter().any(|known| known.as_ptr() == Arc::as_ptr(participant)) {
            self.0.retain(|known| known.strong_count() > 0);
            self.0.push(Arc::downgrade(participant));
        }
    }

    pub fn have_all_gone(&self) -> bool {
        self.0.iter().all(|participant| participant.strong_count() == 0)
    }

    pub fn require_rollback(&self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|session| session.require_rollback());
    }
}

/// A branch that is not prepared.
pub struct Active {
    pub work: Transaction,
    /// How many sessions are working in it now.
    pub associations: usize,
    pub participants: Participants,
    pub deadline: Uptime,
}

/// How far a branch has come.
pub enum State {
    Active(Box<Active>),
    /// A `Completion` has its transaction.
    Completing,
    Prepared(Box<Prepared>),
    /// The router has rolled it back. Its manager gets this error for a while, and may roll it back too.
    Failed {
        error: XaError,
        /// The next tick sets it.
        until: Uptime,
    },
    /// An administrator has decided, as its record says.
    Decided,
}

/// One branch.
pub struct Branch {
    /// Tells it from an earlier branch with the same Xid.
    pub serial: u64,
    /// It is in the store only once the branch is prepared.
    pub record: BranchRecord,
    pub state: State,
    /// The sessions that have received messages in it.
    pub receivers: Participants,
}

impl Branch {
    /// Why a request that needs another state fails.
    pub fn wrong_state(&self) -> XaError {
        match (&self.state, self.record.decision()) {
            (State::Active(_), _) => XaError::WrongState("not prepared"),
            (State::Completing, _) => XaError::Busy,
            (State::Prepared(_), _) => XaError::WrongState("prepared"),
            (State::Failed { error, .. }, _) => error.clone(),
            (State::Decided, Decision::Commit) => XaError::HeuristicCommit,
            (State::Decided, _) => XaError::HeuristicRollback,
        }
    }

    pub fn active(&mut self) -> Result<&mut Active, XaError> {
        let error = self.wrong_state();
        if let State::Active(active) = &mut self.state { Ok(active) } else { Err(error) }
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.state, State::Prepared(_) | State::Decided)
    }
}
