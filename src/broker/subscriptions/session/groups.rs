//! MQTT's shared subscriptions, `$share/GROUP/FILTER`. Other protocols' consumers can join them too.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Sessions;
use super::filter::FilterKey;
use super::state::{Group, Groups};
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::access::{DeliveryCheck, RequiredRight};
use crate::broker::queue::{Closed, Consumer, Queue, QueueKind};
use crate::broker::subscriptions::share::LocalShare;
use crate::broker::subscriptions::subscription::{FilterOptions, Subscription, SubscriptionSpec};
use crate::names::ClientId;
use crate::proto::link::share::Kind;
use crate::topic::Pattern;

impl Sessions {
    /// Adds a consumer that has no session. It must end in [`Self::leave_group`].
    pub(in crate::broker) fn join_group_alone(
        &self,
        who: Arc<Identity>,
        group: Arc<str>,
        pattern: Pattern,
    ) -> Result<Consumer, Refused> {
        let subscribe = Action::Subscribe { durable: false };
        self.index.authorizer.authorize(&who, subscribe, Target::Pattern(&pattern))?;
        let key = (Some(group), pattern.clone());
        let queue = self.enter_group(&mut self.lock().groups, &key, who.clone(), 1);
        let right = RequiredRight::Subscription(subscribe, pattern);
        Ok(queue.attach().with_check(DeliveryCheck::new(who, right)))
    }

    pub(in crate::broker) fn leave_group(&self, consumer: &Consumer, client: &ClientId) {
        consumer.leave();
        if let QueueKind::Shared { group, pattern } = consumer.queue().kind() {
            self.exit_group(
                &mut self.lock().groups,
                &(Some(group.clone()), pattern.clone()),
                client,
            );
        }
    }

    fn group_or_new<'a>(&self, groups: &'a mut Groups, key: &FilterKey) -> &'a mut Group {
        groups.entry(key.clone()).or_insert_with(|| {
            let (group, pattern) = (key.0.clone().unwrap_or_default(), key.1.clone());
            self.start_group(self.queues.create(QueueKind::Shared { group, pattern }, None), &key.1)
        })
    }

    /// Makes `owner` an owner of the group's queue, and counts that many more members.
    pub(super) fn enter_group(
        &self,
        groups: &mut Groups,
        key: &FilterKey,
        owner: Arc<Identity>,
        new_members: usize,
    ) -> Arc<Queue> {
        let group = self.group_or_new(groups, key);
        if group.members.is_empty() {
            self.index.note_change_of(&group.subscription);
        }
        *group.members.entry(owner.client.clone()).or_default() += new_members;
        group.subscription.queue.set_owner(owner);
        self.index.tree.invalidate_matching(&key.1);
        group.subscription.queue.clone()
    }

    pub(super) fn exit_group(&self, groups: &mut Groups, key: &FilterKey, client: &ClientId) {
        let Some(group) = groups.get_mut(key) else { return };
        let Some(count) = group.members.get_mut(client) else { return };
        *count -= 1;
        if *count == 0 {
            group.members.remove(client);
            group.subscription.queue.remove_owner(client);
            self.index.tree.invalidate_matching(&key.1);
        }
        if group.members.is_empty() && group.is_used_elsewhere {
            self.index.note_change_of(&group.subscription);
        } else if group.members.is_empty() {
            self.end_group(group);
            groups.remove(key);
        }
    }

    pub(super) fn start_group(&self, queue: Arc<Queue>, pattern: &Pattern) -> Group {
        let spec = SubscriptionSpec { pattern: pattern.clone(), selector: None, no_local: false };
        let options = FilterOptions { qos: 1, ..FilterOptions::default() };
        let subscription = self.index.insert(Subscription::new(spec, queue).with_options(options));
        Group { subscription, members: Default::default(), is_used_elsewhere: false }
    }

    fn end_group(&self, group: &Group) {
        self.index.remove(&group.subscription);
        self.queues.delete(&group.subscription.queue, Closed::Deleted);
    }

    pub(super) fn end_unused_groups(&self, groups: &mut Groups) {
        let unused =
            groups.extract_if(.., |_, group| group.members.is_empty() && !group.is_used_elsewhere);
        unused.for_each(|(_, group)| self.end_group(&group));
    }

    pub(in crate::broker::subscriptions) fn shares(&self) -> Vec<LocalShare> {
        let state = self.lock();
        let shares = state.groups.iter().filter_map(|((name, _), group)| {
            let name = ("", name.as_deref()?);
            LocalShare::new(Kind::Mqtt, name, &group.subscription, group.members.is_empty())
        });
        shares.collect()
    }

    /// Keeps these groups of other members, and ends any other that has no member here.
    pub(in crate::broker::subscriptions) fn replicate(&self, keys: BTreeSet<FilterKey>) {
        let groups = &mut self.lock().groups;
        keys.iter().for_each(|key| _ = self.group_or_new(groups, key));
        groups.iter_mut().for_each(|(key, group)| group.is_used_elsewhere = keys.contains(key));
        self.end_unused_groups(groups);
    }
}
