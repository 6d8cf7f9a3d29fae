//! Decoded packets.

use super::properties::Properties;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V3_1,
    V3_1_1,
    V5,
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
    /// The decoder does not check the topic, since a client mostly repeats its last one.
    pub topic: &'a [u8],
    /// 0 at QoS 0.
    pub id: u16,
    /// Still encoded, and without their length. [`Properties::of_publish`] decodes them.
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct Connect<'a> {
    pub version: Version,
    /// The client is another broker. Mosquitto says so with the top bit of the protocol level.
    pub is_bridge: bool,
    pub clean_start: bool,
    pub keep_alive_seconds: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<(Publish<'a>, Properties<'a>)>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

/// A topic filter with its subscription options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter<'a> {
    pub text: &'a str,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// 0 sends retained messages, 1 does so for a new subscription, and 2 does not.
    pub retain_handling: u8,
}

/// A packet that a client can send.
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
