//! The JSON of the REST API, with one file for each subject. The command line uses the same types.
//!
//! Fields are only ever added. The names of these types and their doc comments are published in
//! the OpenAPI document.

mod access;
mod audit;
mod backlog;
mod clients;
mod cluster;
mod fleet;
mod instances;
mod queues;
mod scheduled;
mod status;
mod topics;
mod trace;
mod views;
mod xa;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use access::*;
pub use audit::*;
pub use backlog::*;
pub use clients::*;
pub use cluster::*;
pub use fleet::*;
pub use instances::*;
pub use queues::*;
pub use scheduled::*;
pub use status::*;
pub use topics::*;
pub use trace::*;
pub use views::*;
pub use xa::*;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: String,
}
