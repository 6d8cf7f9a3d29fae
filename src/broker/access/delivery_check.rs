//! The last access check, made as a message leaves its queue.
//!
//! A message was queued under the rules of that time, and for the queue's owner. The rules may have
//! changed since, and another client may be reading. So each delivery is checked again.

use std::ops::Range;
use std::sync::Arc;

use super::authorizer::Authorizer;
use crate::access::{Action, DecisionTrace, Durability, Identity, Refused, Rights, Target};
use crate::broker::lock::{Mutex, rank};
use crate::broker::topic_cache::{CacheBudget, TopicCache};
use crate::message::{Batch, HeaderGroup};
use crate::topic::{Pattern, Topic, TopicBuf};

/// The right that a consumer must keep. A consumer that loses it is disconnected.
#[derive(Debug)]
pub enum RequiredRight {
    Subscription(Action, Pattern),
    /// The right to connect. A session goes on when it loses the right to one of its filters.
    Session {
        stored: bool,
    },
    /// A right on a named queue. The consumer gets every message that no deny record keeps from it.
    Queue(String, Rights),
    /// The right to connect. The client that made a temporary queue or topic gets every message.
    Temporary,
}

/// What the check says of the first messages in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The consumer may have this many.
    Allowed(u32),
    /// The consumer may not have this many. They have one topic.
    Denied(u32),
}

#[derive(Debug, Default)]
struct Cache {
    rules_generation: u64,
    /// Whether the consumer may have each topic. `None` while no rules are enforced.
    by_topic: Option<TopicCache<bool>>,
}

/// The check for one consumer. All the consumers of a session share one.
#[derive(Debug)]
pub struct DeliveryCheck {
    pub identity: Arc<Identity>,
    right: RequiredRight,
    cache: Mutex<Cache, { rank::DELIVERY_CHECK }>,
}

impl DeliveryCheck {
    pub fn new(identity: Arc<Identity>, right: RequiredRight) -> Arc<Self> {
        Arc::new(Self { identity, right, cache: Mutex::default() })
    }

    /// Catches up with any change of the rules. It fails if the consumer has lost its right.
    pub fn refresh(
        &self,
        authorizer: &Authorizer,
        budget: &Arc<CacheBudget>,
    ) -> Result<(), Refused> {
        let (mut cache, rules_generation) = (self.cache.lock(), authorizer.generation());
        if rules_generation == cache.rules_generation {
            return Ok(());
        }
        let (rules, who, mut steps) =
            (authorizer.rules(), &self.identity, DecisionTrace::recording());
        let has_right = match &self.right {
            RequiredRight::Subscription(action, pattern) => {
                rules.decide(who, *action, Target::Pattern(pattern), &mut steps)
                    != Err(Refused::NotAuthorized)
            }
            RequiredRight::Session { .. } | RequiredRight::Temporary => {
                rules.may_connect(who, &mut steps)
            }
            RequiredRight::Queue(name, right) => rules.allows_on_queue(who, *right, name),
        };
        if !has_right {
            authorizer.log_refusal(|| {
                format!("{who} is sent away, since a right was withdrawn. {}", steps.last())
            });
            return Err(Refused::NotAuthorized);
        }
        let by_topic = rules.are_enforced().then(|| TopicCache::new(budget));
        *cache = Cache { rules_generation, by_topic };
        Ok(())
    }

    pub fn clear_cache_if_idle(&self) {
        self.cache.lock().by_topic.iter_mut().for_each(TopicCache::clear_if_idle);
    }

    /// `name` is the message's topic, or one of the topics that its predicate has matched.
    fn allows(&self, authorizer: &Authorizer, topic: Topic<'_>, name: Topic<'_>) -> bool {
        let durable = match self.right {
            RequiredRight::Subscription(action, _) => action == Action::Resume,
            RequiredRight::Session { stored } => stored,
            RequiredRight::Temporary => return true,
            RequiredRight::Queue(..) => {
                return !authorizer.rules().denies_reading(&self.identity, topic);
            }
        };
        let durability = if durable { Durability::Durable } else { Durability::NonDurable };
        authorizer.rules().allows_receiving(&self.identity, durability, topic, name)
    }

    /// Checks the messages at the start of `range`, as far as they share the first one's verdict.
    pub fn check(&self, authorizer: &Authorizer, batch: &Batch, range: Range<u32>) -> Verdict {
        let Some(cache) = &mut self.cache.lock().by_topic else {
            return Verdict::Allowed(range.len() as u32);
        };
        let mut last_allowed_topic: &[u8] = &[];
        let allowed = batch.header_groups(range.clone()).take_while(
            |HeaderGroup { first: message, .. }| {
                let (key, topic) = (message.topic_bytes(), || message.topic());
                let is_allowed = key == last_allowed_topic
                    || cache.get(key).copied().unwrap_or_else(|| {
                        let is_allowed = self.allows(authorizer, topic(), topic());
                        cache.insert(key, is_allowed, 0);
                        is_allowed
                    });
                last_allowed_topic = if is_allowed { key } else { last_allowed_topic };
                let names = || message.predicates().filter_map(|name| TopicBuf::dotted(name).ok());
                is_allowed || names().any(|name| self.allows(authorizer, topic(), name.as_topic()))
            },
        );
        match allowed.map(|header_group| header_group.positions.len() as u32).sum() {
            0 => {
                let topic = batch.get(range.start).topic_bytes();
                let same_topic =
                    batch.header_groups(range.start + 1..range.end).take_while(|next| {
                        next.first.topic_bytes() == topic && !next.first.has_predicate()
                    });
                Verdict::Denied(1 + same_topic.map(|next| next.positions.len() as u32).sum::<u32>())
            }
            count => Verdict::Allowed(count),
        }
    }
}
