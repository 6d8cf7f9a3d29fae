//! From deliveries to a `SubscribeResponse`. The numbers are those of the fields in `broker.proto`.

use std::ops::Range;

use bytes::BufMut;

use super::wire::Fields;
use crate::broker::Delivery;
use crate::message::{Field, Message, Millis, Value};
use crate::proto::v1::Persistence;

/// A response whose length is known, and whose bodies have not been copied yet.
pub struct Pieces<'a> {
    pub size: usize,
    start: Fields,
    prefixes: Fields,
    series: Vec<Series>,
    bodies: Vec<&'a [u8]>,
}

/// Neighbours whose encodings differ only in their bodies and in their sequence's lowest byte.
struct Series {
    /// Among the prefixes: all that comes before the first one's body.
    prefix: Range<usize>,
    lowest_byte: usize,
    count: usize,
}

impl Pieces<'_> {
    pub fn write(mut self, out: &mut impl BufMut) {
        out.put_slice(&self.start.0);
        let mut bodies = self.bodies.into_iter();
        for Series { prefix, lowest_byte, count } in self.series {
            for body in bodies.by_ref().take(count) {
                out.put_slice(&self.prefixes.0[prefix.clone()]);
                out.put_slice(body);
                self.prefixes.0[lowest_byte] = self.prefixes.0[lowest_byte].wrapping_add(1);
            }
        }
    }
}

pub fn batch(deliveries: &[Delivery], now: Millis) -> Pieces<'_> {
    let count = deliveries.iter().map(|delivery| delivery.tally().count as usize).sum();
    let [mut opening, mut prefixes, mut headers, mut numbers] = <[Fields; 4]>::default();
    let (mut series, mut bodies) = (Vec::<Series>::new(), Vec::with_capacity(count));
    let (mut batch_topic, mut size) = (None, 0);
    for delivery in deliveries {
        for (skipped, stretch) in delivery.stretches() {
            let batch_topic = *batch_topic.get_or_insert_with(|| {
                opening.varint(1, delivery.first_tag);
                opening.counted(2, stretch.first.topic().to_string().as_bytes());
                stretch.first.topic_bytes()
            });
            headers.0.clear();
            write_headers(&stretch.first, batch_topic, now, &mut headers);
            let mut last_size = None;
            for (sequence, body) in ((delivery.first_seq + skipped).0..).zip(stretch.bodies()) {
                // A byte of a number holds seven bits.
                if last_size.replace(body.len()) != Some(body.len()) || sequence % 128 == 0 {
                    numbers.0.clear();
                    numbers.varint(2, sequence);
                    numbers.varint_unless_zero(3, delivery.redeliveries.into());
                    series.push(begin_series(&numbers.0, &headers.0, body.len(), &mut prefixes));
                }
                if let Some(own) = series.last_mut() {
                    own.count += 1;
                    size += own.prefix.len() + body.len();
                }
                bodies.push(body);
            }
        }
    }
    let mut start = Fields::default();
    start.begin(2, opening.0.len() + size);
    start.0.extend(opening.0);
    Pieces { size: start.0.len() + size, start, prefixes, series, bodies }
}

/// Fields can come in any order, so the body comes last. `numbers` starts with the sequence.
fn begin_series(numbers: &[u8], headers: &[u8], body_size: usize, out: &mut Fields) -> Series {
    let (start, message_size) = (out.0.len(), headers.len() + Fields::counted_size(body_size));
    out.begin(3, numbers.len() + Fields::counted_size(message_size));
    let lowest_byte = out.0.len() + 1;
    out.0.extend_from_slice(numbers);
    out.begin(1, message_size);
    out.0.extend_from_slice(headers);
    out.begin(2, body_size);
    Series { prefix: start..out.0.len(), lowest_byte, count: 0 }
}

/// All of a `Message` but its body.
fn write_headers(message: &Message<'_>, batch_topic: &[u8], now: Millis, out: &mut Fields) {
    if message.topic_bytes() != batch_topic {
        out.counted(1, message.topic().to_string().as_bytes());
    }
    let persistence =
        if message.class.persistent { Persistence::Persistent } else { Persistence::NonPersistent };
    out.varint_unless_zero(3, persistence as u64);
    out.varint(4, message.class.priority.get().into());
    out.varint_unless_zero(
        5,
        message.expiry.unless_never().map_or(0, |expiry| expiry.saturating_sub(now.0).max(1)),
    );
    out.varint_unless_zero(6, message.time.0);
    let mut property = Fields::default();
    for field in message.fields() {
        match field {
            Field::Property(name, value) => {
                property.0.clear();
                property.counted(1, name.as_bytes());
                match value {
                    Value::Null => {}
                    Value::Text(text) => property.counted(2, text.as_bytes()),
                    Value::Int(number) => property.varint(3, (number << 1 ^ number >> 63) as u64),
                    Value::Float(number) => property.double(4, number),
                    Value::Bool(flag) => property.varint(5, flag.into()),
                    Value::Bytes(bytes) => property.counted(6, bytes),
                }
                out.counted(7, &property.0);
            }
            Field::Id(text) => out.counted(8, text.as_bytes()),
            Field::CorrelationId(bytes) => out.counted(9, bytes),
            Field::ReplyTo(text) => out.counted(10, text.as_bytes()),
            Field::ContentType(text) => out.counted(11, text.as_bytes()),
            Field::Type(text) => out.counted(12, text.as_bytes()),
            Field::Predicate(_) | Field::Native(..) | Field::Retain(_) | Field::Replay(..) => {}
        }
    }
    if let Some(address) = message.queue() {
        out.counted(13, address.name.as_bytes());
    }
}
