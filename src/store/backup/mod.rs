//! A backup is a folder with a RocksDB checkpoint and a manifest. It travels as a tar archive.
//!
//! The manifest comes last and has each file's digest, so a backup that was cut short or has
//! changed is never taken for a whole one. The checkpoint's folder has another name than a store's
//! database, so no router can run from a backup under its old incarnation.
//!
//! | File | Job |
//! |---|---|
//! | `send` | On the router: takes a checkpoint and writes the archive |
//! | `receive` | In the command: unpacks the archive into a folder |
//! | `restore` | Makes a new store from such a folder |
//! | `files`, `manifest`, `error` | The parts that those three share |

mod error;
mod files;
mod manifest;
mod receive;
mod restore;
mod send;

pub use error::BackupError;
pub use files::Progress;
pub use manifest::{FileEntry, Manifest};
pub use receive::receive;
pub use restore::restore;
pub use send::Outgoing;
