//! Lists and cancels scheduled messages for an administrator, one page of records at a time.

use std::ops::{ControlFlow, Range};

use super::messages::ScheduledMessages;
use super::record::{Entry, Page, read_page};
use crate::broker::drops::DropReason;
use crate::message::{Message, Ranges, Tally};
use crate::names::RouterName;
use crate::selector::Selector;
use crate::store::{ScheduledId, StoreError, Ticket, Urgency};
use crate::topic::{QueueAddress, TopicBuf};

/// Which scheduled messages an administrator means. They must meet all that is set.
pub struct ScheduledFilter {
    /// Each step of a search moves the start on. The search is over when the range is empty.
    pub ids: Range<ScheduledId>,
    /// The queue that they were sent to, as `name` or `name@router`.
    pub queue: Option<String>,
    /// Their topic, or a topic above it.
    pub topic: Option<TopicBuf>,
    pub selector: Option<Selector>,
    /// This router, whose name an address may leave out.
    pub router: RouterName,
}

impl ScheduledFilter {
    fn selects(&self, id: ScheduledId, message: &Message<'_>) -> bool {
        let router = self.router.as_str();
        let is_for_queue = |name: &String| {
            message.queue().map(|address| address.seen_from(router))
                == Some(QueueAddress::parse(name).seen_from(router))
        };
        let is_on_topic = |topic: &TopicBuf| {
            message.topic().self_and_ancestors().any(|above| above == topic.as_topic())
        };
        self.ids.contains(&id)
            && self.queue.as_ref().is_none_or(is_for_queue)
            && self.topic.as_ref().is_none_or(is_on_topic)
            && self.selector.as_ref().is_none_or(|selector| selector.selects(message))
    }

    fn skip_to(&mut self, next: Option<ScheduledId>) {
        self.ids.start = next.unwrap_or(self.ids.end).max(self.ids.start);
    }
}

/// A message that waits for its due time.
pub struct ScheduledMessage<'a> {
    pub id: ScheduledId,
    /// The publisher's client id.
    pub client: &'a str,
    pub message: Message<'a>,
}

/// What one step of cancelling has done.
pub struct CancelStep {
    pub cancelled: u64,
    /// The next step makes progress only once this is committed.
    pub ticket: Ticket,
}

impl ScheduledMessages {
    /// `start` is where the records begin.
    fn page(&self, filter: &ScheduledFilter, start: ScheduledId) -> Result<Page, StoreError> {
        // The record that holds the range's last message may have a later one, which is its key.
        let due_end = match filter.ids.end {
            end if end == ScheduledId::first_at(end.due) => end,
            end => ScheduledId::first_at(end.due + std::time::Duration::from_millis(1)),
        };
        read_page(self.store(), filter.ids.start.max(start)..due_end)
    }

    /// One step of listing: shows `each` the selected messages of the next page, in the order of
    /// their ids, until it breaks.
    pub fn list_step(
        &self,
        filter: &mut ScheduledFilter,
        mut each: impl FnMut(ScheduledMessage<'_>) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let start = self.cursor().start();
        let Page { entries, next } = self.page(filter, start)?;
        for entry in &entries {
            for (id, message) in entry.messages() {
                if filter.selects(id, &message)
                    && each(ScheduledMessage { id, client: entry.client(), message }).is_break()
                {
                    filter.skip_to(Some(id.successor()));
                    return Ok(());
                }
            }
        }
        filter.skip_to(next);
        Ok(())
    }

    /// One step of cancelling: removes the selected messages of the next page, and at most `limit`.
    /// A message is either cancelled or released, never both.
    pub fn cancel_step(
        &self,
        filter: &mut ScheduledFilter,
        limit: u64,
    ) -> Result<CancelStep, StoreError> {
        let (mut cursor, journal) = (self.cursor(), self.store().journal());
        if !journal.is_committed(cursor.last_removal) {
            return Ok(CancelStep { cancelled: 0, ticket: cursor.last_removal });
        }
        let Page { entries, mut next } = self.page(filter, cursor.start())?;
        let (mut mutations, mut removed) = (Vec::new(), Tally::default());
        for entry in &entries {
            let (positions, last) = select(entry, filter, limit - removed.count);
            if !positions.is_empty() {
                mutations.push(entry.without(&positions)?);
                let bytes = positions.iter().map(|range| entry.batch.size_of(range)).sum();
                removed += Tally { count: positions.count().into(), bytes };
            }
            if removed.count == limit {
                next = Some(last.map_or(filter.ids.start, ScheduledId::successor));
                break;
            }
        }
        filter.skip_to(next);
        if removed.count > 0 {
            mutations.push(cursor.count_removal(removed));
            cursor.last_removal = journal.submit(mutations, Urgency::Immediate);
            self.queues().drops().add(DropReason::Purged, removed.count);
        }
        Ok(CancelStep { cancelled: removed.count, ticket: cursor.last_removal })
    }
}

/// The positions of an entry's first `limit` selected messages, and the id of the last of them.
fn select(entry: &Entry, filter: &ScheduledFilter, limit: u64) -> (Ranges, Option<ScheduledId>) {
    let (mut positions, mut last) = (Ranges::default(), None);
    let selected =
        (0..).zip(entry.messages()).filter(|(_, (id, message))| filter.selects(*id, message));
    for (at, (id, _)) in selected.take(limit.try_into().unwrap_or(usize::MAX)) {
        positions.insert(at..at + 1);
        last = Some(id);
    }
    (positions, last)
}
