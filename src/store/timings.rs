//! Histograms of how long the disk takes, for the metrics.

use std::time::Instant;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// Durations, in buckets that double from 0.1 ms to 13 s. Clones share their counts.
#[derive(Clone, Debug)]
pub struct Timings(pub Histogram);

impl Default for Timings {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.0001, 2.0, 18)))
    }
}

impl Timings {
    /// Runs `work`, and counts how long it took.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = work();
        self.0.observe(start.elapsed().as_secs_f64());
        outcome
    }

    /// Counts the time from each of `starts` until now.
    pub fn end(&self, starts: &[Instant]) {
        let now = Instant::now();
        starts.iter().for_each(|start| self.0.observe((now - *start).as_secs_f64()));
    }
}
