//! Copying some records of a batch, or of its encoded form, into a new buffer.

use std::ops::Range;

use bytes::Bytes;

use super::batch::{Batch, Malformed, records};
use super::builder::BatchBuilder;
use super::ranges::Ranges;

impl Batch {
    /// Checks and copies the records at `positions` of an encoded batch. The other records may have
    /// been emptied by [`Self::thin`].
    pub fn decode(encoded: &[u8], positions: &Ranges) -> Result<Self, Malformed> {
        let mut builder = BatchBuilder::default();
        builder.reserve(encoded.len());
        for (position, record) in (0..).zip(records(encoded)) {
            let record = record?;
            if positions.contains(position) {
                builder.push_record(record)?;
            }
        }
        if builder.len() == positions.count() { Ok(builder.finish()) } else { Err(Malformed) }
    }

    /// A batch of the messages at `positions`, in a buffer of its own.
    pub fn select(&self, positions: &Ranges) -> Self {
        let mut builder = BatchBuilder::default();
        builder.reserve(positions.iter().map(|range| self.span(range).len()).sum());
        let groups = positions.iter().flat_map(|range| self.header_groups(range));
        groups.for_each(|group| builder.push_group(&group));
        builder.finish()
    }

    /// The records at `range`, end to end. They are copied only if the batch is a view.
    pub fn encoded(&self, range: Range<u32>) -> Bytes {
        match self.starts.is_empty() {
            true => self.bytes.slice(self.span(range)),
            false => self.select(&range.into()).bytes,
        }
    }
}
