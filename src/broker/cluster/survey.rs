//! Goes through all of this router's sessions and durables, in bounded steps: to claim them from a
//! member that it meets for the first time, or to hand them over while it drains.

use std::collections::{BTreeMap, BTreeSet};

use super::claims::Claims;
use super::context::{Context, Task};
use super::messages::{Claim, Content};
use crate::broker::lineage::ClusterRecord;
use crate::broker::subscriptions::{Residence, Resumable};
use crate::names::{RouterName, rendezvous_rank, stable_hash};
use crate::store::{Key, Store, StoreError};

const STEP_NAMES: usize = 256;

fn key(member: &RouterName) -> Key {
    ClusterRecord::Introduction.key().text(member.as_str())
}

#[derive(Default)]
pub struct Survey {
    /// The members that have been sent a claim for everything. The others have missed some claims.
    introduced: BTreeSet<RouterName>,
    /// For each introduction that is under way, the last name that was claimed.
    introducing: BTreeMap<RouterName, Option<Resumable>>,
    last_handed_over: Option<Resumable>,
}

impl Survey {
    pub fn recover(store: &Store) -> Result<Self, StoreError> {
        let records = store
            .records::<String>(ClusterRecord::Introduction.key().prefix_range(), usize::MAX)?;
        let introduced = records.into_iter().filter_map(|(_, name)| RouterName::new(&name).ok());
        Ok(Self { introduced: introduced.collect(), ..Self::default() })
    }

    pub fn forget(&mut self, router: &RouterName, context: &Context) {
        self.introducing.remove(router);
        if self.introduced.remove(router) {
            context.delete(key(router));
        }
    }

    pub fn step(&mut self, claims: &mut Claims, context: &mut Context) {
        let new = context.peers.members().find(|(name, _)| !self.introduced.contains(name));
        if let Some(member) = new.map(|(name, _)| name.clone()) {
            self.introduce(member, context);
            context.signals.raise(Task::Survey);
        } else if context.is_draining && !context.gate.is_closed() && claims.count() < STEP_NAMES {
            self.hand_over(claims, context);
        }
    }

    fn introduce(&mut self, member: RouterName, context: &mut Context) {
        let last = self.introducing.remove(&member).flatten();
        let mut names = context.subscriptions().movable(last.as_ref(), STEP_NAMES);
        for name in &names {
            if let Residence::Movable { opening, owner } = context.subscriptions().residence(name) {
                context.send(
                    &member,
                    Content::Claim(Claim::of_existing(name, opening, (&*owner).into())),
                );
            }
        }
        if names.is_empty() {
            context.put(key(&member), &member.to_string());
            self.introduced.insert(member);
        } else {
            self.introducing.insert(member, names.pop());
        }
    }

    fn hand_over(&mut self, claims: &mut Claims, context: &Context) {
        let names = context.subscriptions().movable(self.last_handed_over.as_ref(), STEP_NAMES);
        self.last_handed_over = names.last().cloned();
        for name in names {
            let client = stable_hash(name.client().as_str().as_bytes());
            let members = context.peers.serving_members();
            if let Some(member) =
                members.max_by_key(|member| rendezvous_rank(client, member.id().0))
            {
                claims.hand_over(name, member.clone(), context);
            }
        }
    }
}
