//! What all queues share, and how one queue reads its messages back from the store.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::blocks::LoadedBlocks;
use super::census::Census;
use super::next_page::PageRequests;
use crate::broker::access::Authorizer;
use crate::broker::alarm::Alarm;
use crate::broker::budget::{Budget, BudgetedBatch};
use crate::broker::drops::Drops;
use crate::broker::lock::{Mutex, rank};
use crate::broker::topic_cache::CacheBudget;
use crate::message::{Class, Now, Seq, Uptime};
use crate::names::RouterId;
use crate::store::{EntryHead, QueueId, Store, StoreError};

/// Upkeep runs at least this often, so [`QueueContext::last_upkeep`] is no further behind.
pub const UPKEEP_LAG: Duration = Duration::from_millis(300);

/// The resources that every queue of one broker uses.
pub struct QueueContext {
    /// This router.
    pub router: RouterId,
    pub store: Arc<Store>,
    pub budget: Arc<Budget>,
    pub caches: Arc<CacheBudget>,
    pub authorizer: Arc<Authorizer>,
    /// The drops of all queues together, deleted ones included.
    pub drops: Drops,
    pub alarm: Alarm,
    /// The earliest expiry among the messages that were left on disk since upkeep last looked.
    pub(super) next_expiry: AtomicU64,
    /// The queues that have set messages aside to be dead letters.
    pub(super) set_aside: Mutex<BTreeSet<QueueId>, { rank::LEAF }>,
    /// When each queue that has a timer wants it run.
    pub(super) timers: Mutex<BTreeSet<(Uptime, QueueId)>, { rank::LEAF }>,
    pub(super) census: Mutex<Census, { rank::LEAF }>,
    pub(super) page_requests: Mutex<PageRequests, { rank::LEAF }>,
    pub(super) clock: Mutex<Option<Now>, { rank::LEAF }>,
    blocks: LoadedBlocks,
}

impl QueueContext {
    pub fn new(store: Arc<Store>, authorizer: Arc<Authorizer>) -> Self {
        let (budget, caches, drops, alarm, next_expiry, set_aside, timers, clock, blocks) =
            Default::default();
        Self {
            router: authorizer.rules().config.name.id(),
            store,
            budget,
            caches,
            authorizer,
            drops,
            alarm,
            next_expiry,
            set_aside,
            timers,
            census: Mutex::default(),
            page_requests: Mutex::default(),
            clock,
            blocks,
        }
    }

    /// When upkeep last ran. It is the time for events that come with none, such as a consumer
    /// that is dropped.
    pub fn last_upkeep(&self) -> Option<Now> {
        *self.clock.lock()
    }
}

/// One queue's view of the store. A subqueue reads through it, and knows nothing else of its queue.
#[derive(Clone, Copy)]
pub struct Storage<'a> {
    pub context: &'a QueueContext,
    pub queue: QueueId,
    /// Whether a message that may have been sent no longer expires.
    pub finishes_deliveries: bool,
}

impl Storage<'_> {
    pub fn is_short_of_memory(self) -> bool {
        self.context.budget.is_exhausted()
    }

    /// The queue's first `limit` entries within `seqs`, without their messages.
    pub fn entries(
        self,
        class: Class,
        seqs: Range<Seq>,
        limit: usize,
    ) -> Result<Vec<EntryHead>, StoreError> {
        self.context.store.entry_heads(self.queue, class, seqs, limit)
    }

    /// All of an entry's messages, settled or not.
    pub fn load(self, entry: &EntryHead) -> Result<Arc<BudgetedBatch>, StoreError> {
        self.context.blocks.load(entry, &self.context.store, &self.context.budget)
    }

    /// All the messages of the entry that has the number `seq`.
    pub fn read_batch(self, class: Class, seq: Seq) -> Result<Arc<BudgetedBatch>, StoreError> {
        self.load(&self.entries(class, seq..seq + 1, 1)?.pop().ok_or_else(missing_entry)?)
    }
}

pub fn missing_entry() -> StoreError {
    StoreError::Damaged("a queue has fewer messages than its totals say".into())
}
