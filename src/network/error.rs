//! Why a link is refused or goes down.

use crate::names::RouterName;
use crate::store::StoreError;

/// Its text appears in the log and the status, and a refusal sends it to the other router.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the router name {0} is already in use in the network")]
    NameInUse(RouterName),
    #[error("the link passwords differ")]
    Password,
    #[error("the certificate of the router {0} is not in its name, but for {1:?}")]
    Certificate(RouterName, Vec<String>),
    #[error("one router speaks link protocol {0} and the other {1}")]
    Version(u32, u32),
    #[error("refused by the other router: {}", .0.escape_debug())]
    Refused(String),
    #[error("the other router sent {0}")]
    Malformed(&'static str),
    #[error("nothing has arrived for 5 seconds")]
    Silent,
    #[error("{0}")]
    Transport(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}
