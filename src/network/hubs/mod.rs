//! Store and forward: a hub keeps one router's messages until another router has them.
//!
//! The origin sends a lane to the hub as a *deposit*. The hub notes each message's number in that
//! lane, and keeps it in a *held* lane to the destination. The destination goes by those numbers, so
//! it recognises a message whichever way it has come. That needs the messages in order, so an origin
//! takes no other way while its hub holds any.
//!
//! `ways.rs` is the origin's side, and chooses the way. `reports.rs` is the hub's side, and tells the
//! origin what the hub holds and what the destinations want. The messages go through `lanes`.

mod reports;
mod ways;

pub use reports::{report, stores_for};
pub use ways::{Deposits, Ways};
