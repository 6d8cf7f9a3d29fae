//! JNDI. A client sends each request as a message, and gets the answer on a temporary destination.

use bytes::BufMut;

use super::address;
use super::codec::{Body, Destination, DestinationKind, Fault, Head, Message, Put, message_type};
use super::context::Context;
use super::message::Translator;
use crate::broker::client::{BrokerError, NamedObject};
use crate::config::ConnectionFactory;
use crate::protocol::jms::{JavaText, Reader, Undecodable};
use crate::topic::{QueueAddress, TopicBuf};

const LOOKUP_QUEUE: &[u8] = b"sys$jndi";
/// A client needs the right to publish here in order to bind and unbind.
const BINDING_TOPIC: &str = "swiftmq.jndi";
const FACTORY_VERSION: i32 = 750;
const ANY_VERSION: i32 = -1;

enum Operation<'a> {
    LookUp,
    Bind(Destination<'a>),
    /// Also takes away the destination's earlier names.
    Rebind(Destination<'a>),
    Unbind,
}

#[inline]
pub fn is_request(message: &Message<'_>) -> bool {
    message.destination.as_ref().is_some_and(|Destination { kind, name }| match kind {
        DestinationKind::Queue => name.as_bytes() == LOOKUP_QUEUE,
        DestinationKind::Topic => name.as_bytes() == BINDING_TOPIC.as_bytes(),
        _ => false,
    })
}

/// Reads the first variant of a request, since there has only ever been one version of those.
fn read_request<'a>(body: Body<'a>) -> Result<(JavaText<'a>, Operation<'a>), Undecodable> {
    let unknown = Undecodable::Malformed("this is not a JNDI request");
    let Body::Bytes(bytes) = body else { return Err(unknown) };
    let mut variants = Reader(bytes);
    let _count_and_versions = variants.take(12)?;
    let request = &mut Reader(variants.optional(Reader::bytes)?.ok_or(unknown)?);
    let (operation, name) = (request.i32()?, JavaText::read(request)?);
    let operation = match operation {
        0 => Operation::LookUp,
        1 => Operation::Bind(Destination::read(request)?),
        2 => Operation::Rebind(Destination::read(request)?),
        3 => Operation::Unbind,
        _ => return Err(unknown),
    };
    Ok((name, operation))
}

/// Carries a request out, and sends its answer.
pub fn serve(request: &Message<'_>, context: &mut Context) -> Result<(), Fault> {
    let (name, operation) = read_request(request.body)?;
    let (name, mut body) = (name.decode(), Vec::new());
    let (broker, who) = (context.broker.clone(), context.who());
    let directory = broker.directory();
    let may_bind = || -> Result<(), BrokerError> {
        let topic = TopicBuf::dotted(BINDING_TOPIC)
            .map_err(|error| BrokerError::Invalid(error.to_string()))?;
        Ok(broker
            .publication_by(&context.publisher)
            .permit(topic.as_topic())
            .refused
            .map_or(Ok(()), Err)?)
    };
    let message_type = match &operation {
        Operation::Unbind => return Ok(may_bind().and_then(|()| directory.unbind(who, &name))?),
        Operation::LookUp => match directory.look_up(&name) {
            Some(object) => {
                body.put_sized(|out| write_object(&object, out));
                message_type::BYTES
            }
            // An object message with no object makes the client give up at once.
            None => {
                body.put_bool(false);
                message_type::OBJECT
            }
        },
        Operation::Bind(target) | Operation::Rebind(target) => {
            let object = match (target.kind, target.name.decode().into_owned()) {
                (DestinationKind::TemporaryTopic, queue) => NamedObject::TemporaryTopic(queue),
                (_, queue) => NamedObject::TemporaryQueue(queue),
            };
            let bound = may_bind().and_then(|()| match operation {
                Operation::Rebind(_) => directory.rebind(who, &name, object),
                _ => directory.bind(who, &name, object),
            });
            body.put_optional(bound.err(), |error, out| {
                out.put_i32(1);
                out.put_text(&error.to_string());
            });
            message_type::TEXT
        }
    };
    send_answer(request, message_type, &body, context)
}

