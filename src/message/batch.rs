//! Messages packed end to end in one buffer of their own, which pins no read buffer.
//!
//! Every record in a [`Batch`] is well formed: it was written here or checked on the way in.

use std::ops::Range;

use bytes::Bytes;

use super::field::split_counted;
use super::ranges::Ranges;
use super::record::{Draft, Message};
use super::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message record is malformed")]
pub struct Malformed;

#[derive(Clone, Debug)]
pub struct Batch {
    bytes: Bytes,
    /// Where each record ends, were they end to end.
    ends: Box<[u32]>,
    /// Where each starts in a view, which has the bytes of a larger batch. Empty otherwise.
    starts: Box<[u32]>,
    earliest_expiry: Millis,
}

/// The records of an encoded batch, each with its length in front. They are not looked into.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        let record = split_counted(all).ok_or(Malformed).map(|(record, rest)| {
            bytes = rest;
            &all[..4 + record.len()]
        });
        (!all.is_empty()).then_some(record)
    })
}

impl Batch {
    /// Checks and copies the records at `positions` of an encoded batch, which may have been
    /// thinned of others.
    pub fn decode(encoded: &[u8], positions: &Ranges) -> Result<Self, Malformed> {
        let mut builder = BatchBuilder::default();
        for (position, record) in (0..).zip(records(encoded)) {
            let record = record?;
            if positions.contains(position) {
                builder.push_checked(record)?;
            }
        }
        if builder.len() == positions.count() { Ok(builder.finish()) } else { Err(Malformed) }
    }

    /// An encoded batch with only the records at `keep`. Each of the others leaves an empty
    /// record, so that positions hold.
    pub fn thin(encoded: &[u8], keep: &Ranges) -> Result<Vec<u8>, Malformed> {
        let mut thinned = Vec::new();
        for (position, record) in (0..).zip(records(encoded)) {
            let record = record?;
            thinned.extend_from_slice(if keep.contains(position) { record } else { &[0; 4] });
        }
        Ok(thinned)
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The records at `range`, end to end. Only a view copies them.
    pub fn encoded(&self, range: Range<u32>) -> Bytes {
        match self.starts.is_empty() {
            true => self.bytes.slice(self.span(range)),
            false => self.select(&range.into()).bytes,
        }
    }

    /// A part of one of the messages, not copied.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    /// The memory that it takes, not counting what a view shares.
    pub fn own_bytes(&self) -> u64 {
        let records = if self.starts.is_empty() { self.bytes.len() } else { 0 };
        (records + size_of_val(&*self.ends) + size_of_val(&*self.starts)) as u64
    }

    fn place(&self, position: u32) -> Range<usize> {
        let span = self.span(position..position + 1);
        self.starts
            .get(position as usize)
            .map_or(span.clone(), |&start| start as usize..start as usize + span.len())
    }

    fn span(&self, range: Range<u32>) -> Range<usize> {
        let offset = |at: u32| at.checked_sub(1).map_or(0, |at| self.ends[at as usize] as usize);
        offset(range.start)..offset(range.end)
    }

    pub fn size_of(&self, range: Range<u32>) -> u64 {
        self.span(range).len() as u64
    }

    /// How many records from the start of `range` fit into `bytes`.
    pub fn count_within(&self, range: Range<u32>, bytes: u64) -> u32 {
        let limit = (self.span(range.clone()).start as u64).saturating_add(bytes);
        let ends = &self.ends[range.start as usize..range.end as usize];
        ends.partition_point(|&end| u64::from(end) <= limit) as u32
    }

    pub fn earliest_expiry(&self) -> Millis {
        self.earliest_expiry
    }

    pub fn get(&self, position: u32) -> Message<'_> {
        Message::decode(&self.bytes[self.place(position)][4..]).unwrap_or_default()
    }

    pub fn messages(&self, range: Range<u32>) -> impl Iterator<Item = Message<'_>> {
        range.map(|position| self.get(position))
    }

    /// Some of the messages, in the same buffer.
    pub fn view(&self, positions: &Ranges) -> Self {
        let places = || positions.positions().map(|position| self.place(position));
        let ends = places().scan(0, |end, place| {
            *end += place.len() as u32;
            Some(*end)
        });
        let expiries = positions.positions().map(|position| self.get(position).expiry);
        Self {
            bytes: self.bytes.clone(),
            ends: ends.collect(),
            starts: places().map(|place| place.start as u32).collect(),
            earliest_expiry: if self.earliest_expiry == Millis::NEVER {
                None
            } else {
                expiries.min()
            }
            .unwrap_or(Millis::NEVER),
        }
    }

    /// A copy of some of the messages.
    pub fn select(&self, positions: &Ranges) -> Self {
        let mut builder = BatchBuilder::default();
        builder.bytes.reserve(positions.iter().map(|range| self.span(range).len()).sum());
        for position in positions.positions() {
            builder.bytes.extend_from_slice(&self.bytes[self.place(position)]);
            builder.end_record(self.get(position).expiry);
        }
        builder.finish()
    }
}

#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    earliest_expiry: Millis,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self { bytes: Vec::new(), ends: Vec::new(), earliest_expiry: Millis::NEVER }
    }
}

