//! Lists queues, creates and deletes named queues, and works on the backlog of any queue.
//!
//! | File | Job |
//! |---|---|
//! | `list` | Describes the queues |
//! | `backlog`, `files` | The routes that browse, purge, move and pause; those that export and import |
//! | `operations` | The progress of that work |
//! | `steps`, `purge` | Drive the broker's steps, in a task or in a call that blocks |
//! | `preview`, `whole` | A message as JSON: its start, or all of it |
//! | `lines` | Cuts an imported file into lines |

pub mod backlog;
pub mod files;
mod lines;
mod list;
pub mod operations;
mod preview;
mod purge;
mod steps;
mod whole;

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::task::block_in_place;
use tracing::Span;

pub use list::{QueueList, client_id, drops_by_reason, lane_destination, root_and_origin};
pub use preview::{preview, preview_message};
pub use purge::purge;
pub use steps::{run_to_end, selection};

use super::api::{self, AdminError, JsonBody, Operation, Part, PathName, QueryString, Routes};
use super::handles::{CommitWaiter, QueueDeleter};
use crate::broker::{IfExists, NamedQueues};
use crate::config::QueueAttributes;
use crate::text::excerpt;

/// The part behind `/queues`.
pub struct QueueAdmin {
    pub list: Arc<QueueList>,
    pub named_queues: Arc<NamedQueues>,
    pub deleter: QueueDeleter,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl QueueAdmin {
    fn attributes(&self, new: &api::NewQueue) -> Result<QueueAttributes, AdminError> {
        let mut attributes = QueueAttributes::with_limits(new.max_messages, new.max_deliveries);
        for (name, text) in new.delivery.values() {
            attributes.delivery.set(name, &text).map_err(|problem| {
                AdminError::invalid(format!("{name}={:?}: {problem}", excerpt(&text)))
            })?;
        }
        match &attributes.delivery.dead_letter_queue {
            Some(target) if *target == new.name => {
                Err(AdminError::invalid("a queue cannot be its own dead-letter-queue"))
            }
            Some(target) => match self.named_queues.get(target) {
                Ok(_) => Ok(attributes),
                Err(error) => Err(AdminError::invalid(format!("dead-letter-queue: {error}"))),
            },
            None => Ok(attributes),
        }
    }

    async fn create(&self, new: api::NewQueue) -> Result<(), AdminError> {
        let attributes = self.attributes(&new)?;
        self.commits
            .wait_for(self.named_queues.define(&new.name, attributes, IfExists::Fail)?)
            .await?;
        tracing::info!(parent: &self.span, queue = ?new.name, "queue created");
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result<(), AdminError> {
        self.commits.wait_for(self.deleter.delete(name)?).await?;
        tracing::info!(parent: &self.span, queue = ?name, "queue deleted");
        Ok(())
    }
}

pub fn routes(routes: &mut Routes<QueueAdmin>) {
    routes.add(
        Operation::get("/queues", "The queues of every kind")
            .query::<api::QueueSearch>()
            .gives::<Vec<api::Queue>>(),
        async |queues: Part<QueueAdmin>, query: QueryString<api::QueueSearch>| {
            block_in_place(|| Ok::<_, AdminError>(queues.list.search(&query?.0)))
        },
    );
    routes.add(
        Operation::post("/queues", "Create a named queue")
            .takes::<api::NewQueue>()
            .status(StatusCode::CREATED),
        async |queues: Part<QueueAdmin>, body: JsonBody<api::NewQueue>| {
            queues.create(body?.0).await.map(|()| StatusCode::CREATED)
        },
    );
    routes.add(
        Operation::delete("/queues/{name}", "Delete a named queue and its messages")
            .status(StatusCode::NO_CONTENT),
        async |queues: Part<QueueAdmin>, name: PathName| {
            queues.delete(&name?).await.map(|()| StatusCode::NO_CONTENT)
        },
    );
}
