//! Reads the next page of a long backlog in the background. A slow disk then holds up only that backlog's
//! consumers, and neither the queue's lock nor a thread that serves other clients.
//!
//! The page is only a cache. Whatever it lacks is read when it is needed.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use super::next_page::{NextPage, PageRequest};
use super::state::State;
use super::subqueue::Subqueue;
use super::tail::{PAGE_BYTES, PAGE_ENTRIES};
use super::work_limit::WorkLimit;
use super::{Queue, Queues};

impl Queue {
    fn has_memory_to_spare(&self) -> bool {
        self.context.budget.used_bytes() < self.context.budget.limit_bytes() / 4 * 3
    }

    /// Has a subqueue's next page read, if that is worth it. Returns whether it is being read.
    pub(super) fn read_ahead(&self, state: &mut State, index: usize) -> bool {
        let subqueue = &mut state.subqueues[index];
        let tail = &mut subqueue.tail;
        if tail.next_page.is_none()
            && tail.tally.bytes > PAGE_BYTES
            && self.has_memory_to_spare()
            && let requests = &mut *self.context.page_requests.lock()
            && requests.has_readers
        {
            let (queue, class, seqs) = (self.id(), subqueue.class, tail.seqs());
            requests.waiting.push_back(PageRequest { queue, class, seqs });
            requests.idle_readers.pop().into_iter().for_each(Waker::wake);
            tail.next_page = Some(NextPage::BeingRead.into());
        }
        matches!(tail.next_page.as_deref(), Some(NextPage::BeingRead))
    }

    /// While a subqueue has a tail, new messages join the tail, so a paced publisher would keep it on
    /// disk for ever. This loads a page early if the whole backlog fits in memory.
    pub(super) fn return_to_memory(&self, state: &mut State, work: &mut WorkLimit<'_>) {
        if !state.pacing.held.is_empty()
            && self.has_memory_to_spare()
            && let Some(index) = state.subqueues.iter().position(Subqueue::has_room_for_tail)
        {
            // The consumer meets an error when it needs the page.
            let _ = self.load(state, index, work);
        }
    }
}

impl Queues {
    /// The next page that a queue wants. The caller must pass it to [`Self::read_page`].
    pub fn poll_page_request(&self, waker: &Waker) -> Poll<PageRequest> {
        let requests = &mut *self.context().page_requests.lock();
        requests.has_readers = true;
        requests.idle_readers.retain(|idle| !idle.will_wake(waker));
        requests.waiting.pop_front().map(Poll::Ready).unwrap_or_else(|| {
            requests.idle_readers.push(waker.clone());
            Poll::Pending
        })
    }

    /// Reads a page, and wakes the consumers that wait for it. It blocks, but holds no lock meanwhile.
    pub fn read_page(&self, PageRequest { queue, class, seqs }: PageRequest) {
        let Some(queue) = self.get(queue) else { return };
        let (storage, mut page, mut bytes) = (queue.storage(), VecDeque::new(), 0);
        // After an error the consumer reads for itself, and so learns of it.
        for entry in storage.entries(class, seqs, PAGE_ENTRIES).unwrap_or_default() {
            if bytes >= PAGE_BYTES || storage.is_short_of_memory() {
                break;
            }
            let Ok(batch) = storage.load(&entry) else { break };
            bytes += batch.pinned_bytes();
            page.push_back((entry, batch));
        }
        let state = &mut *queue.state.lock();
        let subqueue = state.subqueues.iter_mut().find(|subqueue| subqueue.class == class);
        if let Some(next_page) = subqueue.and_then(|found| found.tail.next_page.as_deref_mut()) {
            *next_page = NextPage::Read(page);
        }
        state.readers.iter_mut().filter_map(|reader| reader.waker.take()).for_each(Waker::wake);
    }
}
