//! Tests of writing, reading, copying and viewing batches.

use super::*;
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
    let plain = MessageDraft::new(topic.as_topic(), Class::from_code(19).unwrap(), b"plain");
    let mut builder = BatchBuilder::default();
    builder.push(&plain);
    builder.push(&MessageDraft {
        time: Millis(3),
        expiry: Millis(9),
        fields: &FIELDS,
        body: b"rich",
        ..plain
    });
    builder.push(&MessageDraft { body: b"", ..plain });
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
    assert_eq!((view.encoded(0..2), view.size_of(1..2)), (copy.encoded(0..2), copy.size_of(1..2)));
    assert_eq!((view.get(1).body, view.earliest_expiry()), (&b""[..], Millis::NEVER));
}

#[test]
fn thinning_a_batch_keeps_the_positions_of_its_records() {
    let thinned = Batch::thin(&sample().encoded(0..3), &(1..2).into()).unwrap();
    assert_eq!(Batch::decode(&thinned, &(1..2).into()).unwrap().get(0).body, b"rich");
    assert_eq!(Batch::decode(&thinned, &(0..2).into()).unwrap_err(), Malformed);
}

proptest! {
    #![proptest_config(seeded(3000))]
    #[test]
    fn header_groups_read_as_their_messages_do(
        messages in prop::collection::vec((0..2u64, any::<bool>(), prop::collection::vec(any::<u8>(), 0..3), any::<bool>()), 1..12),
        (start, length) in (0..12u32, 0..12u32),
    ) {
        let (topic, mut builder, mut last) = (TopicBuf::dotted("a").unwrap(), BatchBuilder::default(), None);
        for (time, has_fields, body, _) in &messages {
            let fields = &FIELDS[..usize::from(*has_fields)];
            match last.replace((time, has_fields)) == Some((time, has_fields)) && body.len() != 1 {
                true => builder.push_with_same_headers(body),
                false => builder.push(&MessageDraft { time: Millis(*time), fields, ..MessageDraft::new(topic.as_topic(), Class::default(), body) }),
            }
        }
        let (whole, kept): (_, Ranges) = (builder.finish(), (0..).zip(&messages).filter(|(_, message)| message.3).map(|(at, _)| at).collect());
        let changes = messages.windows(2).filter(|pair| (pair[0].0, pair[0].1) != (pair[1].0, pair[1].1));
        prop_assert_eq!(whole.header_groups(0..whole.len()).count(), 1 + changes.count());
        for batch in [whole.view(&kept), whole.select(&kept), Batch::decode(&whole.encoded(0..whole.len()), &kept).unwrap()] {
            let range = start.min(batch.len())..(start + length).min(batch.len());
            let read = batch.header_groups(range.clone()).flat_map(|group| group.bodies().map(move |body| (group.first.time.0, group.first.fields().count() == 1, body)));
            let expected = messages.iter().filter(|message| message.3).skip(range.start as usize).take(range.len());
            prop_assert_eq!(Vec::from_iter(read), Vec::from_iter(expected.map(|message| (message.0, message.1, &message.2[..]))));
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
