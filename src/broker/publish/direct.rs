//! Puts messages straight into the queues that an administrator has named, in one commit.
//!
//! Nothing is routed, and no copy is dropped or taken for a duplicate. The caller asks for the room
//! first, and adds only what fits.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::enqueue::Enqueue;
use super::pipeline::Pipeline;
use super::publication::Publication;
use crate::broker::lock::{Stripes, rank};
use crate::broker::queue::{HardLimit, Queue, QueueKind, RootPolicy};
use crate::broker::subscriptions::Root;
use crate::message::{BatchBuilder, Class, MessageDraft};
use crate::names::RouterName;
use crate::store::{Mutation, QueueId, Ticket};
use crate::topic::Topic;

/// A block is closed at either of these, as a publisher's is.
const BLOCK_MESSAGES: u32 = 1024;
const BLOCK_BYTES: usize = 256 << 10;

/// Consecutive messages of one root topic and class, for one queue.
struct OpenBlock {
    queue: Arc<Queue>,
    root: Box<str>,
    batch: BatchBuilder,
}

/// One commit of messages for known queues. After a `push` it must end in [`Self::submit`].
pub struct DirectCommit<'a> {
    pipeline: &'a Pipeline,
    open: BTreeMap<(QueueId, Class), OpenBlock>,
    enqueue: Enqueue,
    /// Holding a root keeps its lanes from being deleted while they are still empty.
    roots: Vec<Arc<Root>>,
    /// No publisher takes the room that this commit has found.
    _admission: Stripes<'a, { rank::ADMISSION }>,
}

impl Pipeline {
    pub(in crate::broker) fn direct_commit(&self) -> DirectCommit<'_> {
        let (open, enqueue, roots) = Default::default();
        DirectCommit { pipeline: self, open, enqueue, roots, _admission: self.admission.lock_all() }
    }
}

impl DirectCommit<'_> {
    /// The lane that takes a topic to a router. It is created if there is none.
    pub fn lane(&mut self, router: &RouterName, topic: Topic<'_>) -> Arc<Queue> {
        let mut root = None;
        let lane = self.pipeline.routes.lane(&mut root, topic, router.clone()).queue;
        self.roots.extend(root);
        lane
    }

    /// How many more messages of this root topic and class a queue takes.
    ///
    /// No message is discarded to make room. A slow-subscriber condition counts as a limit, since a
    /// queue that is filled beyond it would lose the next publication.
    pub fn room(&self, queue: &Queue, root: &str, class: Class, hard_limit: HardLimit) -> u64 {
        let hard_limit = match hard_limit {
            HardLimit::Trim(limit) => HardLimit::Model(Some(limit)),
            other => other,
        };
        let is_named = matches!(queue.kind(), QueueKind::Named(_) | QueueKind::DeadLetters);
        let condition = self.pipeline.routes.policy(root).condition.filter(|_| !is_named);
        let room = |condition| {
            let policy = RootPolicy { condition, flow_control: false };
            queue.room(queue.rule_without_waiting(class, &policy, hard_limit)).count
        };
        condition.map_or(u64::MAX, |condition| room(Some(condition))).min(room(None))
    }

    /// Adds a message. A queue gets the messages of each class in the order of these calls.
    pub fn push(&mut self, queue: &Arc<Queue>, draft: &MessageDraft<'_>) {
        let (key, root) = ((queue.id(), draft.class), draft.topic.root());
        let is_ended = |block: &OpenBlock| {
            *block.root != *root
                || block.batch.len() >= BLOCK_MESSAGES
                || block.batch.size() >= BLOCK_BYTES
        };
        if self.open.get(&key).is_some_and(is_ended)
            && let Some(block) = self.open.remove(&key)
        {
            self.close(block);
        }
        let start =
            || OpenBlock { queue: queue.clone(), root: root.into(), batch: Default::default() };
        self.open.entry(key).or_insert_with(start).batch.push(draft);
    }

    fn close(&mut self, OpenBlock { queue, batch, .. }: OpenBlock) {
        let publication = Publication::forwarded(self.pipeline.budget(), [batch.finish()]);
        self.enqueue.add_all(&publication, &queue);
    }

    /// Commits the messages together with `mutations`.
    pub fn submit(mut self, mutations: Vec<Mutation>) -> Ticket {
        std::mem::take(&mut self.open).into_values().for_each(|block| self.close(block));
        self.enqueue.mutations.extend(mutations);
        self.enqueue.submit(self.pipeline.store().journal(), Vec::new)
    }
}
