//! Chooses one queue in the network for each message that is sent to a clustered queue.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::broker::queue::Queue;
use crate::broker::remote::RemoteView;
use crate::message::{Batch, Message, Value};
use crate::names::{RouterName, rendezvous_rank, stable_hash};

/// How much a queue is wanted for a message that has no group, the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Preference {
    Draining,
    Unreachable,
    Reachable,
    Local,
    HasConsumers,
}

/// Where a clustered queue's message can go from this router.
pub enum Place {
    Local(Arc<Queue>),
    /// That router chooses among its own queues.
    Remote(RouterName),
}

/// One queue that a clustered queue is bound to.
pub struct SpreadTarget {
    /// The index in the route's recipients of the queue, or of the lane to its router.
    recipient: usize,
    /// The same on every router.
    id: u64,
    preference: Preference,
    local: Option<Arc<Queue>>,
}

fn id_of(queue: &str, router: &RouterName) -> u64 {
    stable_hash(format!("{queue}@{router}").as_bytes())
}

impl SpreadTarget {
    pub fn local(recipient: usize, queue: &Arc<Queue>, here: &RouterName) -> Self {
        let (id, local) = (id_of(&queue.name(), here), Some(queue.clone()));
        Self { recipient, id, preference: Preference::Local, local }
    }

    /// The queues that another router has bound to `name`. `None` if there are none.
    pub fn remote(name: &str, router: &RouterName, view: &RemoteView) -> Option<Vec<Self>> {
        let state = view.cluster.as_ref()?;
        let bindings = &state.queues.iter().find(|queue| queue.name == name)?.bindings;
        let preference = match view.live {
            _ if state.is_draining => Preference::Draining,
            None => Preference::Unreachable,
            Some(_) if view.served.contains(name) => Preference::HasConsumers,
            Some(_) => Preference::Reachable,
        };
        let target = |queue: &String| Self {
            recipient: 0,
            id: id_of(queue, router),
            preference,
            local: None,
        };
        (!bindings.is_empty()).then(|| bindings.iter().map(target).collect())
    }

    pub fn at(self, recipient: usize) -> Self {
        Self { recipient, ..self }
    }

    fn preference_now(&self) -> Preference {
        match &self.local {
            Some(queue) if queue.has_own_consumers() => Preference::HasConsumers,
            _ => self.preference,
        }
    }
}

/// The queues of one clustered queue. There is at least one.
pub struct Spread {
    pub targets: Vec<SpreadTarget>,
    /// Set if each group is to stay on one queue.
    pub group_property: Option<String>,
}

impl Spread {
    fn group_of(&self, message: &Message<'_>) -> Option<u64> {
        Some(match message.property(self.group_property.as_ref()?)? {
            Value::Null | Value::Text("") => return None,
            Value::Text(text) => stable_hash(text.as_bytes()),
            Value::Bytes(bytes) => stable_hash(bytes),
            Value::Bool(flag) => flag.into(),
            Value::Int(number) => number.cast_unsigned(),
            Value::Float(number) => number.to_bits(),
        })
    }

    /// A group's queue depends on neither consumers nor links, so that all routers agree on it.
    fn recipient_for(&self, group: u64) -> usize {
        let rank = |target: &&SpreadTarget| {
            (target.preference != Preference::Draining, rendezvous_rank(group, target.id))
        };
        self.targets.iter().max_by_key(rank).map_or(0, |target| target.recipient)
    }

    /// The recipients that take turns at the messages with no group.
    fn preferred(&self) -> Vec<usize> {
        let ranked =
            Vec::from_iter(self.targets.iter().map(|target| (target.preference_now(), target)));
        let best = ranked.iter().map(|(preference, _)| *preference).max();
        let preferred = ranked.iter().filter(|(preference, _)| Some(*preference) == best);
        preferred.map(|(_, target)| target.recipient).collect()
    }

    /// The recipients of which one would get the message.
    pub fn candidates(&self, message: &Message<'_>) -> Vec<usize> {
        self.group_of(message)
            .map_or_else(|| self.preferred(), |group| vec![self.recipient_for(group)])
    }

    /// Calls `give` with a recipient's index for each stretch of `span`.
    pub fn divide(
        &self,
        batch: &Batch,
        span: Range<u32>,
        turn: &AtomicU64,
        mut give: impl FnMut(usize, Range<u32>),
    ) {
        let preferred = self.preferred();
        for headers in batch.header_groups(span) {
            if let Some(group) = self.group_of(&headers.first) {
                give(self.recipient_for(group), headers.positions);
                continue;
            }
            // Each queue gets consecutive messages, which keeps its entry in the store small.
            let (start, count) = (headers.positions.start, headers.positions.len());
            let (first, parts) =
                (turn.fetch_add(count as u64, Ordering::Relaxed), count.min(preferred.len()));
            let bound = |part: usize| start + (count * part / parts) as u32;
            for part in 0..parts {
                let index = (first + part as u64) % preferred.len() as u64;
                give(preferred[index as usize], bound(part)..bound(part + 1));
            }
        }
    }
}
