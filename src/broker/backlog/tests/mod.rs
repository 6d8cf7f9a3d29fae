//! Tests of the work on backlogs, on a broker that commits and crashes when the test says so.

mod crashes;
mod lanes;
mod moves;
mod reading;
mod redrives;

use super::error::Obstacle;
use super::*;
use crate::broker::client::DeadLetterReason;
use crate::broker::testing::*;
use crate::broker::{Delivery, DropReason, RemoteUpdate};
use crate::message::{Class, Field, Message, MessageDraft, Millis, Priority, Seq, Value};
use crate::names::RouterName;
use crate::selector::Selector;
use crate::topic::{Pattern, TopicBuf};

/// A broker with these queues, each given as its name and its XML attributes.
fn with_queues(queues: &[&str]) -> TestBroker {
    let queues = String::from_iter(queues.iter().map(|queue| {
        let (name, attributes) = queue.split_once(' ').unwrap_or((queue, ""));
        format!("<queue name='{name}' {attributes}/>")
    }));
    TestBroker::new(&format!(
        "<swiftlet name='sys$queuemanager'><queues>{queues}</queues></swiftlet>"
    ))
}

fn all() -> Selection {
    Selection::default()
}

fn selecting(selector: &str) -> Selection {
    Selection { selector: Selector::parse(selector).unwrap(), ..all() }
}

fn number_of(message: &Message<'_>) -> u32 {
    u32::from_be_bytes(message.body.try_into().unwrap())
}

fn left(task: &BacklogTask) -> Vec<(Obstacle, u64)> {
    task.progress().left.clone().into_iter().collect()
}

impl TestBroker {
    fn backlog(&self, name: &str) -> Backlog {
        self.broker.backlogs.find(name, None).unwrap()
    }

    /// What `describe` makes of each selected message.
    fn read<T>(
        &self,
        mut reader: BacklogReader,
        mut describe: impl FnMut(Selected<'_>) -> T,
    ) -> Vec<T> {
        let mut all = Vec::new();
        loop {
            match reader.read(self.now).unwrap() {
                Read::Page(page) => all.extend(page.selected().map(&mut describe)),
                Read::Wait(_) => self.commit(),
                Read::End => return all,
            }
        }
    }

    fn each<T>(&self, name: &str, mut describe: impl FnMut(&Message<'_>) -> T) -> Vec<T> {
        let reader = BacklogReader::new(self.backlog(name), all(), None);
        self.read(reader, |selected| describe(&selected.message))
    }

    /// The numbers of the messages that wait in a queue of any kind.
    fn waiting(&self, name: &str) -> Vec<u32> {
        self.each(name, number_of)
    }

    fn moving(&self, from: &str, to: &str, selection: Selection) -> BacklogTask {
        self.broker.backlogs.move_to(self.backlog(from), to, selection, Unconfirmed::Leave).unwrap()
    }

    fn redriving(&self, from: &str) -> BacklogTask {
        self.broker.backlogs.redrive(self.backlog(from), all())
    }

    /// Publishes one persistent message with these fields.
    fn send(&self, topic: &str, number: u32, expiry: Millis, fields: &[Field<'_>]) {
        let (topic, body) = (TopicBuf::dotted(topic).unwrap(), number.to_be_bytes());
        let draft = MessageDraft::new(topic.as_topic(), PERSISTENT, &body);
        let mut builder = self.broker.pipeline.publication();
        builder.push(&MessageDraft { fields, expiry, time: self.now, ..draft }, self.now);
        assert_eq!(self.offer(&builder.finish()).unwrap().refusals, []);
        self.commit();
    }

    /// Makes a dead letter of every message of a queue.
    fn reject_all(&self, name: &str) {
        let consumer = self.broker.named_queues.find_any(name).unwrap().attach();
        for delivery in self.take(&consumer, 30_000) {
            self.broker
                .clients
                .reject(consumer.hold([delivery.tags()]), DeadLetterReason::Rejected);
        }
        self.commit();
    }

    /// Makes another router known, with a durable's interest in these patterns.
    fn announce(&self, router: &str, patterns: &[&str]) {
        let interest = patterns.iter().map(|text| (Pattern::dotted(text).unwrap(), Some(true)));
        let (interest, full) = (interest.collect(), Some(Default::default()));
        let update = RemoteUpdate { interest, full, ..RemoteUpdate::default() };
        self.broker.remote.apply_announcement(&RouterName::new(router).unwrap(), update);
        self.commit();
    }
}
