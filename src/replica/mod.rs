//! Raft behind the journal. The only user of raft-rs.
//!
//! Each group of the leader's journal is one entry of the log. It is synced once, in the log;
//! applying it to the store is not synced, since the log can do that again. An instance that
//! becomes the leader opens a broker on its store, as a router that restarts does.
//!
//! [`Node`] is a state machine with no socket, thread or clock: letters and ticks go in, letters
//! and [`Work`] for the disk come out. [`Instance`] drives it.

mod deferred;
mod driver;
mod fence;
mod folder;
mod founding;
mod greeting;
mod log;
mod node;
mod post;
mod roster;
mod service;
mod snapshot;
mod transfer;
mod tunnel;
mod verify;
mod volume;
mod work;

pub use driver::Instance;
pub use founding::{Survivor, found};
pub use node::{
    Body, End, InstanceState, InstanceView, Letter, Node, Output, Refusal, Role, Settings, TICK,
    View,
};
pub use snapshot::{Staging, export};
pub use tunnel::Passed;
pub use volume::Volume;
pub use work::Work;
