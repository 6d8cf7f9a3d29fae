//! Why a request about a branch fails.

/// Each variant has its own code in XA.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum XaError {
    #[error("there is no such branch")]
    UnknownXid,
    #[error("a branch with this Xid exists already")]
    DuplicateXid,
    #[error("each part of an Xid has at most 1,024 bytes")]
    InvalidXid,
    #[error("the branch is {0}")]
    WrongState(&'static str),
    #[error("a session is still working in the branch")]
    StillAssociated,
    #[error("the branch is rolled back: {0}")]
    RolledBack(String),
    #[error("the branch has timed out, and is rolled back")]
    TimedOut,
    #[error("an administrator has committed the branch")]
    HeuristicCommit,
    #[error("an administrator has rolled the branch back")]
    HeuristicRollback,
    #[error("the branch is another user's")]
    NotAuthorized,
    #[error("the router has too many branches")]
    TooMany,
    /// The request can be tried again shortly.
    #[error("the branch is being prepared or committed")]
    Busy,
}
