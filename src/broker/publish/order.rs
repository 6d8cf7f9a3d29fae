//! Keeps a publisher's non-persistent messages behind its earlier persistent ones.
//!
//! A persistent message enters its queues only after its sync, so a non-persistent one would pass
//! it. Until that sync, the publisher's non-persistent messages therefore go through the journal
//! too. After it, the publisher waits once until those are through, and is then back on the short way.

use std::task::{Poll, Waker, ready};

use super::publication::Publication;
use crate::store::{Journal, Ticket};

/// One publisher's messages that may not have reached their queues yet.
#[derive(Default)]
pub struct Unsynced {
    persistent: Ticket,
    /// Also covers the non-persistent messages that have followed.
    all: Ticket,
}

impl Unsynced {
    /// Whether the publication's non-persistent messages have to go through the journal. With no
    /// waker it is always ready.
    #[inline]
    pub fn poll_must_follow(
        &self,
        publication: &Publication,
        journal: &Journal,
        waker: Option<&Waker>,
    ) -> Poll<bool> {
        let mut classes = publication.segments.iter().map(|segment| segment.class);
        if journal.is_committed(self.all) || classes.all(|class| class.persistent) {
            return Poll::Ready(false);
        }
        match waker {
            Some(waker) if journal.is_committed(self.persistent) && !is_persistent(publication) => {
                // If the journal has failed, the earlier messages will never arrive.
                let _ = ready!(journal.poll(self.all, waker));
                Poll::Ready(false)
            }
            _ => Poll::Ready(true),
        }
    }

    #[inline]
    pub fn note_accepted(&mut self, publication: &Publication, has_followed: bool, ticket: Ticket) {
        if is_persistent(publication) {
            self.persistent = self.persistent.max(ticket);
        }
        self.all = self.all.max(if has_followed { ticket } else { self.persistent });
    }
}

fn is_persistent(publication: &Publication) -> bool {
    publication.segments.iter().any(|segment| segment.class.persistent)
}
