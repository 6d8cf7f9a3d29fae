//! Martlet, a clustered publish/subscribe broker.
//!
//! [`client`] and [`proto::v1`] are the library that programs may rely on. Both are re-exports of
//! the crate `martlet-client`, and a program that depends on that crate alone builds no RocksDB.
//!
//! The other modules are the router's own parts, public only for its tests and benchmarks.
//! `make doc` renders them, and `docs/architecture.md` says how they fit together.

pub use martlet_client as client;
pub mod proto;

#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod access;
mod admin;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod broker;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod cli;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod config;
mod contention;
mod external_login;
mod memory;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod message;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod names;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod network;
mod passwords;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod protocol;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod replica;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod router;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod selector;
mod signal;
mod signing_keys;
mod small_map;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod store;
mod tasks;
#[cfg(test)]
mod testing;
mod text;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod tls;
#[cfg_attr(not(internal_docs), doc(hidden))]
pub mod topic;
mod transport;

use martlet_client::cause;
