//! An open connection: its sessions, and which of them each frame is for.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use super::codec::{self, Fault, Frame, Value, code, condition, write_performative};
use super::context::Context;
use super::discharge;
use super::handshake::ConnectionSettings;
use super::inbound::TransferBatch;
use super::message::DELAYED_DELIVERY;
use super::outbound::EndCause;
use super::session::{Session, Sessions};
use super::transactions::Transactions;
use crate::access::Identity;
use crate::broker::client::{
    ClientApi, ClientIdClaim, ClientIdUse, ClientRegistration, ConnectionSlot,
};
use crate::config::AmqpTemplate;
use crate::message::Millis;
use crate::protocol::output::OrderedOutput;

const SOLE_CONNECTION: &str = "sole-connection-for-container";
const MIN_FRAME_BYTES: usize = 512;
/// Frames are kept small, so that one large message does not keep the other sessions waiting.
const MAX_SENT_FRAME_BYTES: usize = 128 << 10;
const MIN_HEARTBEAT: Duration = Duration::from_millis(20);

/// A connection that is open: the client has logged in, and both sides have sent their `open`.
pub struct Client {
    /// Declared before `context`, so that consumers are dropped before the temporary queues that
    /// they read.
    sessions: Sessions,
    pub context: Context,
    /// How long the client may be left without a frame.
    pub heartbeat: Option<Duration>,
    max_channel: u16,
    /// The session that last sent first. The next round starts after it.
    last_served: u16,
    claims: Claims,
}

/// What the broker counts for a connection, for as long as that is open.
struct Claims {
    _slot: Option<ConnectionSlot>,
    _client_id: ClientIdClaim,
    registration: ClientRegistration,
}

/// Whether the router accepts a connection. If it has failed, a `close` follows the `open`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Establishment {
    Succeeded,
    Failed,
}

/// Writes the router's `open`.
pub fn write_open(
    out: &mut OrderedOutput,
    broker: &ClientApi,
    template: &AmqpTemplate,
    establishment: Establishment,
) {
    write_performative(out.bytes(), 0, code::OPEN, |open| {
        open.text(broker.config().name.as_str())
            .null()
            .uint(template.max_frame_bytes)
            .ushort(template.max_channel);
        // The idle timeout is given as half of the real one, as the standard advises.
        open.uint(template.idle_timeout_ms.div_ceil(2)).null().null();
        open.symbols(["ANONYMOUS-RELAY", "SHARED-SUBS", DELAYED_DELIVERY, SOLE_CONNECTION])
            .null()
            .map(|properties| {
                properties
                    .symbol("product")
                    .text("Martlet")
                    .symbol("version")
                    .text(env!("CARGO_PKG_VERSION"));
                if establishment == Establishment::Failed {
                    properties.symbol("amqp:connection-establishment-failed").bool(true);
                }
            });
    });
}

