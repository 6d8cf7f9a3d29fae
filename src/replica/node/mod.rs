//! One instance's Raft node: raft-rs, and everything that raft-rs leaves to its caller.
//!
//! Two rules keep it safe. A message that Raft wants to follow a write is held until the disk has
//! confirmed that write. And an instance with a new disk has a new Raft id, which is a learner
//! until it has caught up, so a forgotten vote is never cast again.
//!
//! A module uses only those below it in this table. The upper ones are the methods of [`Node`], and
//! the lower ones are its parts.
//!
//! | Module | Job |
//! |---|---|
//! | `input` | Ticks, messages, snapshots and the transport's reports |
//! | `view` | The group's state, for operators and for the readiness probe |
//! | `reconfiguration` | Adding, replacing and removing members |
//! | `leadership` | Proposals, and transfers of the leadership |
//! | `ready` | Turns raft-rs's `Ready` into messages and disk work; compacts the log |
//! | `state` | [`Node`] itself: opening it, and the questions that every method asks |
//! | `leader_term` | The store that a leader serves from, and its proposals in flight |
//! | `discovery` | Which peers are alive, and what their presences say |
//! | `catch_up`, `probe` | Whether a follower has caught up; Raft's probes on a slow line |
//! | `timing`, `types` | Ticks and the election timeout; what goes into a node and comes out |

mod catch_up;
mod discovery;
mod input;
mod leader_term;
mod leadership;
mod probe;
mod ready;
mod reconfiguration;
mod state;
mod timing;
mod types;
mod view;

pub use state::Node;
pub use timing::TICK;
pub use types::{
    Exit, GroupChangeError, NodeSettings, Output, Payload, PeerMessage, Role, SetAsideReason,
};
pub use view::{GroupView, InstanceState, InstanceView, Lag};
