//! The order in which a link's sources send. They take turns, in rounds. A *sparse* source, which
//! has sent little in this round, goes ahead of the others, so that a lone message does not wait
//! for every backlog to have a turn. It stops being sparse once it has sent more, so it cannot
//! starve the others.

use std::collections::{BTreeMap, VecDeque};

/// A queue of turns `T`, each of which belongs to a source `S`.
pub struct RoundRobin<S, T> {
    /// The turns of sparse sources. The newest goes first.
    sparse: Vec<T>,
    in_order: VecDeque<T>,
    /// The bytes that each source has sent in this round.
    sent_bytes: BTreeMap<S, usize>,
    /// The round ends when this many more turns have been taken in order.
    left_in_round: usize,
}

impl<S, T> Default for RoundRobin<S, T> {
    fn default() -> Self {
        let (sparse, in_order, sent_bytes, left_in_round) = Default::default();
        Self { sparse, in_order, sent_bytes, left_in_round }
    }
}

impl<S: Ord + Clone, T> RoundRobin<S, T> {
    /// Gives a source a turn: the next one, if it has sent less than `sparse_bytes` in this round.
    pub fn push(&mut self, source: &S, turn: T, sparse_bytes: usize) {
        if self.sent_bytes.get(source).is_none_or(|sent| *sent < sparse_bytes) {
            self.sparse.push(turn);
        } else {
            self.push_back(turn);
        }
    }

    /// Queues a turn behind all others, however little its source has sent.
    pub fn push_back(&mut self, turn: T) {
        self.in_order.push_back(turn);
    }

    pub fn pop(&mut self) -> Option<T> {
        self.sparse.pop().or_else(|| {
            if self.left_in_round == 0 {
                self.sent_bytes.clear();
                self.left_in_round = self.in_order.len();
            }
            self.in_order.pop_front().inspect(|_| self.left_in_round -= 1)
        })
    }

    pub fn note_sent(&mut self, source: &S, bytes: usize) {
        *self.sent_bytes.entry(source.clone()).or_default() += bytes;
    }
}
