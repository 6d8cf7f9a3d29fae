//! The numbers that put a queue's messages in order.

use std::fmt;
use std::ops::Add;

/// A message's sequence number in a queue. The numbers rise within each class, may have gaps, and
/// are never reused within an incarnation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seq(pub u64);

impl Add<u32> for Seq {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self(self.0.saturating_add(count.into()))
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
