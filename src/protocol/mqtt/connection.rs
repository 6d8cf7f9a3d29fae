//! One connection, from its CONNECT to its last byte: its states, its timeouts, and how it closes.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::client::Client;
use super::codec::{self, Connack, Fault, Frame, Packet, Version, code};
use super::handshake::{self, ConnectionLimits, Handshake, MAX_CONNECT_BYTES};
use super::sender::ClientLimits;
use super::stall::Stall;
use crate::access::Identity;
use crate::broker::client::{ClientApi, Ticket};
use crate::message::{Now, Uptime};
use crate::names::ClientId;
use crate::protocol::StateMachine;
use crate::protocol::input::Input;
use crate::protocol::limits::MAX_BACKLOG_BYTES;
use crate::protocol::output::OvertakingOutput;
use crate::protocol::timers::Timers;

/// How long a new connection has until its CONNECT must have been accepted.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection that is closing gets to send its last packets.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a client that must give up its session is still read, while its packets keep arriving.
const EVICTION_GRACE: Duration = Duration::from_millis(100);
const MAX_PIECES: usize = 32;

enum State {
    Handshake(Box<Handshake>),
    Open(Box<Client>),
    /// Only the rest of the output is sent.
    Closing,
}

/// The router's end of an MQTT connection.
pub struct Connection {
    broker: Arc<ClientApi>,
    limits: ConnectionLimits,
    state: State,
    input: Input,
    output: OvertakingOutput,
    timers: Timers,
    stall: Stall,
    /// Bytes have arrived since an eviction last checked for that.
    has_received: bool,
    /// When the connection was first told to give up its session, or to end.
    evicted_at: Option<Uptime>,
    /// The client and the cause, if the router closed the connection for a fault.
    fault: Option<Box<(ClientId, Fault)>>,
}

impl Connection {
    /// `caller` is what the listener and TLS know of the client before its CONNECT.
    pub fn new(
        broker: Arc<ClientApi>,
        caller: Identity,
        limits: ConnectionLimits,
        now: Uptime,
    ) -> Self {
        Self {
            broker,
            limits,
            state: State::Handshake(Handshake::new(caller)),
            input: Input::default(),
            output: OvertakingOutput::default(),
            timers: Timers::new(now, CONNECT_TIMEOUT),
            stall: Stall::NONE,
            has_received: false,
            evicted_at: None,
            fault: None,
        }
    }

    fn wants_input(&self) -> bool {
        !self.input.has_ended()
            && match &self.state {
                State::Handshake(_) => self.input.unread().len() <= MAX_CONNECT_BYTES,
                State::Open(client) => {
                    !client.inbound.is_full()
                        && self.output.copied_backlog() < MAX_BACKLOG_BYTES
                        && self.input.unread().len() <= self.limits.max_packet_bytes
                }
                State::Closing => false,
            }
    }

    fn advance_handshake(&mut self, now: Now, waker: &Waker) -> Result<(), Fault> {
        let State::Handshake(handshake) = &mut self.state else { return Ok(()) };
        let input = self.input.unread();
        let has_whole_connect = || matches!(codec::frame(input, MAX_CONNECT_BYTES), Ok(Some(_)));
        match handshake.poll(&self.broker, self.limits, input, &mut self.output, now, waker)? {
            Poll::Ready(connected) => {
                // Most clients say nothing more for a while, so both buffers are shrunk at once.
                self.input.skip_and_shrink(connected.connect_bytes);
                self.state = State::Open(connected.client);
                self.timers.start_keep_alive(now.uptime, connected.keep_alive);
                self.output.release(self.broker.commits(), waker)?;
                self.output.shrink();
            }
            Poll::Pending if self.input.has_ended() && !has_whole_connect() => {
                self.close(None, now)
            }
            Poll::Pending if self.timers.has_expired(now.uptime) => {
                self.close(None, now);
                let fault = Fault::protocol("no CONNECT has been accepted within 10 seconds");
                self.fault = Some((ClientId::default(), fault).into());
            }
            Poll::Pending => {}
        }
        Ok(())
    }

    /// Reads, then writes. Returns whether there may be more to do at once.
    fn step(&mut self, now: Now, waker: &Waker) -> Result<bool, Fault> {
        self.advance_handshake(now, waker)?;
        let State::Open(client) = &mut self.state else { return Ok(false) };
        if client.poll_ready(&self.broker, now, waker)?.is_pending() {
            return Ok(false);
        }
        self.output.release(self.broker.commits(), waker)?;
        self.input.read(|input| {
            client.read(&self.broker, input, self.limits.max_packet_bytes, &mut self.output, waker)
        })?;
        if client.has_disconnected || self.input.has_ended() {
            self.close(None, now);
            return Ok(false);
        }
        let eviction = match client.session.poll_disconnect(waker) {
            Poll::Ready(reason) => Poll::Ready(Fault::from(reason)),
            Poll::Pending => {
                client.session.registration().poll_disconnected(waker).map(Fault::from)
            }
        };
        if let Poll::Ready(fault) = eviction {
            // The packets that the client has sent already, perhaps a DISCONNECT, are read first.
            let is_arriving = std::mem::take(&mut self.has_received)
                && now.uptime < *self.evicted_at.get_or_insert(now.uptime) + EVICTION_GRACE;
            if is_arriving {
                return Ok(true);
            } else if matches!(fault.code, code::ADMINISTRATIVE_ACTION | code::USE_ANOTHER_SERVER) {
                client.return_unacknowledged();
            }
            return Err(fault);
        }
        if client.inbound.is_full() {
            self.timers.restart_keep_alive(now.uptime);
        } else if self.timers.has_expired(now.uptime) {
            return Err(Fault::new(
                code::KEEP_ALIVE_TIMEOUT,
                "nothing has come for one and a half times the keep alive",
            ));
        }
        client.write(&mut self.output, waker)
    }

