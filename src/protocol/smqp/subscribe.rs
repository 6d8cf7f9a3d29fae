//! What a new consumer or producer asks of the broker.

use super::address;
use super::codec::{Destination, Fault, Source, class};
use super::context::Context;
use super::message::CLIENT_ID_PROPERTY;
use crate::broker::client::{BrokerError, ReadMode, Sharing, Subscriber, SubscriptionSpec};
use crate::names::DurableName;
use crate::protocol::jms::JavaText;
use crate::selector::Selector;
use crate::text::excerpt;
use crate::topic::{QueueAddress, parse_share};

pub fn parse_selector(text: Option<&JavaText<'_>>) -> Result<Option<Selector>, Fault> {
    let text = text.map(JavaText::decode).unwrap_or_default();
    Selector::parse(&text).map_err(|problem| Fault::new(class::INVALID_SELECTOR, problem))
}

/// Reads a named queue, or one of the connection's temporary ones.
pub fn open_queue(
    name: &str,
    selector: Option<Selector>,
    mode: ReadMode,
    context: &Context,
) -> Result<Subscriber, Fault> {
    let address = QueueAddress::parse(name);
    match context.temporaries.get(address.name) {
        Some(temporary) => Ok(temporary.consume(selector, mode)),
        None if address.is_temporary() => Err(Fault::bad_destination(format!(
            "this connection has no temporary destination {:?}, and cannot read another's",
            excerpt(name)
        ))),
        None => Ok(context.broker.consume_queue(context.who().clone(), name, selector, mode)?),
    }
}

pub fn durable_name(name: &JavaText<'_>, context: &Context) -> Result<DurableName, Fault> {
    DurableName::new(context.who().client.clone(), &name.decode()).map_err(Fault::bad_destination)
}

/// A temporary topic is a queue, so a selector has to do the work of noLocal.
fn without_own_messages(
    selector: Option<Selector>,
    context: &Context,
) -> Result<Option<Selector>, Fault> {
    let (property, id) = (CLIENT_ID_PROPERTY, context.identity.stamp.replace('\'', "''"));
    let others = selector.as_ref().map_or("TRUE", Selector::text);
    let text = format!("({property} IS NULL OR {property} <> '{id}') AND ({others})");
    parse_selector(Some(&JavaText::new(&text)))
}

pub fn subscribe(
    destination: &Destination<'_>,
    selector: Option<Selector>,
    source: &Source<'_>,
    context: &Context,
) -> Result<Subscriber, Fault> {
    let (broker, who) = (&context.broker, context.who().clone());
    let spec = |topic: &str, selector, no_local| -> Result<_, Fault> {
        Ok(SubscriptionSpec {
            pattern: context.options.topic_matching.pattern(topic)?,
            selector,
            no_local,
        })
    };
    match (address::topic_or_queue(destination), source) {
        (Err(_), Source::Durable { .. }) => {
            Err(Fault::bad_destination("a temporary topic cannot have a durable subscription"))
        }
        (Err(queue), Source::Topic { no_local: true, .. }) => {
            open_queue(&queue, without_own_messages(selector, context)?, ReadMode::Consume, context)
        }
        (Err(queue), _) | (Ok(queue), Source::Queue) => {
            open_queue(&queue, selector, ReadMode::Consume, context)
        }
        (Ok(topic), Source::Topic { .. }) if parse_share(&topic).is_some() => {
            open_queue(&topic, selector, ReadMode::Consume, context)
        }
        (Ok(topic), Source::Topic { no_local, .. }) => {
            Ok(broker.subscribe(who, spec(&topic, selector, *no_local)?)?)
        }
        (Ok(topic), Source::Durable { no_local, name }) => {
            let (name, spec) = (durable_name(name, context)?, spec(&topic, selector, *no_local)?);
            // A takeover would close the other consumer's connection, and that would reconnect.
            broker.check_durable_is_unused(&name)?;
            Ok(broker.subscribe_durable(who, name, Some(spec), Sharing::Exclusive)?)
        }
    }
}

/// Fails if the client may not send to the destination, or if there is no such queue.
pub fn check_producer(destination: &Destination<'_>, context: &Context) -> Result<(), Fault> {
    let topic = address::to_topic(destination)?;
    let permit = context.broker.publication_by(&context.publisher).permit(topic.as_topic());
    permit.refused.map_or(Ok(()), Err)?;
    match topic.as_topic().queue().filter(|queue| !context.broker.is_reachable(*queue)) {
        Some(queue) => {
            let name = queue.to_string();
            let what = format!("queue {:?}, or its router is unknown", excerpt(&name));
            Err(BrokerError::NotFound(what).into())
        }
        None => Ok(()),
    }
}
