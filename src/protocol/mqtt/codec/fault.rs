//! MQTT's reason codes, and the broker's errors translated to them.

use std::borrow::Cow;

use crate::access::Refused;
use crate::broker::client::{Closed, Disconnected, LoginError, SessionError, StorageError};

/// MQTT 5's reason codes.
pub mod code {
    pub const SUCCESS: u8 = 0x00;
    pub const NO_SUBSCRIPTION_EXISTED: u8 = 0x11;
    pub const UNSPECIFIED: u8 = 0x80;
    pub const MALFORMED: u8 = 0x81;
    pub const PROTOCOL_ERROR: u8 = 0x82;
    pub const IMPLEMENTATION_SPECIFIC: u8 = 0x83;
    pub const UNSUPPORTED_VERSION: u8 = 0x84;
    pub const CLIENT_ID_NOT_VALID: u8 = 0x85;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const SERVER_UNAVAILABLE: u8 = 0x88;
    pub const SERVER_BUSY: u8 = 0x89;
    pub const SHUTTING_DOWN: u8 = 0x8b;
    pub const BAD_AUTHENTICATION_METHOD: u8 = 0x8c;
    pub const KEEP_ALIVE_TIMEOUT: u8 = 0x8d;
    pub const SESSION_TAKEN_OVER: u8 = 0x8e;
    pub const TOPIC_FILTER_INVALID: u8 = 0x8f;
    pub const TOPIC_NAME_INVALID: u8 = 0x90;
    pub const PACKET_ID_NOT_FOUND: u8 = 0x92;
    pub const RECEIVE_MAXIMUM_EXCEEDED: u8 = 0x93;
    pub const TOPIC_ALIAS_INVALID: u8 = 0x94;
    pub const PACKET_TOO_LARGE: u8 = 0x95;
    pub const QUOTA_EXCEEDED: u8 = 0x97;
    pub const ADMINISTRATIVE_ACTION: u8 = 0x98;
    pub const USE_ANOTHER_SERVER: u8 = 0x9c;
    pub const MAXIMUM_CONNECT_TIME: u8 = 0xa0;
}

/// Why a connection is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: u8,
    pub reason: Cow<'static, str>,
}

impl Fault {
    pub fn new(code: u8, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reason: reason.into() }
    }

    pub fn malformed(reason: &'static str) -> Self {
        Self::new(code::MALFORMED, reason)
    }

    pub fn protocol(reason: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, reason)
    }
}

impl From<Refused> for Fault {
    fn from(refused: Refused) -> Self {
        Self::new(code::NOT_AUTHORIZED, refused.to_string())
    }
}

impl From<LoginError> for Fault {
    fn from(error: LoginError) -> Self {
        let code = match error {
            LoginError::NotAuthorized => code::NOT_AUTHORIZED,
            LoginError::Busy => code::SERVER_BUSY,
            LoginError::Unavailable => code::SERVER_UNAVAILABLE,
            LoginError::TooManyConnections => code::QUOTA_EXCEEDED,
            LoginError::Draining => code::USE_ANOTHER_SERVER,
        };
        Self::new(code, error.to_string())
    }
}

impl From<SessionError> for Fault {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Refused(refused) => refused.into(),
            SessionError::Login(error) => error.into(),
            SessionError::Superseded => Self::new(code::SERVER_UNAVAILABLE, error.to_string()),
        }
    }
}

impl From<Disconnected> for Fault {
    fn from(why: Disconnected) -> Self {
        match why {
            Disconnected::ByAdministrator(_) => {
                Self::new(code::ADMINISTRATIVE_ACTION, why.to_string())
            }
            Disconnected::TokenExpired => Self::new(code::MAXIMUM_CONNECT_TIME, why.to_string()),
            Disconnected::Draining => LoginError::Draining.into(),
        }
    }
}

impl From<Closed> for Fault {
    fn from(closed: Closed) -> Self {
        let code = match closed {
            Closed::TakenOver => code::SESSION_TAKEN_OVER,
            Closed::Deleted => code::ADMINISTRATIVE_ACTION,
            Closed::Slow(_) => code::QUOTA_EXCEEDED,
            Closed::Refused(_) => code::NOT_AUTHORIZED,
            Closed::Storage(_) | Closed::AckTimeout => code::UNSPECIFIED,
        };
        Self::new(code, closed.to_string())
    }
}

impl From<StorageError> for Fault {
    fn from(error: StorageError) -> Self {
        Closed::from(error).into()
    }
}
