//! The attributes that say when a queue delivers, to whom, and what happens after a failure. A
//! `<queue>`, a `<queue-controller>` and an administrator all give them under the same names.

use std::sync::Arc;
use std::time::Duration;

use super::queue_name::check_queue_name;
use super::reader::Reader;
use crate::names::{BadName, DEAD_LETTER_QUEUE};

/// The longest delay, time-out or window: a year.
const MAX_MS: u64 = 365 * 24 * 3600 * 1000;
const MAX_MULTIPLIER: f64 = 1000.0;

/// How a queue's consumers share it. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum ConsumerMode {
    /// They take turns.
    Shared = 0,
    /// A second consumer is refused.
    Exclusive = 1,
    /// Only the first consumer gets messages. When it leaves, the next takes over.
    ActiveStandby = 2,
}

const CONSUMER_MODES: [(&str, ConsumerMode); 3] = [
    ("shared", ConsumerMode::Shared),
    ("exclusive", ConsumerMode::Exclusive),
    ("activestandby", ConsumerMode::ActiveStandby),
];

/// Whether a queue's copy of a message is persistent. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum QueuePersistence {
    AsMessage = 0,
    Persistent = 1,
    NonPersistent = 2,
}

const PERSISTENCE_MODES: [(&str, QueuePersistence); 3] = [
    ("as_message", QueuePersistence::AsMessage),
    ("persistent", QueuePersistence::Persistent),
    ("non_persistent", QueuePersistence::NonPersistent),
];

/// Why an attribute cannot have a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDeliveryValue {
    #[error("there is no such attribute")]
    UnknownName,
    #[error("it must be a whole number of milliseconds, from 0 to {MAX_MS}")]
    Milliseconds,
    #[error("it must be a number from 1 to {MAX_MULTIPLIER}")]
    Multiplier,
    #[error("it must be one of {0}")]
    Choice(String),
    #[error("{0}")]
    QueueName(BadName),
}

/// The attributes as they were given. With `None`, a named queue takes its controller's value, and
/// a controller the default. This struct is stored, so its tags are part of the store's format.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct DeliveryAttributes {
    #[prost(uint64, optional, tag = "1")]
    pub redelivery_delay_ms: Option<u64>,
    #[prost(uint32, optional, tag = "2")]
    pub redelivery_multiplier_thousandths: Option<u32>,
    /// 0 is no limit.
    #[prost(uint64, optional, tag = "3")]
    pub max_redelivery_delay_ms: Option<u64>,
    #[prost(enumeration = "ConsumerMode", optional, tag = "4")]
    pub consumer_mode: Option<i32>,
    /// 0 is no time-out.
    #[prost(uint64, optional, tag = "5")]
    pub ack_timeout_ms: Option<u64>,
    #[prost(enumeration = "QueuePersistence", optional, tag = "6")]
    pub persistence_mode: Option<i32>,
    /// 0 is no duplicate detection.
    #[prost(uint64, optional, tag = "7")]
    pub duplicate_window_ms: Option<u64>,
    #[prost(string, optional, tag = "8")]
    pub dead_letter_queue: Option<String>,
    #[prost(bool, optional, tag = "9")]
    pub dead_letter_expired: Option<bool>,
}

/// Reads a time in milliseconds. -1 is SwiftMQ's way to write "none", and is read as 0.
pub fn parse_milliseconds(text: &str) -> Result<u64, BadDeliveryValue> {
    let number = if text.trim() == "-1" { Some(0) } else { text.trim().parse().ok() };
    number.filter(|ms| *ms <= MAX_MS).ok_or(BadDeliveryValue::Milliseconds)
}

fn parse_thousandths(text: &str) -> Result<u32, BadDeliveryValue> {
    let factor = text.parse::<f64>().ok().filter(|factor| (1.0..=MAX_MULTIPLIER).contains(factor));
    factor.map(|factor| (factor * 1000.0).round() as u32).ok_or(BadDeliveryValue::Multiplier)
}

fn parse_choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, BadDeliveryValue> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        BadDeliveryValue::Choice(Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", "))
    })
}

fn word_for<T: Copy + Into<i32>>(number: Option<i32>, choices: &[(&str, T)]) -> Option<String> {
    let found = choices.iter().find(|(_, value)| Some((*value).into()) == number);
    found.map(|(word, _)| word.to_string())
}

impl DeliveryAttributes {
    pub const NAMES: [&str; 9] = [
        "redelivery-delay",
        "redelivery-multiplier",
        "max-redelivery-delay",
        "consumer-mode",
        "ack-timeout",
        "persistence-mode",
        "duplicate-window",
        "dead-letter-queue",
        "dead-letter-expired",
    ];

    pub(super) fn read(reader: &Reader<'_>) -> Self {
        let mut attributes = Self::default();
        for name in Self::NAMES {
            reader.parsed(name, |text| attributes.set(name, text));
        }
        attributes
    }

