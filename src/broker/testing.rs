//! A broker on a store in memory, committed by hand, for unit tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};

use super::client::*;
use super::*;
use crate::message::{Class, Field, MessageDraft, Millis, Now, Tally};
use crate::names::{ClientId, DurableName};
use crate::selector::Selector;
use crate::store::{Incarnation, MemoryEngine, Space};
use crate::topic::{Pattern, TopicBuf};

pub const PERSISTENT: Class = class(0, true);
pub const NON_PERSISTENT: Class = class(0, false);
pub const EVERYTHING: Tally = Tally { count: u32::MAX as u64, bytes: u64::MAX };

const fn class(priority: u32, persistent: bool) -> Class {
    Class { priority: crate::message::Priority::new(priority).unwrap(), persistent }
}

pub fn config(swiftlets: &str) -> Arc<Config> {
    let xml = format!("<router name='r'>{swiftlets}</router>");
    Arc::new(Config::parse(xml.as_bytes(), &|_| None).unwrap().0)
}

pub fn spec(pattern: &str, selector: &str) -> SubscriptionSpec {
    let (pattern, selector) =
        (Pattern::dotted(pattern).unwrap(), Selector::parse(selector).unwrap());
    SubscriptionSpec { pattern, selector, no_local: false }
}

pub fn client(id: &str) -> ClientId {
    ClientId::new(id).unwrap()
}

pub fn durable_name(name: &str) -> DurableName {
    DurableName::new(client("c"), name).unwrap()
}

/// A message's body is its number, which is also its property `n`.
pub fn numbers(deliveries: &[Delivery]) -> Vec<u32> {
    let messages = deliveries.iter().flat_map(Delivery::messages);
    messages.map(|message| u32::from_be_bytes(message.body.try_into().unwrap())).collect()
}

/// One delivery, to settle.
pub fn tag(tag: Tag) -> impl Iterator<Item = std::ops::Range<Tag>> {
    std::iter::once(tag..tag + 1)
}

pub fn purge_of(queue: &Arc<Queue>, selector: &str, limit: u64) -> BacklogTask {
    let (selector, limit) = (Selector::parse(selector).unwrap(), Some(limit));
    BacklogTask::purge(queue.clone().into(), Selection { selector, limit, ..Selection::default() })
}

/// A waker that only notes that it has been woken.
#[derive(Default)]
pub struct WakeFlag(AtomicBool);

