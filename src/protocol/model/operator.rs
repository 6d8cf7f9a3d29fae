//! The random things that the model's administrator does to backlogs.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::account::browse;
use super::client::{CopyId, selector};
use super::features::Feature;
use super::world::{KEYS, World};
use crate::broker::{Backlog, BacklogReader, BacklogTask, Read, Selection, Unconfirmed};
use crate::message::{BatchBuilder, Millis};
use crate::selector::Selector;

impl World {
    pub fn purge(&mut self) {
        let names = Vec::from_iter(self.ledger.accounts.keys().cloned());
        let name = names.choose(&mut self.random).unwrap();
        let key = KEYS.choose(&mut self.random).copied().filter(|_| self.random.random_bool(0.7));
        let (limit, queue) =
            (self.random.random_range(1..10), self.ledger.accounts[name].queue.clone());
        self.log(format_args!("purge {limit} of {name} with {key:?}"));
        let mut purge = crate::broker::testing::purge_of(&queue, &selector(key), limit);
        while purge.step(Millis(0)).unwrap().is_some() {}
        assert_eq!(purge.progress().count, limit.min(self.ledger.note_purge(name, key)));
    }

    pub fn pause_or_resume(&mut self) {
        let stored = self.ledger.accounts.iter().filter(|(_, account)| account.queue.is_stored());
        let paused = stored.clone().find(|(_, account)| account.is_paused);
        let name =
            paused.or(Vec::from_iter(stored).choose(&mut self.random).copied()).unwrap().0.clone();
        let is_paused = &mut self.ledger.account(&name).is_paused;
        *is_paused = !*is_paused;
        self.bench.broker.queues.set_paused(&name, *is_paused);
        self.log(format_args!("pause or resume {name}"));
    }

    pub fn resume_all(&mut self) {
        for (name, account) in &mut self.ledger.accounts {
            account.is_paused = false;
            self.bench.broker.queues.set_paused(name, false);
        }
    }

    fn contents(&self) -> BTreeMap<String, BTreeSet<CopyId>> {
        let accounts = self.ledger.accounts.iter();
        accounts
            .map(|(name, account)| {
                (name.clone(), BTreeSet::from_iter(browse(&account.queue, &self.bench)))
            })
            .collect()
    }

    /// Returns the task's count, or `None` if the router has crashed midway.
    fn run_task(&mut self, mut task: BacklogTask) -> Option<u64> {
        let crashes = self.random.random_bool(0.2);
        while let Ok(Some(_)) = task.step(self.bench.now) {
            if crashes && self.random.random_bool(0.5) {
                self.log(format_args!("  and a crash"));
                if self.random.random_bool(0.5) {
                    self.bench.commit();
                }
                self.restart();
                return None;
            }
            self.bench.commit();
        }
        self.bench.commit();
        Some(task.progress().count)
    }

    /// A move, a copy, an import or a redrive. Whatever turns up in a target is entered there, and
    /// must then have left its source unless it was copied. The audit finds any other change.
    pub fn transfer(&mut self) {
        let (kind, dead_letters) = (
            *["moved", "copied", "imported", "redriven"].choose(&mut self.random).unwrap(),
            self.ledger.features.dead_letter_queue(),
        );
        let session = format!("m${}", crate::names::SESSION_NAME);
        let from =
            *["limited", "plain", "a$all", "b$some", &session].choose(&mut self.random).unwrap();
        let from = if kind == "redriven" { dead_letters } else { from };
        let to = if from == "plain" { "limited" } else { "plain" };
        let before = self.contents();
        // The ledger tells copies apart by their numbers.
        if kind != "redriven" && before[from].iter().any(|id| self.ledger.has_number(to, id.number))
        {
            return;
        }
        let key = KEYS.choose(&mut self.random).copied().filter(|_| self.random.random_bool(0.5));
        let (selector, limit) =
            (Selector::parse(&selector(key)).unwrap(), Some(self.random.random_range(1..10)));
        self.log(format_args!("{limit:?} of {from} with {key:?} are to be {kind}"));
        let (backlogs, selection) = (
            self.bench.broker.backlogs.clone(),
            Selection { selector, limit, ..Selection::default() },
        );
        let source = backlogs.find(from, None).unwrap();
        let count = match kind {
            "moved" => {
                self.run_task(backlogs.move_to(source, to, selection, Unconfirmed::Leave).unwrap())
            }
            "copied" => self.run_task(backlogs.copy_to(source, to, selection).unwrap()),
            "imported" => Some(self.export_and_import(source, to, selection)),
            _ => self.run_task(backlogs.redrive(source, selection)),
        };
        let (after, mut found) = (self.contents(), 0);
        for id in &before[from] {
            let (to, copy) = (id.dead_from.as_deref().unwrap_or(to), CopyId::new(id.number));
            if after[to].contains(&copy) && !before[to].contains(&copy) {
                self.ledger.note_copied((from, id), to);
                if matches!(kind, "moved" | "redriven") {
                    self.ledger.account(from).entries.remove(id);
                }
                found += 1;
            } else if count.is_none()
                && !after[from].contains(id)
                && to == "plain"
                && self.has(Feature::NonPersistentMode)
            {
                // It has become non-persistent, and so has not survived the crash.
                self.ledger.note_copied((from, id), to);
                self.ledger.account(from).entries.remove(id);
            }
        }
        assert!(count.is_none_or(|count| count == found), "{count:?} reported, and {found} found");
        self.ledger
            .accounts
            .values_mut()
            .for_each(|account| account.may_miss_arrivals = count.is_none());
        self.ledger.count(kind, found);
        self.audit();
    }

    fn export_and_import(&self, from: Backlog, to: &str, selection: Selection) -> u64 {
        let (now, mut exported) = (self.bench.now, BatchBuilder::default());
        let mut reader =
            BacklogReader::new(from, Selection { limit: None, ..selection.clone() }, None);
        loop {
            match reader.read(now).unwrap() {
                Read::Page(page) => page.selected().for_each(|selected| {
                    let fields = Vec::from_iter(selected.message.fields());
                    exported.push(&selected.message.draft_with_fields(&fields));
                }),
                Read::Wait(_) => self.bench.commit(),
                Read::End => break,
            }
        }
        let mut import = self.bench.broker.backlogs.import(to, selection, None).unwrap();
        let lines = Vec::from_iter(1..=u64::from(exported.len()));
        // It stops with an error when its target is full.
        let _ = import.step(&exported.finish(), &lines, now);
        self.bench.commit();
        import.count()
    }
}
