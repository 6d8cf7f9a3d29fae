//! Scheduled messages: those that wait on disk until their due time, and are only then routed.
//!
//! A message is written in its publication's commit, under a key that sorts by due time. It is
//! deleted in the commit that gives it to its queues, so after a crash it is in one place or the
//! other. Memory holds two totals and a position among the keys, however many messages wait.
//!
//! | File | Job |
//! |---|---|
//! | `messages` | [`ScheduledMessages`], which adds messages and counts them |
//! | `search` | Listing and cancelling |
//! | `cursor` | How far the messages have been released, and which root topics have to wait |
//! | `record` | How messages are stored |
//! | `schedule`, `clock` | When a publisher wants a message delivered; which time counts as now |
//!
//! `publish/release.rs` routes the messages that are due.

mod clock;
mod cursor;
mod messages;
mod record;
mod schedule;
mod search;

pub(super) use cursor::{Cursor, Pass};
pub use messages::ScheduledMessages;
pub use record::ScheduledBatch;
pub(super) use record::{Entry, read_page};
pub use schedule::Schedule;
pub use search::{CancelStep, ScheduledFilter, ScheduledMessage};
