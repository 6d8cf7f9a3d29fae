//! Takes messages from a session's queue, and from the queues of its shared subscriptions, and
//! handles the client's acknowledgements. A message is taken only when there is room to send it,
//! and leaves its queue when the client has acknowledged it.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::codec::{self, Ack, Fault, code};
use super::convert::Origin;
use super::exchange::{Exchange, Exchanges, Qos1Exchanges, Step};
use super::packet_ids::{IdState, Reservation};
use super::sender::{ClientLimits, SESSION_QUEUE, Sender, Source};
use crate::broker::client::{
    ClientApi, Closed, Commits, Consumer, Delivery, ReturnCause, Session, SessionFilter,
    StorageError, Ticket, Urgency,
};
use crate::message::{Seq, Tally};
use crate::protocol::limits::OUTPUT_BYTES;
use crate::protocol::output::OvertakingOutput;
use crate::topic::Pattern;

/// A member of a shared subscription has little credit, so that the work is spread among the
/// members.
const GROUP_CREDIT: usize = 64;

/// The half of a connection on which the client receives.
pub struct Outbound {
    commits: Commits,
    /// Marks the session's own publications, for No Local.
    origin: Origin,
    /// The queues to send from, in the order of their keys, so the session's own comes first.
    sources: Vec<Source>,
    last_source: u32,
    sender: Sender,
    /// The record of the QoS 1 exchanges. `None` for a session that is not stored, and until the
    /// record has been loaded.
    at_qos_1: Option<Qos1Exchanges>,
    /// The PUBRELs that the next [`Self::settle`] sends.
    releases: Vec<u8>,
    /// No message is taken before this is committed, so that no PUBLISH overtakes a waiting packet
    /// that it must follow, such as a SUBACK.
    pub paused_until: Ticket,
}

impl Outbound {
    pub fn new(
        broker: &ClientApi,
        limits: ClientLimits,
        consumer: Consumer,
        exchanges: Exchanges,
    ) -> Self {
        consumer.grant(limits.window.max(1024) as u64);
        Self {
            commits: broker.commits().clone(),
            origin: (consumer.queue().id().0 ^ broker.incarnation()).to_be_bytes(),
            sources: vec![Source::new(SESSION_QUEUE, consumer, None)],
            last_source: SESSION_QUEUE,
            sender: Sender::new(limits, exchanges),
            at_qos_1: None,
            releases: Vec::new(),
            paused_until: Ticket::default(),
        }
    }

    /// Continues a QoS 2 exchange that the router began on an earlier connection.
    pub fn resume(&mut self, exchange: &Exchange) {
        match exchange.step() {
            Step::Sent => {
                let reservation = Reservation { id: exchange.id as u16, qos: 2 };
                self.sender.packet_ids.reserve(Seq(exchange.seq), reservation)
            }
            _ => self.send_release(exchange.id as u16),
        }
    }

    /// Continues the QoS 2 exchanges that the router began with this client on the other side of a
    /// partition. Many clients remember them even when they are told that no session is present.
    pub fn resume_merged(&mut self, session: &Session, output: &mut OvertakingOutput) {
        session.take_merged_records(|exchanges: Vec<Exchange>| {
            for exchange in exchanges.iter().filter(|exchange| exchange.step() != Step::Received) {
                if self.sender.packet_ids.get(exchange.id as u16).is_none() {
                    let change = self.sender.exchanges.put(
                        exchange.step(),
                        exchange.id as u16,
                        exchange.seq,
                    );
                    self.sender.record_changes.extend(change);
                    self.resume(exchange);
                }
            }
            self.paused_until = self.save_records(Urgency::Immediate).max(self.paused_until);
        });
        output.after(self.paused_until, std::mem::take(&mut self.releases));
    }

    /// Reserves the identifiers of an earlier connection's QoS 1 exchanges. Call it after
    /// [`Self::resume`], because the QoS 2 records are always current and so take precedence.
    pub fn resume_at_qos_1(&mut self, is_new: bool) -> Result<(), StorageError> {
        let (mut exchanges, records) = (Qos1Exchanges::default(), &self.sender.exchanges.0);
        if !records.are_kept() {
            return Ok(());
        }
        for (seq, id) in if is_new { Vec::new() } else { exchanges.load(records)? } {
            self.sender.packet_ids.reserve_if_free(seq, Reservation { id, qos: 1 });
        }
        self.at_qos_1 = Some(exchanges);
        Ok(())
    }

