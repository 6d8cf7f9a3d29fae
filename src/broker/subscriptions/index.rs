//! Makes a subscription take effect: in the topic tree, and as interest that other routers hear of.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::subscription::Subscription;
use super::tree::{Owner, Target, TopicTree};
use crate::access::Rules;
use crate::broker::access::Authorizer;
use crate::broker::clocks::Clocks;
use crate::broker::events::{NetworkEvents, Wanted};
use crate::broker::queue::Limits;

/// A subscription is in the index for exactly as long as the part that owns it has it. The caller
/// holds that part's lock.
pub struct SubscriptionIndex {
    pub tree: Arc<TopicTree>,
    pub events: Arc<NetworkEvents>,
    pub authorizer: Arc<Authorizer>,
    pub clocks: Arc<Clocks>,
}

fn owner_in_tree(subscription: &Subscription) -> Owner {
    match &subscription.binding {
        Some(binding) => Owner::Binding(binding.name.clone()),
        None => Owner::Queue(subscription.queue.id()),
    }
}

fn wanted(subscription: &Subscription) -> Wanted {
    Wanted {
        is_durable: subscription.queue.is_stored(),
        is_only_shared: subscription.is_cluster_share,
    }
}

impl SubscriptionIndex {
    /// Adds a subscription. In the tree it takes the place of any with the same owner and pattern.
    pub fn insert(&self, mut subscription: Subscription) -> Arc<Subscription> {
        let rules = self.authorizer.rules();
        let is_announced = subscription.is_to_be_announced(&rules);
        subscription.is_cluster_share =
            self.clocks.is_member && is_announced && subscription.is_shared();
        let subscription = Arc::new(subscription);
        let Subscription { spec, queue, .. } = &*subscription;
        // The flag is set before the subscription is in the tree, because routes are computed from it.
        subscription.announced.store(is_announced, Ordering::Relaxed);
        subscription.register_trim(&rules);
        let target = Target::Local(subscription.clone());
        self.tree.insert(&spec.pattern, owner_in_tree(&subscription), target);
        // Other routers are told last, when their messages have somewhere to go.
        if is_announced {
            self.events.add_interest(&spec.pattern, wanted(&subscription));
        }
        if let Some(model) = subscription.model(&rules) {
            queue.set_limits(
                Limits::from_controllers(&queue.name(), &rules.config.queues).paced_as(model),
            );
        }
        self.note_change_of(&subscription);
        subscription
    }

    /// Has the other members told, if the subscription is one that the cluster shares.
    pub fn note_change_of(&self, subscription: &Subscription) {
        if subscription.is_cluster_share {
            self.events.note_cluster_state();
        }
    }

    pub fn remove(&self, subscription: &Subscription) {
        self.tree.remove(&subscription.spec.pattern, owner_in_tree(subscription));
        self.withdraw(subscription);
    }

    /// Removes `old` after its successor `new` has been inserted. In that order, no message falls
    /// between the two.
    pub fn remove_replaced(&self, old: &Subscription, new: &Subscription) {
        if (&old.spec.pattern, owner_in_tree(old)) == (&new.spec.pattern, owner_in_tree(new)) {
            self.withdraw(old);
        } else {
            self.remove(old);
        }
    }

    /// Brings a subscription's scope and trim limit into line with new rules.
    pub fn apply_rules(&self, subscription: &Subscription, rules: &Rules) {
        if subscription.is_to_be_announced(rules) {
            self.announce(subscription);
        } else {
            self.stop_announcing(subscription);
        }
        subscription.register_trim(rules);
    }

    fn withdraw(&self, subscription: &Subscription) {
        self.stop_announcing(subscription);
        subscription.unregister_trim();
        self.note_change_of(subscription);
    }

    fn announce(&self, subscription: &Subscription) {
        if !subscription.announced.swap(true, Ordering::Relaxed) {
            self.events.add_interest(&subscription.spec.pattern, wanted(subscription));
        }
    }

    fn stop_announcing(&self, subscription: &Subscription) {
        if subscription.announced.swap(false, Ordering::Relaxed) {
            self.events.remove_interest(&subscription.spec.pattern, wanted(subscription));
        }
    }
}
