//! Turns a message into JSON and back, and loses nothing on the way.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value as Json, json};

use crate::admin::api::{OtherField, WholeMessage};
use crate::broker::Selected;
use crate::config::MAX_TRANSFER_BYTES;
use crate::message::{
    BatchBuilder, Class, DeadLetterMark, DueMark, Field, Message, MessageDraft, Millis, Priority,
    Relay, Value,
};
use crate::selector::ids::hex;
use crate::text::excerpt;
use crate::topic::{NameError, TopicBuf};

/// JavaScript, and many tools, round an integer beyond this.
const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;
/// MQTT's largest subscription identifier.
const MAX_SUBSCRIPTION_ID: u32 = (1 << 28) - 1;
/// The limit for a message with a protocol's own encoding or a dead letter's notes, which both come on
/// top of `max-message-size`. A link and a Raft entry can carry this much.
const MAX_STORED_BYTES: usize = MAX_TRANSFER_BYTES - (3 << 20) + (64 << 10);

/// Why a line is not a message.
#[derive(Debug, thiserror::Error)]
pub enum BadLine {
    #[error("a message is a JSON object on one line, such as {{\"body\": \"text\"}}")]
    NotObject,
    #[error("{problem} (column {column})")]
    Json { problem: String, column: usize },
    #[error("the message needs a topic, since this queue has no single topic of its own")]
    NoTopic,
    #[error("topic: {0}")]
    Topic(#[from] NameError),
    #[error("the priority must be from 0 to 9")]
    Priority,
    #[error("{0} must be text or {{\"base64\": text}}")]
    Content(&'static str),
    #[error("{0} is not valid base64")]
    Base64(String),
    #[error("properties must be an object, or a list of [name, value]")]
    Properties,
    #[error(
        "the property {0:?} must be null, a boolean, a 64-bit number, text, or an object with one of \
         base64, int and float"
    )]
    Property(String),
    #[error("a replay has a qos from 0 to 2, and a subscription_id up to {MAX_SUBSCRIPTION_ID}")]
    Replay,
    #[error(
        "the line has been edited, and its other_fields still have the message as it was sent; \
         undo the edit, or remove other_fields too"
    )]
    Edited,
    #[error("the message has {0} bytes; the limit is {1}")]
    TooLarge(usize, usize),
}

impl From<serde_json::Error> for BadLine {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() {
            return Self::NotObject;
        }
        let text = error.to_string();
        let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
        let problem = problem[..problem.floor_char_boundary(500)].to_owned();
        let problem = problem.replacen("unknown field", "a message has no field", 1);
        Self::Json { problem, column: error.column() }
    }
}

fn base64_json(bytes: &[u8]) -> Json {
    json!({ "base64": BASE64_STANDARD.encode(bytes) })
}

/// Bytes that a person can read are written as text.
fn content_json(bytes: &[u8]) -> Json {
    let is_readable = bytes.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
    str::from_utf8(bytes)
        .ok()
        .filter(|_| is_readable)
        .map_or_else(|| base64_json(bytes), Json::from)
}

fn value_json(value: Value<'_>) -> Json {
    // The JSON parser may be off in a float's last digit.
    let survives = |number: f64| {
        let read = serde_json::from_str::<f64>(&json!(number).to_string());
        read.is_ok_and(|read| read.to_bits() == number.to_bits())
    };
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(number) if number.unsigned_abs() <= MAX_EXACT_INTEGER => number.into(),
        Value::Int(number) => json!({ "int": number.to_string() }),
        Value::Float(number) if survives(number) => number.into(),
        Value::Float(number) => json!({ "float": format!("{number:?}") }),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => base64_json(bytes),
    }
}

