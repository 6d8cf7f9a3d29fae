//! MQTT 5's properties.

use bytes::BufMut;

use super::Fault;
use super::primitives::{Reader, put_varint};
use property::*;

/// The identifiers of the properties.
pub mod property {
    pub const PAYLOAD_FORMAT: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0b;
    pub const SESSION_EXPIRY: u8 = 0x11;
    pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
    pub const AUTHENTICATION_METHOD: u8 = 0x15;
    pub const AUTHENTICATION_DATA: u8 = 0x16;
    pub const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
    pub const WILL_DELAY: u8 = 0x18;
    pub const SERVER_KEEP_ALIVE: u8 = 0x13;
    pub const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
    pub const RESPONSE_INFORMATION: u8 = 0x1a;
    pub const SERVER_REFERENCE: u8 = 0x1c;
    pub const REASON_STRING: u8 = 0x1f;
    pub const RECEIVE_MAXIMUM: u8 = 0x21;
    pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const USER: u8 = 0x26;
    pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;
}

/// The properties that each type of packet from a client may have, beside user properties.
pub(super) mod allowed {
    use super::property::*;

    pub const CONNECT: &[u8] = &[
        SESSION_EXPIRY,
        RECEIVE_MAXIMUM,
        MAXIMUM_PACKET_SIZE,
        TOPIC_ALIAS_MAXIMUM,
        REQUEST_RESPONSE_INFORMATION,
        REQUEST_PROBLEM_INFORMATION,
        AUTHENTICATION_METHOD,
        AUTHENTICATION_DATA,
    ];
    pub const WILL: &[u8] = &[
        WILL_DELAY,
        PAYLOAD_FORMAT,
        MESSAGE_EXPIRY,
        CONTENT_TYPE,
        RESPONSE_TOPIC,
        CORRELATION_DATA,
    ];
    pub const PUBLISH: &[u8] = &[
        TOPIC_ALIAS,
        PAYLOAD_FORMAT,
        MESSAGE_EXPIRY,
        CONTENT_TYPE,
        RESPONSE_TOPIC,
        CORRELATION_DATA,
        SUBSCRIPTION_ID,
    ];
    pub const ACK: &[u8] = &[REASON_STRING];
    pub const SUBSCRIBE: &[u8] = &[SUBSCRIPTION_ID];
    pub const DISCONNECT: &[u8] = &[SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE];
}

/// The decoded properties of any packet from a client.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a> {
    pub payload_is_text: Option<bool>,
    pub message_expiry: Option<u32>,
    pub content_type: Option<&'a str>,
    pub response_topic: Option<&'a str>,
    pub correlation_data: Option<&'a [u8]>,
    pub subscription_id: Option<u32>,
    pub session_expiry: Option<u32>,
    pub authentication_method: Option<&'a str>,
    pub will_delay: Option<u32>,
    pub wants_response_information: bool,
    pub receive_maximum: Option<u16>,
    pub topic_alias_maximum: u16,
    pub topic_alias: Option<u16>,
    pub maximum_packet_size: Option<u32>,
    pub user: Vec<(&'a str, &'a str)>,
}

fn flag(value: u8) -> Result<bool, Fault> {
    if value <= 1 {
        Ok(value == 1)
    } else {
        Err(Fault::protocol("a property that is 0 or 1 is neither"))
    }
}

fn not_zero<T: Default + PartialEq>(value: T) -> Result<Option<T>, Fault> {
    if value == T::default() {
        Err(Fault::protocol("a property that cannot be 0 is 0"))
    } else {
        Ok(Some(value))
    }
}

impl<'a> Properties<'a> {
    pub fn of_publish(bytes: &'a [u8]) -> Result<Self, Fault> {
        let properties = Self::parse(bytes, allowed::PUBLISH)?;
        match properties.subscription_id {
            Some(_) => Err(Fault::protocol("a client's PUBLISH has a subscription identifier")),
            None => Ok(properties),
        }
    }

    pub(super) fn parse(bytes: &'a [u8], allowed: &[u8]) -> Result<Self, Fault> {
        let (mut reader, mut properties, mut seen) = (Reader(bytes), Self::default(), 0u64);
        while !reader.0.is_empty() {
            let id = reader.u8()?;
            if id != USER && !allowed.contains(&id) {
                return Err(Fault::malformed("a property does not belong in this packet"));
            }
            if id != USER && seen & 1 << id != 0 {
                return Err(Fault::protocol("a property is given twice"));
            }
            seen |= 1 << id;
            match id {
                PAYLOAD_FORMAT => properties.payload_is_text = Some(flag(reader.u8()?)?),
                MESSAGE_EXPIRY => properties.message_expiry = Some(reader.u32()?),
                CONTENT_TYPE => properties.content_type = Some(reader.text()?),
                RESPONSE_TOPIC => properties.response_topic = Some(reader.text()?),
                CORRELATION_DATA => properties.correlation_data = Some(reader.binary()?),
                SUBSCRIPTION_ID => properties.subscription_id = not_zero(reader.varint()?)?,
                SESSION_EXPIRY => properties.session_expiry = Some(reader.u32()?),
                AUTHENTICATION_METHOD => properties.authentication_method = Some(reader.text()?),
                AUTHENTICATION_DATA => _ = reader.binary()?,
                REQUEST_PROBLEM_INFORMATION => _ = flag(reader.u8()?)?,
                WILL_DELAY => properties.will_delay = Some(reader.u32()?),
                REQUEST_RESPONSE_INFORMATION => {
                    properties.wants_response_information = flag(reader.u8()?)?
                }
                RECEIVE_MAXIMUM => properties.receive_maximum = not_zero(reader.u16()?)?,
                TOPIC_ALIAS_MAXIMUM => properties.topic_alias_maximum = reader.u16()?,
                TOPIC_ALIAS => properties.topic_alias = Some(reader.u16()?),
                MAXIMUM_PACKET_SIZE => properties.maximum_packet_size = not_zero(reader.u32()?)?,
                USER => properties.user.push((reader.text()?, reader.text()?)),
                _ => _ = reader.text()?,
            }
        }
        if seen & 1 << AUTHENTICATION_DATA != 0 && properties.authentication_method.is_none() {
            return Err(Fault::protocol("there is authentication data and no method"));
        }
        Ok(properties)
    }
}

/// Encodes properties. One that MQTT cannot carry, being too long or holding NUL, is left out.
#[derive(Default)]
pub struct PropertyWriter(pub Vec<u8>);

fn is_writable(text: &str) -> bool {
    text.len() <= u16::MAX.into() && !text.contains('\0')
}

impl PropertyWriter {
    pub fn fixed(&mut self, id: u8, big_endian: &[u8]) {
        self.0.put_u8(id);
        self.0.put_slice(big_endian);
    }

    pub fn subscription_id(&mut self, id: u32) {
        self.0.put_u8(SUBSCRIPTION_ID);
        put_varint(&mut self.0, id as usize);
    }

    pub fn binary(&mut self, id: u8, bytes: &[u8]) {
        if let Ok(length) = u16::try_from(bytes.len()) {
            self.fixed(id, &length.to_be_bytes());
            self.0.put_slice(bytes);
        }
    }

    pub fn text(&mut self, id: u8, text: &str) {
        if is_writable(text) {
            self.binary(id, text.as_bytes());
        }
    }

    pub fn user(&mut self, name: &str, value: &str) {
        if is_writable(name) && is_writable(value) {
            self.binary(USER, name.as_bytes());
            self.0.put_u16(value.len() as u16);
            self.0.put_slice(value.as_bytes());
        }
    }
}
