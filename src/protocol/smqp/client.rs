//! An open connection: its sessions, and which of them each request is for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::BufMut;

use super::calls::delete_durable;
use super::codec::{Answer, Call, Fault, Frames, Index, Item, Message, Put, Request, Source};
use super::consumer::EndCause;
use super::context::{Context, Outcome};
use super::handshake::LoggedIn;
use super::identity::ClientIdentity;
use super::jndi;
use super::produce::{ProduceBatch, is_doubtful, send_key};
use super::session::{AckMode, Session, WAITING_REQUEST_BYTES};
use super::subscribe::durable_name;
use crate::broker::client::{ClientApi, Closed, FlowControl, SendStatus, Tag, TemporaryKind};
use crate::config::JmsOptions;
use crate::message::{Now, Uptime};
use crate::protocol::jms::Reader;
use crate::protocol::output::OvertakingOutput;
use crate::topic::QueueAddress;

/// A send that has waited this long for one of its own connection's consumers is taken to be in a
/// deadlock, as when one thread sends all its messages before it receives any.
const DEADLOCK_TIME: Duration = Duration::from_secs(1);
/// How often received messages are checked against their queues' `ack-timeout`.
const OVERDUE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Acknowledgements or reports of consecutive deliveries to one consumer, which are handled as one.
struct TagRun {
    session: i32,
    consumer: i32,
    is_acknowledged: bool,
    tags: Range<Tag>,
}

/// The requests of one read that have been collected and have not taken effect yet.
#[derive(Default)]
struct Collected<'a> {
    sends: Option<ProduceBatch<'a>>,
    tags: Option<TagRun>,
}

/// A connection whose client has logged in.
pub struct Client {
    /// Declared before `context`, so that consumers are dropped before the temporary queues that
    /// they read.
    sessions: BTreeMap<i32, Session>,
    pub context: Context,
    last_session: i32,
    /// The session and the consumer that last got a message. The next round starts after them.
    last_served: (i32, i32),
    /// Since when sends have waited for the connection's own consumers, while those took nothing.
    stalled_since: Option<Uptime>,
    pub next_overdue_check: Uptime,
}

impl Client {
    pub fn new(
        broker: &Arc<ClientApi>,
        options: JmsOptions,
        logged_in: LoggedIn,
        out: OvertakingOutput,
        now: Now,
    ) -> Box<Self> {
        let identity = ClientIdentity::new(broker, logged_in, now);
        Box::new(Self {
            sessions: BTreeMap::new(),
            context: Context::new(broker.clone(), options, identity, out, now),
            last_session: 0,
            last_served: (0, 0),
            stalled_since: None,
            next_overdue_check: Uptime::NEVER,
        })
    }

    /// Handles the whole requests at the front of `input`, and moves it past them. Returns `false`
    /// once the client has disconnected.
    pub fn read(
        &mut self,
        broker: &ClientApi,
        frames: &mut Frames,
        input: &mut &[u8],
        waker: &Waker,
    ) -> Result<bool, Fault> {
        let (mut collected, max_bytes) =
            (Collected::default(), self.context.options.max_frame_bytes);
        let outcome = loop {
            match frames.next(input, max_bytes) {
                Ok(Some(Item::Request(Request { call: Call::Disconnect, answer, .. }, _))) => {
                    self.flush(&mut collected, waker);
                    self.context.confirm_all();
                    self.context.succeed(answer, self.context.acknowledged, &[]);
                    break Ok(false);
                }
                Ok(Some(Item::Request(request, encoded))) => {
                    self.context.note_request(request.answer);
                    if !self.dispatch(&request, broker, &mut collected, waker) {
                        self.keep_waiting(request.session, encoded);
                    }
                }
                Ok(Some(Item::TooLarge(answer, size))) => {
                    let fault = Fault::limit(format!(
                        "the request has {size} bytes; max-frame-size is {max_bytes}"
                    ));
                    // A request that wants no reply cannot be refused in any other way.
                    if !answer.is_wanted {
                        break Err(fault);
                    }
                    self.flush(&mut collected, waker);
                    self.refuse_unread(answer, &fault);
                }
                Ok(None) => break Ok(true),
                Err(fault) => break Err(fault),
            }
        };
        // The requests that came before a bad frame still take effect.
        self.flush(&mut collected, waker);
        outcome
    }

    /// The request may have had a transaction's sends, so that transaction must not commit without them.
    fn refuse_unread(&mut self, answer: Answer, fault: &Fault) {
        if let Some(session) = self.sessions.get_mut(&answer.session) {
            session.association = None;
            if session.mode == AckMode::Transacted && !session.consumers.is_empty() {
                session.participant.require_rollback();
            }
        }
        self.context.fail(answer, Default::default(), fault);
    }

