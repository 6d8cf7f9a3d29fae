//! A connected client: its session, and what each packet after CONNECT does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::codec::{self, Ack, Fault, Filter, Packet, Version, code};
use super::exchange::{Exchanges, Step};
use super::filters;
use super::inbound::{Inbound, PublishBatch};
use super::outbound::Outbound;
use super::sender::ClientLimits;
use crate::broker::client::{
    ClientApi, Closed, FilterError, FilterOptions, Replay, Session, SessionFilter, Ticket,
};
use crate::message::Now;
use crate::protocol::output::OvertakingOutput;
use crate::topic::Pattern;

/// A replay of retained values goes on only while fewer messages than this wait in the session's
/// queue.
const MAX_REPLAY_BACKLOG: u64 = 1024;

/// A connection whose CONNECT has been accepted.
pub struct Client {
    pub limits: ClientLimits,
    pub inbound: Inbound,
    /// Declared before `session`, so that the consumers are dropped before the session.
    pub outbound: Outbound,
    pub session: Session,
    /// The session's stored exchanges have not been loaded yet.
    resuming: bool,
    /// An older session on another member of the cluster may have left exchanges to this one.
    may_have_merged: bool,
    /// The longest Session Expiry Interval that a DISCONNECT may set. 0 if the CONNECT asked for 0.
    max_expiry_seconds: u32,
    /// The filters whose retained values have not all been queued yet.
    replays: VecDeque<(SessionFilter, Replay)>,
    /// The client has sent DISCONNECT.
    pub has_disconnected: bool,
    /// A bridge's filters all have No Local and Retain As Published.
    pub is_bridge: bool,
}

impl Client {
    pub fn new(
        broker: &Arc<ClientApi>,
        limits: ClientLimits,
        mut session: Session,
        max_expiry_seconds: u32,
    ) -> Result<Self, Fault> {
        let exchanges = Exchanges(session.records());
        let consumer = session.take_consumer().ok_or(Closed::Deleted)?;
        let mut outbound = Outbound::new(broker, limits, consumer, exchanges.clone());
        outbound.paused_until = session.ticket;
        let filters = session.filters();
        outbound.add_all(&filters, &session);
        let unfinished = filters.into_iter().filter(|filter| filter.replaying);
        let replays = unfinished
            .map(|filter| (filter.clone(), Replay::new(filter.pattern, filter.options)))
            .collect();
        let mut inbound =
            Inbound::new(limits.version, broker.publisher(session.identity().clone()), exchanges);
        inbound.origin = outbound.origin_to_carry();
        Ok(Self {
            limits,
            inbound,
            outbound,
            resuming: true,
            may_have_merged: true,
            session,
            max_expiry_seconds,
            replays,
            has_disconnected: false,
            is_bridge: false,
        })
    }

    /// Ready once the CONNACK can go, and the exchanges of earlier connections have been read.
    pub fn poll_ready(
        &mut self,
        broker: &ClientApi,
        now: Now,
        waker: &Waker,
    ) -> Poll<Result<(), Fault>> {
        self.session.now = now;
        if self.resuming {
            std::task::ready!(broker.commits().poll(self.session.ticket, waker))?;
            self.resuming = false;
            let mut exchanges = if self.session.resumed {
                Exchanges(self.session.records()).load()?
            } else {
                Vec::new()
            };
            exchanges.sort_by_key(|exchange| exchange.seq);
            for exchange in exchanges {
                match exchange.step() {
                    Step::Received => _ = self.inbound.received.insert(exchange.id as u16),
                    _ => self.outbound.resume(&exchange),
                }
            }
            self.outbound.resume_at_qos_1(!self.session.resumed)?;
        }
        Poll::Ready(Ok(()))
    }

    /// Handles the whole packets at the front of `input`, and moves it past them.
    pub fn read(
        &mut self,
        broker: &ClientApi,
        input: &mut &[u8],
        max_packet_bytes: usize,
        output: &mut OvertakingOutput,
        waker: &Waker,
    ) -> Result<(), Fault> {
        let mut batch = None;
        let outcome = self.read_packets(broker, input, max_packet_bytes, &mut batch, output, waker);
        // The packets that came before a bad one still take effect.
        let published = self.publish_batch(&mut batch, output, waker);
        outcome.and(published).and(self.outbound.settle(output).map_err(Into::into))
    }

