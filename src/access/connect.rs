//! Whether a user may be connected at all. Every decision on a topic or a queue starts with this.

use super::identity::{Identity, UserSource};
use super::profile::Profile;
use super::rights::{ObjectType, Rights};
use super::rules::Rules;
use super::trace::DecisionTrace;
use crate::config::ANONYMOUS;
use crate::text::excerpt;

/// Whether the client's address must be in its user's host access list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HostCheck {
    Required,
    Skipped,
}

impl Rules {
    /// Whether the user still exists, connects from an address in its host access list, and has the
    /// `connect` authority if the router requires it.
    pub fn may_connect(&self, identity: &Identity, trace: &mut DecisionTrace) -> bool {
        self.check_user(identity, HostCheck::Required, trace)
    }

    pub(super) fn check_user(
        &self,
        identity: &Identity,
        host_check: HostCheck,
        trace: &mut DecisionTrace,
    ) -> bool {
        if !self.are_enforced() {
            return true;
        }
        let (auth, subject) = (&self.config.auth, self.subject(identity));
        let (user, name) = (auth.users.get(subject.user), excerpt(subject.user));
        let lacks_authority = || {
            let profile = Profile::of_router();
            let rights = self.rights_of(&subject, ObjectType::ROUTER, profile.as_str());
            !rights.has_any(Rights::CONNECT)
        };
        let source = identity.external.as_ref().map(|user| user.source);
        let obstacle = match user {
            _ if subject.user == ANONYMOUS && !auth.allow_anonymous => "allow-anonymous is false",
            _ if source == Some(UserSource::Token) && auth.token_issuers.is_empty() => {
                "tokens are no longer taken"
            }
            _ if source == Some(UserSource::Ldap) && auth.ldap.is_none() => {
                "LDAP is no longer used"
            }
            None if subject.user != ANONYMOUS && source.is_none() => "there is no such user",
            Some(user)
                if host_check == HostCheck::Required && !user.hosts.admits(identity.address) =>
            {
                "the address is not in its host access list"
            }
            _ if auth.connect_authority_required && lacks_authority() => {
                "it lacks the authority connect on the router"
            }
            _ => {
                trace.note("user", || format!("{name:?} is in the groups {:?}", subject.groups));
                return true;
            }
        };
        trace.note("user", || format!("{name:?} cannot connect: {obstacle}"));
        false
    }
}
