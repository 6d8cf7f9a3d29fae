//! The last check, as a message leaves its queue. It was queued under the rules of its time and
//! for the queue's owners; this holds it against the rules of now and the client that is reading.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::access::{Action, Identity, Refused, Rights, Steps, Target};
use crate::broker::Core;
use crate::broker::topic_cache::TopicCache;
use crate::message::{Batch, Stretch};
use crate::topic::{Pattern, Topic, TopicBuf};

/// What a consumer must still be allowed, to stay.
#[derive(Debug)]
pub enum Claim {
    Subscription(Action, Pattern),
    /// A session outlasts the rights to any of its filters.
    Session {
        stored: bool,
    },
    /// Whoever may read it gets all that no deny record keeps from it.
    Queue(String, Rights),
    /// Whoever has made it gets all.
    Temporary,
}

/// One serves all the consumers of a session.
#[derive(Debug)]
pub struct Screen {
    pub identity: Arc<Identity>,
    claim: Claim,
    /// With the generation of the rules. `None` while everything passes.
    verdicts: Mutex<(u64, Option<TopicCache<bool>>)>,
}

impl Screen {
    pub fn new(identity: Arc<Identity>, claim: Claim) -> Arc<Self> {
        Arc::new(Self { identity, claim, verdicts: Mutex::default() })
    }

    /// Takes up any new rules, and fails if the consumer has no place under them.
    pub(in crate::broker) fn refresh(&self, core: &Core) -> Result<(), Refused> {
        let (mut verdicts, generation) = (self.verdicts.lock(), core.rules.generation());
        if generation == verdicts.0 {
            return Ok(());
        }
        let (rules, who, mut steps) = (core.rules.get(), &self.identity, Steps::kept());
        let stands = match &self.claim {
            Claim::Subscription(action, pattern) => {
                rules.decide(who, *action, Target::Pattern(pattern), &mut steps)
                    != Err(Refused::NotAuthorized)
            }
            Claim::Session { .. } | Claim::Temporary => rules.may_connect(who, &mut steps),
            Claim::Queue(name, right) => rules.allows_on_queue(who, *right, name),
        };
        if !stands {
            core.audit.refusal(|| {
                format!("{who} is sent away, since a right was withdrawn. {}", steps.last())
            });
            return Err(Refused::NotAuthorized);
        }
        *verdicts = (generation, rules.are_enforced().then(TopicCache::default));
        Ok(())
    }

    /// `name` is the message's topic, or one of those that stand for its predicate.
    fn passes(&self, core: &Core, topic: Topic<'_>, name: Topic<'_>) -> bool {
        let durable = match self.claim {
            Claim::Subscription(action, _) => action == Action::Resume,
            Claim::Session { stored } => stored,
            Claim::Temporary => return true,
            Claim::Queue(..) => return !core.rules.get().denies_reading(&self.identity, topic),
        };
        core.rules.get().allows_receiving(&self.identity, durable, topic, name)
    }

    /// How many messages from the start of `range` pass; or if the first does not, how many that
    /// are like it.
    pub(in crate::broker) fn leading(
        &self,
        core: &Core,
        batch: &Batch,
        range: Range<u32>,
    ) -> Result<u32, u32> {
        let (_, Some(verdicts)) = &mut *self.verdicts.lock() else { return Ok(range.len() as u32) };
        let mut passed: &[u8] = &[];
        let passing =
            batch.stretches(range.clone()).take_while(|Stretch { first: message, .. }| {
                let key = message.topic_bytes();
                let passes = key == passed
                    || verdicts.get(key).copied().unwrap_or_else(|| {
                        let passes = self.passes(core, message.topic(), message.topic());
                        verdicts.insert(key, passes, 0);
                        passes
                    });
                passed = if passes { key } else { passed };
                let names = || message.predicates().filter_map(|name| TopicBuf::dotted(name).ok());
                passes || names().any(|name| self.passes(core, message.topic(), name.as_topic()))
            });
        match passing.map(|stretch| stretch.positions.len() as u32).sum() {
            0 => {
                let topic = batch.get(range.start).topic_bytes();
                let alike = batch.stretches(range.start + 1..range.end).take_while(|next| {
                    next.first.topic_bytes() == topic && !next.first.has_predicate()
                });
                Err(1 + alike.map(|stretch| stretch.positions.len() as u32).sum::<u32>())
            }
            count => Ok(count),
        }
    }
}