    fn read_packets<'a>(
        &mut self,
        broker: &'a ClientApi,
        input: &mut &[u8],
        max_packet_bytes: usize,
        batch: &mut Option<PublishBatch<'a>>,
        output: &mut OvertakingOutput,
        waker: &Waker,
    ) -> Result<(), Fault> {
        let (version, now) = (self.limits.version, self.session.now.wall);
        while !self.has_disconnected
            && let Some(frame) = codec::frame(input, max_packet_bytes)?
        {
            let rest = &input[frame.size..];
            if frame.is_publish() {
                let publish = frame.publish(version)?;
                let remaining = std::mem::replace(input, rest).len();
                let open = batch.get_or_insert_with(|| {
                    let mut builder = broker.publication_by(&self.inbound.publisher);
                    builder.expect(remaining);
                    PublishBatch::new(builder)
                });
                self.inbound.add(publish, frame.size, now, open)?;
                if open.is_full() {
                    self.publish_batch(batch, output, waker)?;
                }
            } else if let Some(id) = frame.plain_puback() {
                *input = rest;
                self.outbound.acknowledge(Ack::Puback, id, code::SUCCESS)?;
            } else {
                let packet = codec::decode(frame, version)?;
                *input = rest;
                match packet {
                    Packet::Ack { kind: Ack::Pubrel, id, .. } => self.inbound.release(id),
                    Packet::Ack { kind, id, code } => self.outbound.acknowledge(kind, id, code)?,
                    other => {
                        self.publish_batch(batch, output, waker)?;
                        self.control(broker, other, output)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Ends the open batch, and publishes the held batches as far as flow control allows.
    fn publish_batch(
        &mut self,
        batch: &mut Option<PublishBatch<'_>>,
        output: &mut OvertakingOutput,
        waker: &Waker,
    ) -> Result<(), Fault> {
        // The record of an identifier that is released and used again must be deleted before it is
        // stored anew.
        self.inbound.complete(output);
        if let Some(batch) = batch.take() {
            self.inbound.hold(batch);
        }
        self.inbound.publish(output, waker)
    }

    /// Handles a packet that is neither a PUBLISH nor an acknowledgement.
    fn control(
        &mut self,
        broker: &ClientApi,
        packet: Packet<'_>,
        output: &mut OvertakingOutput,
    ) -> Result<(), Fault> {
        let (mut ticket, mut answer) = (Ticket::default(), Vec::new());
        match packet {
            Packet::Subscribe { id, subscription_id, filters } => {
                self.prepare_for_new_filters(&filters)?;
                let codes = filters
                    .iter()
                    .map(|filter| self.subscribe(filter, subscription_id, &mut ticket));
                let codes: Vec<u8> = codes.collect::<Result<_, _>>()?;
                ticket = broker.confirm_filters(ticket);
                codec::write_suback(&mut answer, self.limits.version, id, &codes);
                self.outbound.paused_until =
                    self.outbound.paused_until.max(ticket).max(output.last_ticket());
            }
            Packet::Unsubscribe { id, filters } => {
                self.prepare_for_new_filters(&filters)?;
                let codes = filters.iter().map(|filter| self.unsubscribe(filter.text, &mut ticket));
                let codes: Vec<u8> = codes.collect::<Result<_, _>>()?;
                codec::write_unsuback(&mut answer, self.limits.version, id, &codes);
            }
            Packet::Ping => codec::write_pingresp(&mut output.ready.bytes),
            Packet::Disconnect { session_expiry: Some(1..), .. }
                if self.max_expiry_seconds == 0 =>
            {
                return Err(Fault::protocol(
                    "a session that was to end with its connection cannot be prolonged",
                ));
            }
            Packet::Disconnect { code, session_expiry } => {
                if code == code::SUCCESS {
                    self.session.discard_will();
                }
                if let Some(seconds) = session_expiry {
                    self.session.set_expiry(seconds.min(self.max_expiry_seconds));
                }
                self.has_disconnected = true;
            }
            _ => return Err(Fault::protocol("CONNECT was sent twice")),
        }
        output.after(ticket, answer);
        Ok(())
    }

    /// Fails if the SUBACK or UNSUBACK would be too large for the client.
    fn prepare_for_new_filters(&mut self, filters: &[Filter<'_>]) -> Result<(), Fault> {
        if codec::suback_size(filters.len()) > self.limits.max_packet_bytes {
            return Err(Fault::new(
                code::PACKET_TOO_LARGE,
                "the answer to so many filters does not fit into the client's Maximum Packet Size",
            ));
        }
        self.outbound.prepare_for_new_filters();
        Ok(())
    }

    /// Adds one filter, and returns its code for the SUBACK. Raises `ticket` to cover the change.
    fn subscribe(
        &mut self,
        request: &Filter<'_>,
        subscription_id: u32,
        ticket: &mut Ticket,
    ) -> Result<u8, Fault> {
        let (group, pattern) = match filters::parse(request.text) {
            Ok(parsed) => parsed,
            Err(fault) if self.limits.version == Version::V5 => return Ok(fault.code),
            Err(fault) => return Err(fault),
        };
        if group.is_some() && request.no_local {
            return Err(Fault::protocol("a shared subscription cannot have No Local"));
        }
        // A shared subscription gets at most QoS 1, since a QoS 2 exchange could not pass to
        // another member.
        let qos = if group.is_some() { request.qos.min(1) } else { request.qos };
        let wants_retained = group.is_none() && request.retain_handling != 2;
        let options = FilterOptions {
            qos,
            id: subscription_id,
            wants_retained,
            keeps_retain_flag: request.retain_as_published || self.is_bridge,
        };
        let no_local = request.no_local || (self.is_bridge && group.is_none());
        let filter = SessionFilter { group, pattern, no_local, options, replaying: false };
        let (is_new, stored) = match self.session.subscribe(filter.clone()) {
            Ok(subscribed) => subscribed,
            Err(FilterError::Refused(_)) => return Ok(code::NOT_AUTHORIZED),
            Err(FilterError::TooMany | FilterError::Missing) => return Ok(code::QUOTA_EXCEEDED),
        };
        *ticket = stored.max(*ticket);
        self.outbound.add(&filter, || self.session.join_group(&filter));
        self.inbound.origin = self.outbound.origin_to_carry();
        let was_replaying = !is_new && self.stop_replay(&filter.group, &filter.pattern);
        if wants_retained && (is_new || was_replaying || request.retain_handling == 0) {
            // The first step is taken at once, so that retained values come before live messages.
            let mut replay = Replay::new(filter.pattern.clone(), options);
            let (has_more, queued) = if self.may_replay() {
                self.session.replay(&mut replay)
            } else {
                (true, Ticket::default())
            };
            *ticket = queued.max(*ticket);
            if has_more {
                *ticket = self.session.note_replay_started(&filter).max(*ticket);
                self.replays.push_back((filter, replay));
            }
        }
        Ok(qos)
    }

    /// Stops the filter's replay of retained values, and returns whether one was under way.
    fn stop_replay(&mut self, group: &Option<Arc<str>>, pattern: &Pattern) -> bool {
        let index = self
            .replays
            .iter()
            .position(|(filter, _)| filter.group == *group && filter.pattern == *pattern);
        index.and_then(|index| self.replays.remove(index)).is_some()
    }

    fn may_replay(&self) -> bool {
        self.session.queue().stats().waiting.count < MAX_REPLAY_BACKLOG
    }

    /// Removes one filter, and returns its code for the UNSUBACK. Raises `ticket` to cover the
    /// change.
    fn unsubscribe(&mut self, text: &str, ticket: &mut Ticket) -> Result<u8, Fault> {
        let (group, pattern) = match filters::parse(text) {
            Ok(parsed) => parsed,
            Err(fault) if self.limits.version == Version::V5 => return Ok(fault.code),
            Err(fault) => return Err(fault),
        };
        match self.session.unsubscribe(group.clone(), pattern.clone()) {
            Ok(stored) => *ticket = stored.max(*ticket),
            Err(FilterError::Refused(_)) => return Ok(code::NOT_AUTHORIZED),
            Err(_) => return Ok(code::NO_SUBSCRIPTION_EXISTED),
        }
        self.outbound.remove(&group, &pattern);
        self.stop_replay(&group, &pattern);
        Ok(code::SUCCESS)
    }

    /// Sends what there is room for, and returns whether there may be more to do at once.
    pub fn write(&mut self, output: &mut OvertakingOutput, waker: &Waker) -> Result<bool, Fault> {
        if std::mem::take(&mut self.may_have_merged) {
            self.outbound.resume_merged(&self.session, output);
        }
        let mut busy = self.outbound.send(&self.session, output, waker)?;
        if self.session.has_new_filters() {
            self.outbound.prepare_for_new_filters();
            self.outbound.add_all(&self.session.filters(), &self.session);
            self.inbound.origin = self.outbound.origin_to_carry();
            (self.may_have_merged, busy) = (true, true);
        }
        if !self.replays.is_empty()
            && self.may_replay()
            && let Some((filter, mut replay)) = self.replays.pop_front()
        {
            if self.session.replay(&mut replay).0 {
                self.replays.push_front((filter, replay));
            } else {
                self.session.note_replay_finished(&filter);
            }
            busy = true;
        }
        // This breaks a deadlock: a publisher waits for this client's acknowledgements, and those
        // are unread behind this client's own held messages.
        if self.inbound.is_full() && output.backlog() == 0 && self.outbound.blocks_a_publisher() {
            busy |= self.inbound.publish_first(output, None)?;
        }
        Ok(busy)
    }

    /// For a client that is sent away: its messages go back with no failure counted.
    pub fn return_unacknowledged(&self) {
        self.outbound.return_unacknowledged();
    }

    pub fn shrink(&mut self) {
        self.inbound.shrink();
        self.outbound.shrink();
    }
}
