//! Keeps shared and unshared durables from taking each other's names.

use super::state::describe;
use crate::broker::error::BrokerError;
use crate::broker::subscriptions::subscription::Subscription;
use crate::broker::subscriptions::usage::Sharing;
use crate::names::DurableName;

/// JMS does not let a shared and an unshared durable have one name.
pub fn check_sharing(
    name: &DurableName,
    durable: &Subscription,
    asked: Sharing,
) -> Result<(), BrokerError> {
    match (known_sharing(name, durable), asked) {
        (Some(Sharing::Exclusive), Sharing::Shared) => Err(taken(name, "is not shared")),
        (Some(Sharing::Shared), Sharing::Exclusive) => Err(taken(name, "is shared")),
        _ => Ok(()),
    }
}

/// For a client that asks for another topic, selector or noLocal, which deletes the backlog.
pub fn check_replacement(
    name: &DurableName,
    durable: &Subscription,
    asked: Sharing,
) -> Result<(), BrokerError> {
    // Most durables are unshared, so where nothing is known the backlog is taken to be of one.
    if asked == Sharing::Shared
        && known_sharing(name, durable).is_none()
        && durable.queue.stats().depth() > 0
    {
        return Err(taken(name, "holds messages, and is not known to be shared"));
    }
    check_sharing(name, durable, asked)
}

fn known_sharing(name: &DurableName, durable: &Subscription) -> Option<Sharing> {
    durable.usage.sharing.or(name.is_global().then_some(Sharing::Shared))
}

fn taken(name: &DurableName, problem: &str) -> BrokerError {
    BrokerError::InUse(format!(
        "the {} {problem}; use another name, or unsubscribe first",
        describe(name)
    ))
}