    /// Sets one of [`Self::NAMES`] from its text. After an error nothing has changed.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), BadDeliveryValue> {
        let text = text.trim();
        match name {
            "redelivery-delay" => self.redelivery_delay_ms = Some(parse_milliseconds(text)?),
            "redelivery-multiplier" => {
                self.redelivery_multiplier_thousandths = Some(parse_thousandths(text)?)
            }
            "max-redelivery-delay" => {
                self.max_redelivery_delay_ms = Some(parse_milliseconds(text)?)
            }
            "consumer-mode" => self.set_consumer_mode(parse_choice(text, &CONSUMER_MODES)?),
            "ack-timeout" => self.ack_timeout_ms = Some(parse_milliseconds(text)?),
            "persistence-mode" => {
                self.set_persistence_mode(parse_choice(text, &PERSISTENCE_MODES)?)
            }
            "duplicate-window" => self.duplicate_window_ms = Some(parse_milliseconds(text)?),
            "dead-letter-queue" if text == DEAD_LETTER_QUEUE => {
                self.dead_letter_queue = Some(text.into())
            }
            "dead-letter-queue" => {
                let name = check_queue_name(text).map_err(BadDeliveryValue::QueueName)?;
                self.dead_letter_queue = Some(name)
            }
            "dead-letter-expired" => {
                let flag = parse_choice(text, &[("true", true), ("false", false)])?;
                self.dead_letter_expired = Some(flag)
            }
            _ => return Err(BadDeliveryValue::UnknownName),
        }
        Ok(())
    }

    /// The attributes that are set, each with the text that [`Self::set`] takes.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let text = |ms: Option<u64>| ms.map(|ms| ms.to_string());
        let multiplier = self.redelivery_multiplier_thousandths;
        let values = [
            text(self.redelivery_delay_ms),
            multiplier.map(|thousandths| (f64::from(thousandths) / 1000.0).to_string()),
            text(self.max_redelivery_delay_ms),
            word_for(self.consumer_mode, &CONSUMER_MODES),
            text(self.ack_timeout_ms),
            word_for(self.persistence_mode, &PERSISTENCE_MODES),
            text(self.duplicate_window_ms),
            self.dead_letter_queue.clone(),
            self.dead_letter_expired.map(|flag| flag.to_string()),
        ];
        Self::NAMES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
    }

    /// These attributes, with those of `controller` wherever these are not set.
    pub fn or(&self, controller: &Self) -> Self {
        Self {
            redelivery_delay_ms: self.redelivery_delay_ms.or(controller.redelivery_delay_ms),
            redelivery_multiplier_thousandths: self
                .redelivery_multiplier_thousandths
                .or(controller.redelivery_multiplier_thousandths),
            max_redelivery_delay_ms: self
                .max_redelivery_delay_ms
                .or(controller.max_redelivery_delay_ms),
            consumer_mode: self.consumer_mode.or(controller.consumer_mode),
            ack_timeout_ms: self.ack_timeout_ms.or(controller.ack_timeout_ms),
            persistence_mode: self.persistence_mode.or(controller.persistence_mode),
            duplicate_window_ms: self.duplicate_window_ms.or(controller.duplicate_window_ms),
            dead_letter_queue: self
                .dead_letter_queue
                .clone()
                .or_else(|| controller.dead_letter_queue.clone()),
            dead_letter_expired: self.dead_letter_expired.or(controller.dead_letter_expired),
        }
    }

    /// What these attributes come to. `None` if none is set, as for most queues.
    pub fn resolve(&self) -> Option<Arc<DeliverySettings>> {
        let duration = |ms: Option<u64>| ms.filter(|ms| *ms > 0).map(Duration::from_millis);
        let back_off = duration(self.redelivery_delay_ms).map(|delay| BackOff {
            delay,
            multiplier: f64::from(self.redelivery_multiplier_thousandths.unwrap_or(1000)) / 1000.0,
            max_delay: duration(self.max_redelivery_delay_ms)
                .unwrap_or(Duration::from_millis(MAX_MS)),
        });
        (*self != Self::default()).then(|| {
            Arc::new(DeliverySettings {
                back_off,
                consumer_mode: self.consumer_mode(),
                ack_timeout: duration(self.ack_timeout_ms),
                persistence: self.persistence_mode(),
                duplicate_window: duration(self.duplicate_window_ms),
                dead_letter_queue: self.dead_letter_queue.clone(),
                dead_letter_expired: self.dead_letter_expired(),
                attributes: self.clone(),
            })
        })
    }
}

/// How long a message waits after a failed delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BackOff {
    delay: Duration,
    multiplier: f64,
    max_delay: Duration,
}

impl BackOff {
    /// The wait after a message has failed this many times.
    pub fn after(&self, failures: u32) -> Duration {
        let factor = self.multiplier.powf(failures.saturating_sub(1).into());
        let seconds = self.delay.as_secs_f64() * factor;
        Duration::try_from_secs_f64(seconds).map_or(self.max_delay, |wait| wait.min(self.max_delay))
    }
}

/// The values that are in force for a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct DeliverySettings {
    pub back_off: Option<BackOff>,
    pub consumer_mode: ConsumerMode,
    pub ack_timeout: Option<Duration>,
    pub persistence: QueuePersistence,
    pub duplicate_window: Option<Duration>,
    /// `None` is `routerdlq`.
    pub dead_letter_queue: Option<String>,
    pub dead_letter_expired: bool,
    /// The attributes that these values come from.
    pub attributes: DeliveryAttributes,
}
