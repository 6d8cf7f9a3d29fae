//! Moves sessions between the members of a cluster. `subscriptions/cluster.rs` says what each call
//! is for.

use std::ops::Bound;
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::Bytes;
use prost::Message;

use super::Sessions;
use super::filter::{self, Covered, SessionFilter};
use super::record::{RecordPart, SessionRecord, part_key, session_key};
use super::state::{Entry, Groups, coverage_of};
use crate::access::{Action, Identity, Refused};
use crate::broker::lineage::{Coverage, Coverages, Opening};
use crate::broker::queue::{Closed, Inheritance, QueueKind};
use crate::broker::subscriptions::moving::{Adopted, Departed, Residence, Resumable, inherited};
use crate::broker::subscriptions::ownership::check_ownership;
use crate::message::Uptime;
use crate::names::ClientId;
use crate::store::{Mutation, QueueId, StoreError, Urgency};

/// A session without its messages. Lanes store it, so the tags are part of the store's format.
#[derive(Clone, Message)]
struct Snapshot {
    #[prost(message, required, tag = "1")]
    session: SessionRecord,
    #[prost(message, repeated, tag = "2")]
    filters: Vec<filter::Record>,
    #[prost(message, repeated, tag = "3")]
    protocol: Vec<ProtocolRecord>,
}

/// One of the records that the session's protocol keeps.
#[derive(Clone, Message)]
struct ProtocolRecord {
    /// The part of its key that follows the session's.
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

impl Sessions {
    pub(in crate::broker::subscriptions) fn residence(&self, client: &ClientId) -> Residence {
        self.lock().by_client.get(client).map_or(Residence::Absent, |entry| Residence::Movable {
            opening: entry.record.opening(),
            owner: entry.queue.owner(),
        })
    }

    pub(in crate::broker::subscriptions) fn is_connected(&self, client: &ClientId) -> bool {
        self.lock().by_client.get(client).is_some_and(|entry| entry.connection.is_some())
    }

    pub(in crate::broker::subscriptions) fn clients_after(
        &self,
        last: Option<&ClientId>,
        count: usize,
    ) -> Vec<Resumable> {
        let (state, from) = (self.lock(), last.map_or(Bound::Unbounded, Bound::Excluded));
        let clients = state.by_client.range::<ClientId, _>((from, Bound::Unbounded));
        clients.map(|(client, _)| Resumable::Session(client.clone())).take(count).collect()
    }

    pub(in crate::broker::subscriptions) fn poll_vacate(
        &self,
        client: &ClientId,
        claimant: Option<&Identity>,
        action: Action,
        waker: &Waker,
    ) -> Poll<Result<(), Refused>> {
        let mut state = self.lock();
        let Some(entry) = state.by_client.get_mut(client) else { return Poll::Ready(Ok(())) };
        if let Some(who) = claimant {
            let patterns = entry.filters.keys().map(|(_, pattern)| pattern);
            check_ownership(&self.index.authorizer, &entry.queue, who, action, patterns)?;
        }
        if entry.connection.is_some() {
            // A router that drains has told the connection to end, with its own reason.
            claimant.inspect(|_| entry.disconnect(Closed::TakenOver));
            entry.successors.push(waker.clone());
            return Poll::Pending;
        } else if action == Action::Remove {
            self.end(&mut state, client, Closed::TakenOver);
        }
        Poll::Ready(Ok(()))
    }

    /// The protocol's records are read from the store, so its last changes must be committed.
    pub(in crate::broker::subscriptions) fn release(
        &self,
        client: &ClientId,
    ) -> Result<Option<(Departed, Bytes)>, StoreError> {
        let state = &mut *self.lock();
        let Some(entry) = state.by_client.get(client).filter(|entry| entry.connection.is_none())
        else {
            return Ok(None);
        };
        let (queue, store) = (entry.queue.id(), &self.queues.context().store);
        let prefix_bytes = session_key(queue).as_bytes().len();
        let keys = part_key(queue, RecordPart::Protocol)..session_key(queue).prefix_range().end;
        let protocol = store.encoded_records(keys)?.into_iter().map(|(key, value)| {
            ProtocolRecord { key: Bytes::copy_from_slice(&key.as_bytes()[prefix_bytes..]), value }
        });
        let filters = entry.filters.values().map(|(filter, subscription)| {
            filter.record(coverage_of(subscription).map(Arc::as_ref))
        });
        let snapshot = Snapshot {
            session: entry.record.clone(),
            filters: filters.collect(),
            protocol: protocol.collect(),
        };
        state.timers.remove(&(entry.due(), client.clone()));
        let Some(mut entry) = state.by_client.remove(client) else { return Ok(None) };
        entry.queue.mark_as_moved();
        entry.record.will = None;
        entry.record.opening = Some(Opening { has_moved: true, ..entry.record.opening() }.into());
        self.store_record(&entry, Urgency::Lazy);
        let departed = Departed::new(&entry.queue, entry.subscriptions());
        // Cached routes take every message for granted, and now each must be looked at.
        departed.patterns.iter().for_each(|pattern| self.index.tree.invalidate_matching(pattern));
        state.departed.insert(queue, entry);
        Ok(Some((departed, snapshot.encode_to_vec().into())))
    }