fn properties_json(properties: &[(&str, Value<'_>)]) -> Json {
    let pairs = || properties.iter().map(|(name, value)| (name.to_string(), value_json(*value)));
    let object = Map::from_iter(pairs());
    match object.len() == properties.len() {
        true => object.into(),
        false => pairs().map(|(name, value)| json!([name, value])).collect(),
    }
}

pub fn to_json(Selected { bookmark, deliveries, message }: &Selected<'_>) -> WholeMessage {
    let redeliveries = Some(*deliveries).filter(|count| *count > 0);
    WholeMessage { sequence: Some(bookmark.seq().0), redeliveries, ..message_json(message) }
}

fn message_json(message: &Message<'_>) -> WholeMessage {
    let mut whole = WholeMessage {
        topic: Some(message.topic().to_string()),
        persistent: Some(message.class.persistent),
        priority: message.class.priority.get().into(),
        at_least_once: message.at_least_once,
        time_ms: Some(message.time.0),
        expiry_ms: message.expiry.as_finite(),
        body: content_json(message.body),
        ..WholeMessage::default()
    };
    let (mut properties, others) = (Vec::new(), &mut whole.other_fields);
    for field in message.fields() {
        match field {
            Field::Id(text) => whole.id = Some(text.into()),
            Field::CorrelationId(bytes) => whole.correlation_id = Some(content_json(bytes)),
            Field::ReplyTo(text) => whole.reply_to = Some(text.into()),
            Field::ContentType(text) => whole.content_type = Some(text.into()),
            Field::Type(text) => whole.message_type = Some(text.into()),
            Field::Property(name, value) => properties.push((name, value)),
            Field::Predicate(text) => others.push(OtherField::Predicate(text.into())),
            Field::Native(number, bytes) => {
                others.push(OtherField::Native { number, base64: BASE64_STANDARD.encode(bytes) })
            }
            Field::Retain(stamp) => others.push(OtherField::Retain(stamp)),
            Field::Replay(qos, subscription_id) => {
                others.push(OtherField::Replay { qos, subscription_id })
            }
        }
    }
    whole.properties = (!properties.is_empty()).then(|| properties_json(&properties));
    whole.checksum = message.fields().any(is_protocols_own).then(|| checksum(&whole));
    whole
}

/// Whether a protocol has written the field. Its consumers then get the message from that field.
fn is_protocols_own(field: Field<'_>) -> bool {
    matches!(field, Field::Native(..))
        && !Relay::is_note(&field)
        && DeadLetterMark::read(field).is_none()
        && DueMark::read(field).is_none()
}

/// A digest of all that a protocol's own field can repeat. Reformatting a line does not change it.
fn checksum(whole: &WholeMessage) -> String {
    let WholeMessage { id, correlation_id, reply_to, content_type, message_type, .. } = whole;
    let headers = json!([id, correlation_id, reply_to, content_type, message_type]);
    let mut parts = json!([headers, whole.expiry_ms, whole.properties, whole.body]);
    parts.sort_all_objects();
    hex(&digest(&SHA256, parts.to_string().as_bytes()).as_ref()[..8])
}

/// The key and the text of an object such as `{"base64": "AA=="}`.
fn tagged(json: &Json) -> Option<(&str, &str)> {
    let (tag, text) = json.as_object().filter(|object| object.len() == 1)?.iter().next()?;
    Some((tag, text.as_str()?))
}

fn decode(base64: &str, what: &str) -> Result<Vec<u8>, BadLine> {
    BASE64_STANDARD.decode(base64).map_err(|_| BadLine::Base64(excerpt(what).into()))
}

fn read_content<'a>(json: &'a Json, what: &'static str) -> Result<Cow<'a, [u8]>, BadLine> {
    match (json, tagged(json)) {
        (Json::String(text), _) => Ok(text.as_bytes().into()),
        (_, Some(("base64", text))) => decode(text, what).map(Cow::from),
        _ => Err(BadLine::Content(what)),
    }
}

/// A field, with the bytes that had to be decoded for it.
enum ReadField<'a> {
    Borrowed(Field<'a>),
    BytesProperty(&'a str, Vec<u8>),
    Native(u8, Vec<u8>),
}

impl ReadField<'_> {
    fn as_field(&self) -> Field<'_> {
        match self {
            Self::Borrowed(field) => *field,
            Self::BytesProperty(name, bytes) => Field::Property(name, Value::Bytes(bytes)),
            Self::Native(number, bytes) => Field::Native(*number, bytes),
        }
    }
}

fn read_property<'a>(name: &'a str, json: &'a Json) -> Result<ReadField<'a>, BadLine> {
    let value = match (json, tagged(json)) {
        (Json::Null, _) => Some(Value::Null),
        (Json::Bool(flag), _) => Some(Value::Bool(*flag)),
        (Json::Number(number), _) if number.is_f64() => number.as_f64().map(Value::Float),
        (Json::Number(number), _) => number.as_i64().map(Value::Int),
        (Json::String(text), _) => Some(Value::Text(text)),
        (_, Some(("int", text))) => text.parse().ok().map(Value::Int),
        (_, Some(("float", text))) => text.parse().ok().map(Value::Float),
        (_, Some(("base64", text))) => {
            return Ok(ReadField::BytesProperty(name, decode(text, name)?));
        }
        _ => None,
    };
    let value = value.ok_or_else(|| BadLine::Property(excerpt(name).into()))?;
    Ok(ReadField::Borrowed(Field::Property(name, value)))
}

fn read_properties(json: Option<&Json>) -> Result<Vec<ReadField<'_>>, BadLine> {
    match json {
        None => Ok(Vec::new()),
        Some(Json::Object(all)) => {
            all.iter().map(|(name, json)| read_property(name, json)).collect()
        }
        Some(Json::Array(pairs)) => (pairs.iter())
            .map(|pair| match pair.as_array().map(Vec::as_slice) {
                Some([Json::String(name), json]) => read_property(name, json),
                _ => Err(BadLine::Properties),
            })
            .collect(),
        Some(_) => Err(BadLine::Properties),
    }
}