    /// Stores the QoS 1 exchanges before a filter changes. A message must be sent again at the QoS
    /// that it had, whatever the filters say by then.
    pub fn prepare_for_new_filters(&mut self) {
        if std::mem::take(&mut self.sender.has_new_at_qos_1) {
            self.save_exchanges_at_qos_1();
        }
    }

    fn save_exchanges_at_qos_1(&mut self) {
        if let Some(exchanges) = &mut self.at_qos_1 {
            let records = &self.sender.exchanges.0;
            let change =
                exchanges.replace(&self.sender.packet_ids.at_qos_1(SESSION_QUEUE), records);
            records.save(change, Urgency::Lazy);
        }
    }

    pub fn origin_to_carry(&self) -> Option<Origin> {
        self.sender.filters.origin_to_carry()
    }

    /// Adds or replaces a filter. `join` gives the consumer for a shared subscription that the
    /// session is not in yet.
    pub fn add(&mut self, filter: &SessionFilter, join: impl FnOnce() -> Option<Consumer>) {
        if filter.group.is_none() {
            self.sender.filters.insert(filter, self.origin);
        } else if let Some(index) = self.find_group(&filter.group, &filter.pattern) {
            self.sources[index].group = Some(filter.clone().into());
        } else if let Some(consumer) = join() {
            consumer.grant(self.sender.limits.window.min(GROUP_CREDIT) as u64);
            self.last_source = self.last_source.saturating_add(1);
            self.sources.push(Source::new(self.last_source, consumer, Some(filter.clone())));
        }
    }

    pub fn add_all(&mut self, filters: &[SessionFilter], session: &Session) {
        filters.iter().for_each(|filter| self.add(filter, || session.join_group(filter)));
    }

    pub fn remove(&mut self, group: &Option<Arc<str>>, pattern: &Pattern) {
        if group.is_none() {
            self.sender.filters.remove(pattern);
        } else if let Some(index) = self.find_group(group, pattern) {
            let _ = self.sources.remove(index).settle();
        }
    }

    fn find_group(&self, group: &Option<Arc<str>>, pattern: &Pattern) -> Option<usize> {
        let is_same = |filter: &SessionFilter| filter.group == *group && filter.pattern == *pattern;
        self.sources.iter().position(|source| source.group.as_deref().is_some_and(is_same))
    }

    /// Whether some publisher waits for acknowledgements that this client has still to send.
    pub fn blocks_a_publisher(&self) -> bool {
        self.sender.packet_ids.in_flight() > 0
            && self
                .sources
                .iter()
                .any(|source| source.consumer.queue().stats().holds_back.is_some())
    }

    /// Whether nothing more can be sent before the client acknowledges a message.
    pub fn is_window_full(&self) -> bool {
        self.sender.packet_ids.in_flight() >= self.sender.limits.window
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        self.sources.iter().for_each(|source| source.consumer.set_frozen(is_frozen));
    }

    /// Handles a PUBACK, PUBREC or PUBCOMP.
    #[inline(always)]
    pub fn acknowledge(&mut self, kind: Ack, id: u16, code: u8) -> Result<(), Fault> {
        let sender = &mut self.sender;
        match (kind, sender.packet_ids.get(id)) {
            (Ack::Puback, Some(IdState::Published { qos: 1, source, tag, .. }))
            | (Ack::Pubrec, Some(IdState::Published { qos: 2, source, tag, .. })) => {
                if let Ok(index) =
                    self.sources.binary_search_by_key(&source, |candidate| candidate.key)
                {
                    self.sources[index].finish(tag);
                }
                if kind == Ack::Pubrec && code < code::UNSPECIFIED {
                    self.release(id, tag);
                    return Ok(());
                }
                sender.packet_ids.remove(id);
                sender.record_changes.extend(
                    (kind == Ack::Pubrec)
                        .then(|| sender.exchanges.delete(Step::Sent, id))
                        .flatten(),
                );
            }
            (Ack::Pubcomp, Some(IdState::Released)) => {
                sender.packet_ids.remove(id);
                sender.record_changes.extend(sender.exchanges.delete(Step::Released, id));
            }
            (Ack::Pubrec, state @ (None | Some(IdState::Released))) => {
                let code = if state.is_none() { code::PACKET_ID_NOT_FOUND } else { code::SUCCESS };
                codec::write_ack(&mut self.releases, sender.limits.version, Ack::Pubrel, id, code);
            }
            (_, Some(IdState::Published { .. } | IdState::Released)) => {
                return Err(Fault::protocol("the acknowledgement is not of the kind that is due"));
            }
            // The acknowledgement may be for a PUBLISH of an earlier connection.
            (_, None | Some(IdState::Reserved)) => {}
        }
        Ok(())
    }