    fn keep_waiting(&mut self, session: i32, encoded: &[u8]) {
        if let Some(session) = self.sessions.get_mut(&session) {
            self.context.held_bytes.add(encoded.len() + WAITING_REQUEST_BYTES);
            session.waiting.push_back(encoded.into());
        }
    }

    /// Returns `false` if the request has to wait.
    #[inline]
    fn dispatch<'a>(
        &mut self,
        request: &Request<'a>,
        broker: &'a ClientApi,
        collected: &mut Collected<'a>,
        waker: &Waker,
    ) -> bool {
        let Request { session: id, answer, ref call } = *request;
        let outcome = match self.call_connection(call, collected, waker) {
            Some(outcome) => outcome,
            None => match (self.sessions.get(&id), call) {
                (None, Call::CloseSession) => Ok(Outcome::done()),
                (None, _) => Err(Fault::illegal("the session is closed")),
                (Some(session), _) if session.is_busy() => return false,
                (Some(_), Call::Produce(message)) => {
                    self.produce(message, request, broker, collected, waker)
                }
                (Some(session), Call::Acknowledge(Some(index)))
                    if session.mode == AckMode::Auto && !answer.is_wanted =>
                {
                    self.collect_tag(id, *index, true, collected, waker)
                }
                (Some(_), Call::MessageDelivered(index)) => {
                    self.collect_tag(id, *index, false, collected, waker)
                }
                (Some(_), _) => {
                    self.flush(collected, waker);
                    self.find_durable_and_call(id, call, answer, waker)
                }
            },
        };
        match outcome {
            Ok(Outcome::Done(ticket, fields)) => self.context.succeed(answer, ticket, &fields),
            Ok(Outcome::Taken) => {}
            Ok(Outcome::Later) => return false,
            Err(fault) => self.context.fail(answer, Default::default(), &fault),
        }
        true
    }

    /// `None` for a session's request. These are told apart by their class, since one that is repeated
    /// after a reconnect can have a session's id.
    #[inline]
    fn call_connection(
        &mut self,
        call: &Call<'_>,
        collected: &mut Collected<'_>,
        waker: &Waker,
    ) -> Option<Result<Outcome, Fault>> {
        Some(match *call {
            Call::KeepAlive => Ok(Outcome::Taken),
            Call::GetMetaData => Ok(Outcome::with(meta_data(&self.context.broker))),
            Call::GetClientId => Ok(Outcome::with(self.context.identity.reply_fields())),
            Call::SetClientId(ref id) => self.set_client_id(&id.decode()),
            Call::CreateSession { is_transacted, ack_mode, epoch } => {
                self.create_session(AckMode::new(is_transacted, ack_mode), epoch)
            }
            Call::CreateTemporary => self.create_temporary(),
            Call::DeleteTemporary(ref name) => {
                self.flush(collected, waker);
                self.delete_temporary(&name.decode())
            }
            _ => return None,
        })
    }

    fn set_client_id(&mut self, id: &str) -> Result<Outcome, Fault> {
        let context = &mut self.context;
        context.identity.set(id, &context.broker)?;
        context.publisher = context.broker.publisher(context.who().clone());
        Ok(Outcome::with(context.identity.reply_fields()))
    }

    fn create_session(&mut self, mode: AckMode, epoch: i32) -> Result<Outcome, Fault> {
        // JMS lets an application set its client id only before its first session.
        self.context.identity.announce();
        let id = self.last_session.checked_add(1);
        let id = id.ok_or_else(|| Fault::limit("the connection has used up its sessions' ids"))?;
        self.sessions.insert(id, Session::new(id, mode, epoch, &self.context)?);
        self.last_session = id;
        Ok(Outcome::with(id.to_be_bytes()))
    }

    fn create_temporary(&mut self) -> Result<Outcome, Fault> {
        let (context, mut fields) = (&mut self.context, Vec::new());
        context.count_resource()?;
        let temporary =
            context.broker.temporary(context.who().clone(), TemporaryKind::Queue, rand::random());
        fields.put_optional_text(Some(&format!(
            "{}@{}",
            temporary.name,
            context.broker.config().name
        )));
        context.temporaries.insert(temporary.name.clone(), temporary);
        Ok(Outcome::with(fields))
    }

    fn delete_temporary(&mut self, name: &str) -> Result<Outcome, Fault> {
        let (name, temporaries) = (QueueAddress::parse(name).name, &mut self.context.temporaries);
        if temporaries.get(name).is_some_and(|temporary| temporary.has_consumers()) {
            return Err(Fault::illegal("the temporary destination still has a consumer"));
        }
        temporaries.remove(name);
        Ok(Outcome::done())
    }

    /// A request for a durable waits until that is on this router.
    fn find_durable_and_call(
        &mut self,
        id: i32,
        call: &Call<'_>,
        answer: Answer,
        waker: &Waker,
    ) -> Result<Outcome, Fault> {
        let (Call::DeleteDurable(name)
        | Call::CreateConsumer { source: Source::Durable { name, .. }, .. }) = call
        else {
            return self.call_session(id, call, answer, waker);
        };
        let (context, mut lookup) =
            (&self.context, self.sessions.get_mut(&id).and_then(|session| session.lookup.take()));
        let name = durable_name(name, context)?;
        if context.broker.poll_durable(&mut lookup, context.who(), &name, waker)?.is_pending() {
            self.sessions.entry(id).and_modify(|session| session.lookup = lookup);
            return Ok(Outcome::Later);
        }
        self.call_session(id, call, answer, waker)
    }

    fn call_session(
        &mut self,
        id: i32,
        call: &Call<'_>,
        answer: Answer,
        waker: &Waker,
    ) -> Result<Outcome, Fault> {
        if let Call::DeleteDurable(name) = call {
            return delete_durable(name, &mut self.sessions, &self.context);
        }
        let context = &mut self.context;
        let handed_over = match call {
            Call::Associate { index, .. } => {
                let session = self.sessions.get_mut(&index.session);
                let consumer =
                    session.and_then(|session| session.consumers.get_mut(&index.consumer));
                consumer
                    .zip(tag_of(*index, context))
                    .map(|(consumer, tag)| consumer.hold(tag..tag + 1))
            }
            _ => None,
        };
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(Outcome::done()) };
        if let Some(held) = session.in_hand.1.take_if(|_| !matches!(call, Call::DeleteMessage(_))) {
            session.receive(held, context);
        }
        let outcome = match *call {
            Call::CloseSession => {
                self.sessions
                    .remove(&id)
                    .into_iter()
                    .for_each(|session| session.end(EndCause::Closed, context));
                return Ok(Outcome::after(context.acknowledged));
            }
            Call::Associate { index, is_duplicate } => {
                session.associate((index, is_duplicate), handed_over, context)
            }
            _ => session.call(call, answer, waker, context),
        };
        session.advance_operation(waker, FlowControl::Obey, context);
        if matches!(call, Call::StartConsumer { .. }) {
            self.stalled_since = None;
        }
        outcome
    }

    #[inline]
    fn produce<'a>(
        &mut self,
        message: &Message<'a>,
        &Request { session, answer, .. }: &Request<'a>,
        broker: &'a ClientApi,
        collected: &mut Collected<'a>,
        waker: &Waker,
    ) -> Result<Outcome, Fault> {
        if jndi::is_request(message) {
            return jndi::serve(message, &mut self.context).map(|()| Outcome::done());
        } else if answer.is_wanted && is_doubtful(message) {
            match send_key(message, &self.context).map(|key| broker.resends().status(key)) {
                Some(SendStatus::Accepted(ticket)) => return Ok(Outcome::after(ticket)),
                Some(SendStatus::Pending) => return Ok(Outcome::Later),
                Some(SendStatus::Unknown) | None => {}
            }
        }
        if collected.sends.as_ref().is_some_and(|batch| batch.session != session || batch.is_full())
        {
            self.flush(collected, waker);
        }
        let batch = collected
            .sends
            .get_or_insert_with(|| ProduceBatch::new(session, broker, &self.context));
        batch.push(message, answer, &self.context);
        Ok(Outcome::Taken)
    }

    #[inline]
    fn collect_tag(
        &mut self,
        session: i32,
        index: Index,
        is_acknowledged: bool,
        collected: &mut Collected<'_>,
        waker: &Waker,
    ) -> Result<Outcome, Fault> {
        let Some(tag) = tag_of(index, &self.context).filter(|_| index.session == session) else {
            return Ok(Outcome::done());
        };
        match &mut collected.tags {
            Some(run)
                if (run.session, run.consumer, run.is_acknowledged, run.tags.end)
                    == (session, index.consumer, is_acknowledged, tag) =>
            {
                run.tags.end += 1
            }
            _ => {
                if collected.tags.is_some() {
                    self.flush(collected, waker);
                }
                collected.tags = Some(TagRun {
                    session,
                    consumer: index.consumer,
                    is_acknowledged,
                    tags: tag..tag + 1,
                });
            }
        }
        Ok(Outcome::done())
    }

    /// Lets the collected requests take effect.
    fn flush(&mut self, collected: &mut Collected<'_>, waker: &Waker) {
        let context = &mut self.context;
        if let Some(batch) = collected.sends.take()
            && let Some(session) = self.sessions.get_mut(&batch.session)
        {
            session.outbox.push(batch, context);
            session.outbox.publish(Some(waker), context);
        }
        if let Some(TagRun { session, consumer, is_acknowledged, tags }) = collected.tags.take()
            && let Some(session) = self.sessions.get_mut(&session)
        {
            if !is_acknowledged {
                session.note_received(consumer, tags, context);
            } else if let Some(consumer) = session.consumers.get_mut(&consumer) {
                consumer.acknowledge(tags, context);
            }
        }
    }

    /// Goes on with the sends, the commits and the requests that have had to wait.
    fn resume(&mut self, waker: &Waker) {
        self.publish(waker, FlowControl::Obey);
        let (now, context) = (self.context.now.uptime, &self.context);
        if !context.held_bytes.is_empty()
            && self.sessions.values().any(Session::blocks_a_publisher)
            && now >= *self.stalled_since.get_or_insert(now) + DEADLOCK_TIME
        {
            self.publish(waker, FlowControl::Ignore);
        }
        let is_free =
            |session: &&Session| session.operation.is_none() && !session.waiting.is_empty();
        for id in Vec::from_iter(self.sessions.values().filter(is_free).map(|session| session.id)) {
            self.retry_waiting(id, waker);
        }
    }

    fn publish(&mut self, waker: &Waker, flow_control: FlowControl) {
        for session in self.sessions.values_mut() {
            if !session.outbox.is_empty() {
                session.outbox.publish(
                    (flow_control == FlowControl::Obey).then_some(waker),
                    &mut self.context,
                );
            }
            session.advance_operation(waker, flow_control, &mut self.context);
        }
    }

    fn retry_waiting(&mut self, id: i32, waker: &Waker) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let (mut waiting, broker) =
            (std::mem::take(&mut session.waiting), self.context.broker.clone());
        while let Some(encoded) = waiting.front() {
            let mut collected = Collected::default();
            let request = Request::read(&mut Reader(encoded));
            if request.is_ok_and(|request| !self.dispatch(&request, &broker, &mut collected, waker))
            {
                break;
            }
            self.flush(&mut collected, waker);
            self.context.held_bytes.remove(encoded.len() + WAITING_REQUEST_BYTES);
            drop(collected);
            waiting.pop_front();
        }
        self.sessions.entry(id).and_modify(|session| session.waiting = waiting);
    }

    fn check_ack_timeouts(&mut self) {
        let now = self.context.now.uptime;
        if now >= self.next_overdue_check {
            let (sessions, context) = (self.sessions.values_mut(), &mut self.context);
            context.may_have_deadline =
                sessions.fold(false, |any, session| session.time_out_overdue(context) | any);
            self.next_overdue_check = Uptime::NEVER;
        }
        if self.context.may_have_deadline && self.next_overdue_check == Uptime::NEVER {
            self.next_overdue_check = now + OVERDUE_CHECK_INTERVAL;
        }
    }

    /// Publishes and delivers what there is room for, and returns whether there may be more at once.
    /// It fails if the broker has ended a consumer.
    pub fn write(&mut self, waker: &Waker) -> Result<bool, Closed> {
        self.check_ack_timeouts();
        if !self.context.held_bytes.is_empty() {
            self.resume(waker);
        }
        let (first, mut busy) = (self.last_served.0, false);
        for later in [true, false] {
            for (_, session) in self.sessions.iter_mut().filter(|(id, _)| (**id > first) == later) {
                busy |= session.send(&mut self.last_served, waker, &mut self.context)?;
            }
        }
        Ok(busy)
    }

    /// Ends all the sessions, and returns the output that is still to be sent.
    pub fn end(mut self, cause: EndCause) -> OvertakingOutput {
        self.sessions.into_values().for_each(|session| session.end(cause, &mut self.context));
        self.context.out
    }
}

/// `None` for an index that this connection cannot have given out.
#[inline]
fn tag_of(index: Index, context: &Context) -> Option<Tag> {
    index.number.checked_sub(context.index_offset).filter(|tag| *tag < Tag::MAX)
}

/// The fields of the reply to GetMetaData.
fn meta_data(broker: &ClientApi) -> Vec<u8> {
    let (mut fields, number) = (vec![1], |text: &str| text.parse().unwrap_or(0));
    fields.put_optional_text(Some("1.1"));
    fields.put_i32(1);
    fields.put_i32(1);
    fields.put_optional_text(Some("Martlet"));
    fields.put_optional_text(Some(env!("CARGO_PKG_VERSION")));
    fields.put_i32(number(env!("CARGO_PKG_VERSION_MAJOR")));
    fields.put_i32(number(env!("CARGO_PKG_VERSION_MINOR")));
    fields.put_optional_text(Some(broker.config().name.as_str()));
    fields
}
