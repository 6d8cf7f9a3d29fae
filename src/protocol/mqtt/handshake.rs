//! From a CONNECT to its CONNACK: logs the client in, then opens its session.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::client::Client;
use super::codec::{
    self, Connack, Connect, Fault, Packet, PropertyWriter, Version, code, property,
};
use super::convert::{self, invalid_topic};
use super::delayed;
use super::inbound::{RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM};
use super::sender::ClientLimits;
use crate::access::Identity;
use crate::broker::client::{ClientApi, Lookup, NEVER_EXPIRES, Session, SessionRequest, Will};
use crate::message::{Millis, Now};
use crate::names::ClientId;
use crate::protocol::login::Login;
use crate::protocol::output::OvertakingOutput;
use crate::topic::TopicBuf;

pub const MAX_CONNECT_BYTES: usize = 64 << 10;

/// What the listener allows a new connection.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    /// The largest packet that the client may send.
    pub max_packet_bytes: usize,
    pub max_keep_alive_seconds: Option<u16>,
    /// The listener has reached `max-connections`, so the CONNECT will be refused.
    pub listener_is_full: bool,
}

/// How far the login of a new connection has come.
pub enum Handshake {
    /// Holds what the listener and TLS know of the client.
    AwaitingConnect(Identity),
    LoggingIn(Login),
    /// The session may still have to be taken over from another connection, or another router.
    LoggedIn(Arc<Identity>, Option<Lookup>),
}

/// The result of a handshake that has succeeded.
pub struct Connected {
    pub client: Box<Client>,
    /// The length of the CONNECT, which is still at the front of the input.
    pub connect_bytes: usize,
    /// How long the client may be silent: one and a half times its Keep Alive.
    pub keep_alive: Option<Duration>,
}

impl Handshake {
    pub fn new(caller: Identity) -> Box<Self> {
        Box::new(Self::AwaitingConnect(caller))
    }

    /// The CONNECT must stay at the front of `input` while this is pending, since each call decodes
    /// it again.
    pub fn poll(
        &mut self,
        broker: &Arc<ClientApi>,
        limits: ConnectionLimits,
        input: &[u8],
        output: &mut OvertakingOutput,
        now: Now,
        waker: &Waker,
    ) -> Poll<Result<Connected, Fault>> {
        if input.first().is_some_and(|first_byte| *first_byte != 0x10) {
            return Poll::Ready(Err(Fault::protocol("the first packet is not an MQTT CONNECT")));
        }
        let Some(frame) = codec::frame(input, MAX_CONNECT_BYTES)? else { return Poll::Pending };
        let Packet::Connect(connect) = codec::decode(frame, Version::V3_1_1)? else {
            return Poll::Pending;
        };
        if limits.listener_is_full {
            return Poll::Ready(Err(Fault::new(
                code::SERVER_BUSY,
                "the listener has reached max-connections",
            )));
        }
        let keep_alive_seconds = keep_alive_seconds(&connect, limits)?;
        let identity = ready!(self.poll_login(broker, &connect, waker))?;
        let settings = &broker.config().mqtt;
        let longest_seconds =
            settings.session_timeout_hours.map_or(NEVER_EXPIRES, |hours| hours * 3600);
        let expiry_seconds = asked_expiry(&connect).min(longest_seconds);
        let max_packet_bytes = max_packet_bytes(&connect);
        let essentials =
            essential_properties(&connect, &identity, expiry_seconds, keep_alive_seconds);
        // This is checked before the session is opened, so that a client which cannot be answered
        // takes no session over.
        if codec::connack_size(&essentials.0) > max_packet_bytes {
            return Poll::Ready(Err(Fault::new(
                code::PACKET_TOO_LARGE,
                "the CONNACK does not fit into the client's Maximum Packet Size",
            )));
        }
        let request = SessionRequest {
            identity,
            clean_start: connect.clean_start,
            expiry_seconds,
            will: will(&connect, now.wall)?,
        };
        let Self::LoggedIn(_, lookup) = self else { unreachable!("the login has ended") };
        let session = ready!(broker.poll_session(request, lookup, now, waker))?;
        let properties = &connect.properties;
        let client_limits = ClientLimits {
            version: connect.version,
            window: properties
                .receive_maximum
                .unwrap_or(u16::MAX)
                .min(settings.max_inflight)
                .into(),
            max_packet_bytes,
            max_aliases: properties.topic_alias_maximum,
        };
        let (ticket, connack) = (session.ticket, connack(&connect, &session, essentials, limits));
        let max_expiry_seconds = if expiry_seconds == 0 { 0 } else { longest_seconds };
        let mut client = Client::new(broker, client_limits, session, max_expiry_seconds)?;
        client.is_bridge = connect.is_bridge;
        output.after(ticket, connack);
        let keep_alive = (keep_alive_seconds > 0)
            .then(|| Duration::from_millis(u64::from(keep_alive_seconds) * 1500));
        Poll::Ready(Ok(Connected {
            client: Box::new(client),
            connect_bytes: frame.size,
            keep_alive,
        }))
    }

