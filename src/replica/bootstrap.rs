//! Starts a group from one store: a new router's, a standalone router's, or the last that is left
//! of an earlier group. The other instances then join with empty stores.

use std::path::Path;
use std::sync::Arc;

use super::node::NodeSettings;
use super::{disk_work, log, snapshot};
use crate::proto::replica::{AppliedState, InstanceSlot, MemberState, Membership};
use crate::store::{
    Engine, Incarnation, Key, RocksEngine, RocksOptions, Space, StoreError, Write, first_writes,
};

/// Commits `writes` together with the new membership. The log starts after an entry that no other
/// instance has, so each of them needs a snapshot.
fn start_group(
    engine: &dyn Engine,
    mut writes: Vec<Write>,
    member: &MemberState,
    after: &AppliedState,
    membership: Membership,
) -> Result<(), StoreError> {
    let (index, term) = (after.index + 1, member.term.max(after.term) + 1);
    let member = MemberState {
        id: member.id,
        term,
        commit: index,
        base_index: index,
        base_term: term,
        ..MemberState::default()
    };
    writes.push(Write::record(
        Key::new(Space::Applied),
        &AppliedState { index, term, roster: Some(membership) },
    ));
    writes.push(Write::record(Key::new(Space::Member), &member));
    engine.write(writes)
}

/// Makes this instance the only voter of a new group, after [`super::Exit::Bootstrap`]. `random`
/// becomes the group's id and, for an empty store, the store's incarnation.
pub fn bootstrap(
    engine: &dyn Engine,
    settings: &NodeSettings,
    random: u64,
) -> Result<(), StoreError> {
    let member: MemberState = engine.record(&Key::new(Space::Member))?.unwrap_or_default();
    let slot = |slot: &InstanceSlot| InstanceSlot {
        voter: if slot.name == settings.name { member.id } else { 0 },
        ..slot.clone()
    };
    let membership = Membership {
        lineage: random,
        founding: true,
        seats: settings.configured.iter().map(slot).collect(),
        ..Membership::default()
    };
    let writes = if engine.is_empty()? {
        first_writes(&settings.router, Incarnation(random))
    } else {
        Vec::new()
    };
    start_group(engine, writes, &member, &AppliedState::default(), membership)
}

/// The store of an instance that is not running, whose group has lost its majority for good.
pub struct Survivor {
    engine: Arc<dyn Engine>,
    member: MemberState,
    applied: AppliedState,
    /// The term and the index of the last entry in the log. The survivor with the highest pair has
    /// the most data.
    pub last_term: u64,
    pub last_index: u64,
}

impl Survivor {
    /// Returns `None` if the folder has no store of an instance's.
    pub fn open(folder: &Path, router: &str) -> Result<Option<Self>, StoreError> {
        let options = RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: true };
        if !folder.exists() {
            return Ok(None);
        }
        Self::from_engine(Arc::new(RocksEngine::open(folder, options)?), router)
    }

    /// Returns `None` if the store has never been an instance's.
    pub fn from_engine(engine: Arc<dyn Engine>, router: &str) -> Result<Option<Self>, StoreError> {
        let Some(member) = engine.record(&Key::new(Space::Member))? else { return Ok(None) };
        let member = snapshot::install(&*engine, member)?;
        engine.incarnation(router)?;
        let applied: AppliedState = engine.record(&Key::new(Space::Applied))?.unwrap_or_default();
        let (mut last_term, mut last_index) = (applied.term, applied.index);
        while let Some(entry) = log::read(&*engine, last_index + 1..u64::MAX, 1 << 20)?.pop() {
            (last_term, last_index) = (entry.term, entry.index);
        }
        Ok(Some(Self { engine, member, applied, last_term, last_index }))
    }

    /// The name of the store's instance, unless the group had removed it.
    pub fn name(&self) -> Option<&str> {
        Some(&self.applied.roster.as_ref()?.slot_of(self.member.id)?.name)
    }

    /// Applies the whole log, since any entry may have been acknowledged. The store is then the
    /// only member of its group or, with `alone`, a standalone router's.
    pub fn recover(mut self, alone: bool) -> Result<(), StoreError> {
        let engine = &*self.engine;
        let membership = self.applied.roster.clone().unwrap_or_default();
        let slot = membership.slot_of(self.member.id).map(|slot| InstanceSlot {
            voter: self.member.id,
            learner: 0,
            leaving: false,
            ..slot.clone()
        });

        while let entries @ [_, ..] =
            &log::read(engine, self.applied.index + 1..u64::MAX, 1 << 20)?[..]
        {
            for entry in entries {
                (self.applied.index, self.applied.term) = (entry.index, entry.term);
                engine.write_unsynced(disk_work::entry_writes(engine, entry, &self.applied)?)?;
            }
        }
        let log = (self.member.base_index + 1..=self.last_index)
            .map(|index| Write::new(log::entry_key(index), None));
        match slot.filter(|_| !alone) {
            Some(slot) => {
                let membership = Membership {
                    epoch: membership.epoch + 1,
                    founding: false,
                    seats: vec![slot],
                    ..membership
                };
                start_group(engine, log.collect(), &self.member, &self.applied, membership)
            }
            None => engine.write(
                log.chain(
                    [Space::Applied, Space::Member].map(|space| Write::new(Key::new(space), None)),
                )
                .collect(),
            ),
        }?;
        engine.clear(Space::Staged)?;
        engine.close()
    }
}
