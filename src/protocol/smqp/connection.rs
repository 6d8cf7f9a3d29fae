//! One connection, from its first byte to its last: its states, its timeouts, and how it closes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::client::Client;
use super::codec::{Fault, Frames, class, write_keep_alive};
use super::consumer::EndCause;
use super::handshake::{ConnectionSettings, Handshake, MAX_HANDSHAKE_BYTES};
use crate::broker::client::ClientApi;
use crate::message::{Now, Uptime};
use crate::names::ClientId;
use crate::protocol::StateMachine;
use crate::protocol::input::Input;
use crate::protocol::limits::MAX_BACKLOG_BYTES;
use crate::protocol::output::OvertakingOutput;
use crate::protocol::timers::Timers;
use crate::transport::listen::LOGIN_TIME;

/// How long a connection that is closing gets for its last replies, which may wait for a commit.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Either side gives a connection up after this many keep-alive intervals of silence.
const SILENT_INTERVALS: u32 = 5;

enum State {
    Handshake(Handshake, OvertakingOutput),
    /// The output is in the client's context, where its sessions can write to it.
    Open(Box<Client>),
    Closing(OvertakingOutput),
}

impl State {
    fn output(&self) -> &OvertakingOutput {
        match self {
            Self::Handshake(_, output) | Self::Closing(output) => output,
            Self::Open(client) => &client.context.out,
        }
    }

    fn output_mut(&mut self) -> &mut OvertakingOutput {
        match self {
            Self::Handshake(_, output) | Self::Closing(output) => output,
            Self::Open(client) => &mut client.context.out,
        }
    }
}

/// The router's end of an SMQP connection.
pub struct Connection {
    broker: Arc<ClientApi>,
    settings: ConnectionSettings,
    state: State,
    input: Input,
    frames: Frames,
    timers: Timers,
    next_keep_alive: Uptime,
    last_received: Uptime,
    /// The client and the cause, if the router closed the connection for a fault.
    fault: Option<(ClientId, Fault)>,
}

impl Connection {
    pub fn new(broker: Arc<ClientApi>, settings: ConnectionSettings, now: Uptime) -> Self {
        Self {
            broker,
            settings,
            state: State::Handshake(Handshake::New, OvertakingOutput::default()),
            input: Input::default(),
            frames: Frames::default(),
            timers: Timers::new(now, LOGIN_TIME),
            next_keep_alive: Uptime::NEVER,
            last_received: now,
            fault: None,
        }
    }

    fn wants_input(&self) -> bool {
        !self.input.has_ended()
            && match &self.state {
                State::Handshake(..) => self.input.unread().len() <= 2 * MAX_HANDSHAKE_BYTES,
                State::Open(client) => {
                    !client.context.held_bytes.is_full()
                        && client.context.out.copied_backlog() < MAX_BACKLOG_BYTES
                }
                State::Closing(_) => false,
            }
    }

    fn schedule_keep_alive(&mut self, now: Uptime) {
        let interval = self.settings.options.keep_alive;
        self.next_keep_alive = interval.map_or(Uptime::NEVER, |interval| now + interval);
    }

    fn advance_handshake(&mut self, now: Now) -> Result<(), Fault> {
        let State::Handshake(handshake, output) = &mut self.state else { return Ok(()) };
        let (listener, frames) = ((&*self.broker, &self.settings), &mut self.frames);
        let out = &mut output.ready.bytes;
        if let Some(logged_in) =
            self.input.read(|input| handshake.read(listener, frames, input, out))?
        {
            let (options, output) = (self.settings.options, std::mem::take(output));
            self.state = State::Open(Client::new(&self.broker, options, logged_in, output, now));
            let silence = options.keep_alive.map(|interval| SILENT_INTERVALS * interval);
            self.timers.start_keep_alive(now.uptime, silence);
            self.schedule_keep_alive(now.uptime);
        }
        Ok(())
    }

