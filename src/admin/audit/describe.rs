//! What the audit trail says of a request. A viewer can read it, so it holds no message and no
//! secret.

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use futures_util::{StreamExt, stream};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::trail::Record;
use crate::admin::api::{Requester, roles};

/// As much as any route takes, other than an upload.
const MAX_BODY_BYTES: usize = 1 << 20;
/// The fields that hold a message, a script that may have passwords in it, or a PEM file.
const LEFT_OUT: [&str; 7] = ["body", "properties", "script", "certificate", "ca", "crl", "key"];

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// A record of the method and the path. `from` is the caller's address.
pub fn of_path(head: &Parts, from: impl ToString) -> Record {
    let (to, path) = roles::split_forwarded(head.uri.path()).unwrap_or(("", head.uri.path()));
    let mut record = Record::new(from, format!("{} {}", head.method, decoded(path)));
    record.to = decoded(to);
    record
}

/// A record of who has asked for which path.
pub fn of_requester(head: &Parts, who: &Requester) -> Record {
    let mut record =
        of_path(head, who.identity.address.map(|own| own.to_string()).unwrap_or_default());
    record.via = who.via.as_ref().map(ToString::to_string).unwrap_or_default();
    let user = &*who.identity.user;
    record.user = user
        .strip_suffix(&format!("@{}", record.via))
        .filter(|_| who.via.is_some())
        .unwrap_or(user)
        .into();
    record
}

pub fn query(head: &Parts) -> String {
    decoded(head.uri.query().unwrap_or_default())
}

/// The fields of a body in JSON that say something. The request is returned as it came.
pub async fn fields(request: Request) -> (String, Request) {
    let (head, body) = request.into_parts();
    let (mut rest, mut chunks, mut bytes) =
        (body.into_data_stream().fuse(), Vec::new(), Vec::new());
    while bytes.len() <= MAX_BODY_BYTES
        && chunks.last().is_none_or(Result::is_ok)
        && let Some(chunk) = rest.next().await
    {
        bytes.extend_from_slice(chunk.as_deref().unwrap_or_default());
        chunks.push(chunk);
    }
    let mut fields: Map<String, Value> =
        serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).unwrap_or_default();
    fields.retain(|name, value| {
        !LEFT_OUT.contains(&name.as_str()) && !matches!(value, Value::Null | Value::Bool(false))
    });
    let text = if fields.is_empty() { String::new() } else { Value::from(fields).to_string() };
    (text, Request::from_parts(head, Body::from_stream(stream::iter(chunks).chain(rest))))
}
