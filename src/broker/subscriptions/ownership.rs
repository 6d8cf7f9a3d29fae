//! Which user a durable or a session belongs to, and who else may open it.

use std::sync::Arc;

use super::tree::TopicTree;
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::access::Authorizer;
use crate::broker::queue::Queue;
use crate::text::excerpt;
use crate::topic::Pattern;

/// How a client that may open a queue stands to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The queue is its user's, or was made while the router had no users. It becomes the owner.
    Owner,
    /// The client may use the queue, and the owner stays.
    Guest,
}

/// Decides whether `who` may open a queue that exists. For a queue that is not its user's, it needs
/// the right to `action` on each of the queue's `patterns`.
pub fn check_ownership<'a>(
    authorizer: &Authorizer,
    queue: &Queue,
    who: &Identity,
    action: Action,
    mut patterns: impl ExactSizeIterator<Item = &'a Pattern>,
) -> Result<Ownership, Refused> {
    let (rules, owner) = (authorizer.rules(), queue.owner());
    let predates_users = !owner.authenticated && owner.listener.is_some();
    let ownership = if predates_users { Ownership::Owner } else { Ownership::Guest };
    if owner.authenticated && who.authenticated && owner.user == who.user {
        return Ok(Ownership::Owner);
    } else if !rules.are_enforced() || rules.is_administrator(who) {
        return Ok(if who.authenticated { Ownership::Guest } else { ownership });
    }
    // An administrator makes a stored subscription for other users to read.
    let is_for_others = rules.is_administrator(&owner) && queue.is_stored() && patterns.len() > 0;
    if owner.authenticated && !is_for_others {
        authorizer.log_refusal(|| {
            let (name, user) = (queue.name(), excerpt(&owner.user));
            format!(
                "{}: {who} asked for {:?}, which belongs to the user {user:?}",
                Refused::NotAuthorized,
                excerpt(&name)
            )
        });
        return Err(Refused::NotAuthorized);
    }
    patterns.try_for_each(|pattern| authorizer.authorize(who, action, Target::Pattern(pattern)))?;
    Ok(ownership)
}

/// Makes `who` the queue's owner. Returns whether that is a change, which the caller has to store.
pub fn transfer_ownership(tree: &TopicTree, queue: &Queue, who: &Arc<Identity>) -> bool {
    let is_new = queue.owner() != *who;
    if is_new {
        queue.set_owner(who.clone());
        // Cached routes depend on what the owner may read.
        tree.invalidate();
    }
    is_new
}