    /// Reads, then writes. Returns whether there may be more to do at once.
    fn step(&mut self, now: Now, waker: &Waker) -> Result<bool, Fault> {
        self.advance_handshake(now)?;
        let mut busy = false;
        if let State::Open(client) = &mut self.state {
            client.context.now = now;
            let (broker, frames) = (&*self.broker, &mut self.frames);
            if !self.input.read(|input| client.read(broker, frames, input, waker))? {
                self.close(EndCause::Closed, None, now);
                return Ok(false);
            }
            if now.uptime >= client.context.identity.announce_at {
                client.context.identity.announce();
            }
            if client.context.identity.registration.poll_disconnected(waker).is_ready() {
                self.close(EndCause::Forced, None, now);
                return Ok(false);
            }
            busy = match client.write(waker) {
                Ok(busy) => busy,
                Err(ended) => {
                    self.close(EndCause::Forced, Some(ended.into()), now);
                    return Ok(false);
                }
            };
            // A client that reconnects tries only ten times to get its id back. If it has closed this
            // connection, a write is answered with a reset. Otherwise its own keep-alive is overdue soon.
            if client.context.identity.take_contested(waker) {
                self.next_keep_alive = now.uptime;
                if let Some(interval) = self.settings.options.keep_alive {
                    self.timers.shorten_silence(self.last_received + interval + interval / 4);
                }
            }
            if client.context.held_bytes.is_full() {
                self.timers.restart_keep_alive(now.uptime);
            }
            if now.uptime >= self.next_keep_alive {
                if client.context.out.ready.len() == 0 {
                    write_keep_alive(&mut client.context.out.ready.bytes);
                }
                self.schedule_keep_alive(now.uptime);
            }
        }
        if self.input.has_ended() {
            self.close(EndCause::Lost, None, now);
        } else if self.timers.has_expired(now.uptime) {
            return Err(Fault::limit("the client has been silent for too long"));
        }
        Ok(busy)
    }

    fn close(&mut self, cause: EndCause, fault: Option<Fault>, now: Now) {
        let closed = State::Closing(OvertakingOutput::default());
        let (id, output) = match std::mem::replace(&mut self.state, closed) {
            closing @ State::Closing(_) => return self.state = closing,
            State::Handshake(_, output) => (ClientId::default(), output),
            State::Open(client) => (client.context.who().client.clone(), client.end(cause)),
        };
        (self.state, self.next_keep_alive) = (State::Closing(output), Uptime::NEVER);
        self.timers.start_closing(now.uptime, CLOSE_TIMEOUT);
        self.fault = fault.map(|fault| (id, fault));
    }
}

impl StateMachine for Connection {
    fn input(&mut self) -> Option<&mut Vec<u8>> {
        self.wants_input().then_some(self.input.buffer())
    }

    fn note_received(&mut self, now: Uptime) {
        self.last_received = now;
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
        if self.state.output_mut().release(self.broker.commits(), waker).is_err() {
            self.close(EndCause::Forced, None, now);
            return true;
        }
        if self.timers.take_buffers_idle(now.uptime) {
            self.input.shrink();
            self.state.output_mut().shrink();
        }
        busy
    }

    fn unsent(&self) -> &[u8] {
        self.state.output().ready.unsent()
    }

    fn note_sent(&mut self, bytes: usize, now: Uptime) {
        self.state.output_mut().ready.note_sent(bytes);
        self.timers.note_sent(now, self.wants_input());
    }

    fn deadline(&self, now: Uptime) -> Uptime {
        let State::Open(client) = &self.state else { return self.timers.deadline(now, false) };
        let deadline = self.timers.deadline(now, !client.context.held_bytes.is_empty());
        deadline
            .min(self.next_keep_alive)
            .min(client.next_overdue_check)
            .min(client.context.identity.announce_at)
    }

    fn shut_down(&mut self, now: Now) {
        self.close(EndCause::Forced, None, now);
    }

    fn is_finished(&self, now: Uptime) -> bool {
        matches!(&self.state, State::Closing(output) if output.backlog() == 0 || self.timers.has_expired(now))
    }

    fn report(self, address: SocketAddr) {
        // The broker logs refusals itself, and at a bounded rate.
        if let Some((client, fault)) = self.fault
            && fault.class != class::NOT_AUTHORIZED
        {
            tracing::info!(client = ?client.as_str(), %address, "SMQP connection closed: {}", fault.text);
        }
    }
}
