//! Encodes deliveries as a `SubscribeResponse`. The numbers are those of the fields in
//! `broker.proto`.

use std::ops::Range;

use bytes::Bytes;

use super::wire::FieldWriter;
use crate::broker::client::Delivery;
use crate::message::{Field, GROUP_PROPERTY, Message, Millis, Value};
use crate::proto::v1::Persistence;
use crate::protocol::buffer::{MAX_COPIED_BYTES, SendBuffer};

/// A response whose length is known, and whose bodies have not been copied yet.
pub struct BatchEncoder<'a> {
    pub size: usize,
    /// The encoding that comes before the first delivery.
    start: FieldWriter,
    prefixes: FieldWriter,
    series: Vec<Series>,
    bodies: Vec<&'a [u8]>,
    /// The bodies that are too large to copy, in order.
    shared: Vec<Bytes>,
}

/// Consecutive deliveries whose encodings differ only in their bodies and in the lowest byte of
/// their sequences.
struct Series {
    /// The range of `prefixes` that comes before each body.
    prefix: Range<usize>,
    /// The offset in `prefixes` of the sequence's lowest byte.
    lowest_byte: usize,
    count: usize,
}

impl BatchEncoder<'_> {
    pub fn write(mut self, out: &mut SendBuffer) {
        out.bytes.reserve(self.size - self.shared.iter().map(Bytes::len).sum::<usize>());
        out.bytes.extend_from_slice(&self.start.0);
        let (mut bodies, mut shared) = (self.bodies.into_iter(), self.shared.into_iter());
        for Series { prefix, lowest_byte, count } in self.series {
            for body in bodies.by_ref().take(count) {
                out.bytes.extend_from_slice(&self.prefixes.0[prefix.clone()]);
                match body.len() {
                    ..=MAX_COPIED_BYTES => out.bytes.extend_from_slice(body),
                    _ => shared.next().into_iter().for_each(|body| out.push_shared(body)),
                }
                self.prefixes.0[lowest_byte] = self.prefixes.0[lowest_byte].wrapping_add(1);
            }
        }
    }
}

/// Encodes all of a `DeliveryBatch` but the bodies.
pub fn batch(deliveries: &[Delivery], now: Millis) -> BatchEncoder<'_> {
    let count = deliveries.iter().map(|delivery| delivery.tally().count as usize).sum();
    let [mut opening, mut prefixes, mut headers, mut numbers] = <[FieldWriter; 4]>::default();
    let (mut series, mut bodies) = (Vec::<Series>::new(), Vec::with_capacity(count));
    let (mut batch_topic, mut size, mut shared) = (None, 0, Vec::new());
    for delivery in deliveries {
        for (skipped, header_group) in delivery.header_groups() {
            let batch_topic = *batch_topic.get_or_insert_with(|| {
                opening.varint(1, delivery.first_tag);
                opening.delimited(2, header_group.first.topic().to_string().as_bytes());
                header_group.first.topic_bytes()
            });
            headers.0.clear();
            write_headers(&header_group.first, batch_topic, now, &mut headers);
            let mut last_size = None;
            for (sequence, body) in ((delivery.first_seq + skipped).0..).zip(header_group.bodies())
            {
                // A byte of a varint holds seven bits, so a series ends at each multiple of 128.
                if last_size.replace(body.len()) != Some(body.len()) || sequence % 128 == 0 {
                    numbers.0.clear();
                    numbers.varint(2, sequence);
                    numbers.varint_unless_zero(3, delivery.redeliveries.into());
                    series.push(begin_series(&numbers.0, &headers.0, body.len(), &mut prefixes));
                }
                if let Some(current) = series.last_mut() {
                    current.count += 1;
                    size += current.prefix.len() + body.len();
                }
                bodies.push(body);
                if body.len() > MAX_COPIED_BYTES {
                    shared.push(delivery.share(body));
                }
            }
        }
    }
    let mut start = FieldWriter::default();
    start.begin(2, opening.0.len() + size);
    start.0.extend(opening.0);
    BatchEncoder { size: start.0.len() + size, start, prefixes, series, bodies, shared }
}

/// Fields can come in any order, so the body comes last. `numbers` starts with the sequence.
fn begin_series(numbers: &[u8], headers: &[u8], body_size: usize, out: &mut FieldWriter) -> Series {
    let (start, message_size) =
        (out.0.len(), headers.len() + FieldWriter::delimited_size(body_size));
    out.begin(3, numbers.len() + FieldWriter::delimited_size(message_size));
    let lowest_byte = out.0.len() + 1;
    out.0.extend_from_slice(numbers);
    out.begin(1, message_size);
    out.0.extend_from_slice(headers);
    out.begin(2, body_size);
    Series { prefix: start..out.0.len(), lowest_byte, count: 0 }
}

/// Writes all the fields of a `Message` but its body.
fn write_headers(message: &Message<'_>, batch_topic: &[u8], now: Millis, out: &mut FieldWriter) {
    if message.topic_bytes() != batch_topic {
        out.delimited(1, message.topic().to_string().as_bytes());
    }
    let persistence =
        if message.class.persistent { Persistence::Persistent } else { Persistence::NonPersistent };
    out.varint_unless_zero(3, persistence as u64);
    out.varint(4, message.class.priority.get().into());
    out.varint_unless_zero(
        5,
        message.expiry.as_finite().map_or(0, |expiry| expiry.saturating_sub(now.0).max(1)),
    );
    out.varint_unless_zero(6, message.time.0);
    let (mut property, mut group) = (FieldWriter::default(), None);
    for field in message.fields() {
        match field {
            Field::Property(name, value) => {
                if name == GROUP_PROPERTY {
                    group.get_or_insert(value);
                }
                property.0.clear();
                property.delimited(1, name.as_bytes());
                match value {
                    Value::Null => {}
                    Value::Text(text) => property.delimited(2, text.as_bytes()),
                    Value::Int(number) => property.varint(3, (number << 1 ^ number >> 63) as u64),
                    Value::Float(number) => property.double(4, number),
                    Value::Bool(flag) => property.varint(5, flag.into()),
                    Value::Bytes(bytes) => property.delimited(6, bytes),
                }
                out.delimited(7, &property.0);
            }
            Field::Id(text) => out.delimited(8, text.as_bytes()),
            Field::CorrelationId(bytes) => out.delimited(9, bytes),
            Field::ReplyTo(text) => out.delimited(10, text.as_bytes()),
            Field::ContentType(text) => out.delimited(11, text.as_bytes()),
            Field::Type(text) => out.delimited(12, text.as_bytes()),
            Field::Predicate(_) | Field::Native(..) | Field::Retain(_) | Field::Replay(..) => {}
        }
    }
    if let Some(Value::Text(group)) = group {
        out.delimited(14, group.as_bytes());
    }
    if let Some(address) = message.queue() {
        out.delimited(13, address.name.as_bytes());
    }
}
