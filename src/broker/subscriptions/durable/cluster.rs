//! Durables in a cluster: an unshared one moves to its client's member, and a shared one has a
//! queue on every member. `subscriptions/cluster.rs` says what each call is for.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::opening::is_same_subscription;
use super::state::State;
use super::{Durables, record};
use crate::access::{Action, Identity, Refused};
use crate::broker::lineage::{Coverage, Coverages, Opening};
use crate::broker::queue::{Closed, DurableRecord, Inheritance, QueueKind};
use crate::broker::subscriptions::moving::{Adopted, Departed, Residence, Resumable, inherited};
use crate::broker::subscriptions::share::{LocalShare, RemoteShare};
use crate::broker::subscriptions::subscription::Subscription;
use crate::broker::subscriptions::usage::Usage;
use crate::names::DurableName;
use crate::proto::link::share::Kind;
use crate::store::QueueId;

fn name_of(durable: &Subscription) -> Option<&DurableName> {
    if let QueueKind::Durable(name) = durable.queue.kind() { Some(name) } else { None }
}

impl State {
    /// Unlike `get`, it never gives another client's durable whose queue has the same name.
    fn get_exactly(&self, name: &DurableName) -> Option<Arc<Subscription>> {
        self.get(name).filter(|durable| name_of(durable) == Some(name))
    }

    fn can_move(&self, durable: &Subscription) -> bool {
        !durable.is_shared()
            && name_of(durable).is_some_and(|name| !self.declared.contains_key(name))
    }
}

impl Durables {
    /// The name that the durable has or would have here. Its client may have added a router's name.
    pub(in crate::broker) fn resolve(&self, asked: &DurableName) -> DurableName {
        self.lock().find_for_client(asked, &*self.routers).map_or(asked.clone(), |(name, _)| name)
    }

    pub(in crate::broker::subscriptions) fn residence(&self, name: &DurableName) -> Residence {
        let state = self.lock();
        match state.get_exactly(name) {
            None => Residence::Absent,
            Some(durable) if !state.can_move(&durable) => Residence::Fixed,
            Some(durable) => Residence::Movable {
                opening: durable.usage.opening(),
                owner: durable.queue.owner(),
            },
        }
    }

    pub(in crate::broker::subscriptions) fn has_consumers(&self, name: &DurableName) -> bool {
        self.lock().get_exactly(name).is_some_and(|durable| durable.queue.has_own_consumers())
    }

    pub(in crate::broker::subscriptions) fn movable_after(
        &self,
        last: Option<&DurableName>,
        count: usize,
    ) -> Vec<Resumable> {
        let state = self.lock();
        let movable = state.after(last).filter(|durable| state.can_move(durable));
        let names = movable.filter_map(|durable| name_of(durable).cloned());
        names.map(Resumable::Durable).take(count).collect()
    }

    pub(in crate::broker::subscriptions) fn vacate(
        &self,
        name: &DurableName,
        claimant: Option<&Identity>,
        action: Action,
    ) -> Result<(), Refused> {
        let mut state = self.lock();
        let Some(durable) = state.get_exactly(name) else { return Ok(()) };
        if let Some(who) = claimant {
            self.authorize(&durable, who, action).map_err(|_| Refused::NotAuthorized)?;
        }
        if action == Action::Remove {
            self.remove(&mut state, durable.queue.id(), Closed::Deleted);
        }
        Ok(())
    }

    pub(in crate::broker::subscriptions) fn release(
        &self,
        name: &DurableName,
    ) -> Option<(Departed, Bytes)> {
        let mut state = self.lock();
        let durable = state.get_exactly(name).filter(|durable| state.can_move(durable))?;
        let snapshot = record::encode(name, &durable).encode_to_vec().into();
        state.free_name(name);
        durable.queue.mark_as_moved();
        let opening = Opening { has_moved: true, ..durable.usage.opening() };
        let usage = Usage { opening: Some(opening.into()), ..durable.usage.clone() };
        self.redefine(&mut state, &durable, durable.spec.clone(), usage);
        Some((Departed::new(&durable.queue, [&durable].into_iter()), snapshot))
    }

