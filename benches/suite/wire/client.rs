//! What a client of the load generator is, and what it can hear from a broker.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Mqtt,
    Nats(NatsMode),
    /// MQTT's packets, which the bare relay passes on unread.
    Relay,
    /// Holds the prefix of a queue's address.
    Amqp(&'static str),
    Grpc,
    Smqp,
}

/// How persistent messages are given to JetStream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NatsMode {
    /// Publishers use fast batches, which are acknowledged only now and then.
    pub is_batched: bool,
    /// An unreplicated stream acknowledges a message before it has even written it to a file.
    pub is_async: bool,
}

/// Something that a broker has sent, in terms that all the protocols share.
pub enum Event<'a> {
    /// A delivery: its payload, and the token by which to acknowledge it.
    Message(&'a [u8], &'a [u8]),
    /// The broker has confirmed this many more messages or requests.
    Confirmed(u64),
    /// The broker has confirmed this many messages in all.
    ConfirmedThrough(u64),
    /// How many messages may be sent in all, by AMQP's session window and, if given, its link credit.
    Limits(u64, Option<u64>),
    Ping,
}

/// The settings of one client.
#[derive(Clone, Copy)]
pub struct ClientSpec<'a> {
    pub protocol: Protocol,
    pub port: u16,
    /// The user's password is the same as its name.
    pub user: Option<&'a str>,
    pub name: &'a str,
    pub topic: &'a str,
    /// On how many disks a message is kept: 0 if it is not persistent, and 3 if it is replicated.
    pub copies: u8,
    pub max_unacknowledged: u64,
    pub buffer_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Publisher,
    Subscriber,
}

impl<'a> ClientSpec<'a> {
    /// A client that has no topic and sends little.
    pub fn idle(protocol: Protocol, port: u16, name: &'a str) -> Self {
        let (copies, max_unacknowledged, buffer_bytes) = (0, 1, 64);
        Self {
            protocol,
            port,
            user: None,
            name,
            topic: "",
            copies,
            max_unacknowledged,
            buffer_bytes,
        }
    }
}
