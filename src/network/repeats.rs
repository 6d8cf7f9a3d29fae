//! When to repeat a frame whose only purpose is to make up for a lost one.
//!
//! Every router sends such frames to every other. In a large network it therefore repeats them less and
//! less often after each change, since a frame is seldom lost unless a route changes.

/// Up to this many routes, the interval stays at its shortest.
const SMALL_NETWORK: usize = 16;

/// The timer for one kind of frame to one router. It starts at its shortest interval.
#[derive(Default)]
pub struct Repeats {
    /// The ticks since the change.
    age: u64,
}

impl Repeats {
    /// Advances the timer by one tick. The intervals double from `shortest` up to `longest` ticks.
    pub fn is_due(&mut self, shortest: u64, longest: u64, routes: usize) -> bool {
        self.age += 1;
        let interval = match routes {
            ..=SMALL_NETWORK => shortest,
            _ => (self.age.next_power_of_two() / 2).clamp(shortest, longest),
        };
        self.age.is_multiple_of(interval)
    }
}

#[test]
fn only_a_large_network_slows_down_and_never_beyond_the_longest_interval() {
    let due = |routes| {
        let mut repeats = Repeats::default();
        Vec::from_iter((1..=64).filter(|_| repeats.is_due(2, 16, routes)))
    };
    assert_eq!(due(200), [2, 4, 8, 16, 32, 48, 64]);
    assert_eq!(due(3).len(), 32);
}
