//! AMQP's error conditions, and the broker's errors translated to them.

use std::borrow::Cow;

use super::{Malformed, Writer, code};
use crate::access::Refused;
use crate::broker::client::{BrokerError, Closed, LoginError, Refusal, RefusalCode, StorageError};

pub mod condition {
    pub const INTERNAL_ERROR: &str = "amqp:internal-error";
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const UNAUTHORIZED_ACCESS: &str = "amqp:unauthorized-access";
    pub const DECODE_ERROR: &str = "amqp:decode-error";
    pub const RESOURCE_LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
    pub const NOT_ALLOWED: &str = "amqp:not-allowed";
    pub const INVALID_FIELD: &str = "amqp:invalid-field";
    pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
    pub const RESOURCE_LOCKED: &str = "amqp:resource-locked";
    pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
    pub const RESOURCE_DELETED: &str = "amqp:resource-deleted";
    pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
    pub const FRAME_SIZE_TOO_SMALL: &str = "amqp:frame-size-too-small";
    pub const FORCED: &str = "amqp:connection:forced";
    pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
    pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
    pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
    pub const TRANSFER_LIMIT_EXCEEDED: &str = "amqp:link:transfer-limit-exceeded";
    pub const MESSAGE_SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
    pub const STOLEN: &str = "amqp:link:stolen";
    pub const UNKNOWN_ID: &str = "amqp:transaction:unknown-id";
    pub const ROLLBACK: &str = "amqp:transaction:rollback";
}

/// Why a connection or a link is closed, or a message rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub condition: &'static str,
    pub text: Cow<'static, str>,
}

impl Fault {
    /// Keeps a frame within the 512 bytes that every peer takes.
    const MAX_TEXT_BYTES: usize = 320;

    pub fn new(condition: &'static str, text: impl Into<Cow<'static, str>>) -> Self {
        Self { condition, text: text.into() }
    }

    pub fn invalid(error: impl ToString) -> Self {
        Self::new(condition::INVALID_FIELD, error.to_string())
    }

    pub fn illegal(text: &'static str) -> Self {
        Self::new(condition::ILLEGAL_STATE, text)
    }

    /// JMS clients recognise this by its `info` map, and report an invalid client id.
    pub const CONTAINER_IN_USE: Self = Self {
        condition: condition::INVALID_FIELD,
        text: Cow::Borrowed("the container id is in use"),
    };

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.list(code::ERROR, |error| {
            error
                .symbol(self.condition)
                .text(&self.text[..self.text.floor_char_boundary(Self::MAX_TEXT_BYTES)]);
            if *self == Self::CONTAINER_IN_USE {
                error.map(|info| _ = info.symbol("invalid-field").symbol("container-id"));
            }
        });
    }
}

impl From<Malformed> for Fault {
    fn from(Malformed(text): Malformed) -> Self {
        Self::new(condition::DECODE_ERROR, text)
    }
}

impl From<StorageError> for Fault {
    fn from(error: StorageError) -> Self {
        Self::new(
            if error.is_data_loss() { condition::INTERNAL_ERROR } else { condition::FORCED },
            error.to_string(),
        )
    }
}

impl From<Refused> for Fault {
    fn from(refused: Refused) -> Self {
        Self::new(
            if refused == Refused::NotAuthorized {
                condition::UNAUTHORIZED_ACCESS
            } else {
                condition::NOT_ALLOWED
            },
            refused.to_string(),
        )
    }
}

impl From<LoginError> for Fault {
    fn from(error: LoginError) -> Self {
        Self::new(
            match error {
                LoginError::NotAuthorized => condition::UNAUTHORIZED_ACCESS,
                LoginError::Draining | LoginError::Unavailable => condition::FORCED,
                LoginError::Busy | LoginError::TooManyConnections => {
                    condition::RESOURCE_LIMIT_EXCEEDED
                }
            },
            error.to_string(),
        )
    }
}

impl From<BrokerError> for Fault {
    fn from(error: BrokerError) -> Self {
        let condition = match error {
            BrokerError::Refused(refused) => return refused.into(),
            BrokerError::Storage(error) => return error.into(),
            BrokerError::NotFound(_) => condition::NOT_FOUND,
            BrokerError::InUse(_) | BrokerError::Exists(_) | BrokerError::TakenOver => {
                condition::RESOURCE_LOCKED
            }
            BrokerError::Declared { .. } => condition::PRECONDITION_FAILED,
            BrokerError::Invalid(_) => condition::INVALID_FIELD,
        };
        Self::new(condition, error.to_string())
    }
}

impl From<Closed> for Fault {
    fn from(closed: Closed) -> Self {
        let condition = match closed {
            Closed::Refused(refused) => return refused.into(),
            Closed::Storage(error) => return error.into(),
            Closed::TakenOver | Closed::AckTimeout => condition::STOLEN,
            Closed::Deleted => condition::RESOURCE_DELETED,
            Closed::Slow(_) => condition::RESOURCE_LIMIT_EXCEEDED,
        };
        Self::new(condition, closed.to_string())
    }
}

impl From<&Refusal> for Fault {
    fn from(refusal: &Refusal) -> Self {
        let condition = match refusal.code {
            RefusalCode::Invalid | RefusalCode::UnknownOutcome => condition::INVALID_FIELD,
            RefusalCode::TooLarge => condition::MESSAGE_SIZE_EXCEEDED,
            RefusalCode::NotAuthorized => condition::UNAUTHORIZED_ACCESS,
            RefusalCode::DiskFull | RefusalCode::QueueFull => condition::RESOURCE_LIMIT_EXCEEDED,
            RefusalCode::Disabled => condition::NOT_ALLOWED,
            RefusalCode::NoSuchQueue => condition::NOT_FOUND,
        };
        Self::new(condition, refusal.reason.clone())
    }
}
