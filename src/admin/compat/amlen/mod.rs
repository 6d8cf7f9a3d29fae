//! Eclipse Amlen's REST interface to its TopicPolicy object, with Amlen's JSON and `CWLNA` codes.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use bytes::Bytes;
use serde_json::{Map, Value, json};
use tracing::Span;

use crate::access::{Catalog, CatalogError};
use crate::admin::api::strict::{KnownNames, refuse_unknown};
use crate::admin::api::{AdminError, AuditNote, Part, PathName};
use crate::admin::handles::{CatalogEditor, Current};
use crate::config::{POLICY_PROPERTIES, PolicyError, TopicPolicy};
use crate::text::excerpt;

const OBJECT: &str = "TopicPolicy";
/// In JSON this property is a number and the next is a boolean. All others are strings.
const MAX_MESSAGES: &str = "MaxMessages";
const NOTIFICATION: &str = "DisconnectedClientNotification";

/// The part behind `/ima/v1/configuration`.
pub struct TopicPolicies {
    pub current: Current,
    pub catalog: CatalogEditor,
    pub span: Span,
}

/// An answer in Amlen's form, for success and for failure.
struct Reply {
    status: StatusCode,
    /// The number in the `CWLNA` code.
    code: u16,
    message: String,
}

impl Reply {
    fn new(status: StatusCode, code: u16, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let code = format!("CWLNA{:04}", self.code);
        let body = json!({"Version": "v1", "Code": code, "Message": self.message});
        (self.status, Extension(AuditNote(self.message)), Json(body)).into_response()
    }
}

fn refusal(code: u16, message: impl Into<String>) -> Reply {
    Reply::new(StatusCode::BAD_REQUEST, code, message)
}

fn done() -> Reply {
    Reply::new(
        StatusCode::OK,
        6011,
        "The requested configuration change has completed successfully.",
    )
}

impl From<PolicyError> for Reply {
    fn from(error: PolicyError) -> Self {
        refusal(error.code, error.text)
    }
}

impl From<AdminError> for Reply {
    fn from(AdminError { status, message }: AdminError) -> Self {
        Self::new(status, if status == StatusCode::NOT_FOUND { 113 } else { 100 }, message)
    }
}

impl From<CatalogError> for Reply {
    fn from(error: CatalogError) -> Self {
        AdminError::from(error).into()
    }
}

pub fn router(part: Arc<TopicPolicies>) -> Router {
    let strict = |known| middleware::from_fn_with_state(Arc::new(known), refuse_unknown::<Reply>);
    let change = post(change).route_layer(strict(KnownNames::default()));
    let one = get(show).delete(delete).route_layer(strict(KnownNames::nothing()));
    Router::new()
        .route("/ima/v1/configuration", change.clone())
        .route("/ima/v1/configuration/", change)
        .route("/ima/v1/configuration/TopicPolicy", get(list))
        .route("/ima/v1/configuration/TopicPolicy/", get(list))
        .route("/ima/v1/configuration/TopicPolicy/{*name}", one)
        .with_state(part)
}

fn listing<'a>(policies: impl IntoIterator<Item = &'a Arc<TopicPolicy>>) -> Json<Value> {
    let describe = |policy: &Arc<TopicPolicy>| {
        let properties = POLICY_PROPERTIES.map(|(name, ..)| match name {
            MAX_MESSAGES => (name, json!(policy.max_messages)),
            NOTIFICATION => (name, json!(policy.notifies)),
            _ => (name, json!(policy.property(name))),
        });
        (policy.name.clone(), Value::from_iter(properties))
    };
    Json(json!({"Version": "v1", OBJECT: Map::from_iter(policies.into_iter().map(describe))}))
}

async fn list(amlen: Part<TopicPolicies>) -> Json<Value> {
    listing(amlen.current.rules().catalog.policies().values())
}

async fn show(amlen: Part<TopicPolicies>, name: PathName) -> Result<Json<Value>, Reply> {
    let (name, rules) = (name.map_err(AdminError::from)?.0, amlen.current.rules());
    let missing =
        || Reply::new(StatusCode::NOT_FOUND, 136, format!("There is no topic policy {name:?}."));
    Ok(listing([rules.catalog.policies().get(&name).ok_or_else(missing)?]))
}

async fn delete(amlen: Part<TopicPolicies>, name: PathName) -> Result<Reply, Reply> {
    let name = name.map_err(AdminError::from)?.0;
    amlen.catalog.change(|catalog| catalog.delete_policy(&name).map_err(Reply::from)).await?;
    tracing::info!(parent: &amlen.span, policy = ?name, "topic policy deleted");
    Ok(done())
}

async fn change(
    amlen: Part<TopicPolicies>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Reply, Reply> {
    let body = body.map_err(|rejection| {
        Reply::new(rejection.status(), 6001, format!("{rejection}; the limit is 1 MiB."))
    })?;
    let (text, ..) = encoding_rs::UTF_8.decode(&body);
    let request: Map<String, Value> = serde_json::from_str(&text)
        .map_err(|error| refusal(6001, format!("The request is not a JSON object: {error}.")))?;
    if let Some(other) = request.keys().find(|key| ![OBJECT, "Version"].contains(&key.as_str())) {
        return Err(refusal(
            138,
            format!("{:?} is not an object that can be configured; {OBJECT} is.", excerpt(other)),
        ));
    }
    let policies =
        request.get(OBJECT).and_then(Value::as_object).filter(|policies| !policies.is_empty());
    let policies = policies
        .ok_or_else(|| refusal(137, format!("{OBJECT} must hold policies by their names.")))?;
    amlen
        .catalog
        .change(|catalog| policies.iter().try_for_each(|(name, given)| merge(catalog, name, given)))
        .await?;
    tracing::info!(parent: &amlen.span, policies = policies.len(), first = ?policies.keys().next(), "topic policies set");
    Ok(done())
}

/// Creates a policy, or changes the given properties of one. `null` puts a property back to its
/// default.
fn merge(catalog: &mut Catalog, name: &str, given: &Value) -> Result<(), Reply> {
    let given = given.as_object().ok_or_else(|| {
        refusal(
            137,
            format!("The policy {:?} must be an object; DELETE removes one.", excerpt(name)),
        )
    })?;
    let mut properties: BTreeMap<_, _> =
        catalog.policies().get(name).map(|old| old.properties.clone()).unwrap_or_default();
    for (property, value) in given {
        if !POLICY_PROPERTIES.iter().any(|(known, ..)| known == property) {
            return Err(refusal(
                138,
                format!("A topic policy has no property {:?}.", excerpt(property)),
            ));
        }
        match (property.as_str(), value) {
            ("Topic" | "ActionList", Value::Null) => {
                Err(PolicyError::bad_value(property, "it has no default"))?
            }
            (_, Value::Null) => properties.remove(property),
            (MAX_MESSAGES, Value::Number(_)) | (NOTIFICATION, Value::Bool(_)) => {
                properties.insert(property.clone(), value.to_string())
            }
            (MAX_MESSAGES, _) => Err(refusal(127, format!("{property} must be a number.")))?,
            (NOTIFICATION, _) => {
                Err(refusal(127, format!("{property} must be true or false, without quotes.")))?
            }
            (_, Value::String(text)) => properties.insert(property.clone(), text.clone()),
            _ => Err(refusal(127, format!("{property} must be a string.")))?,
        };
    }
    Ok(catalog.put_policy(TopicPolicy::new(name, properties)?)?)
}
