//! How many messages a consumer's client has room for.
//!
//! A client asks for more only when its application takes a message that is marked `restart`. The
//! router marks the message that fills half of the client's cache, and goes on until the cache is
//! full. So the application has the other half to work on while its request is on the way.

use crate::message::Tally;

/// The cache of one consumer, as far as the router knows it.
#[derive(Debug)]
pub struct Window {
    size: Tally,
    /// What has been sent after the last marked message that the application has taken.
    cached: Tally,
    /// `cached` as it was with the marked message that is still to be taken, if there is one.
    marked: Option<Tally>,
}

impl Window {
    pub fn new() -> Self {
        Self { size: Tally::default(), cached: Tally::default(), marked: None }
    }

    /// Takes in a StartConsumer. A `cache_kib` below 1 is no limit.
    pub fn restart(&mut self, cache_size: i32, cache_kib: i32) {
        let bytes = if cache_kib > 0 { (cache_kib as u64) << 10 } else { u64::MAX };
        self.size = Tally { count: cache_size.max(1) as u64, bytes };
        self.cached -= self.marked.take().unwrap_or_default();
    }

    /// What may be sent now. While no mark is on its way that is at least one message, since the
    /// client would otherwise never ask again.
    pub fn room(&self) -> Tally {
        let least = u64::from(self.marked.is_none());
        let count = self.size.count.saturating_sub(self.cached.count).max(least);
        let bytes = self.size.bytes.saturating_sub(self.cached.bytes).max(least);
        if count == 0 || bytes == 0 { Tally::default() } else { Tally { count, bytes } }
    }

    /// Counts a message as sent, and returns whether it is to be marked.
    #[inline]
    pub fn take(&mut self, bytes: u64) -> bool {
        self.cached += Tally { count: 1, bytes };
        let is_half_full =
            self.cached.count >= self.size.count / 2 || self.cached.bytes >= self.size.bytes / 2;
        let marks = is_half_full && self.marked.is_none();
        if marks {
            self.marked = Some(self.cached);
        }
        marks
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]
        #[test]
        fn a_consumer_never_starves_and_its_cache_stays_within_its_size(
            cache_size in 1..12i32, cache_kib in -1..4i32, sizes in vec(0..3000u64, 1..80),
        ) {
            let (mut window, mut cache) = (Window::new(), VecDeque::new());
            let mut waiting = VecDeque::from(sizes);
            window.restart(cache_size, cache_kib);
            while !waiting.is_empty() {
                while let Some(bytes) = waiting.pop_front_if(|_| window.room().count > 0) {
                    cache.push_back(window.take(bytes));
                }
                prop_assert!(cache.len() <= cache_size as usize);
                if cache.pop_front().expect("the consumer starves") {
                    window.restart(cache_size, cache_kib);
                }
            }
        }
    }
}
