//! The way of a message from a publisher into queues.
//!
//! A protocol collects the messages that have arrived together into a [`Publication`], and gives
//! that to its [`Publisher`]. Each stage uses only the stages above it in this table.
//!
//! | Stage | File | Does |
//! |---|---|---|
//! | Route | `route.rs` | Finds the queues that a topic leads to, and whose owners may read it |
//! | Authorise | `cache.rs`, `builder.rs` | Checks the publisher's rights and each message's size |
//! | Plan | `plan.rs`, `spread.rs` | Stamps the messages in a cluster, and applies selectors, to say which queue gets which messages |
//! | Expand | `expansion.rs`, `composite.rs`, `persistence.rs` | Follows composite queues, and applies `persistence-mode` |
//! | Screen | `screening.rs`, `duplicates/` | Leaves out duplicates, and refuses a message in all its plans or in none |
//! | Admit | `admission.rs` | Applies the queues' limits: refuses messages, or drops copies |
//! | Enqueue | `enqueue.rs` | Gives the queues their copies, through the journal if they are stored |
//!
//! A publication skips expansion and screening unless one of its routes needs them.
//!
//! `publisher.rs` runs the stages, and `order.rs` keeps its two kinds of persistence in order.
//! `dead_letters.rs` puts messages into `routerdlq`, `replay.rs`
//! sends retained values, and `own_messages.rs` publishes wills and notifications. A scheduled
//! message stops after it is authorised, and `release.rs` takes it through the rest when it is due.
//! `direct.rs` puts the messages that an administrator moves into their queues.
//! `handover.rs` does the same for a cluster and for a hub.
//! `parts.rs` and `demand.rs` store, check and publish the sends of a large transaction.

mod admission;
mod builder;
mod cache;
mod composite;
mod copies;
mod dead_letters;
mod demand;
mod direct;
mod duplicates;
mod enqueue;
mod expansion;
mod handover;
mod order;
mod own_messages;
mod parts;
mod persistence;
mod pipeline;
mod plan;
mod publication;
mod publisher;
mod recipient;
mod release;
mod replay;
mod route;
mod screening;
mod spread;
mod trace;

pub use builder::PublicationBuilder;
pub use dead_letters::{
    DEAD_LETTER_EXPIRY, DEAD_LETTER_FAILURES, DEAD_LETTER_REASON, DEAD_LETTER_SOURCE,
    DEAD_LETTER_TIME,
};
pub(super) use demand::{Demand, Promises};
pub(super) use direct::DirectCommit;
pub(super) use parts::PublicationPart;
pub use pipeline::Pipeline;
pub use publication::{DeadLetterReason, Publication, Refusal, RefusalCode};
pub use publisher::{Publisher, Receipt};
pub use replay::Replay;
pub use route::Exclusion;
pub(super) use route::RouteFinder;
pub use trace::{Outcome, TargetOutcome, Trace};
