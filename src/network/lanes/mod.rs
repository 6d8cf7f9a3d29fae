//! Lanes carry messages from one router to another, exactly once and in order.
//!
//! A lane is a queue on the origin, one for each destination and root topic. `sender.rs` consumes
//! that queue and sends numbered frames. `receiver.rs`, on the destination, publishes them and
//! acknowledges each frame once it is committed. Only these two ends keep any state: the routers
//! between them pass frames on, and may drop them. `senders.rs` chooses each lane's route, and
//! `sink.rs` says what becomes of its messages: most are published, and a hub keeps some.

mod flight_limit;
mod receiver;
mod sender;
mod senders;
mod sink;

pub use receiver::LaneReceivers;
pub use senders::LaneSenders;
