//! Replicates one router's store among its instances, with Raft. No other module uses raft-rs.
//!
//! Raft sits behind the journal. Each group of the leader's journal is one entry of the log. An
//! entry is synced once, in the log. Applying it to the store is not synced, since a restart can
//! apply it again. An instance that becomes the leader opens a broker on its store, as a router
//! that restarts does. The other instances forward their clients' connections to the leader.
//!
//! An *instance* is a process, with a name and an address. A *member* is one disk of an instance,
//! with a Raft id. The *membership* has a *slot* for each instance, which says who its members are.
//!
//! [`Node`] is a state machine with no socket, thread or clock. Messages and ticks go in, and
//! messages and [`DiskWork`] come out. [`Instance`] drives it, and so does the simulation. A module
//! uses only those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `service`, `snapshot_receiver` | The gRPC server that other instances call |
//! | `driver` | [`Instance`]: the threads and the ticks that run the node |
//! | `peer_transport`, `snapshot_sender`, `tunnel` | Raft's messages, snapshots and clients' connections on the network |
//! | `handshake` | Dialling and authenticating another instance |
//! | `outbox`, `traffic` | The queue of messages for one peer; detecting a dead connection |
//! | `node_cell`, `bootstrap` | The lock around the node; starting a group from one store |
//! | `node` | [`Node`]: Raft, membership changes and leadership |
//! | `disk_work`, `log`, `snapshot` | Raft's writes, its log, and snapshots as streams of chunks |
//! | `fence`, `shared_engine` | The layers between a leader's broker and the storage engine |
//! | `set_aside`, `verify` | Moving a damaged store out of the way; finding damage early |
//! | `codec`, `membership`, `logger` | Bounded decoding; queries on the membership; raft-rs's log lines |

mod bootstrap;
mod codec;
mod disk_work;
mod driver;
mod fence;
mod handshake;
mod log;
mod logger;
mod membership;
mod node;
mod node_cell;
mod outbox;
mod peer_transport;
mod service;
mod set_aside;
mod shared_engine;
mod snapshot;
mod snapshot_receiver;
mod snapshot_sender;
mod traffic;
mod tunnel;
mod verify;

pub use bootstrap::{Survivor, bootstrap};
pub use codec::BoundedCodec;
pub use disk_work::DiskWork;
pub use driver::Instance;
pub use node::{
    Exit, GroupChangeError, GroupView, InstanceState, InstanceView, Lag, Node, NodeSettings,
    Output, Payload, PeerMessage, Role, SetAsideReason, TICK,
};
pub use shared_engine::SharedEngine;
pub use snapshot::{Staging, export};
pub use tunnel::ForwardedConnection;
