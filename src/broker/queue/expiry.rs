//! Removing expired messages, whether or not anybody reads the queue.

use std::sync::atomic::Ordering;

use super::band::Run;
use super::{Queue, State};
use crate::broker::drops::DropReason;
use crate::message::{Batch, Class, Millis, Ranges};
use crate::store::{Mutation, Pace, Place, Settle, StoreError, Tally, Ticket};

fn expired_among(batch: &Batch, positions: impl Iterator<Item = u32>, now: Millis) -> Ranges {
    positions.filter(|&position| batch.get(position).expiry <= now).collect()
}

fn earliest_among(batch: &Batch, positions: impl Iterator<Item = u32>) -> Millis {
    positions.map(|position| batch.get(position).expiry).min().unwrap_or(Millis::NEVER)
}

/// A loaded run's live parts, each with its exact expiry, and its expired parts.
fn sift(run: &Run, now: Millis) -> (Vec<Run>, Vec<Run>) {
    let Some(parcel) = &run.parcel else { return (vec![run.clone()], Vec::new()) };
    let expired = expired_among(parcel, run.range.clone(), now);
    let live = expired.gaps(run.range.clone());
    let live = live
        .iter()
        .map(|range| Run { expiry: earliest_among(parcel, range.clone()), ..run.part(range) });
    (live.collect(), expired.iter().map(|range| run.part(range)).collect())
}

impl Queue {
    /// Counts and settles runs that have been taken out of their bands.
    pub(super) fn drop_runs(&self, state: &mut State, runs: Vec<(Class, Run)>, reason: DropReason) {
        for (_, run) in &runs {
            state.waiting -= run.tally();
            self.count_drops(reason, run.tally().count);
        }
        self.settle(state, runs);
        self.let_publishers_go(state);
    }

    /// Puts back what is still alive of a run that was taken from the front.
    pub(super) fn expire_run(&self, state: &mut State, class: Class, run: Run, now: Millis) {
        let (live, expired) = sift(&run, now);
        live.into_iter().rev().for_each(|run| state.band(class).put_back(run));
        self.drop_runs(
            state,
            expired.into_iter().map(|run| (class, run)).collect(),
            DropReason::Expired,
        );
    }

    /// Expires what is in memory, and looks again at whoever waits for the memory budget.
    pub(in crate::broker) fn tidy(&self, now: Millis) -> Result<(), StoreError> {
        let state = &mut *self.state.lock();
        self.let_publishers_go(state);
        if state.next_expiry.is_none_or(|next| next > now) {
            return Ok(());
        }
        let (mut gone, mut next, mut outcome) = (Vec::new(), Millis::NEVER, Ok(()));
        for band in &mut state.bands {
            for mut run in band.take_ready() {
                if run.expiry > now {
                    next = next.min(run.expiry);
                    band.push_back(run);
                    continue;
                }
                let was_loaded = run.parcel.is_some();
                if !was_loaded {
                    let parcel = band.read_parcel(&self.core, self.id, run.seq);
                    run.parcel = parcel.map_err(|error| outcome = Err(error)).ok();
                }
                let (live, expired) = sift(&run, now);
                gone.extend(
                    expired.into_iter().map(|run| (band.class, Run { parcel: None, ..run })),
                );
                for run in live {
                    next = next.min(run.expiry);
                    band.push_back(Run { parcel: run.parcel.filter(|_| was_loaded), ..run });
                }
            }
        }
        state.next_expiry = (next != Millis::NEVER).then_some(next);
        self.drop_runs(state, gone, DropReason::Expired);
        outcome
    }

    /// Expires what is due in an entry that is on disk only. The same entry must not be given
    /// again before the ticket is good. Also returns how many bytes were read.
    pub(in crate::broker) fn expire_entry(
        &self,
        place: Place,
        now: Millis,
    ) -> Result<(Ticket, u64), StoreError> {
        let state = &mut *self.state.lock();
        let band = state.bands.iter_mut().find(|band| band.class == place.class);
        let Some(band) = band.filter(|band| band.is_on_disk(place.seq)) else {
            return Ok(Default::default());
        };
        let Some(entry) =
            self.core.store.entries(self.id, place.class, place.seq..place.seq + 1, 0)?.pop()
        else {
            return Ok(Default::default());
        };
        let positions = expired_among(&entry.batch, entry.unsettled.positions(), now);
        let next = earliest_among(
            &entry.batch,
            entry.unsettled.positions().filter(|&at| !positions.contains(at)),
        );
        let bytes = positions.iter().map(|range| entry.batch.size_of(range)).sum();
        let tally = Tally { count: positions.count().into(), bytes };
        let floor = band.floor();
        band.on_disk -= tally;
        let settle = Settle { place, positions, bytes, floor, next_expiry: Some(next) };
        let ticket = self.core.store.journal().submit([Mutation::Settle(settle)], Pace::Unhurried);
        band.load_after = ticket;
        state.waiting -= tally;
        self.core.next_expiry.fetch_min(next.0, Ordering::Relaxed);
        self.count_drops(DropReason::Expired, tally.count);
        self.let_publishers_go(state);
        Ok((ticket, entry.batch.own_bytes()))
    }
}
