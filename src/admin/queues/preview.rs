//! Shows messages as JSON, for browsing a queue and for watching a topic.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::admin::api;
use crate::broker::Delivery;
use crate::message::{Field, Message, Seq, Value};

/// How much is shown of a body, of any one text, and of the properties together.
const SHOWN_BYTES: usize = 4096;

fn truncated(text: &str) -> &str {
    &text[..text.floor_char_boundary(SHOWN_BYTES)]
}

pub fn preview(delivery: &Delivery) -> impl Iterator<Item = api::Message> {
    let numbered = (delivery.first_seq.0..).map(Seq).zip(delivery.messages());
    numbered.map(|(seq, message)| preview_message(&message, seq, delivery.redeliveries))
}

pub fn preview_message(message: &Message<'_>, seq: Seq, redeliveries: u32) -> api::Message {
    let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(&bytes[..bytes.len().min(SHOWN_BYTES)]);
    let text = str::from_utf8(message.body).ok();
    let mut preview = api::Message {
        topic: message.topic().to_string(),
        sequence: seq.0,
        persistent: message.class.persistent,
        priority: message.class.priority.get(),
        time_ms: message.time.0,
        expiry_ms: message.expiry.as_finite(),
        redeliveries,
        id: None,
        content_type: None,
        properties: Default::default(),
        body_bytes: message.body.len(),
        body: text.map_or_else(|| base64(message.body), |text| truncated(text).into()),
        is_base64: text.is_none(),
        is_body_withheld: false,
        cursor: None,
    };
    let mut property_bytes = 0;
    for field in message.fields() {
        match field {
            Field::Id(text) => preview.id = Some(truncated(text).into()),
            Field::ContentType(text) => preview.content_type = Some(truncated(text).into()),
            Field::Property(name, value) if property_bytes < SHOWN_BYTES => {
                let value = match value {
                    Value::Null => json!(null),
                    Value::Bool(flag) => json!(flag),
                    Value::Int(number) => json!(number),
                    Value::Float(number) => json!(number),
                    Value::Text(text) => json!(truncated(text)),
                    Value::Bytes(bytes) => json!({ "base64": base64(bytes) }),
                };
                property_bytes += name.len() + value.to_string().len();
                preview.properties.entry(truncated(name)).or_insert(value);
            }
            _ => {}
        }
    }
    preview
}