    pub(in crate::broker::subscriptions) fn adopt(
        &self,
        client: &ClientId,
        snapshot: &[u8],
    ) -> Option<Adopted> {
        let Snapshot { session, filters, protocol } = Snapshot::decode(snapshot).ok()?;
        let filters = filters.into_iter().map(SessionFilter::read);
        let filters: Vec<Covered> = filters.collect::<Result<_, _>>().ok()?;
        let (state, earlier) = (&mut *self.lock(), session.opening());
        let mut merged_records = Vec::new();
        if state.by_client.contains_key(client) {
            let numbered = protocol.iter().filter(|record| {
                session_key(QueueId(0)).with_suffix(&record.key)
                    < part_key(QueueId(0), RecordPart::Deliveries)
            });
            merged_records.extend(
                numbered.map(|record| &record.value).chain(&session.merged_records).cloned(),
            );
        }
        let entry = state.by_client.entry(client.clone()).or_insert_with(|| {
            let kind = QueueKind::Session { client: client.clone(), stored: true };
            let queue = self.queues.create(kind, Some(session.owner.clone().of_client(client)));
            for ProtocolRecord { key, value } in protocol {
                let put = Mutation::Put(session_key(queue.id()).with_suffix(&key), value);
                self.store(&queue, put, Urgency::Lazy);
            }
            state.timers.insert((Uptime::LONG_AGO, client.clone()));
            Entry::new(queue, session)
        });
        let own = entry.record.opening();
        if own.clean_time > earlier.time {
            return None;
        }
        entry.record.opening = Some(own.merged_with(Opening { is_gated: true, ..earlier }).into());
        entry.record.merged_records.extend(merged_records);
        self.store_record(entry, Urgency::Lazy);
        entry.queue.set_inheritance(Inheritance::Arriving);
        let covered = entry.subscriptions().filter_map(|subscription| {
            Some((
                subscription.spec.pattern.clone(),
                subscription.usage.coverage.as_deref()?.clone(),
            ))
        });
        let covered = Coverages(covered.collect());
        let earlier = filters.iter().filter_map(|(filter, coverage)| {
            Some((filter.pattern.clone(), coverage.as_deref()?.clone()))
        });
        let earlier = Coverages(earlier.collect());
        let clock = self.inherit_filters(&mut state.groups, entry, filters);
        entry.connection.iter().for_each(|connection| connection.note_new_filters());
        Some(Adopted { queue: entry.queue.clone(), clock, covered, earlier })
    }

    /// Adds the filters of an earlier session, and returns the clock from which they apply. A filter
    /// that the session has already keeps its options.
    fn inherit_filters(
        &self,
        groups: &mut Groups,
        entry: &mut Entry,
        filters: Vec<Covered>,
    ) -> u64 {
        self.index.clocks.advance(|clock| {
            let new = Coverage::starting(self.index.clocks.me, clock.unwrap_or_default(), true);
            for (filter, earlier) in filters {
                let (filter, own) = match entry.filters.get(&filter.key()) {
                    Some((own, subscription)) => {
                        (own.clone(), Some(coverage_of(subscription).cloned().unwrap_or_default()))
                    }
                    None => (filter, None),
                };
                let coverage = filter
                    .group
                    .is_none()
                    .then(|| inherited(own.as_deref(), &new, earlier.as_deref()));
                self.store(
                    &entry.queue,
                    filter.put(entry.queue.id(), coverage.as_deref()),
                    Urgency::Lazy,
                );
                self.add_filter(groups, entry, (filter, coverage));
            }
            new.gate
        })
    }

    pub(in crate::broker::subscriptions) fn departed(&self, queue: QueueId) -> Option<Departed> {
        self.lock()
            .departed
            .get(&queue)
            .map(|entry| Departed::new(&entry.queue, entry.subscriptions()))
    }

    pub(in crate::broker::subscriptions) fn end_departed(&self, queue: QueueId) {
        let state = &mut *self.lock();
        if let Some(entry) = state.departed.remove(&queue) {
            self.discard(&mut state.groups, *entry, Closed::Deleted);
        }
    }
}
