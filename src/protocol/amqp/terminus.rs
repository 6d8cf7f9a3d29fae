//! What a link's source or target asks of the broker, in the terms of the JMS mapping.

use std::sync::Arc;

use super::address::{self, Kind};
use super::codec::{Fault, Malformed, Value, Writer, code};
use super::context::Context;
use super::delivery_state::Outcome;
use super::inbound::Destination;
use super::outbound::Durable;
use crate::access::Identity;
use crate::broker::client::{
    BrokerError, ReadMode, Sharing, Subscriber, SubscriptionSpec, Temporary, TemporaryKind,
};
use crate::names::{ClientId, DurableName, GLOBAL_CLIENT};
use crate::selector::Selector;
use crate::text::excerpt;

/// The router's end of a link. It starts as the client has asked for it, and is then changed to
/// what the router has set up, for the answer.
#[derive(Default)]
pub struct Terminus<'a> {
    address: Option<String>,
    kind: Option<Kind>,
    is_dynamic: bool,
    is_durable: bool,
    is_shared: bool,
    is_global: bool,
    /// The distribution mode is `copy`, which on a queue means browsing.
    copies: bool,
    /// The selector's key among the filters, and its text.
    selector: Option<(&'a str, String)>,
    /// The key of the no-local filter.
    no_local: Option<&'a str>,
    pub default_outcome: Outcome,
}

impl<'a> Terminus<'a> {
    pub fn target(fields: Value<'a>) -> Result<Self, Malformed> {
        let [address, _, _, _, dynamic, _, capabilities] = fields.fields()?;
        Ok(Self {
            address: address.as_text().filter(|text| !text.is_empty()).map(Into::into),
            kind: Kind::among(capabilities),
            is_dynamic: dynamic.is_true(),
            ..Self::default()
        })
    }

    /// For an `attach` with no source or target. `desired` are the link's desired capabilities.
    pub fn absent(desired: Value<'_>) -> Self {
        Self {
            is_shared: desired.has("shared"),
            is_global: desired.has("global"),
            ..Self::default()
        }
    }

    /// Reads a source. Filters of other types are left out of the answer, which tells the client
    /// that they are not applied.
    pub fn source(fields: Value<'a>) -> Result<Self, Malformed> {
        let [_, durable, expiry, _, _, _, mode, filters, outcome, _, capabilities] =
            fields.fields()?;
        let mut source = Self {
            kind: Kind::among(capabilities),
            is_durable: durable.optional::<u32>()?.is_some_and(|durability| durability > 0)
                || expiry.has("never"),
            is_shared: capabilities.has("shared"),
            is_global: capabilities.has("global"),
            copies: mode.has("copy"),
            default_outcome: Outcome::read(outcome)?.unwrap_or_default(),
            ..Self::target(fields)?
        };
        for (key, filter) in filters.pairs() {
            match (key.required_text()?, filter.described().unwrap_or_default()) {
                (key, Some((code::SELECTOR_FILTER, text))) => {
                    source.selector = Some((key, text.required_text()?.into()))
                }
                (key, Some((code::NO_LOCAL_FILTER, _))) => source.no_local = Some(key),
                _ => {}
            }
        }
        Ok(source)
    }

    pub fn write(&self, code: u64, writer: &mut Writer<'_>) {
        writer.list(code, |fields| {
            fields.option(self.address.as_deref(), Writer::text).uint(self.is_durable.into());
            fields
                .symbol(if self.is_durable { "never" } else { "link-detach" })
                .uint(0)
                .bool(self.is_dynamic)
                .null();
            if code == code::SOURCE {
                fields.symbol(if self.copies { "copy" } else { "move" }).map(|filters| {
                    self.selector.iter().for_each(|(key, text)| {
                        _ = filters.symbol(key).descriptor(code::SELECTOR_FILTER).text(text)
                    });
                    self.no_local.iter().for_each(|key| {
                        _ = filters.symbol(key).list(code::NO_LOCAL_FILTER, |_| {})
                    });
                });
                self.default_outcome.write(fields);
                fields.symbols([
                    "amqp:accepted:list",
                    "amqp:rejected:list",
                    "amqp:released:list",
                    "amqp:modified:list",
                ]);
            }
            fields.symbols(
                [
                    self.kind.map(Kind::capability),
                    self.is_shared.then_some("shared"),
                    self.is_global.then_some("global"),
                ]
                .into_iter()
                .flatten(),
            );
        });
    }

    /// Makes a temporary queue or topic if the terminus is dynamic, and returns its name.
    pub fn make_temporary(&mut self, context: &mut Context) -> Option<Arc<str>> {
        let kind = match self.kind {
            Some(Kind::Topic | Kind::TemporaryTopic) => TemporaryKind::Topic,
            _ => TemporaryKind::Queue,
        };
        let temporary = self
            .is_dynamic
            .then(|| context.broker.temporary(context.identity.clone(), kind, rand::random()))?;
        let name = temporary.name.clone();
        self.address = Some(format!("{name}@{}", context.broker.config().name));
        context.temporaries.insert(name.clone(), temporary);
        Some(name)
    }

