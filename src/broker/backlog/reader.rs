//! Reads the messages of a backlog that an administrator has selected, a page at a time.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Bound;
use std::str::FromStr;
use std::sync::Arc;

use super::error::BacklogError;
use crate::broker::queue::{Found, NotYet, Place, Queue, Sweep};
use crate::message::{Message, Millis, Priority, Seq};
use crate::selector::Selector;
use crate::store::{QueueId, Ticket};

/// The queues that have one name: all the lanes to a router, or else one queue.
#[derive(Clone)]
pub struct Backlog {
    /// In the order of their ids.
    pub(super) queues: Vec<Arc<Queue>>,
}

impl Backlog {
    /// The name of its queues. `None` for a router that has no lane now.
    pub fn name(&self) -> Option<String> {
        self.queues.first().map(|queue| queue.name())
    }
}

impl From<Arc<Queue>> for Backlog {
    fn from(queue: Arc<Queue>) -> Self {
        Self { queues: vec![queue] }
    }
}

/// Which of the waiting messages are meant. Each condition that is set narrows it.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub selector: Option<Selector>,
    /// Only the messages whose time is not after this.
    pub published_by: Option<Millis>,
    /// Only the messages that have these numbers.
    pub seqs: Option<BTreeSet<Seq>>,
    /// Only the first so many.
    pub limit: Option<u64>,
}

impl Selection {
    /// Whether the selector and the time allow the message.
    pub(super) fn takes(&self, message: &Message<'_>, deliveries: u32) -> bool {
        self.published_by.is_none_or(|latest| message.waiting_since() <= latest)
            && (self.selector.as_ref())
                .is_none_or(|selector| selector.selects_redelivery(message, deliveries))
    }
}

/// A message's place in a backlog, from which browsing can go on. Its text is for clients to hand
/// back unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    queue: QueueId,
    place: Place,
}

impl Bookmark {
    pub fn seq(self) -> Seq {
        self.place.seq()
    }

    pub(super) fn position(self) -> u32 {
        self.place.position
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { priority, batch, position } = self.place;
        write!(f, "{}-{}-{batch}-{position}", self.queue.0, priority.get())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not the cursor of a message that browsing has shown")]
pub struct BadBookmark;

impl FromStr for Bookmark {
    type Err = BadBookmark;

    fn from_str(text: &str) -> Result<Self, BadBookmark> {
        let read = || {
            let mut parts = text.split('-');
            let queue = QueueId(parts.next()?.parse().ok()?);
            let place = Place {
                priority: Priority::new(parts.next()?.parse().ok()?)?,
                batch: Seq(parts.next()?.parse().ok()?),
                position: parts.next()?.parse().ok()?,
            };
            parts.next().is_none().then_some(Self { queue, place })
        };
        read().ok_or(BadBookmark)
    }
}

/// A selected message.
pub struct Selected<'a> {
    pub bookmark: Bookmark,
    /// How often it has, or may have, been delivered.
    pub deliveries: u32,
    pub message: Message<'a>,
}

/// Copies of some consecutive messages of one queue, selected or not.
pub struct Page {
    pub(super) queue: Arc<Queue>,
    pub(super) found: Vec<Found>,
    selection: Arc<Selection>,
    now: Millis,
}

impl Page {
    /// The selected messages that have not expired, in order. The limit is the caller's to apply.
    pub fn selected(&self) -> impl Iterator<Item = Selected<'_>> {
        self.found.iter().flat_map(|found| self.selected_of(found))
    }

    pub(super) fn selected_of<'a>(
        &'a self,
        found: &'a Found,
    ) -> impl Iterator<Item = Selected<'a>> {
        let (queue, deliveries) = (self.queue.id(), found.deliveries());
        let selected = found.messages().filter(move |(_, message)| {
            message.expiry > self.now && self.selection.takes(message, deliveries)
        });
        selected.map(move |(place, message)| Selected {
            bookmark: Bookmark { queue, place },
            deliveries,
            message,
        })
    }
}

/// What one step of reading gives.
pub enum Read {
    Page(Page),
    /// Read again when this is committed.
    Wait(Ticket),
    End,
}

/// How far a reader has come.
#[derive(Clone, Default)]
pub(super) struct Position {
    /// The index of the queue that is being read.
    queue: usize,
    /// The pass through that queue. `None` until it has moved from its start.
    sweep: Option<Sweep>,
    /// The last of the selection's numbers that was looked up in that queue.
    seq: Option<Seq>,
    /// How many messages have been looked at.
    examined: u64,
}

/// One pass through a backlog, in the order of delivery, and lane by lane. It changes nothing, and
/// leaves out the messages that consumers hold and those that arrive after it began.
#[derive(Clone)]
pub struct BacklogReader {
    queues: Vec<(Arc<Queue>, Sweep)>,
    selection: Arc<Selection>,
    /// How many messages were waiting at the start.
    waiting: u64,
    pub(super) position: Position,
}

impl BacklogReader {
    /// Starts at the front, or after a bookmark.
    pub fn new(backlog: Backlog, selection: Selection, after: Option<Bookmark>) -> Self {
        let queues = backlog.queues.into_iter();
        let queues = queues.filter(|queue| after.is_none_or(|after| queue.id() >= after.queue));
        let queues = Vec::from_iter(queues.map(|queue| {
            let after = after.filter(|after| after.queue == queue.id());
            let sweep = queue.sweep(after.map(|after| after.place));
            (queue, sweep)
        }));
        let waiting = queues.iter().map(|(queue, _)| queue.stats().waiting.count).sum();
        Self { queues, selection: selection.into(), waiting, position: Position::default() }
    }

    pub fn limit(&self) -> u64 {
        self.selection.limit.unwrap_or(u64::MAX)
    }

    /// How many more messages the pass can give at most, whatever its limit.
    pub fn unexamined(&self) -> u64 {
        let all = self.selection.seqs.as_ref().map_or(self.waiting, |seqs| seqs.len() as u64);
        all.saturating_sub(self.position.examined)
    }

    /// At the end: how many of the selection's numbers no waiting message had.
    pub(super) fn missing(&self) -> u64 {
        if self.selection.seqs.is_some() { self.unexamined() } else { 0 }
    }

    /// One step. A message that has expired by `now` is not selected.
    pub fn read(&mut self, now: Millis) -> Result<Read, BacklogError> {
        let position = &mut self.position;
        let Some((queue, start)) = self.queues.get(position.queue) else { return Ok(Read::End) };
        // A lane is deleted whenever it has been empty for a while.
        if queue.is_deleted() && !queue.is_lane() {
            return Err(BacklogError::SourceDeleted(queue.name()));
        }
        let found = match &self.selection.seqs {
            None => queue.find_page(position.sweep.get_or_insert_with(|| start.clone()))?,
            Some(seqs) => {
                let from = position.seq.map_or(Bound::Unbounded, Bound::Excluded);
                match seqs.range((from, Bound::Unbounded)).next() {
                    None => Ok(None),
                    Some(&seq) => queue.find_by_seq(seq)?.map(|found| {
                        position.seq = Some(seq);
                        Some(Vec::from_iter(found))
                    }),
                }
            }
        };
        let found = match found {
            Err(NotYet(ticket)) => return Ok(Read::Wait(ticket)),
            Ok(Some(found)) => found,
            Ok(None) => {
                (position.queue, position.sweep, position.seq) = (position.queue + 1, None, None);
                Vec::new()
            }
        };
        position.examined += found.iter().map(Found::count).sum::<u64>();
        Ok(Read::Page(Page { queue: queue.clone(), found, selection: self.selection.clone(), now }))
    }
}
