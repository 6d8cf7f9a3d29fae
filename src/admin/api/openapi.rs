//! Describes each REST route, and makes the OpenAPI document of the descriptions.

use std::collections::BTreeSet;

use axum::http::{Method, StatusCode};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::json::Failure;
use super::roles;
use super::strict::KnownNames;

const JSON: &str = "application/json";

type Describe = fn(&mut SchemaGenerator) -> Schema;

fn field_names<T: JsonSchema>() -> BTreeSet<String> {
    let schema = T::json_schema(&mut SchemaGenerator::default()).to_value();
    schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

/// The description of one route. Its path is relative to `/api/v1`, and may have one parameter,
/// which must be called `{name}`.
pub struct Operation {
    pub(super) method: Method,
    pub(super) path: &'static str,
    summary: &'static str,
    query: Option<Describe>,
    /// The media type and the schema of the request's body.
    body: Option<(&'static str, Describe)>,
    pub(super) known: KnownNames,
    status: StatusCode,
    /// The media type and the schema of a successful answer.
    answer: Option<(&'static str, Describe)>,
}

impl Operation {
    pub fn get(path: &'static str, summary: &'static str) -> Self {
        Self {
            method: Method::GET,
            path,
            summary,
            query: None,
            body: None,
            known: KnownNames::nothing(),
            status: StatusCode::OK,
            answer: None,
        }
    }

    pub fn post(path: &'static str, summary: &'static str) -> Self {
        Self { method: Method::POST, ..Self::get(path, summary) }
    }

    pub fn delete(path: &'static str, summary: &'static str) -> Self {
        Self { method: Method::DELETE, ..Self::get(path, summary) }
    }

    /// The fields of `T` are the parameters of the query string.
    pub fn query<T: JsonSchema>(self) -> Self {
        let known = KnownNames { parameters: field_names::<T>(), ..self.known };
        Self { query: Some(T::json_schema), known, ..self }
    }

    /// The body of the request is a `T` in JSON.
    pub fn takes<T: JsonSchema>(self) -> Self {
        let known = KnownNames { fields: Some(field_names::<T>()), ..self.known };
        Self { body: Some((JSON, SchemaGenerator::subschema_for::<T>)), known, ..self }
    }

    /// The body of the request is any number of `T`, which the handler reads and checks itself.
    pub fn takes_stream<T: JsonSchema>(self, media_type: &'static str) -> Self {
        let known = KnownNames { fields: None, ..self.known };
        Self { body: Some((media_type, SchemaGenerator::subschema_for::<T>)), known, ..self }
    }

    /// The status of success, if it is not 200. This only describes it: the handler must return it.
    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// The body of the answer is a `T` in JSON.
    pub fn gives<T: JsonSchema>(self) -> Self {
        self.gives_as::<T>(JSON)
    }

    pub fn gives_as<T: JsonSchema>(self, media_type: &'static str) -> Self {
        Self { answer: Some((media_type, SchemaGenerator::subschema_for::<T>)), ..self }
    }

    fn describe(&self, base: &str, schemas: &mut SchemaGenerator) -> Value {
        let in_path = self.path.contains("{name}").then(|| {
            json!({"name": "name", "in": "path", "required": true, "schema": {"type": "string"}})
        });
        let query = self.query.map(|describe| describe(schemas).to_value()).unwrap_or_default();
        let in_query =
            query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
                let is_required =
                    query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
                json!({"name": name, "in": "query", "required": is_required, "schema": schema})
            });
        let mut content = |(media_type, describe): (&str, Describe)| json!({media_type: {"schema": describe(schemas)}});
        let mut operation = json!({
            "summary": self.summary,
            "x-role": roles::of_route(&self.method, &format!("{base}{}", self.path)).map(|(role, _)| role),
            "description": query["description"].as_str().unwrap_or_default(),
            "parameters": Value::from_iter(in_path.into_iter().chain(in_query)),
            "responses": {
                self.status.as_str(): {"description": self.status.canonical_reason(), "content": self.answer.map_or(json!({}), &mut content)},
                "default": {"description": "A refusal", "content": content((JSON, SchemaGenerator::subschema_for::<Failure>))},
            },
        });
        if let Some(body) = self.body {
            operation["requestBody"] = json!({"required": true, "content": content(body)});
        }
        operation
    }
}

/// `base` is the path that the routes are nested under.
pub(super) fn document(base: &str, operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), Map::new());
    for operation in operations {
        paths.entry(operation.path).or_insert(json!({}))
            [operation.method.as_str().to_lowercase()] = operation.describe(base, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Martlet's admin API", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": base}],
        "security": [{"password": []}, {"token": []}, {"certificate": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {"password": {"type": "http", "scheme": "basic"}, "token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}, "certificate": {"type": "mutualTLS"}},
        },
    })
}
