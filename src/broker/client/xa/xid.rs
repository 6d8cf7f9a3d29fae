//! The name of a branch.

use std::fmt;
use std::str::FromStr;

use crate::selector::ids::{hex, unhex};

/// XA allows 64 bytes for each part, and some managers use more.
const MAX_PART_BYTES: usize = 1024;

/// Names a branch. It is written as `FORMAT:GLOBAL:QUALIFIER`, with the last two in hex. The tags are
/// part of the store's format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Xid {
    #[prost(int32, tag = "1")]
    pub format: i32,
    /// Names the whole transaction.
    #[prost(bytes = "vec", tag = "2")]
    pub global: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub qualifier: Vec<u8>,
}

impl Xid {
    pub(super) fn is_valid(&self) -> bool {
        self.global.len().max(self.qualifier.len()) <= MAX_PART_BYTES
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.format, hex(&self.global), hex(&self.qualifier))
    }
}

/// Why a text is not an Xid.
#[derive(Debug, thiserror::Error)]
#[error("an Xid is written as FORMAT:GLOBAL:QUALIFIER, as `martlet xa list` shows it")]
pub struct BadXid;

impl FromStr for Xid {
    type Err = BadXid;

    fn from_str(text: &str) -> Result<Self, BadXid> {
        let [format, global, qualifier] = Vec::from_iter(text.trim().split(':'))[..] else {
            return Err(BadXid);
        };
        let (global, qualifier) = unhex(global).zip(unhex(qualifier)).ok_or(BadXid)?;
        Ok(Self { format: format.parse().or(Err(BadXid))?, global, qualifier })
    }
}
