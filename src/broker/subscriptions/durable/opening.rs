//! What clients do with durables: open, resume, replace and unsubscribe.

use std::sync::Arc;

use super::Durables;
use super::sharing::{check_replacement, check_sharing};
use super::state::describe;
use crate::access::{Action, Identity, Target};
use crate::broker::access::{DeliveryCheck, RequiredRight};
use crate::broker::error::BrokerError;
use crate::broker::lineage::Opening;
use crate::broker::queue::{Closed, Consumer, Queue, ReadMode};
use crate::broker::subscriptions::ownership::{Ownership, check_ownership, transfer_ownership};
use crate::broker::subscriptions::subscription::{Subscription, SubscriptionSpec};
use crate::broker::subscriptions::usage::Sharing;
use crate::names::DurableName;
use crate::store::Ticket;
use crate::topic::Reach;

/// Whether a client that asks for `asked` means the durable that has `stored`. A durable that was
/// defined with a slashed topic is also meant by the same levels with dots. The same text means
/// the same durable whether or not the listener matches topics exactly.
pub(super) fn is_same_subscription(stored: &SubscriptionSpec, asked: &SubscriptionSpec) -> bool {
    let has_same_levels = || {
        let (stored, asked) = (stored.pattern.as_filter(), asked.pattern.as_filter());
        stored == asked || stored.strip_suffix("/#") == Some(&asked)
    };
    (&stored.selector, stored.no_local) == (&asked.selector, asked.no_local)
        && (stored.pattern == asked.pattern
            || stored.pattern.has_same_text_as(&asked.pattern)
            || asked.pattern.has_same_text_as(&stored.pattern)
            || (stored.pattern.reach() != Reach::Related && has_same_levels()))
}

impl Durables {
    /// Opens one of a client's durables.
    ///
    /// If there is none, or one with another `spec`, this starts an empty one. With no `spec` it
    /// only resumes, and then the durable may be shared or unshared. An exclusive consumer takes
    /// the durable over from any others. `opening` is set in a cluster.
    pub(in crate::broker) fn open(
        &self,
        who: &Identity,
        asked: &DurableName,
        mut spec: Option<SubscriptionSpec>,
        sharing: Sharing,
        opening: Option<Opening>,
    ) -> Result<Consumer, BrokerError> {
        let mut state = self.lock();
        let (name, existing) = state.find_for_client(asked, &*self.routers)?;
        // Policies see the client id that the durable has, as they do while its client is away.
        let who = Arc::new(Identity { client: name.client().clone(), ..who.clone() });
        let mut usage = existing.as_ref().map(|old| old.usage.clone()).unwrap_or_default();
        usage.note_client(&name, asked.client());
        // A client can neither replace nor delete a declared durable, so it must not fix its kind.
        let fixes_sharing = spec.is_some() && !state.declared.contains_key(&name);
        if fixes_sharing {
            usage.sharing = Some(sharing);
        }
        let is_new = |spec: &SubscriptionSpec| {
            existing.as_ref().is_none_or(|old| !is_same_subscription(&old.spec, spec))
        };
        // A shared durable's time is that of its definition, which its replicas follow.
        let keeps_time =
            usage.sharing == Some(Sharing::Shared) && !spec.as_ref().is_some_and(is_new);
        if let Some(opening) = opening.filter(|_| !keeps_time) {
            usage.opening = Some(usage.opening().followed_by(opening).into());
        }
        usage.is_replica = false;
        let (queue, pattern) = if let Some(spec) = spec.take_if(|spec| is_new(spec)) {
            let (subscribe, pattern) = (Action::Subscribe { durable: true }, spec.pattern.clone());
            self.index.authorizer.authorize(&who, subscribe, Target::Pattern(&pattern))?;
            if let Some(old) = &existing {
                self.authorize(old, &who, Action::Remove)?;
                state.refuse_if_declared_otherwise(&name, Some(&spec))?;
                check_replacement(&name, old, sharing)?;
                if sharing == Sharing::Shared && old.queue.has_consumers() {
                    return Err(BrokerError::has_other_consumers(&name));
                }
                // The deletion enters the journal first, so a crash never leaves two of one name.
                self.queues.delete(&old.queue, Closed::TakenOver);
            }
            let queue = self.add(&mut state, name, who.clone(), spec, usage);
            existing.and_then(|old| state.remove(&self.index, old.queue.id()));
            (queue, pattern)
        } else {
            let durable = existing.ok_or_else(|| BrokerError::NotFound(describe(&name)))?;
            let ownership = self.authorize(&durable, &who, Action::Resume)?;
            if fixes_sharing {
                check_sharing(&name, &durable, sharing)?;
            }
            let has_new_owner = ownership == Ownership::Owner
                && transfer_ownership(&self.index.tree, &durable.queue, &who);
            let spec = spec
                .filter(|asked| fixes_sharing && self.is_narrowed_by(&durable, asked, &who))
                .unwrap_or_else(|| durable.spec.clone());
            let pattern = spec.pattern.clone();
            if has_new_owner || usage != durable.usage || spec != durable.spec {
                self.redefine(&mut state, &durable, spec, usage);
            }
            (durable.queue.clone(), pattern)
        };
        let consumer = match sharing {
            Sharing::Shared => queue.join(None, ReadMode::Consume)?,
            Sharing::Exclusive => queue.take_over()?,
        };
        let right = RequiredRight::Subscription(Action::Resume, pattern);
        Ok(consumer.with_check(DeliveryCheck::new(who, right)))
    }