    /// Tells the client's queues when it has stopped reading, and when it has nothing left to read.
    fn watch_for_stall(&mut self, now: Uptime) {
        let State::Open(client) = &self.state else { return self.end_stall() };
        if self.unsent().is_empty() && !client.outbound.is_window_full() {
            self.end_stall();
        } else if self.stall.note_blocked(now) {
            client.outbound.set_frozen(true);
        }
    }

    fn end_stall(&mut self) {
        if let (true, State::Open(client)) = (self.stall.end(), &self.state) {
            client.outbound.set_frozen(false);
        }
    }

    /// Starts to close. With a fault, the client is told why as far as its version allows.
    fn close(&mut self, fault: Option<Fault>, now: Now) {
        let (mut last_packet, mut id) = (Vec::new(), ClientId::default());
        match std::mem::replace(&mut self.state, State::Closing) {
            State::Closing => return,
            State::Handshake(_) => {
                let version = Frame::start_of(self.input.unread())
                    .and_then(|frame| frame.version_asked_for())
                    .unwrap_or(Version::V3_1_1);
                let max_bytes = handshake::max_packet_bytes_asked_for(self.input.unread());
                if let Some(fault) = &fault {
                    codec::write_connack(
                        &mut last_packet,
                        version,
                        Connack::Refused(fault),
                        max_bytes,
                    );
                }
                if last_packet.len() > max_bytes {
                    last_packet.clear();
                }
            }
            State::Open(mut client) => {
                client.session.now = now;
                // A publisher at QoS 0 never sends again, so held messages go past flow control.
                while client.inbound.is_holding() {
                    let _ = client.inbound.publish_first(&mut self.output, None);
                }
                let ClientLimits { version, max_packet_bytes, .. } = client.limits;
                if let Some(fault) = &fault {
                    codec::write_disconnect(&mut last_packet, version, fault, max_packet_bytes);
                }
                id = client.session.identity().client.clone();
                self.count_unread_at_qos_0(version);
            }
        }
        self.output.after(Ticket::default(), last_packet);
        self.timers.start_closing(now.uptime, CLOSE_TIMEOUT);
        self.fault = fault.map(|fault| (id, fault).into());
    }

    /// Counts the QoS 0 messages left in the input as refused, since their publisher cannot know.
    fn count_unread_at_qos_0(&self, version: Version) {
        let mut unread = self.input.unread();
        while let Ok(Some(frame)) = codec::frame(unread, self.limits.max_packet_bytes) {
            unread = &unread[frame.size..];
            let is_lost = matches!(codec::decode(frame, version), Ok(Packet::Publish(publish)) if publish.qos == 0);
            self.broker.count_silent_refusals(is_lost.into());
        }
    }
}

impl StateMachine for Connection {
    fn input(&mut self) -> Option<&mut Vec<u8>> {
        self.wants_input().then_some(self.input.buffer())
    }

    fn note_received(&mut self, now: Uptime) {
        self.has_received = true;
        self.timers.note_received(now);
    }

    fn hang_up(&mut self) {
        self.input.end();
    }

    fn advance(&mut self, now: Now, waker: &Waker) -> bool {
        let busy = self.step(now, waker).unwrap_or_else(|fault| {
            self.close(Some(fault), now);
            false
        });
        if let Err(error) = self.output.release(self.broker.commits(), waker) {
            self.close(Some(error.into()), now);
        }
        self.watch_for_stall(now.uptime);
        if self.timers.take_buffers_idle(now.uptime) {
            self.input.shrink();
            self.output.shrink();
            if let State::Open(client) = &mut self.state {
                client.shrink();
            }
        }
        busy
    }

    fn unsent(&self) -> &[u8] {
        self.output.ready.unsent()
    }

    fn unsent_pieces(&self) -> Vec<IoSlice<'_>> {
        self.output.ready.pieces_with_bodies().take(MAX_PIECES).map(IoSlice::new).collect()
    }

    fn note_sent(&mut self, bytes: usize, now: Uptime) {
        self.output.ready.note_sent(bytes);
        if bytes > 0 {
            self.end_stall();
        }
        self.timers.note_sent(now, self.wants_input());
    }

    fn deadline(&self, now: Uptime) -> Uptime {
        let is_held_back = matches!(&self.state, State::Open(client) if client.inbound.is_full());
        self.timers.deadline(now, is_held_back).min(self.stall.next_check)
    }

    fn shut_down(&mut self, now: Now) {
        self.close(Some(Fault::new(code::SHUTTING_DOWN, "the router is shutting down")), now);
    }

    fn is_finished(&self, now: Uptime) -> bool {
        matches!(self.state, State::Closing)
            && (self.output.backlog() == 0 || self.timers.has_expired(now))
    }

    fn report(self, address: SocketAddr) {
        // The broker logs a refused CONNECT itself, and at a bounded rate. Such a client has no id.
        let is_logged = |client: &ClientId, code| match code {
            code::NOT_AUTHORIZED | code::SERVER_BUSY => !client.is_anonymous(),
            code => !matches!(code, code::SHUTTING_DOWN | code::USE_ANOTHER_SERVER),
        };
        if let Some((client, fault)) = self.fault.as_deref()
            && is_logged(client, fault.code)
        {
            tracing::info!(client = ?client.as_str(), %address, "MQTT connection closed: {}", fault.reason);
        }
    }
}
