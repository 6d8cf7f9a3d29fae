//! One connection, from its CONNECT to its last byte.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::client::Client;
use super::codec::{
    self, Connack, Connect, Fault, Frame, Packet, PropertyWriter, Version, code, property,
};
use super::convert::{self, invalid_topic};
use super::inbound::{RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM};
use super::outbound::Peer;
use super::output::Output;
use crate::broker::{Broker, NEVER_EXPIRES, SessionRequest, Will};
use crate::message::Millis;
use crate::names::ClientId;
use crate::topic::TopicBuf;

pub(super) const CONNECT_TIME: Duration = Duration::from_secs(10);
const MAX_CONNECT_BYTES: usize = 64 << 10;
/// How long a connection that is closing gets to send its last packets.
const CLOSE_TIME: Duration = Duration::from_secs(1);
/// A client that reads nothing is itself not read once this much waits for it.
const MAX_BACKLOG_BYTES: usize = 2 << 20;
/// How often a connection that is not reading looks whether it has to, to end a deadlock.
const STALL_CHECK: Duration = Duration::from_millis(50);
const DISMISSAL_TIME: Duration = Duration::from_millis(100);
const IDLE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_packet_bytes: usize,
    /// The listener has as many connections as it may, so this one is only refused.
    pub crowded: bool,
}

enum State {
    Greeting,
    Open(Box<Client>),
    Closing,
}

pub struct Connection {
    broker: Arc<Broker>,
    limits: Limits,
    state: State,
    input: Vec<u8>,
    output: Output,
    hung_up: bool,
    /// Since this was last looked at.
    has_received: bool,
    /// When it was first told to let go of its session.
    dismissed: Option<Millis>,
    /// How long the client may be silent. `None` is for ever.
    patience: Option<Duration>,
    /// When it was last heard from, or when the present state began.
    since: Millis,
    /// When its buffers were last used, unless they have been given back since.
    used: Option<Millis>,
    /// The client and the cause, if the router closed it for a fault.
    pub fault: Option<(ClientId, Fault)>,
}

impl Connection {
    pub fn new(broker: Arc<Broker>, limits: Limits, now: Millis) -> Self {
        let (input, output) = Default::default();
        Self {
            broker,
            limits,
            state: State::Greeting,
            input,
            output,
            hung_up: false,
            has_received: false,
            dismissed: None,
            patience: Some(CONNECT_TIME),
            since: now,
            used: None,
            fault: None,
        }
    }

    /// The buffer to append the client's bytes to, unless the connection cannot take any now.
    pub fn input(&mut self) -> Option<&mut Vec<u8>> {
        self.wants_input().then_some(&mut self.input)
    }

    fn wants_input(&self) -> bool {
        !self.hung_up
            && match &self.state {
                State::Greeting => self.input.len() <= MAX_CONNECT_BYTES,
                State::Open(client) => {
                    !client.inbound.is_full()
                        && self.output.backlog() < MAX_BACKLOG_BYTES
                        && self.input.len() <= self.limits.max_packet_bytes
                }
                State::Closing => false,
            }
    }

    pub fn note_received(&mut self, now: Millis) {
        (self.used, self.has_received) = (Some(now), true);
        if matches!(self.state, State::Open(_)) {
            self.since = now;
        }
    }

    /// No more will come. What has come is still handled.
    pub fn hang_up(&mut self) {
        self.hung_up = true;
    }

    pub fn unsent(&self) -> &[u8] {
        self.output.unsent()
    }

    pub fn note_sent(&mut self, bytes: usize, now: Millis) {
        self.output.note_sent(bytes);
        self.used = Some(now);
        // A client that is taking a large message cannot be heard meanwhile, but is alive.
        if !self.wants_input() && matches!(self.state, State::Open(_)) {
            self.since = now;
        }
    }

    /// Whether all is said, or the time for that is up.
    pub fn is_finished(&self, now: Millis) -> bool {
        matches!(self.state, State::Closing)
            && (self.output.backlog() == 0 || now >= self.since + CLOSE_TIME)
    }

    /// When `advance` must be called if nothing else happens.
    pub fn deadline(&self, now: Millis) -> Millis {
        let stalled = matches!(&self.state, State::Open(client) if client.inbound.is_full());
        let deadlines = [
            self.patience.map(|time| self.since + time),
            self.used.map(|used| used + IDLE_TIME),
            stalled.then(|| now + STALL_CHECK),
        ];
        deadlines.into_iter().flatten().min().unwrap_or(Millis::NEVER)
    }

