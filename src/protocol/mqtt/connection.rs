//! One connection, from its CONNECT to its last byte.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::client::Client;
use super::codec::{self, Connack, Fault, Frame, Packet, Version, code};
use super::greeting::{Greeting, MAX_CONNECT_BYTES};
use super::output::Output;
use crate::access::Identity;
use crate::broker::{Broker, DropReason};
use crate::message::Millis;
use crate::names::ClientId;
use crate::protocol::Machine;
use crate::protocol::bounds::{IDLE_TIME, MAX_BACKLOG_BYTES, STALL_CHECK};

pub(super) const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How long a connection that is closing gets to send its last packets.
const CLOSE_TIME: Duration = Duration::from_secs(1);
const DISMISSAL_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_packet_bytes: usize,
    /// The listener has as many connections as it may, so this one is only refused.
    pub crowded: bool,
}

enum State {
    Greeting(Box<Greeting>),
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
    fault: Option<Box<(ClientId, Fault)>>,
}

impl Connection {
    /// `caller` is what is known of the client before it has said anything.
    pub fn new(broker: Arc<Broker>, caller: Identity, limits: Limits, now: Millis) -> Self {
        let (input, output) = Default::default();
        Self {
            broker,
            limits,
            state: State::Greeting(Greeting::new(caller)),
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

    fn wants_input(&self) -> bool {
        !self.hung_up
            && match &self.state {
                State::Greeting(_) => self.input.len() <= MAX_CONNECT_BYTES,
                State::Open(client) => {
                    !client.inbound.is_full()
                        && self.output.backlog() < MAX_BACKLOG_BYTES
                        && self.input.len() <= self.limits.max_packet_bytes
                }
                State::Closing => false,
            }
    }

    fn step(&mut self, now: Millis, waker: &Waker) -> Result<bool, Fault> {
        let is_late = |since: Millis, patience: Option<Duration>| {
            patience.is_some_and(|time| now >= since + time)
        };
        if let State::Greeting(greeting) = &mut self.state {
            let is_waiting = || matches!(codec::frame(&self.input, MAX_CONNECT_BYTES), Ok(Some(_)));
            match greeting.poll(
                &self.broker,
                self.limits,
                &self.input,
                &mut self.output,
                now,
                waker,
            )? {
                Poll::Ready(welcome) => {
                    // Most clients say nothing more for a while.
                    self.input = self.input.split_off(welcome.packet_bytes);
                    (self.state, self.since, self.patience) =
                        (State::Open(welcome.client), now, welcome.patience);
                    self.output.release(self.broker.store().journal(), waker)?;
                    self.output.shrink();
                }
                Poll::Pending
                    if is_late(self.since, self.patience) || (self.hung_up && !is_waiting()) =>
                {
                    self.close(None, now)
                }
                Poll::Pending => {}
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
    fn close(&mut self, fault: Option<Fault>, now: Millis) {
        let (mut farewell, mut id) = (Vec::new(), ClientId::default());
        match std::mem::replace(&mut self.state, State::Closing) {
            State::Closing => return,
            State::Greeting(_) => {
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
                id = client.session.identity.client.clone();
                self.count_unread(client.peer.version);
            }
        }
        self.output.after(Default::default(), farewell);
        (self.since, self.patience, self.fault) =
            (now, Some(CLOSE_TIME), fault.map(|fault| (id, fault).into()));
    }

    /// Their publisher will not learn that they were lost.
    fn count_unread(&self, version: Version) {
        let mut unread = &self.input[..];
        while let Ok(Some(frame)) = codec::frame(unread, self.limits.max_packet_bytes) {
            unread = &unread[frame.size..];
            let is_lost = matches!(codec::decode(frame, version), Ok(Packet::Publish(publish)) if publish.qos == 0);
            self.broker.drops().add(DropReason::Refused, is_lost.into());
        }
    }
}

impl Machine for Connection {
    fn input(&mut self) -> Option<&mut Vec<u8>> {
        self.wants_input().then_some(&mut self.input)
    }

    fn note_received(&mut self, now: Millis) {
        (self.used, self.has_received) = (Some(now), true);
        if matches!(self.state, State::Open(_)) {
            self.since = now;
        }
    }

    fn hang_up(&mut self) {
        self.hung_up = true;
    }

    fn unsent(&self) -> &[u8] {
        self.output.unsent()
    }

    fn note_sent(&mut self, bytes: usize, now: Millis) {
        self.output.note_sent(bytes);
        self.used = Some(now);
        // A client that is taking a large message cannot be heard meanwhile, but is alive.
        if !self.wants_input() && matches!(self.state, State::Open(_)) {
            self.since = now;
        }
    }

    fn is_finished(&self, now: Millis) -> bool {
        matches!(self.state, State::Closing)
            && (self.output.backlog() == 0 || now >= self.since + CLOSE_TIME)
    }

    fn deadline(&self, now: Millis) -> Millis {
        let stalled = matches!(&self.state, State::Open(client) if client.inbound.is_full());
        let deadlines = [
            self.patience.map(|time| self.since + time),
            self.used.map(|used| used + IDLE_TIME),
            stalled.then(|| now + STALL_CHECK),
        ];
        deadlines.into_iter().flatten().min().unwrap_or(Millis::NEVER)
    }

    fn advance(&mut self, now: Millis, waker: &Waker) -> bool {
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

    fn shut_down(&mut self, now: Millis) {
        self.close(Some(Fault::new(code::SHUTTING_DOWN, "the router is shutting down")), now);
    }

    fn report(self, address: SocketAddr) {
        // The broker logs refusals itself, and at a bounded rate.
        let is_news = |(_, fault): &(_, Fault)| {
            ![code::SHUTTING_DOWN, code::NOT_AUTHORIZED, code::SERVER_BUSY].contains(&fault.code)
        };
        if let Some((client, fault)) = self.fault.map(|own| *own).filter(is_news) {
            tracing::info!(client = ?client.as_str(), %address, "MQTT connection closed: {}", fault.reason);
        }
    }
}