    fn poll_login(
        &mut self,
        broker: &Arc<ClientApi>,
        connect: &Connect<'_>,
        waker: &Waker,
    ) -> Poll<Result<Arc<Identity>, Fault>> {
        loop {
            *self = match self {
                Self::AwaitingConnect(_) if connect.properties.authentication_method.is_some() => {
                    return Poll::Ready(Err(Fault::new(
                        code::BAD_AUTHENTICATION_METHOD,
                        "there is no enhanced authentication",
                    )));
                }
                Self::AwaitingConnect(caller) => {
                    let user = connect.user.unwrap_or_default().into();
                    let claim = Identity { user, client: client_id(connect)?, ..caller.clone() };
                    Self::LoggingIn(Login::start(broker, claim, connect.password.map(Vec::from)))
                }
                Self::LoggingIn(login) => {
                    Self::LoggedIn(Arc::new(ready!(login.poll(waker))?), None)
                }
                Self::LoggedIn(identity, _) => return Poll::Ready(Ok(identity.clone())),
            }
        }
    }
}

/// The client's id, or a new one if the client gives none and its version allows that.
fn client_id(connect: &Connect<'_>) -> Result<ClientId, Fault> {
    let id = match (connect.client_id, connect.version, connect.clean_start) {
        ("", Version::V5, _) | ("", Version::V3_1_1, true) => {
            ClientId::whole(&format!("martlet{:016x}", rand::random::<u64>()))
        }
        ("", ..) => {
            return Err(Fault::new(code::CLIENT_ID_NOT_VALID, "this session needs a client id"));
        }
        (id, ..) => ClientId::whole(id),
    };
    id.map_err(|error| Fault::new(code::CLIENT_ID_NOT_VALID, error.to_string()))
}

/// The Keep Alive that holds for the connection. Before version 5 a client cannot be told of a
/// shorter one, and would time out again and again. So it is refused, with Mosquitto's code.
fn keep_alive_seconds(connect: &Connect<'_>, limits: ConnectionLimits) -> Result<u16, Fault> {
    let asked = connect.keep_alive_seconds;
    match limits.max_keep_alive_seconds.filter(|most| asked == 0 || asked > *most) {
        None => Ok(asked),
        Some(most) if connect.version == Version::V5 => Ok(most),
        Some(most) => Err(Fault::new(
            code::CLIENT_ID_NOT_VALID,
            format!("the keep alive is {asked} seconds; max-keep-alive allows 1 to {most}"),
        )),
    }
}

/// The Session Expiry Interval that the client asks for. Before version 5, Clean Session decides
/// it.
fn asked_expiry(connect: &Connect<'_>) -> u32 {
    match connect.version {
        Version::V5 => connect.properties.session_expiry.unwrap_or(0),
        _ if connect.clean_start => 0,
        _ => NEVER_EXPIRES,
    }
}