impl WakeFlag {
    /// Whether it has been woken since this was last asked.
    pub fn has_rung(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A broker whose journal commits only when the test says so, and which the test can crash.
pub struct TestBroker {
    pub disk: Arc<MemoryEngine>,
    pub broker: Arc<Broker>,
    pub now: Millis,
}

impl TestBroker {
    pub fn new(swiftlets: &str) -> Self {
        Self::on(Arc::default(), config(swiftlets), Millis(1000))
    }

    /// A broker that has the queue `q`, with these XML attributes.
    pub fn with_queue(attributes: &str) -> Self {
        Self::new(&format!(
            "<swiftlet name='sys$queuemanager'><queues><queue name='q' {attributes}/></queues></swiftlet>"
        ))
    }

    /// The budget can be smaller than a configuration file may ask for.
    pub fn set_memory_budget(&self, bytes: u64) {
        let mut config = Config::clone(&self.broker.config());
        config.queues.memory_budget_bytes = bytes;
        self.broker.configure(config.into());
    }

    fn on(disk: Arc<MemoryEngine>, config: Arc<Config>, now: Millis) -> Self {
        let store = Store::open(disk.clone(), "r", Incarnation(1), Millis(0)).unwrap();
        let bench = Self { disk, broker: Broker::open(Arc::new(store), config).unwrap(), now };
        bench.commit();
        bench
    }

    /// Loses all that is not committed.
    pub fn crash(&mut self) {
        self.broker.store().journal().fail(StoreError::Closed);
        let limits = self.broker.clients.transactions.changed_limits();
        *self = Self::on(self.disk.clone(), self.broker.config(), self.now);
        limits.into_iter().for_each(|limits| self.broker.clients.transactions.set_limits(limits));
    }

    pub fn commit(&self) {
        while self.broker.store().commit_staged() {}
        assert_eq!(self.broker.store().journal().failure(), None);
    }

    /// Commits one group, and returns whether there was one.
    pub fn commit_once(&self) -> bool {
        self.broker.store().commit_staged()
    }

    /// The size of the messages on disk and in memory.
    pub fn message_bytes(&self) -> (u64, u64) {
        (self.broker.store().stored_bytes().unwrap(), self.broker.queues.memory_used_bytes())
    }

    /// Asserts that the store has no trace of any message.
    pub fn assert_no_message_records(&self) {
        for space in [Space::Entry, Space::Block, Space::BlockRefs, Space::Expiry, Space::Failures]
        {
            assert_eq!(self.disk.count(space), 0, "{space:?}");
        }
    }

    /// Runs upkeep until it has no more to do.
    pub fn tidy_up(&self) {
        while {
            self.commit();
            self.broker.upkeep(Now::at(self.now)).unwrap()
        } {}
        self.commit();
    }

    /// Lets time pass, with upkeep before and after.
    pub fn wait(&mut self, ms: u64) {
        self.tidy_up();
        self.now = self.now + std::time::Duration::from_millis(ms);
        self.tidy_up();
    }

    pub fn publication<'a>(
        &self,
        messages: impl IntoIterator<Item = (&'a str, Class, Millis, u32)>,
    ) -> Publication {
        let mut builder = self.broker.pipeline.publication();
        for (text, class, expiry, number) in messages {
            let (topic, body) = (TopicBuf::dotted(text).unwrap(), number.to_be_bytes());
            let mut fields = vec![Field::Property("n", crate::message::Value::Int(number.into()))];
            fields.extend(builder.is_predicate(text).then_some(Field::Predicate(text)));
            builder.push(
                &MessageDraft {
                    expiry,
                    fields: &fields,
                    ..MessageDraft::new(topic.as_topic(), class, &body)
                },
                self.now,
            );
        }
        builder.finish()
    }

    /// Each message has its topic, schedule and number.
    pub fn scheduled<'a>(
        &self,
        class: Class,
        messages: impl IntoIterator<Item = (&'a str, Schedule, u32)>,
    ) -> Publication {
        let mut builder = self.broker.pipeline.publication();
        for (text, schedule, number) in messages {
            let (topic, body) = (TopicBuf::dotted(text).unwrap(), number.to_be_bytes());
            let fields = &[Field::Property("n", crate::message::Value::Int(number.into()))];
            let draft =
                MessageDraft { fields, ..MessageDraft::new(topic.as_topic(), class, &body) };
            builder.push_scheduled(&draft, schedule, self.now);
        }
        builder.finish()
    }

    pub fn numbered(
        &self,
        topic: &str,
        class: Class,
        numbers: std::ops::Range<u32>,
    ) -> Publication {
        self.publication(numbers.map(|number| (topic, class, Millis::NEVER, number)))
    }

    /// `None` if flow control holds it back. Nothing is committed.
    pub fn offer(&self, publication: &Publication) -> Option<Receipt> {
        match self.broker.clients.publisher(client("p")).poll_publish(publication, Waker::noop()) {
            Poll::Ready(receipt) => Some(receipt),
            Poll::Pending => None,
        }
    }

    /// Publishes and commits, and returns the positions that were refused.
    pub fn publish(&self, topic: &str, class: Class, numbers: std::ops::Range<u32>) -> Vec<u32> {
        let receipt = self.offer(&self.numbered(topic, class, numbers)).expect("held back");
        self.commit();
        receipt.refusals.iter().flat_map(|refusal| refusal.positions.positions()).collect()
    }

    /// Makes a transaction large once it has more than `count` sends and acknowledgements, and gives
    /// it parts of about that many. It lasts through crashes, and can be called once.
    pub fn spill_transactions_beyond(&self, count: u64) {
        let limits = TransactionLimits::DEFAULT;
        self.broker.clients.transactions.set_limits(TransactionLimits {
            small: Tally { count, ..limits.small },
            part: Tally { count: count.max(1), ..limits.part },
            ..limits
        });
    }

    pub fn transaction(&self) -> Transaction {
        self.broker.clients.transaction(client("p"))
    }

    /// Takes all the steps of a commit, past flow control. The last step is not committed.
    pub fn commit_transaction(&self, mut transaction: Transaction) -> Result<(), RollbackCause> {
        let mut publisher = self.broker.clients.publisher(client("p"));
        loop {
            match transaction.poll_commit(&mut publisher, Waker::noop(), FlowControl::Ignore) {
                Poll::Ready(outcome) => return outcome.map(drop),
                Poll::Pending => self.commit(),
            }
        }
    }

    pub fn subscribe(&self, pattern: &str, selector: &str) -> Subscriber {
        self.broker.clients.subscribe(client("c"), spec(pattern, selector)).unwrap()
    }

    pub fn durable(&self, name: &str, pattern: &str) -> Subscriber {
        let subscriber = self
            .broker
            .clients
            .subscribe_durable(
                client("c"),
                durable_name(name),
                Some(spec(pattern, "")),
                Sharing::Exclusive,
            )
            .unwrap();
        self.commit();
        subscriber
    }

    pub fn consume(&self, queue: &str, selector: &str) -> Subscriber {
        let selector = Selector::parse(selector).unwrap();
        self.broker
            .clients
            .consume_queue(Default::default(), queue, selector, ReadMode::Consume)
            .unwrap()
    }

    /// The numbers of the messages that wait in a queue.
    pub fn browse(&self, queue: &str) -> Vec<u32> {
        let browser =
            self.broker.named_queues.find_any(queue).unwrap().attach_with(None, ReadMode::Browse);
        numbers(&self.take(&browser, 30_000))
    }

    /// Up to `count` messages, given that much more credit.
    pub fn take(&self, consumer: &Consumer, count: u64) -> Vec<Delivery> {
        consumer.grant(count);
        let (mut taken, alarm) = (Vec::new(), Arc::new(WakeFlag::default()));
        // A take may stop short at a page limit, or to wait for the journal.
        loop {
            self.commit();
            let polled = consumer.poll_take(EVERYTHING, self.now, &alarm.clone().into());
            self.commit();
            match polled {
                Poll::Ready(deliveries) => taken.extend(deliveries.unwrap()),
                Poll::Pending if alarm.has_rung() => {}
                Poll::Pending => break,
            }
        }
        taken
    }

    /// Runs a task to its end, with a commit after each step, and returns its count.
    pub fn run(&self, task: &mut BacklogTask) -> Result<u64, BacklogError> {
        while task.step(self.now)?.is_some() {
            self.commit();
        }
        Ok(task.progress().count)
    }

    /// Takes and acknowledges all that there is.
    pub fn drain(&self, consumer: &Consumer) -> Vec<u32> {
        let taken = self.take(consumer, 30_000);
        consumer.ack(taken.iter().map(Delivery::tags)).unwrap();
        self.commit();
        numbers(&taken)
    }
}