impl Client {
    /// Accepts the client's `open`, and answers it. If this succeeds, it takes over `out`.
    pub fn open(
        broker: &Arc<ClientApi>,
        settings: &ConnectionSettings,
        identity: Identity,
        open: Value<'_>,
        out: &mut OrderedOutput,
        now: Millis,
    ) -> Result<Box<Self>, Fault> {
        open.check()?;
        let [container, _, max_frame, max_channel, idle_timeout, _, _, _, desired] =
            open.fields()?;
        let (config, template) = (broker.config(), settings.template);
        let max_frame_bytes = max_frame.optional()?.unwrap_or(usize::MAX).min(MAX_SENT_FRAME_BYTES);
        if settings.listener_is_full {
            return Err(Fault::new(
                condition::RESOURCE_LIMIT_EXCEEDED,
                "the listener has reached max-connections",
            ));
        } else if max_frame_bytes < MIN_FRAME_BYTES {
            return Err(Fault::invalid("max-frame-size is below 512"));
        }
        let identity = Identity {
            client: broker.client_id(container.required_text()?).map_err(Fault::invalid)?,
            ..identity
        };
        let is_sole = desired.has(SOLE_CONNECTION) || !config.amqp.allows_same_container;
        let id_use = if is_sole { ClientIdUse::Exclusive } else { ClientIdUse::Shared };
        let claims = Claims {
            _slot: broker.take_slot(&identity)?,
            _client_id: broker
                .claim_client_id(&identity.client, id_use)
                .ok_or(Fault::CONTAINER_IN_USE)?,
            registration: broker.register(identity, now),
        };
        let identity = claims.registration.identity().clone();
        let heartbeat = idle_timeout
            .optional::<u32>()?
            .filter(|ms| *ms > 0)
            .map(|ms| Duration::from_millis((ms / 2).into()).max(MIN_HEARTBEAT));
        let max_channel = max_channel.optional()?.unwrap_or(u16::MAX).min(template.max_channel);
        write_open(out, broker, &template, Establishment::Succeeded);
        let (temporaries, uptime, links, partial_bytes, held_bytes, acknowledged) =
            Default::default();
        let context = Context {
            broker: broker.clone(),
            publisher: broker.publisher(identity.clone()),
            transactions: Transactions::new(broker.clone(), identity.clone()),
            identity,
            template,
            max_message_bytes: config
                .topics
                .max_message_bytes
                .min(template.max_message_bytes.unwrap_or(usize::MAX)),
            max_frame_bytes,
            out: std::mem::take(out),
            now,
            uptime,
            temporaries,
            links,
            partial_bytes,
            held_bytes,
            acknowledged,
            lookup: None,
        };
        Ok(Box::new(Self {
            sessions: Sessions::new(),
            context,
            heartbeat,
            max_channel,
            last_served: 0,
            claims,
        }))
    }

    pub fn registration(&self) -> &ClientRegistration {
        &self.claims.registration
    }

    /// Whether the connection must not be read, because too much waits for flow control or the disk,
    /// or because a frame waits for the cluster.
    pub fn is_full(&self) -> bool {
        let context = &self.context;
        context.held_bytes.is_full()
            || context.transactions.waits_for_disk()
            || context.lookup.is_some()
    }

    /// How many bytes the client has still to be sent.
    pub fn backlog(&self) -> usize {
        let deferred = self.sessions.values().map(|session| session.endpoint.deferred_bytes());
        self.context.out.backlog() + deferred.sum::<usize>()
    }

    /// Handles the whole frames at the front of `input`, and moves it past them. Returns `false`
    /// once the client has closed.
    pub fn read(
        &mut self,
        broker: &ClientApi,
        input: &mut &[u8],
        waker: &Waker,
    ) -> Result<bool, Fault> {
        let mut batch = None;
        let outcome = self.read_frames(broker, input, &mut batch, waker);
        // The messages that came before a bad frame are still published.
        self.finish_batch(&mut batch);
        outcome
    }

