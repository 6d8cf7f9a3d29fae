//! Checks a client's messages one by one as a protocol decodes them, and collects them.

use std::sync::Arc;

use super::admission::DISK_FULL;
use super::cache::{Permit, PublishCache};
use super::pipeline::Pipeline;
use super::publication::{Publication, PublicationWriter, RefusalCode};
use crate::access::{Action, Identity, Refused, Target};
use crate::broker::scheduled::Schedule;
use crate::config::MAX_TRANSFER_BYTES;
use crate::message::{Field, MessageDraft, Millis};
use crate::names::ClientId;
use crate::text::excerpt;
use crate::topic::{Pattern, QueueAddress, SYSTEM_ROOT, Topic, TopicBuf};

/// The largest message that a link and a Raft entry can carry, with room for what travels with it.
const MAX_STORED_BYTES: usize = MAX_TRANSFER_BYTES - (3 << 20);
/// A scheduled message is stored with its publisher's client id, so this bounds a commit's size.
const MAX_SCHEDULING_CLIENT_BYTES: usize = 1024;

/// Builds a [`Publication`]. A message that fails a check takes a position too, as a refusal.
pub struct PublicationBuilder<'a> {
    pipeline: &'a Pipeline,
    writer: PublicationWriter,
    max_message_bytes: usize,
    reads_predicates: bool,
    /// The publisher's permits. `None` if `permit` holds for every topic.
    cache: Option<Arc<PublishCache>>,
    /// The last topic that the cache was asked about, and its answer.
    permit: (String, Permit),
    answers_early: bool,
    /// The segment of the last message, and the largest body that the message could have had. Unset
    /// if a message with the same headers needs more checks than that of its size.
    last: Option<(usize, usize)>,
    retains: bool,
    /// `None` if the messages have no publisher, as in a trace.
    client: Option<ClientId>,
    /// Set while a scheduled message is being pushed: its schedule, and the time of its arrival.
    schedule: Option<(Schedule, Millis)>,
}

impl<'a> PublicationBuilder<'a> {
    /// With a publisher's cache, each message is checked against that publisher's rights and the
    /// topic's attributes. Without, only the limits apply.
    pub(super) fn new(pipeline: &'a Pipeline, cache: Option<&Arc<PublishCache>>) -> Self {
        let rules = pipeline.routes.authorizer.rules();
        let needs_permits = !rules.are_uniform() || !rules.attributes_at(None).allows_publishing;
        Self {
            pipeline,
            writer: PublicationWriter::default(),
            max_message_bytes: rules.config.topics.max_message_bytes,
            reads_predicates: !rules.config.topics.direct_selection,
            cache: cache.filter(|_| needs_permits).cloned(),
            permit: (String::new(), rules.attributes_at(None).into()),
            answers_early: true,
            last: None,
            retains: false,
            client: cache.map(|cache| cache.identity.client.clone()),
            schedule: None,
        }
    }
}

