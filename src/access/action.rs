//! What a client asks to do, and the topic or pattern that it asks for.

use std::fmt;

use super::rights::Rights;
use crate::config::TopicGrant;
use crate::topic::{Pattern, Topic};

/// What a client asks to do on a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Publish,
    /// Creating or altering a subscription.
    Subscribe {
        durable: bool,
    },
    /// Attaching to a durable that exists.
    Resume,
    /// Removing a durable.
    Remove,
    /// Getting one message, through any kind of subscription.
    Receive {
        durable: bool,
    },
}

impl Action {
    /// The rights that allow this action. Any one of them is enough.
    pub(super) fn rights(self) -> Rights {
        match self {
            Self::Publish => Rights::PUB,
            Self::Subscribe { .. } | Self::Remove => Rights::SUB,
            Self::Resume | Self::Receive { .. } => Rights::SUB | Rights::RESUME,
        }
    }

    pub(super) fn is_allowed_by(self, grant: TopicGrant) -> bool {
        match self {
            Self::Publish => grant.publish,
            Self::Subscribe { durable: false } | Self::Receive { durable: false } => {
                grant.subscribe
            }
            Self::Subscribe { .. } | Self::Receive { .. } | Self::Resume | Self::Remove => {
                grant.subscribe && grant.durable
            }
        }
    }
}

/// An action displays as the rights that allow it.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rights().names().join(" or "))
    }
}

/// Whether a subscription outlives its connection and a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Durable,
    NonDurable,
}

/// The two actions that a topic policy's ActionList tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyAction {
    Publish,
    Subscribe,
}

impl From<Action> for PolicyAction {
    fn from(action: Action) -> Self {
        if action == Action::Publish { Self::Publish } else { Self::Subscribe }
    }
}

/// What an action is on: one topic, or a subscription's pattern.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Topic(Topic<'a>),
    Pattern(&'a Pattern),
}

impl Target<'_> {
    /// The target as MQTT would write it, which is the text that topic policies match.
    pub fn slashed(self) -> String {
        let mut text = String::new();
        match self {
            Self::Topic(topic) => topic.write_slashed_escaped(&mut text),
            Self::Pattern(pattern) => text = pattern.as_filter(),
        }
        text
    }
}
