//! The steps of an import. Each puts one batch of a file's messages into the target.
//!
//! A step also stores the last line that it has covered, under a key that the client has chosen. So
//! an import that was cut short can go on from exactly there.

use std::sync::Arc;
use std::time::Duration;

use super::directory::Target;
use super::error::BacklogError;
use super::placement::{Placement, Promised};
use super::reader::Selection;
use crate::broker::error::BrokerError;
use crate::broker::publish::Pipeline;
use crate::message::{Batch, Millis};
use crate::store::{Key, Mutation, Space, Store, StoreError, Ticket};
use crate::topic::{QueueAddress, TopicBuf};

const MAX_KEY_BYTES: usize = 128;
/// An import can be resumed for at least this long. A later import deletes older records.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// How many records one import looks at to find old ones.
const RECORDS_CHECKED: usize = 1024;

/// How far an import has come. The tags are part of the store's format.
#[derive(Clone, PartialEq, prost::Message)]
struct ImportRecord {
    /// The last line whose message is committed.
    #[prost(uint64, tag = "1")]
    line: u64,
    #[prost(uint64, tag = "2")]
    count: u64,
    #[prost(uint64, tag = "3")]
    time_ms: u64,
}

/// An import that is under way. It can be dropped after any step.
pub struct Import {
    pipeline: Arc<Pipeline>,
    target: Arc<Target>,
    selection: Selection,
    key: Option<Key>,
    record: ImportRecord,
    promised: Promised,
    is_dry_run: bool,
    has_forgotten_old_records: bool,
}

impl Import {
    pub(super) fn new(
        pipeline: Arc<Pipeline>,
        target: Target,
        selection: Selection,
        resume_key: Option<&str>,
    ) -> Result<Self, BrokerError> {
        if resume_key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            let problem = format!("a resume key has from 1 to {MAX_KEY_BYTES} bytes");
            return Err(BrokerError::Invalid(problem));
        }
        let key = resume_key.map(|key| Key::new(Space::Import).text(key).text(&target.name()));
        let store = &pipeline.routes.queues.context().store;
        let record = key.as_ref().map(|key| store.record(key)).transpose()?.flatten();
        Ok(Self {
            target: target.into(),
            record: record.unwrap_or_default(),
            promised: Promised::default(),
            is_dry_run: false,
            has_forgotten_old_records: false,
            pipeline,
            selection,
            key,
        })
    }

    /// The same import, except that it only checks and counts.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// The messages that are imported, those of the import that this one resumes included.
    pub fn count(&self) -> u64 {
        self.record.count
    }

    /// The topic of a message that names none, if the target has only one.
    pub fn default_topic(&self) -> Option<TopicBuf> {
        match &*self.target {
            Target::Local(local) if local.is_addressable() => {
                QueueAddress { name: &local.queue.name(), router: None }.to_topic().ok()
            }
            Target::Local(local) => match &local.feeds[..] {
                [only] if !only.spec.pattern.has_wildcard() => only.spec.pattern.prefix(),
                _ => None,
            },
            Target::Remote(_, address) => Some(address.clone()),
            Target::Lanes(_) => None,
        }
    }

    /// Imports the selected messages of a batch, up to the first that the target does not take.
    /// `lines` has each message's line. Wait for the ticket even if there is an error.
    pub fn step(
        &mut self,
        batch: &Batch,
        lines: &[u64],
        now: Millis,
    ) -> (Ticket, Result<(), BacklogError>) {
        let store = &self.pipeline.routes.queues.context().store;
        let mut mutations = Vec::new();
        if !self.is_dry_run && !std::mem::replace(&mut self.has_forgotten_old_records, true) {
            match old_records(store, now) {
                Ok(keys) => mutations.extend(keys.map(Mutation::Delete)),
                Err(error) => return (Ticket::default(), Err(error.into())),
            }
        }
        let mut placement = Placement::new(&self.pipeline, &mut self.promised, self.is_dry_run);
        let (record, limit) = (&mut self.record, self.selection.limit.unwrap_or(u64::MAX));
        let (mut outcome, mut fields) = (Ok(()), Vec::new());
        for (message, &line) in batch.messages(0..batch.len()).zip(lines) {
            if line <= record.line || record.count >= limit || !self.selection.takes(&message, 0) {
                continue;
            }
            match placement.admit(&self.target, &message) {
                Ok(_) if self.is_dry_run => {}
                Ok(slot) => {
                    fields.clear();
                    fields.extend(message.fields());
                    placement.write(&slot, &message, &fields, message.expiry);
                }
                Err(obstacle) => {
                    outcome = Err(BacklogError::Line(line, obstacle));
                    break;
                }
            }
            *record = ImportRecord { line, count: record.count + 1, time_ms: now.0 };
        }
        let key = self.key.clone().filter(|_| !self.is_dry_run && record.count > 0);
        mutations.extend(key.map(|key| Mutation::put(key, record)));
        (placement.submit(mutations), outcome)
    }
}

fn old_records(store: &Store, now: Millis) -> Result<impl Iterator<Item = Key>, StoreError> {
    let all =
        store.records::<ImportRecord>(Key::new(Space::Import).prefix_range(), RECORDS_CHECKED)?;
    let old = all.into_iter().filter(move |(_, record)| Millis(record.time_ms) + KEPT_FOR < now);
    Ok(old.map(|(key, _)| key))
}
