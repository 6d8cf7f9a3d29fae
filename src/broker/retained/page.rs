//! The pages in which other routers fetch the values that were published on this one.

use bytes::Bytes;

pub const PAGE_BYTES: usize = 256 << 10;

/// A part of the list of the values that were published on this router.
#[derive(Default)]
pub struct RetainedPage {
    /// What to ask for the next page with.
    pub through: u64,
    /// Each record, and whether no lane has carried it to the router that asks.
    pub values: Vec<(Bytes, bool)>,
}
