//! A session's unshared topic filters, which decide the QoS and the options that each message in
//! its queue is sent with.

use std::sync::Arc;

use super::codec::{Fault, code};
use super::convert::{self, Origin};
use crate::broker::client::{FilterOptions, SessionFilter};
use crate::message::Message;
use crate::topic::{Pattern, Trie, parse_share};

/// Splits a topic filter into its group, if it is a shared subscription, and its pattern.
pub fn parse(text: &str) -> Result<(Option<Arc<str>>, Pattern), Fault> {
    let invalid = |reason: String| Fault::new(code::TOPIC_FILTER_INVALID, reason);
    match parse_share(text).transpose().map_err(|error| invalid(error.to_string()))? {
        Some((group, pattern)) => Ok((Some(group.into()), pattern)),
        None => Ok((None, Pattern::filter(text).map_err(|error| invalid(error.to_string()))?)),
    }
}

/// The combined options of the filters that match one topic.
#[derive(Default)]
pub struct Matched {
    /// The topic in the broker's spelling. Empty when the match has to be worked out again.
    topic: Vec<u8>,
    /// The session published the message itself, so the filters with No Local are left out.
    is_local: bool,
    /// The topic in MQTT's spelling.
    pub name: String,
    /// The highest QoS, or `None` if no filter matches.
    pub qos: Option<u8>,
    pub keeps_retain_flag: bool,
    /// The subscription identifiers.
    pub ids: Vec<u32>,
}

#[derive(Default)]
struct Subscribed {
    /// Each filter's options, and whether it has No Local.
    trie: Trie<(), (FilterOptions, bool)>,
    /// The session's origin, once the session has had a filter with No Local.
    origin: Option<Origin>,
    /// The session has had a filter without No Local.
    has_had_plain_filter: bool,
}

/// A session's unshared filters, and their last match.
#[derive(Default)]
pub struct Filters {
    /// `None` for a client that has never subscribed, to keep its connection small.
    subscribed: Option<Box<Subscribed>>,
    /// The match for the last topic, since consecutive messages mostly have the same.
    matched: Matched,
}

impl Filters {
    pub fn insert(&mut self, filter: &SessionFilter, origin: Origin) {
        self.matched.topic.clear();
        let subscribed = self.subscribed.get_or_insert_default();
        subscribed.trie.insert(&filter.pattern, (), (filter.options, filter.no_local));
        subscribed.origin = subscribed.origin.or(filter.no_local.then_some(origin));
        subscribed.has_had_plain_filter |= !filter.no_local;
    }

    pub fn remove(&mut self, pattern: &Pattern) {
        self.matched.topic.clear();
        if let Some(subscribed) = &mut self.subscribed {
            subscribed.trie.remove(pattern, ());
        }
    }

    /// The origin that the session's messages must carry, if one of them could come back through a
    /// filter without No Local and also match a filter with it.
    pub fn origin_to_carry(&self) -> Option<Origin> {
        self.subscribed.as_ref().filter(|subscribed| subscribed.has_had_plain_filter)?.origin
    }

    #[inline]
    pub fn matching(&mut self, message: &Message<'_>) -> &Matched {
        let is_local =
            self.origin_to_carry().is_some_and(|origin| convert::is_from(message, &origin));
        if self.matched.topic != message.topic_bytes() || self.matched.is_local != is_local {
            self.matched.is_local = is_local;
            self.rematch(message);
        }
        &self.matched
    }

    /// The name of the topic that was last matched, in MQTT's spelling.
    pub fn last_name(&self) -> &str {
        &self.matched.name
    }

    fn rematch(&mut self, message: &Message<'_>) {
        let (matched, topic) = (&mut self.matched, message.topic());
        message.topic_bytes().clone_into(&mut matched.topic);
        matched.name.clear();
        topic.write_slashed_escaped(&mut matched.name);
        matched.ids.clear();
        (matched.qos, matched.keeps_retain_flag) = (None, false);
        let Some(subscribed) = &self.subscribed else { return };
        subscribed.trie.visit_matches(topic, &mut |(options, no_local)| {
            if *no_local && matched.is_local {
                return;
            }
            matched.qos = matched.qos.max(Some(options.qos));
            matched.keeps_retain_flag |= options.keeps_retain_flag;
            matched.ids.extend((options.id != 0).then_some(options.id));
        });
    }
}
