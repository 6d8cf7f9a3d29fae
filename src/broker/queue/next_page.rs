//! The page of a backlog that is read ahead, and the requests for such pages. `read_ahead.rs` uses them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use crate::broker::budget::BudgetedBatch;
use crate::message::{Class, Seq};
use crate::store::{EntryHead, QueueId};

/// The next page of a tail.
#[derive(Debug)]
pub enum NextPage {
    BeingRead,
    Read(VecDeque<(EntryHead, Arc<BudgetedBatch>)>),
}

impl NextPage {
    /// Takes an entry's messages out. Entries must be asked for in their order.
    pub fn take(&mut self, entry: &EntryHead) -> Option<Arc<BudgetedBatch>> {
        let Self::Read(entries) = self else { return None };
        while entries.pop_front_if(|(read, _)| read.seq < entry.seq).is_some() {}
        let is_same = |read: &EntryHead| read.seq == entry.seq && read.positions == entry.positions;
        entries.pop_front_if(|(read, _)| is_same(read)).map(|(_, batch)| batch)
    }
}

/// A page that is to be read.
pub struct PageRequest {
    pub(super) queue: QueueId,
    pub(super) class: Class,
    pub(super) seqs: Range<Seq>,
}

#[derive(Default)]
pub struct PageRequests {
    pub waiting: VecDeque<PageRequest>,
    pub idle_readers: Vec<Waker>,
    /// Until a reader has asked for a request, each queue reads its pages itself.
    pub has_readers: bool,
}
