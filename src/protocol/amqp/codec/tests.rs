//! Tests the decoder against `serde_amqp`'s encoder, against this codec's encoder, and against
//! noise.

use proptest::prelude::*;
use serde_amqp::Value as Theirs;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::Timestamp;

use super::*;
use crate::testing::seeded;

fn any_value() -> impl Strategy<Value = Theirs> {
    let scalar = prop_oneof![
        Just(Theirs::Null),
        any::<bool>().prop_map(Theirs::Bool),
        any::<u8>().prop_map(Theirs::Ubyte),
        any::<u16>().prop_map(Theirs::Ushort),
        (any::<u32>(), 0..32).prop_map(|(number, shift)| Theirs::Uint(number >> shift)),
        (any::<u64>(), 0..64).prop_map(|(number, shift)| Theirs::Ulong(number >> shift)),
        any::<i8>().prop_map(Theirs::Byte),
        any::<i16>().prop_map(Theirs::Short),
        (any::<i32>(), 0..32).prop_map(|(number, shift)| Theirs::Int(number >> shift)),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| Theirs::Long(number >> shift)),
        (-1e9..1e9f64).prop_map(|number| Theirs::Double(number.into())),
        any::<char>().prop_map(Theirs::Char),
        any::<i64>().prop_map(|ms| Theirs::Timestamp(Timestamp::from_milliseconds(ms))),
        prop::collection::vec(any::<u8>(), 0..400).prop_map(|bytes| Theirs::Binary(bytes.into())),
        ".{0,300}".prop_map(Theirs::String),
        "[a-z:]{0,300}".prop_map(|text| Theirs::Symbol(text.into())),
        prop::collection::vec(any::<i64>().prop_map(Theirs::Long), 1..50)
            .prop_map(|items| Theirs::Array(items.into())),
    ];
    scalar.prop_recursive(4, 40, 8, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..8).prop_map(Theirs::List),
            prop::collection::btree_map(".{0,5}", inner.clone(), 0..8).prop_map(|map| Theirs::Map(
                map.into_iter().map(|(key, value)| (Theirs::String(key), value)).collect()
            )),
            (any::<u64>(), inner).prop_map(|(code, value)| Theirs::Described(Box::new(
                Described { descriptor: Descriptor::Code(code), value }
            ))),
        ]
    })
}

fn is_same(ours: Value<'_>, theirs: &Theirs) -> bool {
    let all_same = |items: Items<'_>, theirs: Vec<&Theirs>| {
        items.count as usize == theirs.len()
            && items.zip(theirs).all(|(ours, theirs)| is_same(ours.unwrap(), theirs))
    };
    match (ours, theirs) {
        (Value::List(items), Theirs::List(list)) => all_same(items, list.iter().collect()),
        (Value::Array(items), Theirs::Array(array)) => all_same(items, array.iter().collect()),
        (Value::Map(items), Theirs::Map(map)) => {
            all_same(items, map.iter().flat_map(|(key, value)| [key, value]).collect())
        }
        (Value::Described(code, mut bytes), Theirs::Described(inner)) => {
            inner.descriptor == Descriptor::Code(code)
                && is_same(Value::read(&mut bytes).unwrap(), &inner.value)
        }
        (Value::Null, Theirs::Null) => true,
        (_, Theirs::Bool(flag)) => ours == Value::Bool(*flag),
        (_, Theirs::Ubyte(number)) => ours == Value::Unsigned((*number).into()),
        (_, Theirs::Ushort(number)) => ours == Value::Unsigned((*number).into()),
        (_, Theirs::Uint(number)) => ours == Value::Unsigned((*number).into()),
        (_, Theirs::Ulong(number)) => ours == Value::Unsigned(*number),
        (_, Theirs::Byte(number)) => ours == Value::Signed((*number).into()),
        (_, Theirs::Short(number)) => ours == Value::Signed((*number).into()),
        (_, Theirs::Int(number)) => ours == Value::Signed((*number).into()),
        (_, Theirs::Long(number)) => ours == Value::Signed(*number),
        (_, Theirs::Double(number)) => ours == Value::Float(number.0),
        (_, Theirs::Char(letter)) => ours == Value::Char(*letter),
        (_, Theirs::Timestamp(time)) => ours == Value::Timestamp(time.milliseconds()),
        (_, Theirs::Binary(bytes)) => ours == Value::Binary(bytes),
        (_, Theirs::String(text)) => ours == Value::Text(text),
        (_, Theirs::Symbol(symbol)) => ours == Value::Symbol(symbol),
        _ => false,
    }
}

fn read_whole(mut bytes: &[u8]) -> Result<Value<'_>, Malformed> {
    Value::read(&mut bytes).and_then(|value| value.check().map(|()| value))
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn what_another_library_encodes_is_read_the_same_and_no_start_of_it_is(value in any_value(), cut in any::<prop::sample::Index>()) {
        let bytes = serde_amqp::to_vec(&value).unwrap();
        prop_assert!(is_same(read_whole(&bytes).unwrap(), &value));
        prop_assert!(read_whole(&bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn a_frame_is_read_as_it_was_written_once_all_of_it_has_come(channel: u16, number: u32, text in ".{0,400}", payload: Vec<u8>, cut in any::<prop::sample::Index>()) {
        let mut bytes = Vec::new();
        write_frame(&mut bytes, channel, code::ATTACH, |fields| _ = fields.uint(number).text(&text).symbols(["a", "b"]), &[&payload]);
        let read = frame(&bytes, bytes.len()).unwrap().unwrap();
        let [first, second, third, absent] = read.performative.unwrap().1.fields().unwrap();
        prop_assert_eq!((read.channel, read.payload, first, second, absent), (channel, &payload[..], Value::Unsigned(number.into()), Value::Text(&text), Value::Null));
        prop_assert!(third.has("b") && !third.has("c"));
        prop_assert!(frame(&bytes[..cut.index(bytes.len())], bytes.len()).unwrap().is_none());
        prop_assert!(frame(&bytes[..8], bytes.len() - 1).is_err());
    }

    #[test]
    fn a_damaged_value_is_refused_or_can_be_read_to_its_last_element(value in any_value(), changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        fn is_readable(value: Value<'_>) -> bool {
            match value {
                Value::List(mut items) | Value::Map(mut items) | Value::Array(mut items) => items.all(|item| item.is_ok_and(is_readable)),
                Value::Described(..) => value.described().is_ok_and(|inner| is_readable(inner.unwrap().1)),
                _ => true,
            }
        }
        let mut bytes = serde_amqp::to_vec(&value).unwrap();
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        prop_assert!(read_whole(&bytes).ok().is_none_or(is_readable));
    }
}

#[test]
fn nesting_and_counts_past_the_limits_are_refused() {
    let nested = |depth| (0..depth).fold(Theirs::Null, |inner, _| Theirs::List(vec![inner]));
    assert!(read_whole(&serde_amqp::to_vec(&nested(MAX_DEPTH)).unwrap()).is_ok());
    assert!(read_whole(&serde_amqp::to_vec(&nested(MAX_DEPTH + 1)).unwrap()).is_err());
    assert_eq!(
        read_whole(&[[0, 0x44].repeat(100_000), vec![0x40]].concat()),
        Err(Malformed("values are nested more than 32 deep"))
    );
    assert_eq!(
        read_whole(&[0xf0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0x40]),
        Err(Malformed("an array has too many elements"))
    );
    assert!(read_whole(&[0xd0, 0, 0, 0, 4, 0xff, 0xff, 0xff, 0xff]).is_err());
}
