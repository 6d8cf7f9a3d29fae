//! The sessions and durables that have come to this router, while their earlier members still have
//! messages for them.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Task};
use super::messages::Report;
use crate::broker::lineage::ClusterRecord;
use crate::broker::queue::Inheritance;
use crate::names::RouterName;
use crate::store::{Key, QueueId, Store, StoreError, Ticket};

/// The earlier member, and the id of its departure.
type Source = (RouterName, u64);

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(string, tag = "1")]
    member: String,
    #[prost(uint64, tag = "2")]
    departure: u64,
    #[prost(uint64, tag = "3")]
    queue: u64,
    /// As the member last reported it.
    #[prost(enumeration = "Inheritance", tag = "4")]
    state: i32,
}

fn key((member, departure): &Source) -> Key {
    ClusterRecord::Inheritance.key().text(member.as_str()).number(*departure)
}

#[derive(Default)]
pub struct Inheritances {
    by_source: BTreeMap<Source, Record>,
    by_queue: BTreeMap<QueueId, BTreeSet<Source>>,
    /// The sources that have not reported [`Inheritance::Complete`].
    incomplete: BTreeSet<Source>,
    /// For each queue, the ticket of its last parcel while that is not committed.
    uncommitted: BTreeMap<QueueId, Ticket>,
}

impl Inheritances {
    pub fn recover(store: &Store) -> Result<Self, StoreError> {
        let mut all = Self::default();
        for (_, record) in
            store.records::<Record>(ClusterRecord::Inheritance.key().prefix_range(), usize::MAX)?
        {
            let member = RouterName::new(&record.member);
            let member =
                member.map_err(|_| StoreError::Damaged("an inheritance cannot be read".into()))?;
            all.insert((member, record.departure), record);
        }
        Ok(all)
    }

    fn insert(&mut self, source: Source, record: Record) {
        match record.state() {
            Inheritance::Complete => self.incomplete.remove(&source),
            _ => self.incomplete.insert(source.clone()),
        };
        self.by_queue.entry(QueueId(record.queue)).or_default().insert(source.clone());
        self.by_source.insert(source, record);
    }

    pub fn count(&self) -> usize {
        self.by_source.len()
    }

    pub fn begin(&mut self, source: Source, queue: QueueId, context: &Context) {
        let (member, state) = (source.0.to_string(), Inheritance::Arriving.into());
        let record = Record { member, departure: source.1, queue: queue.0, state };
        context.put(key(&source), &record);
        self.insert(source, record);
        self.apply(queue, context);
    }

    /// A parcel's messages are in the queue only once they are committed. Until then the queue's own
    /// must stay behind, whatever the member reports next.
    pub fn note_parcel(&mut self, queue: QueueId, ticket: Ticket, context: &Context) {
        self.uncommitted.insert(queue, ticket);
        context.signals.raise(Task::Inheritance(queue));
    }

    /// Looks whether a queue's last parcel is committed.
    pub fn advance(&mut self, queue: QueueId, context: &Context) {
        let waker = context.waker(Task::Inheritance(queue));
        if self
            .uncommitted
            .get(&queue)
            .is_some_and(|ticket| context.journal().poll(*ticket, &waker).is_ready())
        {
            self.uncommitted.remove(&queue);
            self.apply(queue, context);
        }
    }

    pub fn note_report(&mut self, from: &RouterName, report: &Report, context: &Context) {
        let source = (from.clone(), report.departure);
        if report.is_last {
            self.end(&source, context);
        } else if let Some(old) = self.by_source.get(&source) {
            let (queue, record) =
                (QueueId(old.queue), Record { state: report.state, ..old.clone() });
            context.put(key(&source), &record);
            self.insert(source, record);
            self.apply(queue, context);
        }
    }

    fn end(&mut self, source: &Source, context: &Context) {
        let Some(queue) = self.by_source.remove(source).map(|record| QueueId(record.queue)) else {
            return;
        };
        self.incomplete.remove(source);
        if self
            .by_queue
            .get_mut(&queue)
            .is_some_and(|sources| sources.remove(source) && sources.is_empty())
        {
            self.by_queue.remove(&queue);
        }
        context.delete(key(source));
        self.apply(queue, context);
    }

    pub fn forget(&mut self, router: &RouterName, context: &Context) {
        let sources = self.by_source.keys().filter(|(member, _)| member == router).cloned();
        Vec::from_iter(sources).iter().for_each(|source| self.end(source, context));
    }

    /// Whether any member may still send the queue messages.
    pub fn has_any(&self, queue: QueueId) -> bool {
        self.by_queue.contains_key(&queue)
    }

    pub fn state_of(&self, queue: QueueId, context: &Context) -> Inheritance {
        if self.uncommitted.contains_key(&queue) {
            return Inheritance::Arriving;
        }
        let states = self.by_queue.get(&queue).into_iter().flatten().filter_map(|source| {
            let state = self.by_source.get(source)?.state();
            Some(if context.is_near(&source.0) { state } else { state.min(Inheritance::Stalled) })
        });
        states.max().unwrap_or(Inheritance::Complete)
    }

    /// Tells the queue what it still lacks. If it has moved on meanwhile, its departure passes that on.
    fn apply(&self, id: QueueId, context: &Context) {
        if let Some(queue) = context.queue(id) {
            queue.set_inheritance(self.state_of(id, context));
            if queue.has_moved() {
                context.signals.raise(Task::Departure(id));
            }
        }
    }

    /// For when members may have become reachable or unreachable.
    pub fn apply_all(&self, context: &Context) {
        let records = self.incomplete.iter().filter_map(|source| self.by_source.get(source));
        records.for_each(|record| self.apply(QueueId(record.queue), context));
    }
}
