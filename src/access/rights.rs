//! IBM MQ's object types and rights, which IBM calls authorities. Those that mean nothing to
//! Martlet are still stored and displayed.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

const TYPES: [&str; 12] = [
    "qmgr", "queue", "topic", "authinfo", "channel", "clntconn", "comminfo", "listener",
    "namelist", "process", "rqmname", "service",
];
const SHORT_TYPES: [(&str, &str); 8] = [
    ("q", "queue"),
    ("top", "topic"),
    ("chl", "channel"),
    ("clcn", "clntconn"),
    ("lstr", "listener"),
    ("nl", "namelist"),
    ("prcs", "process"),
    ("srvc", "service"),
];

/// Why the name of an object type or of a right cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthorityError {
    #[error("{0:?} is not an object type: {types}", types = TYPES.join(", "))]
    UnknownType(String),
    #[error("{0:?} is not an authority")]
    UnknownRight(String),
    #[error("{right} is not an authority for the type {object_type}")]
    WrongType { right: String, object_type: ObjectType },
}

/// The kind of object that an authority record is for. It displays as `setmqaut` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectType(&'static str);

impl ObjectType {
    pub const ROUTER: Self = Self("qmgr");
    pub const QUEUE: Self = Self("queue");
    pub const TOPIC: Self = Self("topic");

    pub fn parse(text: &str) -> Result<Self, AuthorityError> {
        let text = text.to_ascii_lowercase();
        let long =
            SHORT_TYPES.iter().find(|(short, _)| *short == text).map_or(&*text, |(_, long)| long);
        let found = TYPES.into_iter().find(|name| *name == long).map(Self);
        found.ok_or(AuthorityError::UnknownType(text))
    }

    /// The rights that `allmqi` and `alladm` stand for on this type, in that order.
    fn bundles(self) -> [Rights; 2] {
        match self {
            Self::ROUTER => ["altusr connect inq set setall setid", "chg ctrl dlt dsp"],
            Self::QUEUE => {
                ["browse get inq passall passid put set setall setid", "chg clr dlt dsp"]
            }
            Self::TOPIC => ["passall passid setall setid pub sub resume", "chg clr ctrl dlt dsp"],
            Self("rqmname") => ["put", ""],
            Self("channel") => ["", "chg ctrl ctrlx dlt dsp"],
            Self("listener" | "service") => ["", "chg ctrl dlt dsp"],
            _ => ["inq set", "chg dlt dsp"],
        }
        .map(|names| names.split(' ').filter_map(Rights::named).fold(Rights::NONE, Rights::bitor))
    }

    pub fn all_rights(self) -> Rights {
        let [calls, administration] = self.bundles();
        calls | administration
    }
}

impl fmt::Display for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// In the order in which IBM prints them. A right's index is its bit, and the bits are stored.
const RIGHTS: [&str; 22] = [
    "browse", "chg", "clr", "crt", "dlt", "dsp", "get", "inq", "put", "passall", "passid", "set",
    "setall", "setid", "altusr", "connect", "ctrl", "ctrlx", "system", "pub", "sub", "resume",
];

/// A set of rights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights(pub(super) u32);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const BROWSE: Self = Self(1);
    pub const GET: Self = Self(1 << 6);
    pub const PUT: Self = Self(1 << 8);
    pub const CONNECT: Self = Self(1 << 15);
    pub const PUB: Self = Self(1 << 19);
    pub const SUB: Self = Self(1 << 20);
    pub const RESUME: Self = Self(1 << 21);
    /// The rights that Martlet checks.
    const ENFORCED: Self = Self(
        Self::BROWSE.0
            | Self::GET.0
            | Self::PUT.0
            | Self::CONNECT.0
            | Self::PUB.0
            | Self::SUB.0
            | Self::RESUME.0,
    );

    fn named(name: &str) -> Option<Self> {
        RIGHTS.iter().position(|right| *right == name).map(|bit| Self(1 << bit))
    }

    /// Reads one right, or `all`, `alladm`, `allmqi` or `none`.
    pub fn parse(word: &str, object_type: ObjectType) -> Result<Self, AuthorityError> {
        match word.to_ascii_lowercase().as_str() {
            "none" => Ok(Self::NONE),
            "all" => Ok(object_type.all_rights()),
            "allmqi" => Ok(object_type.bundles()[0]),
            "alladm" => Ok(object_type.bundles()[1]),
            name => match Self::named(name) {
                None => Err(AuthorityError::UnknownRight(word.into())),
                Some(right) if (Self::ENFORCED - object_type.all_rights()).has_any(right) => {
                    Err(AuthorityError::WrongType { right: name.into(), object_type })
                }
                Some(right) => Ok(right),
            },
        }
    }

    pub fn has_any(self, others: Self) -> bool {
        self & others != Self::NONE
    }

    pub fn names(self) -> Vec<&'static str> {
        (0..).zip(RIGHTS).filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name).collect()
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::NONE { f.write_str("none") } else { f.write_str(&self.names().join(" ")) }
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Rights {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Rights {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
