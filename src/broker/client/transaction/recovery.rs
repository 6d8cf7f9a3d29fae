//! Finds the large transactions in the store at a start. Those that are marked as committed are
//! rolled forward by upkeep, those that are prepared go to their XA branches, and the others are
//! deleted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::prepared::{Acknowledged, Prepared};
use super::registry::{Leftover, Transactions};
use super::roll_forward::RollForward;
use super::stored::{PartKind, State, StoredTransaction};
use crate::broker::publish::Promises;
use crate::broker::queue::{HeldRecord, Queue};
use crate::store::{QueueId, StoreError};

/// A committed or prepared transaction while the queues are recovered.
struct Marked {
    prepared: Prepared,
    /// By queue, the parts of the acknowledgements, each with its index in `acknowledged`.
    unclaimed: BTreeMap<QueueId, Vec<(usize, HeldRecord)>>,
}

/// Recovers transactions around the recovery of the queues: [`Self::start`], then
/// [`Self::claim_from`] for each queue, then [`Self::finish`].
pub struct TransactionRecovery<'a> {
    transactions: &'a Transactions,
    marked: Vec<Marked>,
}

impl<'a> TransactionRecovery<'a> {
    pub fn start(transactions: &'a Transactions) -> Result<Self, StoreError> {
        let mut marked = Vec::new();
        for stored in StoredTransaction::all(&transactions.context().store, &transactions.disk)? {
            match stored.state() {
                Some(State::Open) => transactions.discard(Box::new(stored)),
                Some(State::Committed | State::Prepared) => marked.push(Marked::read(stored)?),
                None => tracing::warn!(
                    "a later version has stored a transaction of {}, which is left as it is",
                    stored.sender()
                ),
            }
        }
        Ok(Self { transactions, marked })
    }

    /// Takes the acknowledged messages out of a queue before anything else can reach them, and
    /// renews the queue's promises of room.
    pub fn claim_from(&mut self, queue: &Arc<Queue>) -> Result<(), StoreError> {
        for Marked { prepared, unclaimed } in &mut self.marked {
            let Prepared { stored, promises, acknowledged } = prepared;
            for (index, record) in unclaimed.remove(&queue.id()).unwrap_or_default() {
                acknowledged.parts[index] = Some(queue.hold_again(&record)?);
            }
            if let Some(&count) = stored.promised().get(&queue.id().0) {
                promises.add(queue.clone(), count);
            }
        }
        Ok(())
    }

    /// Returns the prepared transactions by their ids.
    pub fn finish(self) -> BTreeMap<u64, Prepared> {
        let mut in_doubt = BTreeMap::new();
        for Marked { prepared, .. } in self.marked {
            if prepared.stored.state() == Some(State::Prepared) {
                in_doubt.insert(prepared.id(), prepared);
                continue;
            }
            let sender = prepared.stored.sender();
            tracing::info!("finishing a large transaction that {sender} has committed");
            let publisher = self.transactions.pipeline.publisher(sender);
            let rest = RollForward::resume(prepared, publisher);
            self.transactions.leave(Leftover::Committed(Box::new(rest)));
        }
        in_doubt
    }
}

impl Marked {
    fn read(stored: StoredTransaction) -> Result<Self, StoreError> {
        let (mut acknowledged, mut unclaimed) =
            (Acknowledged::default(), BTreeMap::<_, Vec<_>>::new());
        for number in stored.parts(PartKind::Acknowledgements) {
            let record: HeldRecord = stored.read(PartKind::Acknowledgements, number)?;
            unclaimed.entry(record.queue()).or_default().push((acknowledged.parts.len(), record));
            acknowledged.parts.push_back(None);
        }
        let prepared = Prepared { stored, promises: Promises::default(), acknowledged };
        Ok(Self { prepared, unclaimed })
    }
}
