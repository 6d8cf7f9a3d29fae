//! Defines and deletes topics. `tree` shows every topic that is defined or in use.

pub mod tree;

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tracing::Span;

use super::api::{self, AdminError, JsonBody, Operation, Part, PathName, Routes};
use super::directory::NameDirectory;
use super::handles::CommitWaiter;
use crate::broker::DefinedTopics;
use crate::topic::TopicBuf;

/// The part behind `/topics`.
pub struct TopicAdmin {
    pub topics: Arc<DefinedTopics>,
    /// Lists the topics, since it also knows those that other routers define.
    pub directory: Arc<NameDirectory>,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl TopicAdmin {
    async fn create(&self, name: &str) -> Result<(), AdminError> {
        let topic = TopicBuf::dotted(name).map_err(AdminError::invalid)?;
        self.commits.wait_for(self.topics.create(topic)?).await?;
        tracing::info!(parent: &self.span, topic = ?name, "topic created");
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result<(), AdminError> {
        let topic = TopicBuf::dotted(name).map_err(AdminError::invalid)?;
        self.commits.wait_for(self.topics.delete(&topic)?).await?;
        tracing::info!(parent: &self.span, topic = ?name, "topic deleted");
        Ok(())
    }
}

pub fn routes(routes: &mut Routes<TopicAdmin>) {
    routes.add(
        Operation::get("/topics", "The defined topics").gives::<Vec<api::Name>>(),
        async |topics: Part<TopicAdmin>| Json(topics.directory.topics()),
    );
    routes.add(
        Operation::post("/topics", "Define a topic")
            .takes::<api::NewTopic>()
            .status(StatusCode::CREATED),
        async |topics: Part<TopicAdmin>, body: JsonBody<api::NewTopic>| {
            topics.create(&body?.name).await.map(|()| StatusCode::CREATED)
        },
    );
    routes.add(
        Operation::delete("/topics/{name}", "Delete a topic's definition")
            .status(StatusCode::NO_CONTENT),
        async |topics: Part<TopicAdmin>, name: PathName| {
            topics.delete(&name?).await.map(|()| StatusCode::NO_CONTENT)
        },
    );
}
