//! What a token or a directory says of a login.

use std::fmt::Display;
use std::sync::Arc;

use crate::access::{ExternalUser, UserSource};
use crate::config::check_entity_name;
use crate::message::Millis;
use crate::text::escape_controls;

/// A user's groups are stored with each of its durables and sessions.
pub const MAX_GROUPS: usize = 256;

/// Why a login has failed. The text is for the log, and not for the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Denied(String),
    /// The issuer or the directory could not be asked, so the client may try again.
    Unavailable(String),
}

impl Refusal {
    pub fn denied(cause: impl Display) -> Self {
        Self::Denied(escape_controls(&cause.to_string()))
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(escape_controls(&cause.to_string()))
    }
}

/// A user who has been vouched for.
#[derive(Clone, Debug)]
pub struct Vouched {
    pub user: Box<str>,
    pub external: Arc<ExternalUser>,
}

impl Vouched {
    /// A group that cannot be used refuses the login, since a deny record may depend on it.
    pub fn new(
        source: UserSource,
        user: &str,
        groups: Vec<String>,
        expiry: Millis,
    ) -> Result<Self, Refusal> {
        if groups.len() > MAX_GROUPS {
            return Err(Refusal::denied(format!("the user is in more than {MAX_GROUPS} groups")));
        }
        for name in groups.iter().map(String::as_str).chain([user]) {
            check_entity_name(name).map_err(Refusal::denied)?;
        }
        Ok(Self { user: user.into(), external: ExternalUser::new(source, groups, expiry) })
    }
}