    /// Whether a durable is from now on to get only the exact topic that its client has asked for.
    /// It keeps its messages. One with a `%` stays as it is, since it would get nothing more.
    fn is_narrowed_by(
        &self,
        durable: &Subscription,
        asked: &SubscriptionSpec,
        who: &Identity,
    ) -> bool {
        if !durable.spec.pattern.has_same_text_as(&asked.pattern) {
            return false;
        }
        let (rules, name) = (self.index.authorizer.rules(), durable.queue.name());
        let narrows = durable.prefix == asked.pattern.only_topic()
            && rules.allows(who, Action::Resume, Target::Pattern(&asked.pattern));
        if narrows {
            tracing::info!(durable = ?name, "the durable keeps its messages, and now matches its topic exactly");
        } else {
            tracing::warn!(durable = ?name, "the durable keeps its pattern, although its listener matches topics exactly");
        }
        narrows
    }

    /// Even the owner of a durable needs the right to `action` on its pattern.
    pub(super) fn authorize(
        &self,
        durable: &Subscription,
        who: &Identity,
        action: Action,
    ) -> Result<Ownership, BrokerError> {
        let (authorizer, pattern) = (&self.index.authorizer, &durable.spec.pattern);
        authorizer.authorize(who, action, Target::Pattern(pattern))?;
        Ok(check_ownership(authorizer, &durable.queue, who, action, [pattern].into_iter())?)
    }

    /// Deletes one of a client's durables with its messages, unless `check` refuses its queue.
    pub(in crate::broker) fn unsubscribe(
        &self,
        who: &Identity,
        asked: &DurableName,
        check: impl FnOnce(&Queue) -> Result<(), BrokerError>,
    ) -> Result<Ticket, BrokerError> {
        let mut state = self.lock();
        let (name, durable) = state.find_for_client(asked, &*self.routers)?;
        let durable = durable.ok_or_else(|| BrokerError::NotFound(describe(&name)))?;
        let who = Identity { client: name.client().clone(), ..who.clone() };
        self.authorize(&durable, &who, Action::Remove)?;
        check(&durable.queue)?;
        state.refuse_if_declared_otherwise(&name, None)?;
        Ok(self.remove_everywhere(&mut state, name, &durable))
    }
}