fn will(connect: &Connect<'_>, now: Millis) -> Result<Option<Will>, Fault> {
    let Some((publish, properties)) = &connect.will else { return Ok(None) };
    let (schedule, name) = delayed::split(publish.topic, now).map_err(invalid_topic)?;
    let topic = TopicBuf::slashed(convert::topic_name(name)?).map_err(invalid_topic)?;
    let plain = convert::plain_draft(publish, topic.as_topic(), Millis(0));
    let (delay_seconds, ttl_seconds) =
        (properties.will_delay.unwrap_or(0), properties.message_expiry);
    convert::with_fields(plain, properties, publish.retain.then_some(0), None, |draft| {
        let mut will = Will::new(draft, delay_seconds, ttl_seconds);
        will.schedule = schedule.is_set().then_some(schedule);
        Some(will)
    })
}

fn max_packet_bytes(connect: &Connect<'_>) -> usize {
    connect.properties.maximum_packet_size.map_or(usize::MAX, |bytes| bytes as usize)
}

/// The client's Maximum Packet Size, if the CONNECT at the start of `input` can be read.
pub fn max_packet_bytes_asked_for(input: &[u8]) -> usize {
    let frame = codec::frame(input, MAX_CONNECT_BYTES).ok().flatten();
    match frame.map(|frame| codec::decode(frame, Version::V3_1_1)) {
        Some(Ok(Packet::Connect(connect))) => max_packet_bytes(&connect),
        _ => usize::MAX,
    }
}

/// The CONNACK's properties without which the client would be misled.
fn essential_properties(
    connect: &Connect<'_>,
    identity: &Identity,
    expiry_seconds: u32,
    keep_alive_seconds: u16,
) -> PropertyWriter {
    let mut properties = PropertyWriter::default();
    properties.fixed(property::RECEIVE_MAXIMUM, &RECEIVE_MAXIMUM.to_be_bytes());
    if expiry_seconds != asked_expiry(connect) {
        properties.fixed(property::SESSION_EXPIRY, &expiry_seconds.to_be_bytes());
    }
    if keep_alive_seconds != connect.keep_alive_seconds {
        properties.fixed(property::SERVER_KEEP_ALIVE, &keep_alive_seconds.to_be_bytes());
    }
    if connect.client_id.is_empty() {
        properties.text(property::ASSIGNED_CLIENT_ID, identity.client.as_str());
    }
    properties
}

/// Encodes the CONNACK. Optional properties are added to the essential `properties` as far as the
/// client's Maximum Packet Size allows.
fn connack(
    connect: &Connect<'_>,
    session: &Session,
    mut properties: PropertyWriter,
    limits: ConnectionLimits,
) -> Vec<u8> {
    let mut add_if_it_fits = |write: &dyn Fn(&mut PropertyWriter)| {
        let before = properties.0.len();
        write(&mut properties);
        if codec::connack_size(&properties.0) > max_packet_bytes(connect) {
            properties.0.truncate(before);
        }
    };
    let router_limit = limits.max_packet_bytes as u32;
    add_if_it_fits(&|writer| {
        writer.fixed(property::MAXIMUM_PACKET_SIZE, &router_limit.to_be_bytes())
    });
    add_if_it_fits(&|writer| {
        writer.fixed(property::TOPIC_ALIAS_MAXIMUM, &TOPIC_ALIAS_MAXIMUM.to_be_bytes())
    });
    if connect.properties.wants_response_information {
        let topic = format!("replies/{:x}", session.queue().id().0);
        add_if_it_fits(&|writer| writer.text(property::RESPONSE_INFORMATION, &topic));
    }
    let (accepted, mut packet) = (
        Connack::Accepted { session_present: session.resumed, properties: &properties },
        Vec::new(),
    );
    codec::write_connack(&mut packet, connect.version, accepted, usize::MAX);
    packet
}
