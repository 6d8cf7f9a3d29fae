//! A node's clock, which is a count of ticks, and its election timeout.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

/// How often the driver must call `Node::tick`. Every timer counts ticks, so a pause of the whole
/// machine fires none.
pub const TICK: Duration = Duration::from_millis(50);
pub const HEARTBEAT_TICKS: usize = 2;
/// The shortest election timeout.
pub const ELECTION_TICKS: usize = 12;
pub const MAX_ELECTION_TICKS: usize = ELECTION_TICKS * 3 / 2;

/// The randomised election timeout. Raft-rs would draw its own from the thread's generator, which
/// the simulation could not replay.
pub struct ElectionTimeout {
    ticks: usize,
    random: StdRng,
}

impl ElectionTimeout {
    pub fn new(random: StdRng) -> Self {
        let mut timeout = Self { ticks: 0, random };
        timeout.randomize();
        timeout
    }

    pub fn ticks(&self) -> usize {
        self.ticks
    }

    pub fn randomize(&mut self) {
        self.ticks = self.random.random_range(ELECTION_TICKS..=MAX_ELECTION_TICKS);
    }

    /// Sets the timeout by this voter's position among the candidates, so that they campaign one
    /// after another and do not split the vote.
    pub fn stagger(&mut self, rank: usize) {
        self.ticks = (ELECTION_TICKS + 1 + 2 * rank).min(MAX_ELECTION_TICKS);
    }
}