    fn read_frames<'a>(
        &mut self,
        broker: &'a ClientApi,
        input: &mut &[u8],
        batch: &mut Option<TransferBatch<'a>>,
        waker: &Waker,
    ) -> Result<bool, Fault> {
        let max_frame_bytes = self.context.template.max_frame_bytes as usize;
        while let Some(frame) = codec::frame(input, max_frame_bytes)? {
            let with_frame = std::mem::replace(input, &input[frame.size..]);
            match frame.performative {
                _ if frame.is_sasl => {
                    return Err(Fault::new(
                        condition::FRAMING_ERROR,
                        "a SASL frame comes after the open",
                    ));
                }
                None => {}
                Some((code::TRANSFER, fields)) => {
                    if batch.as_ref().is_some_and(|open| open.channel != frame.channel) {
                        self.finish_batch(batch);
                    }
                    let session = self.sessions.get_mut(&frame.channel).ok_or_else(no_session)?;
                    session.transfer(
                        fields,
                        frame.payload,
                        input.len(),
                        broker,
                        batch,
                        &mut self.context,
                    )?;
                    // Later frames do not overtake a commit, unless flow control holds it back.
                    if self.context.transactions.take_has_new_commit() {
                        self.finish_batch(batch);
                        self.publish(waker);
                    }
                }
                Some((code::CLOSE, _)) => return Ok(false),
                Some((code, fields)) => {
                    self.finish_batch(batch);
                    if self.control(&frame, code, fields, waker)?.is_pending() {
                        *input = with_frame;
                        break;
                    }
                }
            }
        }
        Ok(true)
    }

    /// Passes the open batch, if there is one, to its link.
    fn finish_batch(&mut self, batch: &mut Option<TransferBatch<'_>>) {
        if let Some(session) = batch.as_ref().and_then(|open| self.sessions.get_mut(&open.channel))
        {
            session.finish_batch(batch, &mut self.context);
        }
    }

    /// Handles a performative other than `transfer` and `close`. While this is pending, the frame
    /// has had no effect, and must be given again.
    fn control(
        &mut self,
        frame: &Frame<'_>,
        code: u64,
        fields: Value<'_>,
        waker: &Waker,
    ) -> Poll<Result<(), Fault>> {
        fields.check()?;
        let (channel, context) = (frame.channel, &mut self.context);
        Poll::Ready(match (code, self.sessions.get_mut(&channel)) {
            (code::BEGIN, None) if channel <= self.max_channel => {
                self.sessions.insert(channel, Session::begin(channel, fields, context)?);
                Ok(())
            }
            (code::BEGIN, _) => Err(Fault::new(
                condition::FRAMING_ERROR,
                "the channel is in use, or above channel-max",
            )),
            (code::ATTACH, Some(session)) => ready!(session.poll_attach(fields, waker, context)),
            (code::FLOW, Some(session)) => session.flow(fields, context),
            (code::DISPOSITION, Some(session)) => session.disposition(fields, context),
            (code::DETACH, Some(session)) => session.detach(fields, context),
            (code::END, Some(_)) => {
                if let Some(session) = self.sessions.remove(&channel) {
                    session.end(EndCause::Detached, context);
                }
                context.transactions.forget_session(channel);
                write_performative(context.out.bytes(), channel, code::END, |_| {});
                Ok(())
            }
            (code::ATTACH..=code::END, None) => Err(no_session()),
            _ => Err(Fault::illegal("a performative is unknown or out of order")),
        })
    }

    /// Publishes held batches and commits pending transactions, as far as flow control allows.
    fn publish(&mut self, waker: &Waker) {
        // A publisher may wait for this client's acknowledgements, while those are behind this
        // client's own held messages. That deadlock is broken by going past flow control.
        let may_deadlock = !self.context.held_bytes.is_empty()
            && self.sessions.values().any(Session::blocks_a_publisher);
        let must_publish = may_deadlock && self.context.held_bytes.is_full();
        for session in self.sessions.values_mut() {
            session.publish((!must_publish).then_some(waker), &mut self.context);
        }
        discharge::commit_pending(&mut self.sessions, waker, may_deadlock, &mut self.context);
        self.context.transactions.poll_writes(waker);
    }

    /// Publishes and sends what there is room for, and returns whether there may be more at once.
    pub fn write(&mut self, waker: &Waker) -> Result<bool, Fault> {
        self.context.transactions.check_ack_timeouts(self.context.uptime);
        self.publish(waker);
        let (first, mut busy) = (self.last_served, false);
        for later in [true, false] {
            for (channel, session) in
                self.sessions.iter_mut().filter(|(channel, _)| (**channel > first) == later)
            {
                if session.send(waker, &mut self.context)? && !std::mem::replace(&mut busy, true) {
                    self.last_served = *channel;
                }
            }
        }
        Ok(busy)
    }

    /// Ends all the sessions, and returns the output that is still to be sent.
    pub fn end(mut self, cause: EndCause) -> OrderedOutput {
        if cause == EndCause::Lost {
            // The consumers end first, while the transactions still show which messages the client
            // was working on.
            self.sessions
                .values_mut()
                .for_each(|session| session.end_consumers(cause, &mut self.context));
            self.context.transactions.fail_all(&mut self.context.held_bytes);
        }
        self.sessions.into_values().for_each(|session| session.end(cause, &mut self.context));
        self.context.out
    }
}

fn no_session() -> Fault {
    Fault::illegal("no session has begun on the channel")
}