fn read_other(field: &OtherField) -> Result<ReadField<'_>, BadLine> {
    Ok(ReadField::Borrowed(match *field {
        OtherField::Native { number, ref base64 } => {
            return Ok(ReadField::Native(number, decode(base64, "a native field")?));
        }
        OtherField::Predicate(ref text) => Field::Predicate(text),
        OtherField::Retain(stamp) => Field::Retain(stamp),
        OtherField::Replay { qos: qos @ 0..=2, subscription_id: id @ 0..=MAX_SUBSCRIPTION_ID } => {
            Field::Replay(qos, id)
        }
        OtherField::Replay { .. } => return Err(BadLine::Replay),
    }))
}

/// Reads the lines of an import, and supplies what a line leaves out.
pub struct LineParser {
    pub default_topic: Option<TopicBuf>,
    pub max_message_bytes: usize,
    pub now: Millis,
}

impl LineParser {
    /// Adds the line's message to `batch`.
    pub fn parse(&self, line: &str, batch: &mut BatchBuilder) -> Result<(), BadLine> {
        if !line.trim_start().starts_with('{') {
            return Err(BadLine::NotObject);
        }
        let whole: WholeMessage = serde_json::from_str(line)?;
        let own_topic = whole.topic.as_deref().map(TopicBuf::dotted).transpose()?;
        let topic = own_topic.as_ref().or(self.default_topic.as_ref()).ok_or(BadLine::NoTopic)?;
        let class = Class {
            priority: Priority::new(whole.priority).ok_or(BadLine::Priority)?,
            persistent: whole.persistent.unwrap_or(true),
        };
        let body = read_content(&whole.body, "body")?;
        let correlation_id = whole.correlation_id.as_ref();
        let correlation_id =
            correlation_id.map(|id| read_content(id, "correlation_id")).transpose()?;
        let properties = read_properties(whole.properties.as_ref())?;
        let others: Vec<_> = whole.other_fields.iter().map(read_other).collect::<Result<_, _>>()?;
        let others = others.iter().map(ReadField::as_field);
        if others.clone().any(is_protocols_own) && whole.checksum != Some(checksum(&whole)) {
            return Err(BadLine::Edited);
        }
        // A dead letter's notes come before all other fields, and other properties after them.
        let marks = others.clone().filter_map(DeadLetterMark::read);
        let notes = marks.map(DeadLetterMark::properties).find(|count| *count > 0).unwrap_or(0);
        let properties = properties.iter().map(ReadField::as_field);
        let headers = [
            whole.id.as_deref().map(Field::Id),
            correlation_id.as_deref().map(Field::CorrelationId),
            whole.reply_to.as_deref().map(Field::ReplyTo),
            whole.content_type.as_deref().map(Field::ContentType),
            whole.message_type.as_deref().map(Field::Type),
        ];
        let fields = properties.clone().take(notes).chain(others);
        let fields = fields.chain(headers.into_iter().flatten()).chain(properties.skip(notes));
        let fields = Vec::from_iter(fields);
        let draft = MessageDraft {
            at_least_once: whole.at_least_once,
            time: whole.time_ms.map_or(self.now, Millis),
            expiry: whole.expiry_ms.map_or(Millis::NEVER, Millis),
            fields: &fields,
            ..MessageDraft::new(topic.as_topic(), class, &body)
        };
        let is_plain = whole.other_fields.is_empty();
        let limit = if is_plain { self.max_message_bytes } else { MAX_STORED_BYTES };
        if draft.size() > limit {
            return Err(BadLine::TooLarge(draft.size(), limit));
        }
        batch.push(&draft);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::Batch;
    use crate::testing::seeded;

    fn parse(line: &str) -> Result<Batch, BadLine> {
        let default_topic = TopicBuf::dotted("t").ok();
        let parser = LineParser { default_topic, max_message_bytes: 1000, now: Millis(7) };
        let mut batch = BatchBuilder::default();
        parser.parse(line, &mut batch).map(|()| batch.finish())
    }

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn a_message_comes_back_from_its_line_byte_for_byte(
            topic in r"[a./\\%é$]{1,8}", text in ".{0,8}", bytes: Vec<u8>, int: i64,
            float in any::<u64>().prop_map(f64::from_bits).prop_filter("NaN", |float| !float.is_nan()),
            code in 0..20u32, repeats_a_name: bool, time: u64, expiry: u64,
        ) {
            let (topic, mark) = (TopicBuf::slashed(&topic).unwrap(), DeadLetterMark::new(1));
            let fields = [
                Field::Property("z", Value::Int(int)),
                mark.field(),
                Field::Native(2, &bytes),
                Field::Predicate(&text),
                Field::Retain(time),
                Field::Replay(2, 9),
                Field::Id(&text),
                Field::CorrelationId(&bytes),
                Field::ReplyTo(&text),
                Field::ContentType(&text),
                Field::Type(&text),
                Field::Property("small", Value::Int(int % 1000)),
                Field::Property("float", Value::Float(float)),
                Field::Property("whole", Value::Float(2.0)),
                Field::Property("nan", Value::Float(f64::NAN)),
                Field::Property("text", Value::Text(&text)),
                Field::Property("bytes", Value::Bytes(text.as_bytes())),
                Field::Property("null", Value::Null),
                Field::Property(if repeats_a_name { "z" } else { "a" }, Value::Bool(true)),
            ];
            let body = if repeats_a_name { text.as_bytes() } else { &bytes };
            let mut batch = BatchBuilder::default();
            batch.push(&MessageDraft {
                at_least_once: repeats_a_name,
                time: Millis(time),
                expiry: Millis(expiry),
                fields: &fields,
                ..MessageDraft::new(topic.as_topic(), Class::from_code(code).unwrap(), body)
            });
            let batch = batch.finish();
            let line = serde_json::to_string(&message_json(&batch.get(0))).unwrap();
            prop_assert!(!line.contains('\n'));
            prop_assert_eq!(parse(&line).unwrap().encoded(0..1), batch.encoded(0..1), "{}", line);
        }
    }

