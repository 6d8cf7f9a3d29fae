//! What a user may do through the admin API, which follows from the user's groups.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The groups whose members hold every right.
pub const ADMINISTRATORS: [&str; 2] = ["admin", "mqm"];

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Reads the metrics, and nothing else.
    Metrics,
    /// Sees everything but message bodies and secrets.
    Viewer,
    /// Also works on backlogs and clients.
    Operator,
    Admin,
}

impl Role {
    /// The group that gives the role.
    pub const fn group(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => ADMINISTRATORS[0],
        }
    }

    /// The highest role that any of the groups gives.
    pub fn of(groups: &[String]) -> Option<Self> {
        let of_group = |group: &String| match ADMINISTRATORS.contains(&group.as_str()) {
            true => Some(Self::Admin),
            false => [Self::Metrics, Self::Viewer, Self::Operator]
                .into_iter()
                .find(|role| role.group() == group),
        };
        groups.iter().filter_map(of_group).max()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.group())
    }
}