fn send_answer(
    request: &Message<'_>,
    message_type: i32,
    body: &[u8],
    context: &mut Context,
) -> Result<(), Fault> {
    let is_own = |to: &Destination<'_>| {
        address::topic_or_queue(to)
            .is_err_and(|queue| context.temporaries.contains_key(QueueAddress::parse(&queue).name))
    };
    let Some(reply_to) = request.head().reply_to.filter(is_own) else {
        return Err(Fault::bad_destination(
            "a JNDI request needs a temporary destination to answer to",
        ));
    };
    let mut encoded = Vec::new();
    Head { priority: 9, destination: Some(reply_to), ..Head::EMPTY }
        .write(message_type, &mut encoded);
    encoded.extend_from_slice(body);
    let mut builder = context.broker.publication_by(&context.publisher);
    Translator::new(&context.broker, context.now.wall)
        .push(&Message::read(&mut Reader(&encoded))?, &mut builder);
    let receipt = context.publisher.publish_now(&builder.finish());
    receipt.refusals.first().map_or(Ok(()), |refusal| Err(refusal.into()))
}

/// Writes an object as a list of one variant.
fn write_object(object: &NamedObject, out: &mut Vec<u8>) {
    let (version, class) = match object {
        NamedObject::Factory(_) => (FACTORY_VERSION, "com.swiftmq.jms.v750.CFFactory"),
        _ => (ANY_VERSION, "com.swiftmq.jms.DestinationFactory"),
    };
    [1, version, version].into_iter().for_each(|number| out.put_i32(number));
    out.put_bool(true);
    out.put_sized(|out| {
        let (kind, name) = match object {
            NamedObject::Factory(factory) => return write_factory(factory, out),
            NamedObject::Queue(name) => (DestinationKind::Queue, name),
            NamedObject::Topic(name) => (DestinationKind::Topic, name),
            NamedObject::TemporaryQueue(name) => (DestinationKind::TemporaryQueue, name),
            NamedObject::TemporaryTopic(name) => (DestinationKind::TemporaryTopic, name),
        };
        Destination { kind, name: JavaText::new(name) }.write(out);
    });
    out.put_text(class);
}

fn write_factory(factory: &ConnectionFactory, out: &mut Vec<u8>) {
    let ConnectionFactory { listener, socket_factory, first, second, keep_alive_ms, settings } =
        factory;
    // The class id.
    out.put_i32(0);
    [listener, socket_factory, &first.host]
        .into_iter()
        .for_each(|text| out.put_optional_text(Some(text)));
    out.put_i32(first.port);
    out.put_i64(*keep_alive_ms);
    out.put_optional_text(settings.client_id.as_deref());
    let delivery_mode = if settings.is_persistent { 2 } else { 1 };
    [
        settings.reply_interval,
        settings.cache_size,
        settings.cache_kib,
        delivery_mode,
        settings.priority,
    ]
    .into_iter()
    .for_each(|number| out.put_i32(number));
    out.put_i64(settings.ttl_ms);
    [settings.has_message_ids, settings.has_timestamps, settings.uses_context_loader]
        .into_iter()
        .for_each(|flag| out.put_bool(flag));
    [
        settings.input_bytes,
        settings.input_extend_bytes,
        settings.output_bytes,
        settings.output_extend_bytes,
    ]
    .into_iter()
    .for_each(|bytes| out.put_i32(bytes));
    // It is not for a client inside the router's process.
    out.put_bool(false);
    out.put_optional_text(second.as_ref().map(|address| address.host.as_str()));
    out.put_i32(second.as_ref().map_or(-1, |address| address.port));
    out.put_bool(settings.reconnects);
    out.put_i64(settings.reconnect_delay_ms);
    out.put_i32(settings.max_retries);
    out.put_bool(settings.detects_duplicates);
    out.put_i32(settings.duplicate_backlog);
}
