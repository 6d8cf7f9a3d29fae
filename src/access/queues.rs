//! The decision for named queues: SwiftMQ's queue grants, and IBM's put, get and browse.

use super::action::{Action, Target};
use super::identity::Identity;
use super::rights::{ObjectType, Rights};
use super::rules::Rules;
use super::trace::DecisionTrace;
use crate::names::DEAD_LETTER_QUEUE;
use crate::text::excerpt;
use crate::topic::QueueAddress;

impl Rules {
    /// Decides if the target is a queue's address, and returns `None` otherwise. Anybody who may
    /// connect and knows a temporary queue's name may send to it.
    pub(super) fn decide_for_queue(
        &self,
        identity: &Identity,
        action: Action,
        target: Target<'_>,
        trace: &mut DecisionTrace,
    ) -> Option<bool> {
        let address = match target {
            Target::Topic(topic) => Some(topic.queue()?.seen_from(self.config.name.as_str())),
            Target::Pattern(pattern) => {
                pattern.root().filter(|root| QueueAddress::is_root(root)).map(|_| None)?
            }
        };
        let Some(address) = address.filter(|_| action == Action::Publish) else {
            trace.note("grant", || "a queue's address cannot be subscribed to".into());
            return Some(false);
        };
        let allowed = match address.is_temporary() {
            true => self.may_connect(identity, trace),
            false => self.allows_on_queue(identity, Rights::PUT, &address.to_string()),
        };
        trace.note("grant", || {
            format!(
                "it {} put on the queue {:?}",
                if allowed { "may" } else { "lacks" },
                excerpt(&address.to_string())
            )
        });
        Some(allowed)
    }

    /// Whether the user may connect and has `right`, which is put, get or browse, on the queue.
    pub fn allows_on_queue(&self, identity: &Identity, right: Rights, queue: &str) -> bool {
        self.may_connect(identity, &mut DecisionTrace::default())
            && self.grants_on_queue(identity, right, queue)
    }

    /// As [`Self::allows_on_queue`], but without checking that the user may connect.
    pub fn grants_on_queue(&self, identity: &Identity, right: Rights, queue: &str) -> bool {
        let (auth, subject) = (&self.config.auth, self.subject(identity));
        let with_router = format!("{queue}@{}", self.config.name);
        let groups = subject.groups.iter().filter_map(|group| auth.groups.get(group));
        let mut grants = groups
            .flat_map(|group| [queue, &with_router].map(|name| group.queues.get(name)))
            .flatten();
        let is_granted = grants.any(|grant| match right {
            Rights::PUT => grant.send,
            Rights::GET => grant.receive,
            _ => grant.browse,
        });
        let needs_no_grant =
            auth.password_check_only || subject.is_in_any(&auth.unrestricted_groups);
        let authorities = || self.rights_of(&subject, ObjectType::QUEUE, queue);
        !self.are_enforced()
            || (needs_no_grant && queue != DEAD_LETTER_QUEUE)
            || is_granted
            || authorities().has_any(right)
    }
}