impl From<&Draft<'_>> for Batch {
    fn from(draft: &Draft<'_>) -> Self {
        let mut builder = BatchBuilder::default();
        builder.push(draft);
        builder.finish()
    }
}

impl BatchBuilder {
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }
    pub fn push(&mut self, draft: &Draft<'_>) {
        draft.encode(&mut self.bytes);
        self.end_record(draft.expiry);
    }

    /// Checks and appends each record of `encoded` that `wanted` says yes to.
    pub fn extend(
        &mut self,
        encoded: &[u8],
        mut wanted: impl FnMut(&Message<'_>) -> Result<bool, Malformed>,
    ) -> Result<(), Malformed> {
        self.bytes.reserve(encoded.len());
        for record in records(encoded) {
            let record = record?;
            let message = checked(record)?;
            if wanted(&message)? {
                self.bytes.extend_from_slice(record);
                self.end_record(message.expiry);
            }
        }
        Ok(())
    }

    fn push_checked(&mut self, record: &[u8]) -> Result<(), Malformed> {
        self.extend(record, |_| Ok(true))
    }

    fn end_record(&mut self, expiry: Millis) {
        self.ends.push(self.bytes.len() as u32);
        self.earliest_expiry = self.earliest_expiry.min(expiry);
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Batch {
        Batch {
            bytes: self.bytes.into_boxed_slice().into(),
            ends: self.ends.into(),
            starts: Box::default(),
            earliest_expiry: self.earliest_expiry,
        }
    }
}

fn checked(record: &[u8]) -> Result<Message<'_>, Malformed> {
    Message::decode(&record[4..]).filter(Message::is_well_formed).ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Class, Field, Value};
    use crate::testing::seeded;
    use crate::topic::TopicBuf;
    use proptest::prelude::*;

    const FIELDS: [Field; 13] = [
        Field::Id("id"),
        Field::CorrelationId(b"\xff"),
        Field::ReplyTo("replies"),
        Field::ContentType("text/plain"),
        Field::Type("order"),
        Field::Predicate("a.%"),
        Field::Native(7, b"raw"),
        Field::Property("n", Value::Null),
        Field::Property("b", Value::Bool(true)),
        Field::Property("i", Value::Int(-5)),
        Field::Property("f", Value::Float(0.5)),
        Field::Property("t", Value::Text("é")),
        Field::Property("t", Value::Bytes(b"\0")),
    ];

    fn sample() -> Batch {
        let topic = TopicBuf::dotted("a.b").unwrap();
        let plain = Draft::new(topic.as_topic(), Class::from_code(19).unwrap(), b"plain");
        let mut builder = BatchBuilder::default();
        builder.push(&plain);
        builder.push(&Draft {
            time: Millis(3),
            expiry: Millis(9),
            fields: &FIELDS,
            body: b"rich",
            ..plain
        });
        builder.push(&Draft { body: b"", ..plain });
        builder.finish()
    }

    #[test]
    fn every_part_of_a_message_reads_back() {
        let batch = Batch::decode(&sample().encoded(0..3), &(0..3).into()).unwrap();
        let rich = batch.get(1);
        assert_eq!(rich.fields().collect::<Vec<_>>(), FIELDS);
        assert_eq!((rich.time, rich.expiry, rich.body), (Millis(3), Millis(9), &b"rich"[..]));
        assert_eq!((rich.class.priority.get(), rich.class.persistent), (9, true));
        assert_eq!(rich.topic().to_string(), "a.b");
        assert_eq!(batch.earliest_expiry(), Millis(9));
    }

    #[test]
    fn a_plain_message_costs_fifteen_bytes() {
        assert_eq!(sample().size_of(0..1), 15 + "a.b".len() as u64 + "plain".len() as u64);
    }

    #[test]
    fn a_view_reads_as_a_copy_does() {
        let positions = Ranges::from_iter([0, 2]);
        let (view, copy) = (sample().view(&positions), sample().select(&positions));
        assert_eq!(
            (view.encoded(0..2), view.size_of(1..2)),
            (copy.encoded(0..2), copy.size_of(1..2))
        );
        assert_eq!((view.get(1).body, view.earliest_expiry()), (&b""[..], Millis::NEVER));
    }

    #[test]
    fn thinning_keeps_positions() {
        let thinned = Batch::thin(&sample().encoded(0..3), &(1..2).into()).unwrap();
        assert_eq!(Batch::decode(&thinned, &(1..2).into()).unwrap().get(0).body, b"rich");
        assert_eq!(Batch::decode(&thinned, &(0..2).into()).unwrap_err(), Malformed);
    }

    proptest! {
        #![proptest_config(seeded(3000))]
        #[test]
        fn damaged_bytes_are_refused_or_readable(at: prop::sample::Index, byte: u8, cut in 0..3usize) {
            let mut bytes = sample().encoded(0..3).to_vec();
            *at.get_mut(&mut bytes) = byte;
            bytes.truncate(bytes.len() - cut);
            if let Ok(batch) = Batch::decode(&bytes, &(0..3).into()) {
                prop_assert!(batch.messages(0..3).all(|message| message.is_well_formed()));
            }
        }
    }
}
