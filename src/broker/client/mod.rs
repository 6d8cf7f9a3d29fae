//! All that a protocol may use of the broker. A protocol imports from here and from nowhere else in
//! the broker, and never sees the store.
//!
//! [`ClientApi`] is the way in. From it a connection gets what it holds while it lasts:
//!
//! | To | It holds | Dropping that |
//! |---|---|---|
//! | Publish | A [`Publisher`], or a [`Producer`] if it numbers its messages | Stores the producer's last number |
//! | Consume | A [`Subscriber`] | Returns unacknowledged messages, and ends a non-durable |
//! | Keep filters and a will | A [`Session`] | Starts the session's expiry |
//! | Commit several things as one | A [`Transaction`] | Rolls it back |
//! | Work in an XA branch | An [`Association`] | Rolls the branch back |
//! | Have a repeated request recognised | A [`SendClaim`] | Keeps its keys for a day |
//! | Bring a session or a durable to this router | A [`Lookup`] | Lets other members of the cluster claim it |
//! | Receive replies | A [`Temporary`] queue or topic | Deletes it |
//!
//! A call that changes stored state returns a [`Ticket`]. The protocol must not confirm the change
//! to its client until [`Commits`] says that the ticket is committed.

mod api;
mod commits;
mod producer;
mod resends;
mod session;
mod session_records;
mod subscriber;
mod temporary;
mod transaction;
mod xa;

pub use api::ClientApi;
pub use commits::Commits;
pub(super) use producer::Producers;
pub use producer::{Producer, ProducerAck, SequenceRefusal};
pub use resends::{Resends, SendClaim, SendKey, SendStatus};
pub use session::Session;
pub use session_records::{RecordChange, SessionRecords};
pub use subscriber::Subscriber;
pub use temporary::{Temporary, TemporaryKind};
#[cfg(test)]
pub use transaction::TransactionLimits;
pub use transaction::{FlowControl, RollbackCause, SMALL_TRANSACTION, Transaction};
pub(super) use transaction::{TransactionRecovery, Transactions};
pub use xa::{
    Association, BranchRecord, Branches, Completion, Decision, Joining, Participant, XaError, Xid,
};

pub use super::access::{
    ClientIdClaim, ClientIdUse, ClientRegistration, ConnectionSlot, Disconnected, LoginError,
};
pub use super::cluster::Lookup;
pub use super::directory::{Directory, NamedObject};
pub use super::drops::DropReason;
pub use super::error::{BrokerError, StorageError};
pub use super::publish::{
    DEAD_LETTER_EXPIRY, DEAD_LETTER_FAILURES, DEAD_LETTER_REASON, DEAD_LETTER_SOURCE,
    DEAD_LETTER_TIME, DeadLetterReason, Publication, PublicationBuilder, Publisher, Receipt,
    Refusal, RefusalCode, Replay,
};
pub use super::queue::{
    Closed, Consumer, Delivery, HeldDeliveries, QueueKind, ReadMode, ReturnCause, Tag,
};
pub use super::scheduled::Schedule;
pub use super::subscriptions::{
    FilterError, FilterOptions, NEVER_EXPIRES, SessionError, SessionFilter, SessionRequest,
    Sharing, SubscriptionSpec, Will,
};
pub use crate::store::{Ticket, Urgency};
