//! Translates the broker's errors and refusals to the API's, and the API's names to the broker's.

use std::fmt::Display;

use tonic::Status;

use crate::access::Refused;
use crate::broker::client::{
    BrokerError, Closed, LoginError, RefusalCode, SequenceRefusal, StorageError,
};
use crate::names::{ClientId, DurableName};
use crate::proto::v1;

pub fn invalid(error: impl Display) -> Status {
    Status::invalid_argument(error.to_string())
}

impl From<StorageError> for Status {
    fn from(error: StorageError) -> Self {
        let text = error.to_string();
        if error.is_data_loss() { Self::data_loss(text) } else { Self::unavailable(text) }
    }
}

impl From<BrokerError> for Status {
    fn from(error: BrokerError) -> Self {
        let text = error.to_string();
        match error {
            BrokerError::NotFound(_) => Self::not_found(text),
            BrokerError::Exists(_) => Self::already_exists(text),
            BrokerError::Declared { .. } | BrokerError::InUse(_) => Self::failed_precondition(text),
            BrokerError::Invalid(_) => Self::invalid_argument(text),
            BrokerError::TakenOver => Self::aborted(text),
            BrokerError::Refused(refused) => refused.into(),
            BrokerError::Storage(error) => error.into(),
        }
    }
}

impl From<Refused> for Status {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::NotAuthorized => Self::permission_denied(refused.to_string()),
            _ => Self::failed_precondition(refused.to_string()),
        }
    }
}

impl From<LoginError> for Status {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::NotAuthorized => Self::unauthenticated(error.to_string()),
            LoginError::Busy | LoginError::Unavailable | LoginError::Draining => {
                Self::unavailable(error.to_string())
            }
            LoginError::TooManyConnections => Self::resource_exhausted(error.to_string()),
        }
    }
}

impl From<Closed> for Status {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::TakenOver | Closed::Deleted | Closed::AckTimeout => {
                Self::aborted(closed.to_string())
            }
            Closed::Slow(_) => Self::resource_exhausted(closed.to_string()),
            Closed::Refused(refused) => refused.into(),
            Closed::Storage(error) => error.into(),
        }
    }
}

pub fn durable_name(client: &str, name: &str) -> Result<DurableName, Status> {
    ClientId::new(client).and_then(|client| DurableName::new(client, name)).map_err(invalid)
}

pub fn refusal(refusal: SequenceRefusal) -> v1::Refusal {
    let code = match refusal.code() {
        RefusalCode::UnknownOutcome => v1::RefusalCode::UnknownOutcome,
        RefusalCode::Invalid => v1::RefusalCode::Invalid,
        RefusalCode::TooLarge => v1::RefusalCode::TooLarge,
        RefusalCode::NotAuthorized => v1::RefusalCode::NotAuthorized,
        RefusalCode::DiskFull => v1::RefusalCode::DiskFull,
        RefusalCode::QueueFull => v1::RefusalCode::QueueFull,
        RefusalCode::Disabled => v1::RefusalCode::Disabled,
        RefusalCode::NoSuchQueue => v1::RefusalCode::NoSuchQueue,
    };
    v1::Refusal {
        first_sequence: refusal.first,
        count: refusal.last - refusal.first + 1,
        code: code.into(),
        reason: refusal.reason,
    }
}
