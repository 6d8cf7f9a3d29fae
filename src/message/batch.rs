//! Messages packed end to end in one buffer of their own, which pins no read buffer.
//!
//! Every record in a [`Batch`] is well formed: it was written here or checked on the way in.

use std::ops::Range;

use bytes::Bytes;

use super::builder::BatchBuilder;
use super::field::split_counted;
use super::ranges::Ranges;
use super::record::{LENGTH_BYTES, Message};
use super::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message record is malformed")]
pub struct Malformed;

#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) bytes: Bytes,
    /// Where each record ends, were they end to end.
    pub(super) ends: Box<[u32]>,
    /// Where each starts in a view, which has the bytes of a larger batch. Empty otherwise.
    pub(super) starts: Box<[u32]>,
    /// The positions at which a stretch begins, but for the first.
    pub(super) breaks: Box<[u32]>,
    pub(super) earliest_expiry: Millis,
}

/// Neighbours that differ in their bodies only, as what one publisher sends at once mostly does.
/// All that depends on a message's headers is worked out once for them.
pub struct Stretch<'a> {
    pub first: Message<'a>,
    pub positions: Range<u32>,
    batch: &'a Batch,
}

impl<'a> Stretch<'a> {
    pub fn bodies(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let offset = self.batch.place(self.positions.start).len() - self.first.body.len();
        self.records().map(move |record| &record[offset..])
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let batch = self.batch;
        self.positions.clone().map(move |position| &batch.bytes[batch.place(position)])
    }
}

/// The records of an encoded batch, each with its length in front. They are not looked into.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        let record = split_counted(all).ok_or(Malformed).map(|(record, rest)| {
            bytes = rest;
            &all[..LENGTH_BYTES + record.len()]
        });
        (!all.is_empty()).then_some(record)
    })
}

impl Batch {
    /// Checks and copies the records at `positions` of an encoded batch, which may have been
    /// thinned of others.
    pub fn decode(encoded: &[u8], positions: &Ranges) -> Result<Self, Malformed> {
        let mut builder = BatchBuilder::default();
        builder.reserve(encoded.len());
        for (position, record) in (0..).zip(records(encoded)) {
            let record = record?;
            if positions.contains(position) {
                builder.push_record(record)?;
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

    /// The memory that it takes, not counting what a view shares.
    pub fn own_bytes(&self) -> u64 {
        let records = if self.starts.is_empty() { self.bytes.len() } else { 0 };
        (records
            + size_of_val(&*self.ends)
            + size_of_val(&*self.starts)
            + size_of_val(&*self.breaks)) as u64
    }

    #[inline]
    fn place(&self, position: u32) -> Range<usize> {
        let span = self.span(position..position + 1);
        self.starts
            .get(position as usize)
            .map_or(span.clone(), |&start| start as usize..start as usize + span.len())
    }

    #[inline]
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
        Message::decode(&self.bytes[self.place(position)][LENGTH_BYTES..]).unwrap_or_default()
    }

    pub fn messages(&self, range: Range<u32>) -> impl Iterator<Item = Message<'_>> {
        range.map(|position| self.get(position))
    }

    pub fn stretches(&self, range: Range<u32>) -> impl Iterator<Item = Stretch<'_>> {
        let ends = self.breaks[self.stretch_of(range.start)..].iter().copied().chain([range.end]);
        ends.scan(range.start, move |start, end| {
            let positions = std::mem::replace(start, end)..end.min(range.end);
            (!positions.is_empty()).then(|| Stretch {
                first: self.get(positions.start),
                positions,
                batch: self,
            })
        })
    }

    fn stretch_of(&self, position: u32) -> usize {
        self.breaks.partition_point(|start| *start <= position)
    }

    /// Some of the messages, in the same buffer.
    pub fn view(&self, positions: &Ranges) -> Self {
        let places = || positions.positions().map(|position| self.place(position));
        let ends = places().scan(0, |end, place| {
            *end += place.len() as u32;
            Some(*end)
        });
        let stretches = positions.positions().map(|position| self.stretch_of(position));
        let neighbours = (1..).zip(stretches.clone().zip(stretches.skip(1)));
        let expiries = positions.positions().map(|position| self.get(position).expiry);
        Self {
            bytes: self.bytes.clone(),
            ends: ends.collect(),
            starts: places().map(|place| place.start as u32).collect(),
            breaks: neighbours
                .filter(|(_, (before, own))| before != own)
                .map(|(position, _)| position)
                .collect(),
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
        builder.reserve(positions.iter().map(|range| self.span(range).len()).sum());
        let stretches = positions.iter().flat_map(|range| self.stretches(range));
        stretches.for_each(|stretch| builder.push_stretch(&stretch));
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Class, Draft, Field, Value};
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
        fn stretches_read_as_their_messages_do(
            messages in prop::collection::vec((0..2u64, any::<bool>(), prop::collection::vec(any::<u8>(), 0..3), any::<bool>()), 1..12),
            (start, length) in (0..12u32, 0..12u32),
        ) {
            let (topic, mut builder, mut last) = (TopicBuf::dotted("a").unwrap(), BatchBuilder::default(), None);
            for (time, has_fields, body, _) in &messages {
                let fields = &FIELDS[..usize::from(*has_fields)];
                match last.replace((time, has_fields)) == Some((time, has_fields)) && body.len() != 1 {
                    true => builder.push_alike(body),
                    false => builder.push(&Draft { time: Millis(*time), fields, ..Draft::new(topic.as_topic(), Class::default(), body) }),
                }
            }
            let (whole, kept): (_, Ranges) = (builder.finish(), (0..).zip(&messages).filter(|(_, own)| own.3).map(|(at, _)| at).collect());
            let changes = messages.windows(2).filter(|pair| (pair[0].0, pair[0].1) != (pair[1].0, pair[1].1));
            prop_assert_eq!(whole.stretches(0..whole.len()).count(), 1 + changes.count());
            for batch in [whole.view(&kept), whole.select(&kept), Batch::decode(&whole.encoded(0..whole.len()), &kept).unwrap()] {
                let range = start.min(batch.len())..(start + length).min(batch.len());
                let read = batch.stretches(range.clone()).flat_map(|own| own.bodies().map(move |body| (own.first.time.0, own.first.fields().count() == 1, body)));
                let expected = messages.iter().filter(|own| own.3).skip(range.start as usize).take(range.len());
                prop_assert_eq!(Vec::from_iter(read), Vec::from_iter(expected.map(|own| (own.0, own.1, &own.2[..]))));
            }
        }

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
