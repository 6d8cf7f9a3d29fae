//! Lists, creates and deletes durables. A stored MQTT session counts as its client's durable
//! `mqtt`.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tokio::task::block_in_place;
use tracing::Span;

use super::api::{self, AdminError, JsonBody, Operation, Part, PathName, Routes};
use super::handles::CommitWaiter;
use super::queues::QueueList;
use crate::broker::client::{FilterOptions, SessionFilter};
use crate::broker::{BrokerError, Closed, IfExists, NewSession, SubscriptionSpec, Subscriptions};
use crate::message::Now;
use crate::names::{BadName, ClientId, DurableName, SESSION_NAME};
use crate::protocol::mqtt::parse_filter;
use crate::selector::Selector;
use crate::store::Ticket;
use crate::text::excerpt;
use crate::topic::Pattern;

/// The filter that a SUBSCRIBE with these values would add, apart from sending retained values.
fn session_filter(new: &api::NewFilter) -> Result<SessionFilter, AdminError> {
    let invalid = |problem: &str| {
        AdminError::invalid(format!("the filter {:?}: {problem}", excerpt(&new.filter)))
    };
    let (group, pattern) = parse_filter(&new.filter).map_err(|fault| invalid(&fault.reason))?;
    let qos = match (new.qos.unwrap_or(1), &group) {
        (3.., _) => return Err(invalid("the QoS is 0, 1 or 2")),
        (_, Some(_)) if new.no_local => {
            return Err(invalid("a shared subscription cannot have No Local"));
        }
        (qos, Some(_)) => qos.min(1),
        (qos, None) => qos,
    };
    let options = FilterOptions { qos, wants_retained: group.is_none(), ..Default::default() };
    Ok(SessionFilter { group, pattern, no_local: new.no_local, options, replaying: false })
}

/// The part behind `/durables` and `/sessions`.
pub struct DurableAdmin {
    pub subscriptions: Arc<Subscriptions>,
    pub queue_list: Arc<QueueList>,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl DurableAdmin {
    fn list(&self) -> Vec<api::Queue> {
        let mut queues = self.queue_list.all();
        queues.retain(|queue| ["durable", "session"].contains(&queue.kind.as_str()));
        self.queue_list.add_ages(&mut queues);
        queues
    }

    async fn create(&self, new: &api::NewDurable) -> Result<(), AdminError> {
        let name = ClientId::new(&new.client_id)
            .and_then(|client| DurableName::new(client, &new.name))
            .map_err(AdminError::invalid)?;
        let spec = SubscriptionSpec {
            pattern: Pattern::dotted(&new.topic).map_err(AdminError::invalid)?,
            selector: Selector::parse(new.selector.as_deref().unwrap_or_default())
                .map_err(AdminError::invalid)?,
            no_local: new.no_local,
        };
        let ticket = self.subscriptions.durables.create(name.clone(), spec, IfExists::Fail)?;
        self.commits.wait_for(ticket).await?;
        tracing::info!(parent: &self.span, durable = ?name.to_string(), "durable created");
        Ok(())
    }

    async fn create_session(&self, new: &api::NewSession) -> Result<(), AdminError> {
        let session = NewSession {
            client: ClientId::whole(&new.client_id).map_err(AdminError::invalid)?,
            owner: new.owner.as_deref().map(Into::into),
            filters: new.filters.iter().map(session_filter).collect::<Result<_, _>>()?,
        };
        let ticket = self.subscriptions.sessions.create(session, Now::read())?;
        self.commits.wait_for(ticket).await?;
        tracing::info!(parent: &self.span, client = ?new.client_id, "MQTT session created");
        Ok(())
    }

    /// `queue` is the name of the durable's queue, `client$name`.
    fn start_deleting(&self, queue: &str) -> Result<Ticket, BrokerError> {
        let invalid = |error: BadName| BrokerError::Invalid(error.to_string());
        match queue.rsplit_once('$') {
            Some((client, SESSION_NAME)) => self
                .subscriptions
                .sessions
                .delete(&ClientId::whole(client).map_err(invalid)?, Closed::Deleted),
            _ => self
                .subscriptions
                .durables
                .delete(&DurableName::from_queue(queue).map_err(invalid)?),
        }
    }

    async fn delete(&self, queue: &str) -> Result<(), AdminError> {
        self.commits.wait_for(self.start_deleting(queue)?).await?;
        tracing::info!(parent: &self.span, durable = ?queue, "durable deleted");
        Ok(())
    }
}

pub fn routes(routes: &mut Routes<DurableAdmin>) {
    routes.add(
        Operation::get("/durables", "The durables and stored sessions").gives::<Vec<api::Queue>>(),
        async |durables: Part<DurableAdmin>| Json(block_in_place(|| durables.list())),
    );
    routes.add(
        Operation::post("/durables", "Create a durable")
            .takes::<api::NewDurable>()
            .status(StatusCode::CREATED),
        async |durables: Part<DurableAdmin>, body: JsonBody<api::NewDurable>| {
            durables.create(&body?.0).await.map(|()| StatusCode::CREATED)
        },
    );
    routes.add(
        Operation::post("/sessions", "Create an MQTT session before its client first connects")
            .takes::<api::NewSession>()
            .status(StatusCode::CREATED),
        async |durables: Part<DurableAdmin>, body: JsonBody<api::NewSession>| {
            durables.create_session(&body?.0).await.map(|()| StatusCode::CREATED)
        },
    );
    routes.add(
        Operation::delete("/durables/{name}", "Delete a durable and its messages")
            .status(StatusCode::NO_CONTENT),
        async |durables: Part<DurableAdmin>, name: PathName| {
            durables.delete(&name?).await.map(|()| StatusCode::NO_CONTENT)
        },
    );
}
