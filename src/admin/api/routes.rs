//! Collects the REST routes. A route can only be added with an [`Operation`] that describes it, so
//! every route is in the OpenAPI document, and none changes anything if a request has a parameter
//! or a field that the document lacks.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::routing::{MethodFilter, get, on};
use axum::{Extension, Json, Router, middleware};

use super::error::AdminError;
use super::json::Message;
use super::openapi::{self, Operation};
use super::strict::refuse_unknown;
use crate::access::Identity;
use crate::config::Role;
use crate::names::RouterName;

const BASE: &str = "/api/v1";

/// A handler's argument: the part that the route belongs to.
pub type Part<P> = State<Arc<P>>;
/// A handler's argument: who made the request.
pub type Administrator = Extension<Arc<Identity>>;

/// Who has made a request, and with which role. The guard adds it as an extension.
#[derive(Clone)]
pub struct Requester {
    pub identity: Arc<Identity>,
    pub role: Role,
    /// The router that has passed the request on, at which the user has logged in.
    pub via: Option<RouterName>,
}

impl Requester {
    /// Empties a message's body unless the role may see it.
    pub fn withhold_body(&self, message: &mut Message) {
        if self.role < Role::Operator {
            (message.body, message.is_base64, message.is_body_withheld) =
                (String::new(), false, true);
        }
    }
}

/// A handler's argument: the `{name}` in the path. `?` turns a bad one into an [`AdminError`].
pub type PathName = Result<Path<String>, PathRejection>;
/// A handler's argument: the type that [`Operation::query`] names.
pub type QueryString<T> = Result<Query<T>, QueryRejection>;
/// A handler's last argument: the type that [`Operation::takes`] names.
pub type JsonBody<T> = Result<Json<T>, JsonRejection>;

/// The routes of one part. Their handlers can reach only that part.
pub struct Routes<P> {
    router: Router<Arc<P>>,
    operations: Vec<Operation>,
}

impl<P: Send + Sync + 'static> Routes<P> {
    pub fn add<T: 'static>(&mut self, mut operation: Operation, handler: impl Handler<T, Arc<P>>) {
        let method = MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET);
        let known = Arc::new(std::mem::take(&mut operation.known));
        let strict = middleware::from_fn_with_state(known, refuse_unknown::<AdminError>);
        let route = on(method, handler).route_layer(strict);
        self.router = std::mem::take(&mut self.router).route(operation.path, route);
        self.operations.push(operation);
    }
}

/// The routes of all parts. The OpenAPI document lists them in the order in which they were added.
#[derive(Default)]
pub struct RestApi {
    router: Router,
    operations: Vec<Operation>,
}

impl RestApi {
    pub fn mount<P: Send + Sync + 'static>(
        self,
        part: &Arc<P>,
        add_routes: fn(&mut Routes<P>),
    ) -> Self {
        let mut routes = Routes { router: Router::new(), operations: self.operations };
        add_routes(&mut routes);
        let router = self.router.merge(routes.router.with_state(part.clone()));
        Self { router, operations: routes.operations }
    }

    /// Adds `/openapi.json`, and puts every route under `/api/v1`.
    pub fn finish(self) -> Router {
        let operations = Arc::new(self.operations);
        let document = move || std::future::ready(Json(openapi::document(BASE, &operations)));
        let wrong_method = async || {
            AdminError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        };
        let routes = self.router.route("/openapi.json", get(document));
        Router::new().nest(BASE, routes.method_not_allowed_fallback(wrong_method))
    }
}