    /// Does all that can be done now, and returns whether another call might do more at once.
    pub fn advance(&mut self, now: Millis, waker: &Waker) -> bool {
        let busy = self.step(now, waker).unwrap_or_else(|fault| {
            self.close(Some(fault), now);
            false
        });
        if let Err(error) = self.output.release(self.broker.store().journal(), waker) {
            self.close(Some(error.into()), now);
        }
        if self.used.take_if(|used| *used + IDLE_TIME <= now).is_some() {
            self.input.shrink_to_fit();
            self.output.shrink();
            if let State::Open(client) = &mut self.state {
                client.shrink();
            }
        }
        busy
    }

    fn step(&mut self, now: Millis, waker: &Waker) -> Result<bool, Fault> {
        let is_late = |since: Millis, patience: Option<Duration>| {
            patience.is_some_and(|time| now >= since + time)
        };
        if matches!(self.state, State::Greeting) && self.greet(now, waker)?.is_pending() {
            let is_waiting_for_session =
                matches!(codec::frame(&self.input, MAX_CONNECT_BYTES), Ok(Some(_)));
            if is_late(self.since, self.patience) || (self.hung_up && !is_waiting_for_session) {
                self.close(None, now);
            }
        }
        let State::Open(client) = &mut self.state else { return Ok(false) };
        if client.poll_ready(&self.broker, now, waker)?.is_pending() {
            return Ok(false);
        }
        self.output.release(self.broker.store().journal(), waker)?;
        let mut unread = &self.input[..];
        let outcome = client.read(
            &self.broker,
            &mut unread,
            self.limits.max_packet_bytes,
            &mut self.output,
            waker,
        );
        self.input.drain(..self.input.len() - unread.len());
        outcome?;
        if client.has_left || self.hung_up {
            self.close(None, now);
            return Ok(false);
        }
        if let Poll::Ready(reason) = client.session.poll_dismissed(waker) {
            // What it has sent already, perhaps a DISCONNECT, is read first.
            let is_arriving = std::mem::take(&mut self.has_received)
                && now < *self.dismissed.get_or_insert(now) + DISMISSAL_TIME;
            return if is_arriving { Ok(true) } else { Err(reason.into()) };
        }
        if client.inbound.is_full() {
            // It is the router that is not listening.
            self.since = now;
        } else if is_late(self.since, self.patience) {
            return Err(Fault::new(
                code::KEEP_ALIVE_TIMEOUT,
                "nothing has come for one and a half times the keep alive",
            ));
        }
        client.write(&mut self.output, waker)
    }

    /// Ends the connection, with a reason if the router is the one to end it.
    pub fn close(&mut self, fault: Option<Fault>, now: Millis) {
        let (mut farewell, mut id) = (Vec::new(), ClientId::default());
        match std::mem::replace(&mut self.state, State::Closing) {
            State::Closing => return,
            State::Greeting => {
                let version = Frame::start_of(&self.input)
                    .and_then(|frame| frame.version_asked_for())
                    .unwrap_or(Version::V3_1_1);
                fault.iter().for_each(|fault| {
                    codec::write_connack(
                        &mut farewell,
                        version,
                        Connack::Refused(fault),
                        usize::MAX,
                    )
                });
            }
            State::Open(mut client) => {
                client.session.now = now;
                // A publisher at QoS 0 is not told to send again, so what it has sent is not dropped.
                while client.inbound.is_holding() {
                    let _ = client.inbound.publish_first(&mut self.output, None);
                }
                fault.iter().for_each(|fault| {
                    codec::write_disconnect(
                        &mut farewell,
                        client.peer.version,
                        fault,
                        client.peer.max_packet_bytes,
                    )
                });
                id = client.id.clone();
            }
        }
        self.output.after(Default::default(), farewell);
        (self.since, self.patience, self.fault) =
            (now, Some(CLOSE_TIME), fault.map(|fault| (id, fault)));
    }

