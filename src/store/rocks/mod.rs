//! The engine of a router: a commit log, in front of RocksDB.
//!
//! Neither log alone can tell a write that a crash tore from a synced write that was damaged later.
//! The first may be dropped, and the second must stop the router. Much of this folder is there to
//! tell them apart.
//!
//! | File | Job |
//! |---|---|
//! | `engine` | Sends each write to the commit log, and later to the database |
//! | `commit_log`, `replay`, `log_record` | Write the commit log; read it after a crash; its format |
//! | `database` | RocksDB |
//! | `recovery` | Opens a database whose last write may be torn |
//! | `marker`, `trailing_sync` | The file `committed`, which says how far both were synced |
//! | `stamp` | The same fact inside RocksDB's own log, for when that file is behind |
//! | `transactions` | Frees the disk space of large transactions that have ended |
//! | `options` | Column families and tuning |

mod commit_log;
mod database;
mod engine;
mod log_record;
mod marker;
mod options;
mod recovery;
mod replay;
mod stamp;
#[cfg(test)]
mod tests;
mod trailing_sync;
mod transactions;

pub(super) use database::{DATABASE, OUTGOING};
pub use database::{RocksOptions, STORE_FILES};
pub use engine::RocksEngine;
pub use options::max_open_tables;
