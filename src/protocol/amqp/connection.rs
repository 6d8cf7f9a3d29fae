//! One connection, from its first byte to its last: its states, its timeouts, and how it closes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::client::{Client, Establishment, write_open};
use super::codec::{self, Fault, code, condition, write_performative};
use super::handshake::{ConnectionSettings, Handshake, MAX_HANDSHAKE_BYTES};
use super::outbound::EndCause;
use crate::broker::client::ClientApi;
use crate::message::{Now, Uptime};
use crate::names::ClientId;
use crate::protocol::StateMachine;
use crate::protocol::input::Input;
use crate::protocol::limits::MAX_BACKLOG_BYTES;
use crate::protocol::output::OrderedOutput;
use crate::protocol::timers::Timers;
use crate::transport::listen::LOGIN_TIME;

/// How long a connection that is closing gets for its last frames, which may wait for a commit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The heartbeat.
const EMPTY_FRAME: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];

enum State {
    Handshake(Handshake, OrderedOutput),
    /// The output is in the client's context, where its sessions and links can write to it.
    Open(Box<Client>),
    Closing(OrderedOutput),
}

impl State {
    fn output(&self) -> &OrderedOutput {
        match self {
            Self::Handshake(_, output) | Self::Closing(output) => output,
            Self::Open(client) => &client.context.out,
        }
    }

    fn output_mut(&mut self) -> &mut OrderedOutput {
        match self {
            Self::Handshake(_, output) | Self::Closing(output) => output,
            Self::Open(client) => &mut client.context.out,
        }
    }
}

/// The router's end of an AMQP connection.
pub struct Connection {
    broker: Arc<ClientApi>,
    settings: ConnectionSettings,
    state: State,
    input: Input,
    timers: Timers,
    last_sent: Uptime,
    /// The client and the cause, if the router closed the connection for a fault.
    fault: Option<(ClientId, Fault)>,
}

impl Connection {
    pub fn new(broker: Arc<ClientApi>, settings: ConnectionSettings, now: Uptime) -> Self {
        Self {
            broker,
            settings,
            state: State::Handshake(Handshake::AwaitingHeader, OrderedOutput::default()),
            input: Input::default(),
            timers: Timers::new(now, LOGIN_TIME),
            last_sent: now,
            fault: None,
        }
    }

    fn wants_input(&self) -> bool {
        !self.input.has_ended()
            && match &self.state {
                State::Handshake(..) => self.input.unread().len() <= MAX_HANDSHAKE_BYTES,
                State::Open(client) => !client.is_full() && client.backlog() < MAX_BACKLOG_BYTES,
                State::Closing(_) => false,
            }
    }

    fn next_heartbeat(&self) -> Uptime {
        match &self.state {
            State::Open(client) if client.context.out.backlog() == 0 => {
                client.heartbeat.map_or(Uptime::NEVER, |interval| self.last_sent + interval)
            }
            _ => Uptime::NEVER,
        }
    }

