//! Routes the scheduled messages that have fallen due, as if their publisher sent them now.
//!
//! They wait for flow control like any publisher's, so a million that fall due together do not bury
//! a consumer, and other publishers keep their turns.

use std::sync::Arc;
use std::task::Poll;

use foldhash::HashMap;

use super::pipeline::Pipeline;
use super::publication::{Publication, PublicationWriter};
use super::publisher::Publisher;
use crate::broker::scheduled::{Cursor, Entry, Pass, read_page};
use crate::message::{DueMark, Field, Message, Millis, Now, Tally};
use crate::names::ClientId;
use crate::store::{Mutation, ScheduledId, StoreError};

/// How many pages of records one step reads above the floor.
const STEP_PAGES: usize = 4;

impl Pipeline {
    /// One step of upkeep. Returns whether there is more to do at once.
    pub(in crate::broker) fn release_due(self: &Arc<Self>, now: Now) -> Result<bool, StoreError> {
        let (cursor, store) = (&mut *self.scheduled.cursor(), self.store());
        let time = cursor.clock.read(now);
        if !store.journal().is_committed(cursor.last_removal) {
            return Ok(true);
        } else if !store.has_room() {
            // Releasing writes a message again, and its first copy is freed only later.
            return Ok(false);
        }
        let mut step =
            Step { pipeline: self, cursor, publishers: HashMap::default(), now: now.wall };
        let is_catching_up = step.catch_up()?;
        // The clock is rounded down, so a message is due only once its millisecond is over.
        let due_end = ScheduledId::first_at(time);
        for _ in 0..STEP_PAGES {
            let page = read_page(store, step.cursor.floor..due_end)?;
            let Some(next) = page.next else {
                self.scheduled.set_alarm(step.cursor, time)?;
                return Ok(is_catching_up);
            };
            step.release(Pass::Main, &page.entries);
            step.cursor.floor = next;
        }
        Ok(true)
    }
}

struct Step<'a> {
    pipeline: &'a Arc<Pipeline>,
    cursor: &'a mut Cursor,
    /// By client id, since noLocal makes a route depend on that.
    publishers: HashMap<String, Publisher>,
    now: Millis,
}

impl Step<'_> {
    /// Releases a page for the roots that flow control has let go. Returns whether there are any.
    fn catch_up(&mut self) -> Result<bool, StoreError> {
        let Some(from) = self.cursor.open_holds() else { return Ok(false) };
        let page = read_page(self.pipeline.store(), from..self.cursor.floor)?;
        self.release(Pass::CatchUp, &page.entries);
        self.cursor.catch_up_to(page.next.unwrap_or(self.cursor.floor));
        Ok(true)
    }

    /// Flow control holds back one root topic at a time, so each root's messages go separately.
    fn release(&mut self, pass: Pass, entries: &[Entry]) {
        let (mut roots, mut indexes) = (Vec::<(&str, Vec<&Entry>)>::new(), HashMap::default());
        for entry in entries {
            let root = entry.root();
            if self.cursor.admits(pass, root, entry.id) {
                let index = *indexes.entry(root).or_insert(roots.len());
                if index == roots.len() {
                    roots.push((root, Vec::new()));
                }
                roots[index].1.push(entry);
            }
        }
        for (root, entries) in roots {
            let mut rest = &entries[..];
            while let [first, ..] = rest {
                let (publication, count) = self.publication(rest);
                let (taken, later) = rest.split_at(count);
                if self.publish(&publication, taken).is_pending() {
                    self.cursor.hold(root, first.id);
                    break;
                }
                rest = later;
            }
        }
    }

    /// Makes a publication of the first entries that have one publisher, and says how many they are.
    fn publication(&self, entries: &[&Entry]) -> (Publication, usize) {
        let (mut writer, mut retains, mut count) = (PublicationWriter::default(), false, 0);
        for entry in entries.iter().take_while(|entry| entry.client() == entries[0].client()) {
            if writer.is_full() {
                break;
            }
            count += 1;
            let due = DueMark::new(entry.id.due);
            for group in entry.batch.header_groups(0..entry.batch.len()) {
                if group.first.retain_stamp().is_some() {
                    retains = true;
                    for message in entry.batch.messages(group.positions) {
                        self.write_retained(&message, &due, &mut writer);
                    }
                    continue;
                }
                let fields: Vec<Field> = group.first.fields().chain([due.field()]).collect();
                let segment = writer.push(entry.root(), &group.first.draft_with_fields(&fields));
                group
                    .bodies()
                    .skip(1)
                    .for_each(|body| writer.push_with_same_headers(segment, body));
            }
        }
        let mut publication = writer.finish(self.pipeline.budget());
        publication.retains = retains;
        (publication, count)
    }

    /// The message becomes its topic's retained value as of now. It can no longer be refused, so if
    /// retained values have no room, it is only delivered.
    fn write_retained(&self, message: &Message<'_>, due: &DueMark, writer: &mut PublicationWriter) {
        let retained = &self.pipeline.retained;
        let others = message.fields().filter(|field| !matches!(field, Field::Retain(_)));
        let mut fields: Vec<Field> = others.chain([due.field()]).collect();
        if retained.has_room_for(&message.draft_with_fields(&fields)) {
            fields.insert(0, Field::Retain(retained.next_stamp(self.now)));
        }
        writer.push(message.topic().root(), &message.draft_with_fields(&fields));
    }

    /// Publishes the messages of `entries`, in one commit with the deletion of their records.
    fn publish(&mut self, publication: &Publication, entries: &[&Entry]) -> Poll<()> {
        let (root, client) = (entries[0].root(), entries[0].client());
        let waker = self.cursor.waker(root, &self.pipeline.routes.queues);
        let publisher = self
            .publishers
            .entry(client.into())
            .or_insert_with(|| self.pipeline.publisher(ClientId::new(client).unwrap_or_default()));
        let removal = || {
            let mut tally = Tally::default();
            entries.iter().for_each(|entry| tally += entry.tally());
            let deletions = entries.iter().map(|entry| Mutation::Delete(entry.id.key()));
            deletions.chain([self.cursor.count_removal(tally)]).collect()
        };
        let published = publisher.poll_accepted(publication, waker.as_ref(), removal);
        published.map(|ticket| self.cursor.note_released(root, ticket))
    }
}