impl PublicationBuilder<'_> {
    /// Whether a publisher's dotted topic is to be passed on as a predicate too, in the first field.
    pub fn is_predicate(&self, topic: &str) -> bool {
        self.reads_predicates && Pattern::dotted(topic).is_ok_and(|pattern| pattern.has_wildcard())
    }

    /// About this much is about to be pushed, so the first batch need not grow in steps.
    pub fn expect(&mut self, bytes: usize) {
        self.writer.expect(bytes);
    }

    /// For a protocol that checks the size limit itself, on each message as its client sent it, and
    /// then adds a translation for other protocols. The two together need only fit a link.
    pub fn allow_translations(&mut self) {
        self.max_message_bytes = MAX_STORED_BYTES;
    }

    /// The position of the next message.
    pub fn position(&self) -> u32 {
        self.writer.position()
    }

    /// Whether the protocol is to publish these messages before it pushes more.
    pub fn is_full(&self) -> bool {
        self.writer.is_full()
    }

    /// What the publisher may do on a topic, and the topic's defaults.
    #[inline]
    pub fn permit(&mut self, topic: Topic<'_>) -> Permit {
        if let Some(cache) = self.cache.as_ref().filter(|_| self.permit.0 != topic.internal()) {
            topic.internal().clone_into(&mut self.permit.0);
            self.permit.1 = cache.permit(&self.pipeline.routes.authorizer, topic);
        }
        self.permit.1
    }

    /// Adds a client's message, or its refusal.
    #[inline]
    pub fn push(&mut self, draft: &MessageDraft<'_>, now: Millis) {
        let permit = self.permit(draft.topic);
        self.answers_early &= permit.answers_early;
        match (permit.refused, permit.max_ttl) {
            (None, None) => self.push_permitted(draft),
            (None, Some(ttl)) => {
                self.push_permitted(&MessageDraft { expiry: draft.expiry.min(now + ttl), ..*draft })
            }
            (Some(refused @ Refused::NotAuthorized), _) => {
                self.refuse(RefusalCode::NotAuthorized, refused.to_string())
            }
            (Some(refused), _) => self.refuse(RefusalCode::Disabled, refused.to_string()),
        }
    }

    /// As [`Self::push`], for a message that may have a schedule. It is checked now, and routed when
    /// it is due.
    #[inline]
    pub fn push_scheduled(&mut self, draft: &MessageDraft<'_>, schedule: Schedule, now: Millis) {
        self.schedule = schedule.is_set().then_some((schedule, now));
        self.push(draft, now);
        self.schedule = None;
    }

    /// Adds a message that differs only in its body from the last one given to `push`. If this
    /// returns `false`, nothing was added, and the caller must use `push`.
    #[inline]
    pub fn push_with_same_headers(&mut self, body: &[u8]) -> bool {
        let Some((index, _)) = self.last.filter(|(_, most)| body.len() <= *most) else {
            return false;
        };
        self.writer.push_with_same_headers(index, body);
        true
    }

    #[inline]
    fn push_permitted(&mut self, draft: &MessageDraft<'_>) {
        if let ([Field::Predicate(predicate), others @ ..], Some(cache)) =
            (draft.fields, &self.cache)
            && let Some(names) = self.permitted_names(draft.topic, predicate, &cache.identity)
        {
            let fields: Vec<Field> = names
                .iter()
                .map(|name| Field::Predicate(name))
                .chain(others.iter().copied())
                .collect();
            return self.push_within_limits(&MessageDraft { fields: &fields, ..*draft });
        }
        self.push_within_limits(draft);
    }

    /// The topics that a predicate matches and that the sender may publish to. They replace the
    /// predicate, since other routers know neither the sender's rights nor this router's attributes.
    /// `None` if the predicate can stay as it is.
    fn permitted_names(
        &self,
        topic: Topic<'_>,
        predicate: &str,
        sender: &Identity,
    ) -> Option<Vec<String>> {
        let rules = self.pipeline.routes.authorizer.rules();
        let names = self.pipeline.routes.tree.names_matching(&Pattern::dotted(predicate).ok()?);
        let stays_here = |name| rules.attributes_at(Some(name)).keeps_publications_here;
        let permitted = names.iter().map(TopicBuf::as_topic).filter(|name| {
            rules.allows(sender, Action::Publish, Target::Topic(*name))
                && (stays_here(topic) || !stays_here(*name))
        });
        let permitted: Vec<String> =
            permitted.map(|name| Pattern::around(name).to_string()).collect();
        (rules.are_enforced() || permitted.len() < names.len()).then_some(permitted)
    }

    fn push_within_limits(&mut self, draft: &MessageDraft<'_>) {
        let (root, size) = (draft.topic.root(), draft.size());
        if size > self.max_message_bytes {
            let limit = self.max_message_bytes;
            return self.refuse(
                RefusalCode::TooLarge,
                format!("the message has {size} bytes; the limit is {limit}"),
            );
        }
        if root == SYSTEM_ROOT && draft.topic.bridge_id().is_none_or(|id| id != self.client_id()) {
            return self
                .refuse(RefusalCode::NotAuthorized, "clients cannot publish under $SYS, except on $SYS/broker/connection/ID/state with their own id".into());
        }
        let retains = draft.fields.iter().any(|field| matches!(field, Field::Retain(_)));
        if retains {
            if draft.topic.queue().is_some() {
                return self.refuse(RefusalCode::Invalid, "a queue has no retained message".into());
            } else if !self.pipeline.retained.has_room_for(draft) {
                return self.refuse(
                    RefusalCode::QueueFull,
                    "retained messages have reached max-retained-mb".into(),
                );
            }
        }
        if let Some((schedule, now)) = self.schedule {
            return self.push_for_later(draft, schedule, now);
        }
        self.retains |= retains;
        let index = self.writer.push(root, draft);
        self.last =
            (!retains).then_some((index, self.max_message_bytes - (size - draft.body.len())));
    }

    /// A scheduled message skips admission until it is due, so what can be known now is checked here.
    fn push_for_later(&mut self, draft: &MessageDraft<'_>, schedule: Schedule, now: Millis) {
        let missing = draft.topic.queue().filter(|address| !self.is_reachable(*address));
        match (schedule.due(now, draft.expiry), missing) {
            (Err(error), _) => self.refuse(RefusalCode::Invalid, error.to_string()),
            (_, Some(address)) => self.refuse(
                RefusalCode::NoSuchQueue,
                format!(
                    "there is no queue {:?}, or its router is unknown (2085)",
                    excerpt(&address.to_string())
                ),
            ),
            _ if self.client_id().len() > MAX_SCHEDULING_CLIENT_BYTES => self.refuse(
                RefusalCode::Invalid,
                format!("a client that schedules messages has an id of at most {MAX_SCHEDULING_CLIENT_BYTES} bytes"),
            ),
            _ if !self.pipeline.store().has_room() => {
                self.refuse(RefusalCode::DiskFull, DISK_FULL.into())
            }
            (Ok(due), None) => {
                (self.last, self.answers_early) = (None, false);
                self.writer.push_scheduled(draft, due);
            }
        }
    }

    fn client_id(&self) -> &str {
        self.client.as_ref().map_or("", ClientId::as_str)
    }

    fn is_reachable(&self, address: QueueAddress<'_>) -> bool {
        let routes = &self.pipeline.routes;
        match address.seen_from(routes.config.get().name.as_str()).router {
            None => routes.named_queues.contains(address.name),
            Some(router) => !address.is_reserved() && routes.remote.known(router).is_some(),
        }
    }

    /// Refuses the next message, such as one that the protocol could not decode.
    pub fn refuse(&mut self, code: RefusalCode, reason: String) {
        self.last = None;
        self.writer.refuse(code, reason);
    }

    pub fn finish(self) -> Publication {
        let mut publication = self.writer.finish(self.pipeline.budget());
        (publication.retains, publication.answers_early) = (self.retains, self.answers_early);
        publication
    }
}
