//! What the status says of all queues together. It visits only the active ones, and describes only those
//! that a short list can show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::admin::api;
use crate::admin::queues::{QueueList, client_id, lane_destination};
use crate::broker::{Fullness, NamedQueues, Queue, QueueKind, QueueStats, Survey};
use crate::names::{DEAD_LETTER_QUEUE, RouterName};

/// One queue that has been visited.
struct Row {
    queue: Arc<Queue>,
    stats: QueueStats,
    fullness: Fullness,
}

impl Row {
    fn needs_attention(&self) -> bool {
        self.stats.is_paused
            || self.fullness > Fullness::HasRoom
            || (self.stats.depth() > 0 && *self.queue.kind() == QueueKind::DeadLetters)
    }

    fn held_back(&self) -> Option<api::HeldBack> {
        Some(api::HeldBack {
            root: self.stats.holds_back.as_ref()?.to_string(),
            queue: self.queue.name(),
            client_id: client_id(&self.queue),
            router: lane_destination(&self.queue).map(RouterName::to_string),
        })
    }
}

fn rows(list: &QueueList, queues: Vec<Arc<Queue>>) -> Vec<Row> {
    let stats = Vec::from_iter(queues.iter().map(|queue| queue.stats()));
    let holding = queues.iter().zip(&stats).filter(|(_, stats)| stats.depth() > 0);
    let holding = Vec::from_iter(holding.map(|(queue, _)| queue.clone()));
    let (feeds, rules) = (list.subscriptions.feeds_of(&holding), list.current.rules());
    let row = |(queue, stats): (Arc<Queue>, QueueStats)| {
        let fullness = Fullness::of(stats.depth(), feeds.max_messages(&queue, &rules));
        Row { queue, stats, fullness }
    };
    queues.into_iter().zip(stats).map(row).collect()
}

/// The lanes, and the first `count` queues in each order that a short list can have.
fn leading(mut rows: Vec<&Row>, count: usize) -> Vec<Arc<Queue>> {
    let lanes = rows.iter().filter(|row| row.queue.is_lane());
    let mut chosen = BTreeMap::from_iter(lanes.map(|row| (row.queue.id(), row.queue.clone())));
    let orders: [fn(&Row) -> [bool; 2]; 3] = [
        |_| [true; 2],
        |row| [true, row.needs_attention()],
        |row| [row.queue.is_lasting(), row.needs_attention()],
    ];
    for order in orders {
        if count < rows.len() {
            let rank = |row: &&Row| (Reverse((order(row), row.stats.depth())), row.queue.id());
            rows.select_nth_unstable_by_key(count, rank);
        }
        chosen.extend(rows.iter().take(count).map(|row| (row.queue.id(), row.queue.clone())));
    }
    chosen.into_values().collect()
}

pub struct QueueReport {
    pub count: usize,
    pub lasting: usize,
    pub depth: u64,
    pub enqueued: u64,
    /// How many queues are at `max-messages`, and the name of one.
    pub full: (usize, Option<String>),
    pub held_back: Vec<api::HeldBack>,
    pub paused: BTreeMap<String, u64>,
    /// The depth of `routerdlq` and of each queue's `dead-letter-queue`, unless that is empty.
    pub dead_letters: BTreeMap<String, u64>,
    /// At least the queues that a list of the given length shows, by name.
    pub listed: Vec<api::Queue>,
}

impl QueueReport {
    pub fn of(list: &QueueList, named_queues: &NamedQueues, max_listed: usize) -> Self {
        let Survey { active, idle, notable } = list.queues.survey(max_listed);
        // One full queue is named even if none is listed.
        let notable = if max_listed == 0 { list.queues.survey(1).notable } else { notable };
        let (active, notable) = (rows(list, active), rows(list, notable));
        let mut paused =
            BTreeMap::from_iter(list.queues.paused_names().into_iter().map(|name| (name, 0)));
        for row in active.iter().filter(|row| row.stats.is_paused) {
            *paused.entry(row.queue.name()).or_default() += row.stats.depth();
        }
        let own_targets = active
            .iter()
            .filter_map(|row| row.queue.delivery()?.attributes.dead_letter_queue.clone());
        let mut targets =
            BTreeSet::from_iter(own_targets.chain(idle.dead_letter_queues.into_keys()));
        // Asking for that one by its name would create it. It is never idle.
        targets.remove(DEAD_LETTER_QUEUE);
        let default = active
            .iter()
            .map(|row| &row.queue)
            .find(|queue| *queue.kind() == QueueKind::DeadLetters);
        let targets = targets.iter().filter_map(|name| Some(named_queues.get(name).ok()?.0));
        let dead_letters =
            targets.chain(default.cloned()).map(|queue| (queue.name(), queue.stats().depth()));
        let dead_letters = dead_letters.filter(|(_, depth)| *depth > 0);
        let is_full = |row: &&Row| row.fullness == Fullness::Full;
        let visited = || active.iter().chain(&notable);
        Self {
            count: idle.queues + active.len(),
            lasting: idle.queues + active.iter().filter(|row| row.queue.is_lasting()).count(),
            depth: idle.depth + active.iter().map(|row| row.stats.depth()).sum::<u64>(),
            enqueued: idle.enqueued + active.iter().map(|row| row.stats.enqueued).sum::<u64>(),
            full: (
                idle.full + active.iter().filter(is_full).count(),
                visited().filter(is_full).map(|row| row.queue.name()).min(),
            ),
            held_back: active.iter().filter_map(Row::held_back).collect(),
            paused,
            dead_letters: dead_letters.collect(),
            listed: list.describe(&leading(visited().collect(), max_listed)),
        }
    }
}
