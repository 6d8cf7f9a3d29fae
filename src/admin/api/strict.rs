//! Refuses a request that could change something, if it has a parameter or a field that its route
//! does not read. The unread part may have been meant to narrow the change, as a selector narrows
//! a purge.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Query, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::de::IgnoredAny;

use super::error::AdminError;
use crate::text::excerpt;

type Names = BTreeSet<String>;

/// The query parameters and the fields of the body that one route reads.
#[derive(Default)]
pub struct KnownNames {
    pub parameters: Names,
    /// `None` for a route that checks its body itself, and has its own errors for it.
    pub fields: Option<Names>,
}

impl KnownNames {
    pub fn nothing() -> Self {
        Self { parameters: Names::new(), fields: Some(Names::new()) }
    }

    async fn check(&self, request: Request) -> Result<Request, AdminError> {
        let Query(parameters) = Query::<Vec<(String, String)>>::try_from_uri(request.uri())?;
        refuse_others(
            "query parameter",
            parameters.iter().map(|(name, _)| name),
            &self.parameters,
        )?;
        let Some(fields) = &self.fields else { return Ok(request) };
        let (head, body) = request.into_parts();
        let body = Bytes::from_request(Request::from_parts(head.clone(), body), &())
            .await
            .map_err(JsonRejection::from)?;
        if !body.trim_ascii().is_empty() {
            let Json::<Option<BTreeMap<String, IgnoredAny>>>(given) = Json::from_bytes(&body)?;
            refuse_others("field", given.unwrap_or_default().keys(), fields)?;
        }
        Ok(Request::from_parts(head, Body::from(body)))
    }
}

fn refuse_others<'a>(
    kind: &str,
    mut given: impl Iterator<Item = &'a String>,
    known: &Names,
) -> Result<(), AdminError> {
    let Some(unknown) = given.find(|name| !known.contains(*name)) else { return Ok(()) };
    let known = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
    Err(AdminError::invalid(format!(
        "this route has no {kind} {:?}, so nothing was changed; it has {}",
        excerpt(unknown),
        if known.is_empty() { "none" } else { &known }
    )))
}

/// A middleware. `Refusal` is the form that the route's errors take.
pub async fn refuse_unknown<Refusal: From<AdminError> + IntoResponse>(
    State(known): State<Arc<KnownNames>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let request = if request.method().is_safe() { request } else { known.check(request).await? };
    Ok(next.run(request).await)
}
