//! The messages that merged sessions and durables leave to their twins. `reunion.rs` says why.

use std::collections::BTreeMap;

use super::context::Context;
use super::inheritances::Inheritances;
use super::messages::Cession;
use super::progress::Progress;
use crate::broker::lineage::{Ceded, ClusterRecord};
use crate::message::{Batch, BatchBuilder};
use crate::names::RouterName;
use crate::store::{Key, QueueId, Store, StoreError};

/// The twin's member, and the id of its departure there.
type Twin = (String, u64);

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    queue: u64,
    #[prost(string, tag = "2")]
    member: String,
    #[prost(uint64, tag = "3")]
    departure: u64,
    #[prost(message, required, tag = "4")]
    cession: Cession,
}

fn key((member, departure): &Twin) -> Key {
    ClusterRecord::Cession.key().text(member).number(*departure)
}

#[derive(Default)]
pub struct Cessions(BTreeMap<QueueId, BTreeMap<Twin, Ceded>>);

impl Cessions {
    pub fn recover(store: &Store, context: &Context) -> Result<Self, StoreError> {
        let mut all = Self::default();
        for (_, record) in store.records(ClusterRecord::Cession.key().prefix_range(), usize::MAX)? {
            all.insert(record, context);
        }
        Ok(all)
    }

    fn insert(&mut self, Record { queue, member, departure, cession }: Record, context: &Context) {
        let (ceded, twins) =
            (cession.read(context.me.id()), self.0.entry(QueueId(queue)).or_default());
        twins.insert((member, departure), ceded.clone());
        context
            .queue(QueueId(queue))
            .inspect(|queue| queue.set_ceded(twins.values().cloned().collect()));
        ceded
            .by_twin
            .0
            .iter()
            .for_each(|(pattern, _)| context.pipeline.routes.tree.invalidate_matching(pattern));
    }

    pub fn begin(
        &mut self,
        queue: QueueId,
        (member, departure): (&RouterName, u64),
        cession: Cession,
        context: &Context,
    ) {
        let record = Record { queue: queue.0, member: member.to_string(), departure, cession };
        context.put(key(&(member.to_string(), departure)), &record);
        self.insert(record, context);
    }

    /// Takes out of a departure's parcel the messages that the queue leaves to another.
    pub fn filter(
        &self,
        queue: QueueId,
        (member, departure): (&RouterName, u64),
        batches: Vec<Batch>,
    ) -> Vec<Batch> {
        let Some(twins) = self.0.get(&queue) else { return batches };
        let own = twins.get(&(member.to_string(), departure));
        let filtered = batches.iter().map(|batch| {
            let mut kept = BatchBuilder::default();
            for group in batch.header_groups(0..batch.len()) {
                let includes = |ceded: &Ceded| ceded.includes(&group.first);
                if own.is_some_and(includes) || !twins.values().any(includes) {
                    kept.push_group(&group);
                }
            }
            kept
        });
        filtered.filter(|kept| !kept.is_empty()).map(BatchBuilder::finish).collect()
    }

    /// Ends the cessions of the queues that no ceded message can reach any more.
    pub fn end_spent(
        &mut self,
        inheritances: &Inheritances,
        progress: &Progress,
        context: &Context,
    ) {
        let has_passed = |ceded: &Ceded| {
            context.peers.all().all(|(router, _)| progress.has_passed(router, ceded.until, None))
        };
        let is_spent = |id: &QueueId, twins: &mut BTreeMap<Twin, Ceded>| {
            context.queue(*id).is_none()
                || (!inheritances.has_any(*id) && twins.values().all(has_passed))
        };
        for (id, twins) in self.0.extract_if(.., is_spent) {
            twins.keys().for_each(|twin| context.delete(key(twin)));
            context.queue(id).inspect(|queue| queue.set_ceded(Vec::new()));
        }
    }
}
