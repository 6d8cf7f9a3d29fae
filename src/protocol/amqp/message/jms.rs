//! Translates between AMQP's values and the `JmsForm`, by which JMS clients of another protocol
//! get the same body type and the same Java types.

use bytes::BufMut;

use crate::protocol::amqp::codec::{Items, Value, Writer, code};
use crate::protocol::jms::{JavaText, JmsBody, JmsValue, Pairs, PairsWriter, Values};

/// The annotation by which Qpid JMS names a message's class.
pub const TYPE_ANNOTATION: &str = "x-opt-jms-msg-type";
/// The annotation's value for a message with no body.
pub const NO_BODY: i64 = 0;

const BYTE: u8 = 0x51;
const SMALL_INT: u8 = 0x54;
const SHORT: u8 = 0x61;
const INT: u8 = 0x71;
const FLOAT: u8 = 0x72;
const CHAR: u8 = 0x73;

/// Each item with its encoding.
pub fn encoded_items(mut items: Items<'_>) -> impl Iterator<Item = (Value<'_>, &[u8])> {
    std::iter::from_fn(move || {
        let start = items.bytes;
        Some((items.next()?.ok()?, &start[..start.len() - items.bytes.len()]))
    })
}

fn text(text: &str) -> Option<JavaText<'_>> {
    Some(JavaText::new(text)).filter(JavaText::fits)
}

/// `None` for a value that JMS cannot have. Only the encoding tells a number's width.
fn jms_value<'a>((value, encoding): (Value<'a>, &[u8])) -> Option<JmsValue<'a>> {
    Some(match (value, *encoding.first()?) {
        (Value::Null, _) => JmsValue::Null,
        (Value::Bool(flag), _) => JmsValue::Bool(flag),
        (Value::Signed(number), BYTE) => JmsValue::Byte(number as i8),
        (Value::Signed(number), SHORT) => JmsValue::Short(number as i16),
        (Value::Signed(number), SMALL_INT | INT) => JmsValue::Int(number as i32),
        (Value::Signed(number), _) => JmsValue::Long(number),
        (Value::Float(number), FLOAT) => JmsValue::Float(number as f32),
        (Value::Float(number), _) => JmsValue::Double(number),
        (Value::Char(character), _) => JmsValue::Char(u32::from(character).try_into().ok()?),
        (Value::Binary(bytes), _) => JmsValue::Bytes(bytes),
        (Value::Text(content), _) => JmsValue::Text(text(content)?),
        _ => return None,
    })
}

/// The entries of a map. An entry that JMS cannot have is `None`.
fn pairs(map: Items<'_>) -> impl Iterator<Item = Option<(JavaText<'_>, JmsValue<'_>)>> {
    let mut items = encoded_items(map);
    std::iter::from_fn(move || {
        let ((name, _), value) = (items.next()?, items.next()?);
        Some(name.as_text().and_then(text).zip(jms_value(value)))
    })
}

/// The application properties whose types the broker's fields do not keep.
pub fn typed_properties(application: Items<'_>) -> PairsWriter {
    let (mut typed, mut items) = (PairsWriter::default(), encoded_items(application));
    while let (Some((name, _)), Some(value)) = (items.next(), items.next()) {
        if matches!(value.0, Value::Signed(_) | Value::Float(_) | Value::Char(_))
            && let Some(value) = jms_value(value).filter(JmsValue::needs_its_type)
            && let Some(name) = name.as_text().and_then(text)
        {
            typed.push(&name, &value);
        }
    }
    typed
}

/// A map or a list as JMS has it, encoded into `buffer`. Any other body is plain, and so is one
/// with a value that JMS cannot have.
pub fn structured_body<'a>(body: Value<'_>, buffer: &'a mut Vec<u8>) -> JmsBody<'a> {
    match body {
        Value::Map(items) => {
            buffer.put_u32(items.count / 2);
            for pair in pairs(items) {
                let Some((name, value)) = pair else { return JmsBody::Plain };
                name.write(buffer);
                value.write(buffer);
            }
            JmsBody::Map(Pairs { count: items.count / 2, encoded: buffer })
        }
        Value::List(items) => {
            buffer.put_u32(items.count);
            for value in encoded_items(items).map(jms_value) {
                let Some(value) = value else { return JmsBody::Plain };
                value.write(buffer);
            }
            JmsBody::Stream(Values { encoded: buffer })
        }
        _ => JmsBody::Plain,
    }
}

pub fn write_jms_value(value: &JmsValue<'_>, writer: &mut Writer<'_>) {
    let fixed = |constructor, bytes: &[u8]| [&[constructor], bytes].concat();
    match value {
        JmsValue::Int(number) => writer.int(*number),
        JmsValue::Long(number) => writer.long(*number),
        JmsValue::Double(number) => writer.double(*number),
        JmsValue::Float(number) => writer.encoded(&fixed(FLOAT, &number.to_be_bytes())),
        JmsValue::Bool(flag) => writer.bool(*flag),
        JmsValue::Char(unit) => {
            let character = char::from_u32((*unit).into()).unwrap_or(char::REPLACEMENT_CHARACTER);
            writer.encoded(&fixed(CHAR, &u32::from(character).to_be_bytes()))
        }
        JmsValue::Short(number) => writer.encoded(&fixed(SHORT, &number.to_be_bytes())),
        JmsValue::Byte(number) => writer.byte(*number),
        JmsValue::Bytes(bytes) => writer.binary(bytes),
        JmsValue::Text(text) => writer.text(&text.decode()),
        JmsValue::Null => writer.null(),
    };
}

/// The value of [`TYPE_ANNOTATION`], unless the content type says enough.
pub fn type_number(body: JmsBody<'_>) -> Option<i8> {
    match body {
        JmsBody::Plain => None,
        JmsBody::Absent => Some(NO_BODY as i8),
        JmsBody::Map(_) => Some(2),
        JmsBody::Stream(_) => Some(4),
    }
}

/// Writes the body's section. For a plain body it stops before the `plain_bytes` themselves.
pub fn write_body(body: JmsBody<'_>, plain_bytes: usize, writer: &mut Writer<'_>) {
    match body {
        JmsBody::Plain => writer.descriptor(code::DATA).start_binary(plain_bytes),
        JmsBody::Absent => _ = writer.descriptor(code::AMQP_VALUE).null(),
        JmsBody::Map(pairs) => {
            writer.descriptor(code::AMQP_VALUE).map(|map| {
                for (name, value) in pairs.iter() {
                    write_jms_value(&value, map.text(&name.decode()));
                }
            });
        }
        JmsBody::Stream(values) => {
            writer.list(code::AMQP_SEQUENCE, |list| {
                values.iter().for_each(|value| write_jms_value(&value, list));
            });
        }
    }
}
