//! What operators are told about a queue and its consumers.

use std::sync::Arc;

use super::Queue;
use super::reader::Reader;
use super::state::State;
use crate::access::Identity;
use crate::config::DeliverySettings;
use crate::message::{Millis, Seq, Tally};

/// How many entries are read to find a subqueue's first message on disk.
const MAX_ENTRIES_READ: usize = 8;

/// A queue's figures at one moment.
#[derive(Clone, Debug, Default)]
pub struct QueueStats {
    /// The messages that have not been sent to a consumer yet.
    pub waiting: Tally,
    /// How many of those wait for back-off.
    pub delayed: u64,
    pub unacknowledged: u64,
    pub consumers: usize,
    /// The messages that have entered the queue since the router started.
    pub enqueued: u64,
    pub max_messages: Option<u64>,
    pub max_deliveries: Option<u32>,
    pub is_paused: bool,
    /// The root topic whose publishers are waiting for room here.
    pub holds_back: Option<Arc<str>>,
}

impl QueueStats {
    /// All the messages that the queue holds.
    pub fn depth(&self) -> u64 {
        self.waiting.count + self.unacknowledged
    }
}

/// One consumer's figures at one moment.
#[derive(Clone, Debug)]
pub struct ConsumerStats {
    /// The client. A lane's consumer has none.
    pub identity: Option<Arc<Identity>>,
    /// The messages that it holds, in open transactions too.
    pub unacknowledged: u64,
    /// When it was sent the oldest message that it has not settled.
    pub oldest_delivery: Option<Millis>,
    /// How many messages it settles in a second, smoothed over the last few.
    pub rate: f64,
    /// It waits for another consumer to leave, or has let a message time out.
    pub is_standby: bool,
}

impl Queue {
    pub fn stats(&self) -> QueueStats {
        let state = self.state.lock();
        let mut waiting = state.waiting;
        waiting += state.reserved;
        QueueStats {
            waiting,
            delayed: state.dispatch.as_ref().map_or(0, |dispatch| dispatch.delays.count()),
            unacknowledged: state.unacknowledged(),
            consumers: state.consumers(),
            max_deliveries: self.delivery_limit(&state),
            enqueued: state.enqueued,
            max_messages: state.limits.max_messages,
            is_paused: state.is_paused,
            holds_back: state.pacing.held_root(),
        }
    }

    /// The attributes of delivery that are in force, if any is set.
    pub fn delivery(&self) -> Option<Arc<DeliverySettings>> {
        self.state.lock().limits.delivery.clone()
    }

    #[cfg(test)]
    pub fn known_groups(&self) -> usize {
        self.state.lock().dispatch().groups.count()
    }

    pub fn consumer_stats(&self) -> Vec<ConsumerStats> {
        let state = self.state.lock();
        let describe = |reader: &Reader| ConsumerStats {
            identity: reader.check.as_ref().map(|check| check.identity.clone()),
            unacknowledged: reader.leased.count + reader.held,
            oldest_delivery: reader.oldest_lease().map(|lease| lease.sent),
            rate: reader.rate.into(),
            is_standby: reader.is_inactive && !state.is_paused,
        };
        state.readers.iter().filter(|reader| reader.is_consumer()).map(describe).collect()
    }

    /// The time of the oldest message among those that are first in line, or that a consumer has
    /// held longest. It reads the disk only if a message has left the queue since the last call.
    pub fn oldest_message_time(&self) -> Option<Millis> {
        let state = &mut *self.state.lock();
        let departures = state.enqueued.wrapping_sub(state.waiting.count);
        if state.oldest.is_none_or(|(_, then)| then != departures) {
            let fronts = (0..state.subqueues.len()).filter_map(|at| self.front_time(state, at));
            state.oldest = fronts.min().zip(Some(departures));
        }
        let consumers = state.readers.iter().filter(|reader| !reader.browses);
        let leased =
            consumers.filter_map(Reader::oldest_lease).filter_map(|lease| lease.run.time());
        leased.chain(state.oldest.map(|(time, _)| time)).min()
    }

    fn front_time(&self, state: &mut State, index: usize) -> Option<Millis> {
        let (subqueue, mut from) = (&mut state.subqueues[index], (Seq(0), 0));
        if subqueue.has_ready() {
            return subqueue.peek(0, self.storage()).ok()?.time();
        }
        for _ in 0..MAX_ENTRIES_READ {
            subqueue.tail.first_from(from.0)?;
            let (runs, next) = subqueue.tail.peek(self.storage(), from).ok()?;
            match runs.first() {
                Some(run) => return run.time(),
                None => from = next,
            }
        }
        None
    }
}
