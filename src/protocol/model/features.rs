//! The optional features of a run, and the configuration that they come to.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::names::DEAD_LETTER_QUEUE;

pub const BACK_OFF: Duration = Duration::from_millis(1500);
/// Far longer than a run, so that only the step which is meant to reach it does.
pub const ACK_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    AckTimeout,
    BackOff,
    Backlogs,
    Composite,
    DeadLetterExpired,
    DeadLetterTarget,
    Duplicates,
    Exclusive,
    Groups,
    LargeTransactions,
    NonPersistentMode,
    PersistentMode,
    Scheduling,
    Standby,
}

use Feature::*;

const ALL: [Feature; 14] = [
    AckTimeout,
    BackOff,
    Backlogs,
    Composite,
    DeadLetterExpired,
    DeadLetterTarget,
    Duplicates,
    Exclusive,
    Groups,
    LargeTransactions,
    NonPersistentMode,
    PersistentMode,
    Scheduling,
    Standby,
];

/// With this many seeds, each feature is tried alone twice.
pub const SEEDS: u64 = 8 * ALL.len() as u64;

#[derive(Clone, Debug, Default)]
pub struct Features(Vec<Feature>);

impl Features {
    /// A quarter of the seeds have no feature, a quarter have one, and the others a random half.
    pub fn of_seed(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(!seed);
        let mut chosen = match seed / 2 % 4 {
            0 => Vec::new(),
            1 => vec![ALL[seed as usize / 8 % ALL.len()]],
            _ => ALL.into_iter().filter(|_| random.random_bool(0.5)).collect(),
        };
        for (kept, rival) in [(Standby, Exclusive), (PersistentMode, NonPersistentMode)] {
            if chosen.contains(&kept) {
                chosen.retain(|feature| *feature != rival);
            }
        }
        Self(chosen)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.0.contains(&feature)
    }

    pub fn dead_letter_queue(&self) -> &'static str {
        if self.has(DeadLetterTarget) { "failed" } else { DEAD_LETTER_QUEUE }
    }

    fn attributes(&self, wanted: &[Feature]) -> String {
        let attribute = |feature: &Feature| match feature {
            AckTimeout => format!("ack-timeout='{}' ", ACK_TIMEOUT.as_millis()),
            BackOff => format!("redelivery-delay='{}' ", BACK_OFF.as_millis()),
            DeadLetterExpired => "dead-letter-expired='true' ".into(),
            DeadLetterTarget => "dead-letter-queue='failed' ".into(),
            Duplicates => "duplicate-window='31536000000' ".into(),
            Exclusive => "consumer-mode='exclusive' ".into(),
            NonPersistentMode => "persistence-mode='non_persistent' ".into(),
            PersistentMode => "persistence-mode='persistent' ".into(),
            Standby => "consumer-mode='activestandby' ".into(),
            _ => String::new(),
        };
        wanted.iter().filter(|feature| self.has(**feature)).map(attribute).collect()
    }

    /// `b$some` selects the key `a`. The composite queue `fan` gives the keys `a` and `b` to `plain`,
    /// and `a` and `c` to the topic. Nobody is held back, so every publication is answered in its
    /// step.
    pub fn settings(&self) -> String {
        let (plain, b) = (self.attributes(&ALL), self.attributes(&[DeadLetterTarget]));
        let limited = self.attributes(&[BackOff, DeadLetterExpired, DeadLetterTarget]);
        format!(
            "<swiftlet name='sys$queuemanager'>
  <queues>
    <queue name='limited' max-deliveries='2' max-messages='6' {limited}/>
    <queue name='plain' {plain}/><queue name='failed'/>
  </queues>
  <queue-controllers>
    <queue-controller name='a' predicate='a$%' max-deliveries='3' {limited}/>
    <queue-controller name='b' predicate='b$%' max-deliveries='1' {b}/>
  </queue-controllers>
  <composite-queues><composite-queue name='fan'>
    <queue-bindings><queue-binding name='plain' message-selector=\"k IN ('a', 'b')\"/></queue-bindings>
    <topic-bindings><topic-binding name='t' message-selector=\"k IN ('a', 'c')\"/></topic-bindings>
  </composite-queue></composite-queues>
</swiftlet>
<swiftlet name='sys$topicmanager' flowcontrol-enabled='false'><usage><durables>
  <durables name='a$all' clientid='a' durablename='all' topic='t'/>
  <durables name='b$some' clientid='b' durablename='some' topic='t' selector=\"k = 'a'\"/>
</durables></usage></swiftlet>"
        )
    }
}