    #[test]
    fn a_line_with_only_a_body_is_a_persistent_message_of_now() {
        let batch = parse(r#"{"body": "hi"}"#).unwrap();
        assert_eq!(
            serde_json::to_value(message_json(&batch.get(0))).unwrap(),
            json!({"topic": "t", "persistent": true, "priority": 0, "time_ms": 7, "body": "hi"})
        );
    }

    #[test]
    fn an_edit_is_refused_while_the_line_has_a_protocols_own_encoding() {
        let (topic, mut batch) = (TopicBuf::dotted("t").unwrap(), BatchBuilder::default());
        let properties = ["b", "a"].map(|name| Field::Property(name, Value::Int(1)));
        batch.push(&MessageDraft {
            fields: &[Field::Native(2, b"sections"), properties[0], properties[1]],
            ..MessageDraft::new(topic.as_topic(), Class::default(), b"old")
        });
        let mut line = serde_json::to_value(message_json(&batch.finish().get(0))).unwrap();
        line.sort_all_objects();
        assert!(parse(&line.to_string()).is_ok());
        for (name, value) in [("body", json!("new")), ("id", json!("7")), ("properties", json!({}))]
        {
            let mut edited = line.clone();
            edited[name] = value;
            assert!(matches!(parse(&edited.to_string()), Err(BadLine::Edited)), "{name}");
            edited["other_fields"] = json!([]);
            assert!(parse(&edited.to_string()).is_ok());
        }
    }

    #[test]
    fn a_bad_line_is_refused_with_its_cause() {
        let large = format!(r#"{{"body": "{}"}}"#, "x".repeat(1001));
        for (line, cause) in [
            ("[1]", "a JSON object on one line"),
            ("{", "a JSON object on one line"),
            ("{}", "missing field `body`"),
            (r#"{"body": "x",}"#, "trailing comma (column 14)"),
            (r#"{"bdoy": "x"}"#, "no field `bdoy`"),
            (r#"{"body": {"a": 1}}"#, "body must be text"),
            (r#"{"body": {"base64": "?"}}"#, "body is not valid base64"),
            (r#"{"body": "", "priority": 10}"#, "from 0 to 9"),
            (r#"{"body": "", "topic": ""}"#, "topic name is empty"),
            (r#"{"body": "", "properties": [1]}"#, "a list of [name, value]"),
            (r#"{"body": "", "properties": {"p": 9223372036854775808}}"#, "the property \"p\""),
            (r#"{"body":"","other_fields":[{"replay":{"qos":3,"subscription_id":0}}]}"#, "qos"),
            (&large, "the limit is 1000"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