    pub(in crate::broker::subscriptions) fn adopt(
        &self,
        name: &DurableName,
        snapshot: &[u8],
    ) -> Option<Adopted> {
        let record = DurableRecord::decode(snapshot).ok()?;
        let owner = record.owner.clone().of_client(name.client());
        let (spec, earlier) = record::read(record)?;
        let state = &mut *self.lock();
        let existing = state.get(name);
        if existing.as_ref().is_some_and(|own| {
            name_of(own) != Some(name)
                || own.is_shared()
                || !is_same_subscription(&own.spec, &spec)
                || own.usage.opening().clean_time > earlier.opening().time
        }) {
            return None;
        }
        let (queue, spec, mut usage) = match &existing {
            Some(own) => (own.queue.clone(), own.spec.clone(), own.usage.clone()),
            None => {
                let queue =
                    self.queues.create_undefined(QueueKind::Durable(name.clone()), Some(owner));
                (queue, spec, Usage { coverage: None, ..earlier.clone() })
            }
        };
        let own =
            existing.as_ref().map(|own| own.usage.coverage.as_deref().cloned().unwrap_or_default());
        let with_pattern = |coverage: Option<&Coverage>| {
            Coverages(Vec::from_iter(
                coverage.map(|coverage| (spec.pattern.clone(), coverage.clone())),
            ))
        };
        let (covered, covered_earlier) =
            (with_pattern(own.as_ref()), with_pattern(earlier.coverage.as_deref()));
        let opening = usage.opening().merged_with(Opening { is_gated: true, ..earlier.opening() });
        queue.set_inheritance(Inheritance::Arriving);
        self.index.clocks.advance(|clock| {
            let new = Coverage::starting(self.index.clocks.me, clock.unwrap_or_default(), true);
            usage.coverage = Some(inherited(own.as_ref(), &new, earlier.coverage.as_deref()));
            usage.opening = Some(opening.into());
            self.insert(state, Subscription::new(spec, queue.clone()).with_usage(usage));
            Some(Adopted { queue, clock: new.gate, covered, earlier: covered_earlier })
        })
    }

    pub(in crate::broker::subscriptions) fn departed(&self, queue: QueueId) -> Option<Departed> {
        let state = self.lock();
        let durable = state.of_queue(queue).filter(|durable| durable.queue.has_moved())?;
        Some(Departed::new(&durable.queue, [durable].into_iter()))
    }

    pub(in crate::broker::subscriptions) fn end_departed(&self, queue: QueueId) {
        self.remove(&mut self.lock(), queue, Closed::Deleted);
    }

    pub(in crate::broker::subscriptions) fn shares(&self) -> Vec<LocalShare> {
        let state = self.lock();
        let shared = state.after(None).filter(|durable| durable.is_cluster_share);
        let shares = shared.filter_map(|durable| {
            let name = name_of(durable).map(|name| (name.client().as_str(), name.name()))?;
            LocalShare::new(Kind::Durable, name, durable, durable.usage.is_replica)
        });
        shares.collect()
    }

    pub(in crate::broker::subscriptions) fn replicate(&self, shares: Vec<(RemoteShare, bool)>) {
        let state = &mut *self.lock();
        let mut used = BTreeSet::new();
        for (share, is_leaving) in shares {
            let usage = Usage { is_replica: !is_leaving, ..share.usage() };
            match state.get(&share.name) {
                Some(own) if !own.is_shared() || name_of(&own) != Some(&share.name) => {}
                Some(own) if own.spec == share.spec => {
                    let opening = own.usage.opening().merged_with(usage.opening());
                    let is_replica = own.usage.is_replica && usage.is_replica;
                    let usage =
                        Usage { opening: Some(opening.into()), is_replica, ..own.usage.clone() };
                    if usage != own.usage {
                        self.redefine(state, &own, share.spec, usage);
                    }
                }
                Some(own) if own.usage.opening().time >= share.time => {}
                outdated => {
                    outdated.map(|own| self.remove(state, own.queue.id(), Closed::TakenOver));
                    self.add(state, share.name.clone(), share.owner, share.spec, usage);
                }
            }
            used.insert(share.name);
        }
        let replicas = state.after(None).filter(|durable| durable.usage.is_replica);
        let unused =
            replicas.filter(|durable| name_of(durable).is_some_and(|name| !used.contains(name)));
        for queue in Vec::from_iter(unused.map(|durable| durable.queue.id())) {
            self.remove(state, queue, Closed::Deleted);
        }
    }

    /// The cluster's shared durables that have been deleted here since the last call.
    pub(in crate::broker) fn take_deleted_shares(&self) -> Vec<DurableName> {
        std::mem::take(&mut self.lock().deleted_shares)
    }

    /// Deletes a shared durable that another member has deleted at `time`, unless it is a newer one.
    pub(in crate::broker) fn delete_share(&self, name: &DurableName, time: u64) {
        let mut state = self.lock();
        let share = state.get_exactly(name).filter(|durable| durable.is_cluster_share);
        if let Some(share) = share.filter(|share| share.usage.opening().time < time) {
            self.remove(&mut state, share.queue.id(), Closed::Deleted);
        }
    }
}
