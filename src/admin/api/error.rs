//! A refused request: its HTTP status, and `{"error": ...}`.

use std::fmt::Display;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::json::Failure;
use crate::access::CatalogError;
use crate::broker::{BrokerError, Closed};
use crate::store::StoreError;

/// Why a request was refused. The client is shown the message.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct AdminError {
    pub status: StatusCode,
    pub message: String,
}

/// An extension of a response: what the audit trail is to say of the outcome.
#[derive(Clone)]
pub struct AuditNote(pub String);

impl AdminError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// The request itself is wrong: status 400.
    pub fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        (
            self.status,
            Extension(AuditNote(self.message.clone())),
            Json(Failure { error: self.message }),
        )
            .into_response()
    }
}

impl From<BrokerError> for AdminError {
    fn from(error: BrokerError) -> Self {
        let status = match error {
            BrokerError::NotFound(_) => StatusCode::NOT_FOUND,
            BrokerError::Exists(_)
            | BrokerError::InUse(_)
            | BrokerError::Declared { .. }
            | BrokerError::TakenOver => StatusCode::CONFLICT,
            BrokerError::Refused(_) => StatusCode::FORBIDDEN,
            BrokerError::Invalid(_) => StatusCode::BAD_REQUEST,
            BrokerError::Storage(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<Closed> for AdminError {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::Storage(error) => BrokerError::from(error).into(),
            other => Self::new(StatusCode::CONFLICT, other),
        }
    }
}

impl From<StoreError> for AdminError {
    fn from(error: StoreError) -> Self {
        BrokerError::from(error).into()
    }
}

impl From<JsonRejection> for AdminError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Self::new(rejection.status(), "the request is larger than the limit of 1 MiB")
            }
            StatusCode::UNPROCESSABLE_ENTITY => Self::invalid(rejection.body_text()),
            status => Self::new(status, rejection.body_text()),
        }
    }
}

impl From<PathRejection> for AdminError {
    fn from(rejection: PathRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<QueryRejection> for AdminError {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl From<CatalogError> for AdminError {
    fn from(error: CatalogError) -> Self {
        BrokerError::from(error).into()
    }
}
