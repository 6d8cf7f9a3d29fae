//! SMQP's errors, and the broker's as those.

use std::fmt::Display;

use crate::access::Refused;
use crate::broker::client::{
    BrokerError, Closed, LoginError, Refusal, RefusalCode, RollbackCause, StorageError, XaError,
};
use crate::protocol::jms::Undecodable;

/// The Java classes by which a client chooses the exception to throw.
pub mod class {
    pub const GENERAL: &str = "javax.jms.JMSException";
    pub const INVALID_DESTINATION: &str = "javax.jms.InvalidDestinationException";
    pub const INVALID_CLIENT_ID: &str = "javax.jms.InvalidClientIDException";
    pub const INVALID_SELECTOR: &str = "javax.jms.InvalidSelectorException";
    pub const ILLEGAL_STATE: &str = "javax.jms.IllegalStateException";
    pub const ROLLED_BACK: &str = "javax.jms.TransactionRolledBackException";
    pub const NOT_AUTHORIZED: &str = "com.swiftmq.swiftlet.auth.AuthenticationException";
    pub const RESOURCE_LIMIT: &str = "com.swiftmq.swiftlet.auth.ResourceLimitException";
    pub const QUEUE: &str = "com.swiftmq.swiftlet.queue.QueueException";
    pub const QUEUE_FULL: &str = "com.swiftmq.swiftlet.queue.QueueLimitException";
    pub const XA: &str = "javax.transaction.xa.XAException";
}

/// Why a request has failed, or why a connection is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub class: &'static str,
    pub text: String,
    /// For an XA request, the code of its `XAException`. The client takes 0 as `XAER_RMFAIL`.
    pub xa_code: i32,
}

impl Fault {
    pub fn new(class: &'static str, text: impl Display) -> Self {
        Self { class, text: text.to_string(), xa_code: 0 }
    }

    pub fn illegal(text: impl Display) -> Self {
        Self::new(class::ILLEGAL_STATE, text)
    }

    pub fn limit(text: impl Display) -> Self {
        Self::new(class::RESOURCE_LIMIT, text)
    }

    pub fn bad_destination(text: impl Display) -> Self {
        Self::new(class::INVALID_DESTINATION, text)
    }

    fn of_refusal(code: RefusalCode, reason: &str) -> Self {
        let class = match code {
            RefusalCode::NoSuchQueue => class::INVALID_DESTINATION,
            RefusalCode::NotAuthorized => class::NOT_AUTHORIZED,
            RefusalCode::QueueFull | RefusalCode::DiskFull => class::QUEUE_FULL,
            RefusalCode::TooLarge => class::RESOURCE_LIMIT,
            RefusalCode::Disabled => class::QUEUE,
            RefusalCode::Invalid | RefusalCode::UnknownOutcome => class::GENERAL,
        };
        Self::new(class, reason)
    }
}

impl From<Undecodable> for Fault {
    fn from(error: Undecodable) -> Self {
        Self::new(class::GENERAL, error)
    }
}

impl From<&Refusal> for Fault {
    fn from(refusal: &Refusal) -> Self {
        Self::of_refusal(refusal.code, &refusal.reason)
    }
}

impl From<RollbackCause> for Fault {
    fn from(cause: RollbackCause) -> Self {
        match cause {
            RollbackCause::Refused(code, reason) => Self::of_refusal(code, &reason),
            other => Self::new(class::ROLLED_BACK, other),
        }
    }
}

impl From<Refused> for Fault {
    fn from(refused: Refused) -> Self {
        let is_about_rights = refused == Refused::NotAuthorized;
        Self::new(if is_about_rights { class::NOT_AUTHORIZED } else { class::QUEUE }, refused)
    }
}

impl From<BrokerError> for Fault {
    fn from(error: BrokerError) -> Self {
        match error {
            BrokerError::NotFound(_) => Self::bad_destination(error),
            BrokerError::Refused(refused) => refused.into(),
            other => Self::new(class::QUEUE, other),
        }
    }
}

impl From<LoginError> for Fault {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::NotAuthorized => Self::new(
                class::NOT_AUTHORIZED,
                format!(
                    "{error}: the user or the password is wrong, or the router has only a hash of \
                     the password, which SMQP's login cannot check; the router's log says which"
                ),
            ),
            LoginError::Draining => Self::new(class::GENERAL, error),
            other => Self::limit(other),
        }
    }
}

impl From<Closed> for Fault {
    fn from(reason: Closed) -> Self {
        Self::new(class::QUEUE, reason)
    }
}

impl From<StorageError> for Fault {
    fn from(error: StorageError) -> Self {
        Self::new(class::QUEUE, error)
    }
}

impl From<XaError> for Fault {
    fn from(error: XaError) -> Self {
        // The constants of `javax.transaction.xa.XAException`.
        let xa_code = match error {
            XaError::HeuristicRollback => 6,
            XaError::HeuristicCommit => 7,
            XaError::RolledBack(_) => 100,
            XaError::TimedOut => 106,
            XaError::TooMany => -3,
            XaError::UnknownXid | XaError::StillAssociated => -4,
            XaError::InvalidXid => -5,
            XaError::WrongState(_) => -6,
            XaError::NotAuthorized | XaError::Busy => -7,
            XaError::DuplicateXid => -8,
        };
        Self { xa_code, ..Self::new(class::XA, error) }
    }
}
