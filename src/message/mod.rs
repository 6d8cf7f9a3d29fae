//! Messages and batches of them, and the numbers and times that describe them. It does no I/O.
//!
//! A message is one encoded record inside a [`Batch`], and has the same bytes in memory, on disk
//! and on a link. A protocol writes it once from a [`MessageDraft`]. Everything else reads it in place
//! through [`Message`]. No message has an allocation or a reference count of its own.
//!
//! Every message passes through this code, so measure any change with `make bench`.
//!
//! | File | Job |
//! |---|---|
//! | `record`, `field` | The format of one message, and of its optional parts |
//! | `batch` | Reading a batch, by message or by [`HeaderGroup`] |
//! | `builder`, `copy` | Writing a batch; copying part of one |
//! | `relay` | What a router notes on a message that it sends on by itself |
//! | `transit` | What routers note on a message for each other: in a cluster, and at a hub |
//! | `dead_letter_mark` | The field that shows a dead letter's properties to be the router's |
//! | `ranges` | Sets of positions in a batch |
//! | `seq`, `tally`, `time` | Sequence numbers; counts of messages and bytes; the two clocks |

mod batch;
mod builder;
mod copy;
mod dead_letter_mark;
mod due_mark;
mod field;
mod ranges;
mod record;
mod relay;
mod seq;
mod tally;
#[cfg(test)]
mod tests;
mod time;
mod transit;

pub use batch::{Batch, HeaderGroup, Malformed};
pub use builder::BatchBuilder;
pub use dead_letter_mark::DeadLetterMark;
pub use due_mark::DueMark;
pub use field::{Field, Value};
pub use ranges::Ranges;
pub use record::{Class, GROUP_PROPERTY, Message, MessageDraft, Priority};
pub use relay::Relay;
pub use seq::Seq;
pub use tally::Tally;
pub use time::{Millis, Now, Uptime};
pub use transit::{Carried, OriginSeq, Reading, Stamp, is_transit_note};
