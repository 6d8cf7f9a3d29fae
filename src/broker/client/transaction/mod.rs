//! Sends and acknowledgements that are committed together, or not at all.
//!
//! A *small* transaction waits in memory, and is one commit of the journal. A *large* one would
//! hold up every other client that way, so it takes many commits of bounded size:
//!
//! 1. While it is open, its sends are written to the store in *parts*.
//! 2. At the commit it is *prepared*. Every part is checked against the queues' limits, the queues
//!    promise room, and the acknowledgements are written as parts too.
//! 3. One small write marks it as committed. A crash before that write undoes all of it.
//! 4. It is *rolled forward*: each step applies some parts and deletes them, in one commit. After a
//!    crash the steps go on from the first part that is left.
//!
//! | File | Job |
//! |---|---|
//! | `open.rs` | The [`Transaction`] that a protocol holds |
//! | `registry.rs` | What all transactions share. It finishes those whose client has gone. |
//! | `recovery.rs` | Finds the large transactions in the store at a start |
//! | `roll_forward.rs`, `prepare.rs` | The steps after the mark, and those before it |
//! | `prepared.rs` | The state between the two, in which an XA branch waits for its outcome |
//! | `stored.rs` | A large transaction's records |
//! | `received.rs` | The messages that a transaction is to acknowledge |
//! | `limits.rs` | The sizes, and why a transaction fails |

mod limits;
mod open;
mod prepare;
mod prepared;
mod received;
mod recovery;
mod registry;
mod roll_forward;
mod stored;

#[cfg(test)]
pub use limits::TransactionLimits;
pub use limits::{FlowControl, RollbackCause, SMALL_TRANSACTION};
pub use open::Transaction;
pub use prepared::Prepared;
pub use recovery::TransactionRecovery;
pub use registry::Transactions;
