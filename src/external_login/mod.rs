//! Logs in the users who are not in the router's file: by a token, or through an LDAP directory.
//!
//! Only the login that waits for an issuer or a directory is held up by it.
//!
//! | Module | Job |
//! |---|---|
//! | `tokens` | Checks a JSON Web Token, and reads its claims |
//! | `key_cache` | Keeps an issuer's keys, and fetches them again as they rotate |
//! | `ldap` | Searches and binds, and remembers the logins that have succeeded |
//! | `ldap_session` | One connection to the directory |
//! | `verdict` | What either of them answers |

mod key_cache;
mod ldap;
mod ldap_session;
mod tokens;
mod verdict;

pub use verdict::{Refusal, Vouched};

use crate::config::{ANONYMOUS, AuthSettings};
use ldap::Directory;
use tokens::Tokens;

/// The issuers and the directory of one configuration, with what is remembered of them.
pub struct ExternalLogins {
    tokens: Option<Tokens>,
    directory: Option<Directory>,
}

impl ExternalLogins {
    pub fn new(auth: &AuthSettings) -> Self {
        Self {
            tokens: (!auth.token_issuers.is_empty()).then(|| Tokens::new(&auth.token_issuers)),
            directory: auth.ldap.clone().map(Directory::new),
        }
    }

    /// `user` is the name that the client gave, which a token overrules. It returns `None` if this
    /// login is for neither an issuer nor the directory. A token is never sent to the directory.
    pub async fn log_in(&self, user: &str, password: &[u8]) -> Option<Result<Vouched, Refusal>> {
        let is_token =
            tokens::looks_like_one(password) || (user.is_empty() && !password.is_empty());
        match (&self.tokens, &self.directory) {
            (Some(tokens), _) if is_token => Some(tokens.check(password).await),
            (_, Some(directory)) if !is_token && !user.is_empty() && user != ANONYMOUS => {
                Some(directory.log_in(user, password).await)
            }
            _ => None,
        }
    }
}
