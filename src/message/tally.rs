//! Counting messages and their bytes together.

use std::ops::{AddAssign, SubAssign};

/// An amount of messages: how many they are, and their total size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    /// What is left of an allowance after `used`, which may be more than the allowance.
    #[must_use]
    pub fn saturating_sub(self, used: Self) -> Self {
        Self {
            count: self.count.saturating_sub(used.count),
            bytes: self.bytes.saturating_sub(used.bytes),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

/// Takes messages out of a total that includes them. A debug build asserts that it does. A release
/// build stops at zero, since a wrong total is no reason to stop serving.
impl SubAssign for Tally {
    fn sub_assign(&mut self, part: Self) {
        debug_assert!(
            part.count <= self.count && part.bytes <= self.bytes,
            "{part:?} is taken out of a total of only {self:?}"
        );
        *self = self.saturating_sub(part);
    }
}