    /// Runs the handshake, and opens the connection once the client's `open` has come.
    fn advance_handshake(&mut self, now: Now, waker: &Waker) -> Result<(), Fault> {
        let State::Handshake(handshake, output) = &mut self.state else { return Ok(()) };
        let (broker, settings) = (&self.broker, &self.settings);
        let opened = self.input.read(|input| {
            let Poll::Ready(identity) =
                handshake.poll(broker, settings, input, output.bytes(), waker)?
            else {
                return Ok(None);
            };
            let Some(frame) = codec::frame(input, MAX_HANDSHAKE_BYTES)? else { return Ok(None) };
            *input = &input[frame.size..];
            let Some((code::OPEN, fields)) = frame.performative.filter(|_| !frame.is_sasl) else {
                return Err(Fault::illegal("the first frame is not an open"));
            };
            Client::open(broker, settings, identity, fields, output, now.wall).map(Some)
        })?;
        if let Some(client) = opened {
            self.state = State::Open(client);
            let timeout_ms = settings.template.idle_timeout_ms;
            let idle_timeout = (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms.into()));
            self.timers.start_keep_alive(now.uptime, idle_timeout);
        }
        Ok(())
    }

    /// Reads, then writes. Returns whether there may be more to do at once.
    fn step(&mut self, now: Now, waker: &Waker) -> Result<bool, Fault> {
        self.advance_handshake(now, waker)?;
        let mut busy = false;
        if let State::Open(client) = &mut self.state {
            (client.context.now, client.context.uptime) = (now.wall, now.uptime);
            if !self.input.read(|input| client.read(&self.broker, input, waker))? {
                self.close(EndCause::Detached, None, now);
                return Ok(false);
            }
            if let Poll::Ready(why) = client.registration().poll_disconnected(waker) {
                let fault = Fault::new(condition::FORCED, why.to_string());
                self.close(EndCause::Forced, Some(fault), now);
                return Ok(false);
            }
            busy = client.write(waker)?;
            if client.is_full() {
                self.timers.restart_keep_alive(now.uptime);
            }
        }
        if self.input.has_ended() {
            self.close(EndCause::Lost, None, now);
        } else if self.timers.has_expired(now.uptime) {
            return Err(Fault::new(
                condition::RESOURCE_LIMIT_EXCEEDED,
                "the client has been silent for too long",
            ));
        } else if now.uptime >= self.next_heartbeat() {
            self.state.output_mut().bytes().extend(EMPTY_FRAME);
        }
        Ok(busy)
    }

    /// Starts to close. The client is sent a `close` if the handshake has come far enough for one.
    fn close(&mut self, cause: EndCause, fault: Option<Fault>, now: Now) {
        let mut id = ClientId::default();
        let (mut output, sends_close) =
            match std::mem::replace(&mut self.state, State::Closing(OrderedOutput::default())) {
                closing @ State::Closing(_) => return self.state = closing,
                State::Handshake(Handshake::Done(_), mut output) => {
                    write_open(
                        &mut output,
                        &self.broker,
                        &self.settings.template,
                        Establishment::Failed,
                    );
                    (output, true)
                }
                State::Handshake(_, output) => (output, false),
                State::Open(client) => {
                    id = client.context.identity.client.clone();
                    (client.end(cause), true)
                }
            };
        if sends_close {
            write_performative(output.bytes(), 0, code::CLOSE, |close| {
                fault.iter().for_each(|fault| fault.write(close))
            });
        }
        self.state = State::Closing(output);
        self.timers.start_closing(now.uptime, CLOSE_TIMEOUT);
        self.fault = fault.map(|fault| (id, fault));
    }
}

impl StateMachine for Connection {
    fn input(&mut self) -> Option<&mut Vec<u8>> {
        self.wants_input().then_some(self.input.buffer())
    }

    fn note_received(&mut self, now: Uptime) {
        self.timers.note_received(now);
    }

    fn hang_up(&mut self) {
        self.input.end();
    }

    fn advance(&mut self, now: Now, waker: &Waker) -> bool {
        let busy = self.step(now, waker).unwrap_or_else(|fault| {
            self.close(EndCause::Lost, Some(fault), now);
            false
        });
        if let Err(error) = self.state.output_mut().release(self.broker.commits(), waker) {
            self.close(EndCause::Forced, Some(error.into()), now);
            return true;
        }
        if self.timers.take_buffers_idle(now.uptime) {
            self.input.shrink();
            self.state.output_mut().shrink();
        }
        busy
    }

    fn unsent(&self) -> &[u8] {
        self.state.output().unsent()
    }

    fn note_sent(&mut self, bytes: usize, now: Uptime) {
        self.state.output_mut().note_sent(bytes);
        self.last_sent = now;
        self.timers.note_sent(now, self.wants_input());
    }

    fn deadline(&self, now: Uptime) -> Uptime {
        let is_held_back =
            matches!(&self.state, State::Open(client) if !client.context.held_bytes.is_empty());
        let deadline = self.timers.deadline(now, is_held_back).min(self.next_heartbeat());
        match &self.state {
            State::Open(client) => deadline.min(client.context.transactions.deadline()),
            _ => deadline,
        }
    }

    fn shut_down(&mut self, now: Now) {
        let fault = Fault::new(condition::FORCED, "the router is shutting down");
        self.close(EndCause::Forced, Some(fault), now);
    }

    fn is_finished(&self, now: Uptime) -> bool {
        matches!(&self.state, State::Closing(output) if output.backlog() == 0 || self.timers.has_expired(now))
    }

    fn report(self, address: SocketAddr) {
        // The broker logs refusals itself, and at a bounded rate.
        const NOT_LOGGED: [&str; 2] = [condition::FORCED, condition::UNAUTHORIZED_ACCESS];
        if let Some((client, fault)) = self.fault
            && !NOT_LOGGED.contains(&fault.condition)
        {
            tracing::info!(client = ?client.as_str(), %address, "AMQP connection closed: {}", fault.text);
        }
    }
}
