//! MQTT 3.1, 3.1.1 and 5 on the wire, as a server reads and writes them. Nothing is copied or
//! allocated in reading: a packet borrows its bytes.

mod decode;
mod encode;
mod properties;
mod reader;
#[cfg(test)]
mod tests;

pub use decode::{Frame, decode, frame};
pub use encode::{
    Connack, write_ack, write_connack, write_disconnect, write_pingresp, write_publish,
    write_suback,
};
pub use properties::{Properties, PropertyWriter, property};
pub use reader::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V3_1,
    V3_1_1,
    V5,
}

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
}

/// Why a connection is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub code: u8,
    pub reason: std::borrow::Cow<'static, str>,
}

impl Fault {
    pub fn new(code: u8, reason: impl Into<std::borrow::Cow<'static, str>>) -> Self {
        Self { code, reason: reason.into() }
    }

    pub fn malformed(reason: &'static str) -> Self {
        Self::new(code::MALFORMED, reason)
    }

    pub fn protocol(reason: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, reason)
    }
}

/// The packets that carry only an identifier and a reason code, by their packet types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    Puback = 4,
    Pubrec = 5,
    Pubrel = 6,
    Pubcomp = 7,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    pub dup: bool,
    pub qos: u8,
    pub retain: bool,
    /// Not checked by the decoder, since a client mostly repeats its last one.
    pub topic: &'a [u8],
    /// 0 at QoS 0.
    pub id: u16,
    /// Encoded, without their length; for [`Properties::of_publish`].
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Connect<'a> {
    pub version: Version,
    pub clean_start: bool,
    pub keep_alive_seconds: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<(Publish<'a>, Properties<'a>)>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter<'a> {
    pub text: &'a str,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// 0 sends retained messages, 1 does so for a new subscription, and 2 does not.
    pub retain_handling: u8,
}

#[derive(Clone, Debug)]
pub enum Packet<'a> {
    Connect(Box<Connect<'a>>),
    Publish(Publish<'a>),
    Ack { kind: Ack, id: u16, code: u8 },
    Subscribe { id: u16, subscription_id: u32, filters: Vec<Filter<'a>> },
    Unsubscribe { id: u16, filters: Vec<Filter<'a>> },
    Ping,
    Disconnect { code: u8, session_expiry: Option<u32> },
}
