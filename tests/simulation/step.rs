//! The simulation's unit of time, and the two phases that a step can be in.

use rand::RngExt;
use rand::rngs::StdRng;

/// The simulated time that one step takes.
pub const STEP_MS: u64 = 125;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// There are no new faults, and nothing is put off.
    Calm,
    /// Faults are injected, disks and consumers are slow, and a crashed router stays down for a
    /// while.
    Storm,
}

impl Phase {
    /// Whether something happens in this step: always in a calm, and by `chance` in a storm. Only a
    /// storm draws a random number.
    pub fn allows(self, chance: f64, random: &mut StdRng) -> bool {
        self == Self::Calm || random.random_bool(chance)
    }
}