    /// Moves a QoS 2 exchange on to its PUBREL. `order` sorts the PUBRELs if a later connection
    /// sends them again.
    fn release(&mut self, id: u16, order: u64) {
        self.sender.record_changes.extend(self.sender.exchanges.put(Step::Released, id, order));
        self.send_release(id);
    }

    fn send_release(&mut self, id: u16) {
        self.sender.packet_ids.set(id, IdState::Released);
        codec::write_ack(
            &mut self.releases,
            self.sender.limits.version,
            Ack::Pubrel,
            id,
            code::SUCCESS,
        );
    }

    /// Passes the client's acknowledgements on to the queues, and then to the session's records. A
    /// crash between the two leaves a reservation, which ends in a PUBREL all the same.
    pub fn settle(&mut self, output: &mut OvertakingOutput) -> Result<(), Closed> {
        self.sources.iter_mut().try_for_each(Source::settle)?;
        let urgency = if self.releases.is_empty() { Urgency::Lazy } else { Urgency::Immediate };
        let ticket = self.save_records(urgency);
        output.after(ticket, std::mem::take(&mut self.releases));
        Ok(())
    }

    fn save_records(&mut self, urgency: Urgency) -> Ticket {
        self.sender.exchanges.0.save(self.sender.record_changes.drain(..), urgency)
    }

    /// Writes the messages that there is room for, and returns whether there were any.
    pub fn send(
        &mut self,
        session: &Session,
        output: &mut OvertakingOutput,
        waker: &Waker,
    ) -> Result<bool, Closed> {
        let now = session.now.wall;
        if self.commits.poll(self.paused_until, waker)?.is_pending() {
            return Ok(false);
        }
        // Only now is every packet that waited for `paused_until` certain to be released.
        output.release(&self.commits, waker)?;
        let (start, mut sent) = (output.ready.mark(), false);
        for source in &mut self.sources {
            let packet_ids = &self.sender.packet_ids;
            // A resumed session may have more in flight than its new window allows.
            let count = self
                .sender
                .limits
                .window
                .saturating_sub(packet_ids.in_flight())
                .min(packet_ids.free());
            // The session's own queue leaves a share of the room for each of its groups.
            let room = Tally {
                count: count.div_ceil(if self.last_source == SESSION_QUEUE { 1 } else { 2 }) as u64,
                bytes: OUTPUT_BYTES as u64,
            };
            if room.count == 0 || output.ready.len() >= OUTPUT_BYTES && !sent {
                break;
            }
            if let Poll::Ready(deliveries) = source.consumer.poll_take(room, now, waker)? {
                // They may be for filters that the sender does not know yet.
                if session.has_new_filters() {
                    source
                        .consumer
                        .grant(deliveries.iter().map(|delivery| delivery.tally().count).sum());
                    source
                        .consumer
                        .hold(deliveries.iter().map(Delivery::tags))
                        .give_back(ReturnCause::Unseen);
                    break;
                }
                deliveries.iter().for_each(|delivery| {
                    self.sender.write(delivery, source, now, &mut output.ready)
                });
                source.settle()?;
                sent = true;
            }
        }
        if !self.sender.record_changes.is_empty() {
            self.paused_until = self.save_records(Urgency::Immediate);
            let packets = output.ready.split_off(start);
            output.after(self.paused_until, packets);
        }
        if !sent
            && self.sender.packet_ids.has_reservations()
            && self.sources[0].consumer.queue().has_nothing_to_deliver()
        {
            // The reserved messages were purged or acknowledged. At QoS 2 the client may still hold
            // their identifiers, so it is sent PUBRELs.
            for Reservation { id, qos } in self.sender.packet_ids.claim_all() {
                if qos == 2 { self.release(id, 0) } else { self.sender.packet_ids.remove(id) }
            }
            self.settle(output)?;
        }
        Ok(sent)
    }

    pub fn return_unacknowledged(&self) {
        self.sources.iter().for_each(|source| source.consumer.return_all(ReturnCause::Interrupted));
    }

    pub fn shrink(&mut self) {
        self.sender.shrink();
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.save_exchanges_at_qos_1();
    }
}
