//! XA: transactions that a manager outside the router commits in two phases, together with other
//! resources such as a database.
//!
//! The router's share of such a transaction is a *branch*. It belongs to the router and to no
//! connection, so any session of the same user can go on with it.
//!
//! | A branch that is | Is kept | Ends |
//! |---|---|---|
//! | Active | As any open transaction | With a rollback, a one-phase commit, its timeout, a restart, or the loss of a session that works in it |
//! | Prepared | In the store, holding its messages and the room for its sends | Only when its manager or an administrator decides |
//! | Decided by an administrator | As a small record | When it is forgotten |
//!
//! | File | Job |
//! |---|---|
//! | `branches` | [`Branches`], which takes the requests of managers and administrators |
//! | `association`, `completion` | A session's work in a branch; the steps of a prepare or a commit |
//! | `table` | All the branches, under their lock |
//! | `branch`, `record` | One branch in memory, and in the store |
//! | `xid`, `error` | A branch's name; why a request fails |

mod association;
mod branch;
mod branches;
mod completion;
mod error;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod xid;

pub use association::Association;
pub use branch::Participant;
pub use branches::{Branches, Joining};
pub use completion::Completion;
pub use error::XaError;
pub use record::{BranchRecord, Decision};
pub use xid::Xid;