    fn greet(&mut self, now: Millis, waker: &Waker) -> Poll<Result<(), Fault>> {
        if self.input.first().is_some_and(|first_byte| *first_byte != 0x10) {
            return Poll::Ready(Err(Fault::protocol("the first packet is not an MQTT CONNECT")));
        }
        let Some(frame) = codec::frame(&self.input, MAX_CONNECT_BYTES)? else {
            return Poll::Pending;
        };
        let Packet::Connect(connect) = codec::decode(frame, Version::V3_1_1)? else {
            return Poll::Pending;
        };
        let settings = &self.broker.config().mqtt;
        let longest_seconds =
            settings.session_timeout_hours.map_or(NEVER_EXPIRES, |hours| hours * 3600);
        let (request, asked_seconds) = self.request(&connect, longest_seconds)?;
        let (id, expiry_seconds) = (request.client.clone(), request.expiry_seconds);
        let session = ready!(self.broker.poll_session(request, now, waker));

        let mut properties = PropertyWriter::default();
        properties.fixed(property::RECEIVE_MAXIMUM, &RECEIVE_MAXIMUM.to_be_bytes());
        properties.fixed(property::TOPIC_ALIAS_MAXIMUM, &TOPIC_ALIAS_MAXIMUM.to_be_bytes());
        properties.fixed(
            property::MAXIMUM_PACKET_SIZE,
            &(self.limits.max_packet_bytes as u32).to_be_bytes(),
        );
        if expiry_seconds != asked_seconds {
            properties.fixed(property::SESSION_EXPIRY, &expiry_seconds.to_be_bytes());
        }
        if connect.client_id.is_empty() {
            properties.text(property::ASSIGNED_CLIENT_ID, id.as_str());
        }
        if connect.properties.wants_response_information {
            properties.text(
                property::RESPONSE_INFORMATION,
                &format!("replies/{:x}", session.queue().id().0),
            );
        }
        let peer = Peer {
            version: connect.version,
            window: connect
                .properties
                .receive_maximum
                .unwrap_or(u16::MAX)
                .min(settings.max_inflight)
                .into(),
            max_packet_bytes: connect
                .properties
                .maximum_packet_size
                .map_or(usize::MAX, |bytes| bytes as usize),
            max_aliases: connect.properties.topic_alias_maximum,
        };
        let mut connack = Vec::new();
        codec::write_connack(
            &mut connack,
            peer.version,
            Connack::Accepted { session_present: session.resumed, properties: &properties },
            usize::MAX,
        );
        let ticket = session.ticket;
        let client = Client::new(
            &self.broker,
            id,
            peer,
            session,
            if expiry_seconds == 0 { 0 } else { longest_seconds },
        )?;
        self.output.after(ticket, connack);
        self.patience = (connect.keep_alive_seconds > 0)
            .then(|| Duration::from_millis(u64::from(connect.keep_alive_seconds) * 1500));
        (self.state, self.since) = (State::Open(Box::new(client)), now);
        self.input.drain(..frame.size);
        Poll::Ready(Ok(()))
    }

    /// Also returns the expiry that the client asked for.
    fn request(
        &self,
        connect: &Connect<'_>,
        longest_seconds: u32,
    ) -> Result<(SessionRequest, u32), Fault> {
        if self.limits.crowded {
            return Err(Fault::new(code::SERVER_BUSY, "the listener has reached max-connections"));
        }
        if connect.properties.authentication_method.is_some() {
            return Err(Fault::new(
                code::BAD_AUTHENTICATION_METHOD,
                "there is no enhanced authentication",
            ));
        }
        let id = match (connect.client_id, connect.version, connect.clean_start) {
            ("", Version::V5, _) | ("", Version::V3_1_1, true) => {
                ClientId::whole(&format!("martlet{:016x}", rand::random::<u64>()))
            }
            ("", ..) => {
                return Err(Fault::new(
                    code::CLIENT_ID_NOT_VALID,
                    "this session needs a client id",
                ));
            }
            (id, ..) => ClientId::whole(id),
        };
        let client =
            id.map_err(|error| Fault::new(code::CLIENT_ID_NOT_VALID, error.to_string()))?;
        let will = connect.will.as_ref().map(|(publish, properties)| {
            let topic =
                TopicBuf::slashed(convert::topic_name(publish.topic)?).map_err(invalid_topic)?;
            let plain = convert::plain_draft(publish, topic.as_topic(), Millis(0));
            let (delay_seconds, ttl_seconds) =
                (properties.will_delay.unwrap_or(0), properties.message_expiry);
            convert::with_fields(plain, properties, publish.retain.then_some(0), |draft| {
                Will::new(draft, delay_seconds, ttl_seconds)
            })
        });
        let asked_seconds = match connect.version {
            Version::V5 => connect.properties.session_expiry.unwrap_or(0),
            _ if connect.clean_start => 0,
            _ => NEVER_EXPIRES,
        };
        let expiry_seconds = asked_seconds.min(longest_seconds);
        Ok((
            SessionRequest {
                client,
                clean_start: connect.clean_start,
                expiry_seconds,
                will: will.transpose()?,
            },
            asked_seconds,
        ))
    }
}
