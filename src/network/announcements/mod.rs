//! Announcements tell every other router what this one's subscriptions want (its *interest*), and
//! which topics it has defined.
//!
//! `sender.rs` sends the full state first, and numbered changes after that. `receiver.rs` applies
//! them to the broker, and asks for the full state again when one is missing.

mod receiver;
mod sender;

pub use receiver::AnnouncementReceiver;
pub use sender::{AnnouncementSender, filter_for};