    /// Where a target's messages go. Fails if the client may not send there.
    pub fn destination(&self, context: &Context) -> Result<Destination, Fault> {
        let Some(text) = &self.address else { return Ok(Destination::Anywhere) };
        let topic = address::to_topic(text, self.kind, &context.broker)?;
        context
            .broker
            .publication_by(&context.publisher)
            .permit(topic.as_topic())
            .refused
            .map_or(Ok(()), Err)?;
        match topic.as_topic().queue() {
            Some(queue) if !context.broker.is_reachable(queue) => Err(BrokerError::NotFound(
                format!("queue {:?}, or its router is unknown", excerpt(text)),
            )
            .into()),
            _ => Ok(Destination::Topic(topic)),
        }
    }

    /// The owner and the name of a durable or shared subscription. In the name of a shared
    /// subscription's link, the text after a `|` only tells the links apart.
    pub fn subscription(&self, link: &str, context: &Context) -> Result<Durable, Fault> {
        let client = if self.is_global {
            ClientId::whole(GLOBAL_CLIENT).map_err(Fault::invalid)?
        } else {
            context.identity.client.clone()
        };
        let name = link.split_once('|').filter(|_| self.is_shared).map_or(link, |(name, _)| name);
        let name = DurableName::new(client.clone(), name).map_err(Fault::invalid)?;
        Ok((Arc::new(Identity { client, ..(*context.identity).clone() }), name))
    }

    /// The durable that a source asks for, if it is one that follows its client in a cluster.
    pub fn unshared_durable(&self, link: &str, context: &Context) -> Option<Durable> {
        let is_topic =
            address::as_queue(self.address.as_ref()?, self.kind, &context.broker).is_none();
        (is_topic && self.is_durable && !self.is_shared)
            .then(|| self.subscription(link, context).ok())?
    }

    /// Opens a consumer on the queue or the topic that a source names.
    pub fn subscribe(
        &mut self,
        link: &str,
        context: &Context,
    ) -> Result<(Subscriber, Option<Durable>), Fault> {
        let broker = &context.broker;
        let text = self.address.clone().ok_or(Fault::invalid("the source has no address"))?;
        let selector = Selector::parse(self.selector.as_ref().map_or("", |(_, text)| text))
            .map_err(Fault::invalid)?;
        if let Some(queue) = address::as_queue(&text, self.kind, broker) {
            let temporary = context.temporaries.get(queue.name);
            if let Some(topic) = temporary.filter(|temporary| temporary.is_topic()) {
                return Ok((self.subscribe_to_temporary(topic, link, selector, context)?, None));
            }
            (self.is_durable, self.is_shared, self.is_global, self.no_local) = Default::default();
            let mode = if self.copies { ReadMode::Browse } else { ReadMode::Consume };
            let subscriber = match temporary {
                Some(temporary) => temporary.consume(selector, mode),
                None => broker.consume_queue(context.identity.clone(), &text, selector, mode)?,
            };
            return Ok((subscriber, None));
        }
        let listener = context.identity.listener.as_ref().map_or("", |(_, name)| name);
        let spec = SubscriptionSpec {
            pattern: broker
                .config()
                .amqp
                .topic_matching(listener)
                .pattern(&text)
                .map_err(Fault::invalid)?,
            selector,
            no_local: self.no_local.is_some(),
        };
        self.copies = true;
        if !self.is_durable && !self.is_shared {
            return Ok((broker.subscribe(context.identity.clone(), spec)?, None));
        }
        let (who, name) = self.subscription(link, context)?;
        if !self.is_durable {
            return Ok((broker.subscribe_shared(who, name, spec)?, None));
        }
        let sharing = if self.is_shared { Sharing::Shared } else { Sharing::Exclusive };
        let subscriber =
            broker.subscribe_durable(who.clone(), name.clone(), Some(spec), sharing)?;
        Ok((subscriber, Some((who, name))))
    }

    fn subscribe_to_temporary(
        &mut self,
        topic: &Temporary,
        link: &str,
        selector: Option<Selector>,
        context: &Context,
    ) -> Result<Subscriber, Fault> {
        // A link that makes the topic may ask to be durable. That is ignored, since the topic ends
        // with that link.
        if std::mem::take(&mut self.is_durable) && !self.is_dynamic {
            return Err(Fault::invalid("a temporary topic cannot have a durable subscription"));
        }
        let shared_as = self.is_shared.then(|| self.subscription(link, context)).transpose()?;
        Ok(topic.subscribe(selector, self.no_local.is_some(), shared_as.map(|(_, name)| name))?)
    }

    /// Resumes the durable that has the link's name, for a link with no source. Clients mostly do
    /// this in order to unsubscribe.
    pub fn resume(
        &mut self,
        link: &str,
        context: &Context,
    ) -> Result<(Subscriber, Option<Durable>), Fault> {
        // The name of an unshared durable may end in `|global` too, and closing the link must then
        // delete that durable.
        let is_clients_durable = || {
            self.subscription(link, context)
                .is_ok_and(|(_, name)| context.broker.durable_spec(&name).is_some())
        };
        self.is_global |= link.ends_with("|global") && (self.is_shared || !is_clients_durable());
        self.is_shared |= self.is_global;
        let (who, name) = self.subscription(link, context)?;
        let subscriber =
            context.broker.subscribe_durable(who.clone(), name.clone(), None, Sharing::Shared)?;
        if let Some(spec) = context.broker.durable_spec(&name) {
            (self.address, self.kind, self.is_durable, self.copies) =
                (Some(spec.pattern.as_address()), Some(Kind::Topic), true, true);
            self.selector = spec.selector.map(|selector| ("jms-selector", selector.text().into()));
            self.no_local = spec.no_local.then_some("no-local");
        }
        Ok((subscriber, Some((who, name))))
    }
}
