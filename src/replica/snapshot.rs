//! A snapshot is a whole store as a stream of chunks, which needs bounded memory at both ends.
//!
//! The receiver stages the chunks beside its own data. That data stays intact, so the member can
//! vote, until every chunk has come and the digest is right. Installing then goes in phases that a
//! restart can resume.

use bytes::Bytes;
use prost::Message;
use ring::digest::{Context, SHA256};

use crate::proto::replica::{
    AppliedState, InstallPhase, MemberState, SnapshotChunk, SnapshotRecord,
};
use crate::store::{Engine, Key, Space, StoreError, Write};

const CHUNK_BYTES: usize = 1 << 20;
const RECORD_OVERHEAD_BYTES: usize = 32;

fn digest(context: &mut Context, SnapshotRecord { key, value }: &SnapshotRecord) {
    [key, value].into_iter().for_each(|part| {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    });
}

/// Gives `send` each chunk of a snapshot, until it returns `false`. The first records are added to
/// `first`.
pub fn export(
    engine: &dyn Engine,
    first: SnapshotChunk,
    mut send: impl FnMut(SnapshotChunk) -> bool,
) -> Result<(), StoreError> {
    let (mut chunk, mut bytes, mut context, mut is_wanted) =
        (first, 0, Context::new(&SHA256), true);
    engine.export(&mut |key, value| {
        let record = SnapshotRecord { key: Bytes::copy_from_slice(key.as_bytes()), value };
        digest(&mut context, &record);
        bytes += record.key.len() + record.value.len() + RECORD_OVERHEAD_BYTES;
        chunk.records.push(record);
        if bytes >= CHUNK_BYTES {
            (is_wanted, bytes) = (send(std::mem::take(&mut chunk)), 0);
        }
        is_wanted
    })?;
    if is_wanted {
        send(SnapshotChunk { digest: Bytes::copy_from_slice(context.finish().as_ref()), ..chunk });
    }
    Ok(())
}

/// A snapshot that is being received. There may be only one at a time, and none while an earlier
/// one is being installed.
pub struct Staging {
    context: Context,
    applied: Option<AppliedState>,
}

impl Staging {
    /// Starts by discarding any records that were staged before.
    pub fn new(engine: &dyn Engine) -> Result<Self, StoreError> {
        Self::discard(engine)?;
        Ok(Self { context: Context::new(&SHA256), applied: None })
    }

    pub fn discard(engine: &dyn Engine) -> Result<(), StoreError> {
        engine.clear(Space::Staged)
    }

    /// Stages a chunk. For the last chunk, it checks the digest and returns the snapshot's applied
    /// state.
    pub fn add(
        &mut self,
        engine: &dyn Engine,
        chunk: SnapshotChunk,
    ) -> Result<Option<AppliedState>, StoreError> {
        let mut writes = Vec::new();
        for record in chunk.records {
            digest(&mut self.context, &record);
            if record.key == Key::new(Space::Applied).as_bytes() {
                self.applied = Some(AppliedState::decode(record.value.clone())?);
            }
            let key = Key::staged(&record.key);
            if key.unstaged().is_instance_local() {
                return Err(StoreError::Damaged(
                    "the snapshot has an instance's own record".into(),
                ));
            }
            writes.push(Write::new(key, Some(record.value)));
        }
        engine.write_unsynced(writes)?;
        match self.applied.clone() {
            _ if chunk.digest.is_empty() => Ok(None),
            Some(applied) if self.context.clone().finish().as_ref() == chunk.digest => {
                Ok(Some(applied))
            }
            _ => Err(StoreError::Damaged("the snapshot has changed on its way".into())),
        }
    }
}

/// Replaces the store's data with the staged snapshot, from the phase that `member` is in. Returns
/// the member's state afterwards. It does nothing if no installation is under way.
pub(super) fn install(
    engine: &dyn Engine,
    mut member: MemberState,
) -> Result<MemberState, StoreError> {
    let mut advance =
        |from: InstallPhase, to: InstallPhase, step: &dyn Fn() -> Result<(), StoreError>| {
            if member.installing() != from {
                return Ok(());
            }
            step()?;
            member.set_installing(to);
            engine.write(vec![Write::record(Key::new(Space::Member), &member)])
        };
    advance(InstallPhase::Clearing, InstallPhase::Moving, &|| {
        let (mut deletions, mut outcome) = (Vec::new(), Ok(()));
        engine.export(&mut |key, _| {
            deletions.push(Write::new(key, None));
            if deletions.len() >= 1024 {
                outcome = engine.write_unsynced(std::mem::take(&mut deletions));
            }
            outcome.is_ok()
        })?;
        outcome
            .and_then(|()| engine.write_unsynced(deletions))
            .and_then(|()| engine.clear(Space::Log))
    })?;
    advance(InstallPhase::Moving, InstallPhase::None, &|| {
        engine.drain(Space::Staged, |key, value| Some(Write::new(key.unstaged(), Some(value))))
    })?;
    Ok(member)
}
