//! Tombstones in the store. There can be any number of them, so only the latest are in memory too.
//! The others have been *spilled*, and are read when an old value comes or another router asks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::page::{PAGE_BYTES, RetainedPage};
use super::table::Table;
use super::value::{Record, Value, key};
use crate::message::Millis;
use crate::names::RouterName;
use crate::store::{Key, Mutation, Space, Store, StoreError};

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// A sweep reads every record, so it waits until the oldest tombstone is overdue by this much.
const SWEEP_DELAY: Duration = Duration::from_secs(24 * 3600);
pub const STEP_RECORDS: usize = 1024;
/// A router that fetches pages only echoes each page's `through`. Values from this one on are
/// therefore free to number the pages of spilled tombstones, instead of positions in the list of
/// local values.
const FIRST_SCAN_PAGE: u64 = 1 << 63;

pub fn all_keys() -> Range<Key> {
    Key::new(Space::Retained).prefix_range()
}

/// How far one router has come in fetching the spilled tombstones.
struct Scan {
    /// The router asks for the current page with this, and for the next with `through`.
    after: u64,
    from: Key,
    /// Once the page has been sent: its `through`, and where it ends. A repeat covers the same keys.
    sent: Option<(u64, Key)>,
    /// The router's position in the list of local values when the scan is over.
    position: u64,
}

/// What must be known of the spilled tombstones without reading them.
#[derive(Default)]
pub struct Tombstones {
    /// The highest stamp of any spilled tombstone.
    spilled_stamp: Option<u64>,
    /// The last position in the list of local values from which a tombstone was spilled.
    pub spilled_position: u64,
    scans: BTreeMap<RouterName, Scan>,
    scan_pages: u64,
    oldest: Option<Millis>,
    /// The key at which a sweep for overdue tombstones goes on.
    sweep: Option<Key>,
}

impl Tombstones {
    pub fn note(&mut self, value: &Value) {
        if value.is_tombstone() {
            self.oldest = Some(self.oldest.unwrap_or(Millis::NEVER).min(value.cleared_at()));
        }
    }

    /// Takes the earliest tombstones out of memory until the rest fit. It takes only those that are
    /// on disk.
    pub fn spill(&mut self, table: &mut Table, synced_position: u64, allowance_bytes: u64) {
        while table.tombstone_bytes > allowance_bytes
            && let Some((value, was_local)) = table.pop_tombstone(synced_position)
        {
            self.spilled_stamp = self.spilled_stamp.max(Some(value.stamp));
            if was_local {
                self.spilled_position = self.spilled_position.max(value.position);
            }
        }
    }

    /// Whether a spilled tombstone is at least as new as a value whose topic is not in memory.
    pub fn outrank(&self, value: &Value, store: &Store) -> Result<bool, StoreError> {
        if Some(value.stamp) > self.spilled_stamp {
            return Ok(false);
        }
        let stored = store.record::<Record>(&key(value.message.get(0).topic()))?;
        Ok(stored
            .as_ref()
            .map(Value::read)
            .transpose()?
            .is_some_and(|old| !value.is_newer_than(&old)))
    }

    pub fn is_scan_page(after: u64) -> bool {
        after >= FIRST_SCAN_PAGE
    }

    /// The next page of the spilled tombstones that `is_wanted` takes. The router has fetched all
    /// other local values up to `spilled_position`.
    pub fn page(
        &mut self,
        router: &RouterName,
        after: u64,
        store: &Store,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<RetainedPage, StoreError> {
        let mut scan = match self.scans.remove(router) {
            Some(scan) if scan.after == after => scan,
            Some(Scan { sent: Some((through, from)), position, .. })
                if through == after && Self::is_scan_page(after) =>
            {
                Scan { after, from, sent: None, position }
            }
            // The router asks for a page of a scan that is not known, so it is made to start again.
            _ if Self::is_scan_page(after) => return Ok(RetainedPage::default()),
            _ => {
                Scan { after, from: all_keys().start, sent: None, position: self.spilled_position }
            }
        };
        let (end, limit) = match &scan.sent {
            Some((_, end)) => (end.clone(), usize::MAX),
            None => (all_keys().end, STEP_RECORDS),
        };
        let (mut values, mut bytes, mut cut) = (Vec::new(), 0, None);
        for (seen, (key, record)) in
            (1..).zip(store.records(scan.from.clone()..end.clone(), limit)?)
        {
            let value = Value::read(&record)?;
            if is_wanted(&value) {
                let record = value.message.encoded(0..1);
                bytes += record.len();
                values.push((record, false));
            }
            if scan.sent.is_none() && (seen == limit || bytes >= PAGE_BYTES) {
                self.scan_pages += 1;
                cut = Some((FIRST_SCAN_PAGE + self.scan_pages, key.successor()));
                break;
            }
        }
        let through = scan.sent.get_or_insert(cut.unwrap_or((scan.position, end))).0;
        self.scans.insert(router.clone(), scan);
        Ok(RetainedPage { through, values })
    }

    pub fn is_sweeping(&self) -> bool {
        self.sweep.is_some()
    }

    /// One step of forgetting the tombstones that are older than 30 days. Returns their deletions
    /// for the store.
    pub fn sweep(
        &mut self,
        table: &mut Table,
        store: &Store,
        now: Millis,
    ) -> Result<Vec<Mutation>, StoreError> {
        if !self.is_sweeping()
            && self.oldest.take_if(|oldest| *oldest + KEPT_FOR + SWEEP_DELAY < now).is_some()
        {
            self.sweep = Some(all_keys().start);
        }
        let Some(from) = self.sweep.take() else { return Ok(Vec::new()) };
        let mut deletions = Vec::new();
        for (key, record) in store.records(from..all_keys().end, STEP_RECORDS)? {
            let stored = Value::read(&record)?;
            let topic = stored.topic();
            // The value in memory may be newer than the stored one, and not committed yet.
            let value = table.values.get(&topic).unwrap_or(&stored);
            if value.is_tombstone() && value.cleared_at() + KEPT_FOR < now {
                table.remove(&topic);
                deletions.push(Mutation::Delete(key.clone()));
            } else {
                self.note(value);
            }
            self.sweep = Some(key.successor());
        }
        Ok(deletions)
    }
}
