//! The REST API's JSON types, and the HTTP machinery that all routes share. The routes themselves
//! are with the parts that serve them.
//!
//! | Module | Job |
//! |---|---|
//! | `routes` | Collects each part's routes, and names the arguments that a handler can take |
//! | `openapi` | Describes a route, and makes the OpenAPI document of the descriptions |
//! | `roles` | The table of the role that each route needs |
//! | `strict` | Refuses a change that has a parameter or a field that its route does not describe |
//! | `paging` | Searches a long list, and answers with one page of it |
//! | `error` | A refused request |
//! | `json` | The bodies and query strings of requests, and the bodies of answers |

mod error;
mod json;
mod openapi;
pub(super) mod paging;
pub(super) mod roles;
mod routes;
pub(super) mod strict;

pub(super) use error::{AdminError, AuditNote};
pub use json::*;
pub(super) use openapi::Operation;
pub(super) use routes::{
    Administrator, JsonBody, Part, PathName, QueryString, Requester, RestApi, Routes,
};
