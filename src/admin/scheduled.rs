//! Lists and cancels scheduled messages. A request takes a bounded number of steps, and its answer
//! says where the next request goes on.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Json};
use tokio::task::block_in_place;
use tracing::Span;

use super::api::{self, AdminError, JsonBody, Operation, Part, QueryString, Requester, Routes};
use super::handles::{CommitWaiter, Current};
use super::queues::preview_message;
use crate::broker::{Pipeline, ScheduledFilter, ScheduledMessage};
use crate::message::Millis;
use crate::selector::Selector;
use crate::store::ScheduledId;
use crate::text::excerpt;
use crate::topic::TopicBuf;

const DEFAULT_LISTED: u64 = 20;
const MAX_LISTED: u64 = 1000;
const MAX_STEPS: usize = 64;
/// Releasing and cancelling take turns. This is longer than upkeep's shortest pause, so that due
/// messages get theirs.
const CANCEL_PAUSE: Duration = Duration::from_millis(10);

/// The part behind `/scheduled`.
pub struct ScheduledAdmin {
    pub current: Current,
    pub pipeline: Arc<Pipeline>,
    pub commits: CommitWaiter,
    pub span: Span,
}

fn next(filter: &ScheduledFilter) -> Option<String> {
    (!filter.ids.is_empty()).then(|| filter.ids.start.to_string())
}

fn describe(
    ScheduledMessage { id, client, message }: ScheduledMessage<'_>,
) -> api::ScheduledMessage {
    api::ScheduledMessage {
        id: id.to_string(),
        due_ms: id.due.0,
        queue: message.queue().map(|address| address.to_string()),
        client_id: excerpt(client).into(),
        message: preview_message(&message, id.seq, 0),
    }
}

impl ScheduledAdmin {
    fn filter(&self, search: &api::ScheduledSearch) -> Result<ScheduledFilter, AdminError> {
        let parse = |text: &Option<String>| {
            text.as_deref().map(str::parse::<ScheduledId>).transpose().map_err(AdminError::invalid)
        };
        let first_at = |time_ms| ScheduledId::first_at(Millis(time_ms));
        let (only, from) = (parse(&search.id)?, parse(&search.from)?);
        let starts = [only, from, search.due_from_ms.map(first_at)];
        let ends = [only.map(ScheduledId::successor), search.due_before_ms.map(first_at)];
        // An unset variable in the caller's script must not widen a search to everything.
        let selector = search.selector.as_deref().map(|text| {
            let empty = || AdminError::invalid("the selector is empty; leave it out to select all");
            Selector::parse(text).map_err(AdminError::invalid)?.ok_or_else(empty)
        });
        let topic = search.topic.as_deref().map(TopicBuf::dotted);
        if search.limit == Some(0) {
            return Err(AdminError::invalid("the limit must be at least 1"));
        }
        Ok(ScheduledFilter {
            ids: starts.into_iter().flatten().max().unwrap_or_default()
                ..ends.into_iter().flatten().fold(ScheduledId::END, Ord::min),
            queue: search.queue.clone(),
            topic: topic.transpose().map_err(AdminError::invalid)?,
            selector: selector.transpose()?,
            router: self.current.config().name.clone(),
        })
    }

    /// Shows `each` up to `limit` selected messages, and returns how many. It blocks.
    fn visit(
        &self,
        filter: &mut ScheduledFilter,
        limit: u64,
        mut each: impl FnMut(ScheduledMessage<'_>),
    ) -> Result<u64, AdminError> {
        let mut count = 0;
        for _ in 0..MAX_STEPS {
            if count == limit || filter.ids.is_empty() {
                break;
            }
            self.pipeline.scheduled.list_step(filter, |message| {
                each(message);
                count += 1;
                if count == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        Ok(count)
    }

    fn list(&self, search: &api::ScheduledSearch) -> Result<api::ScheduledPage, AdminError> {
        let (mut filter, mut messages) = (self.filter(search)?, Vec::new());
        let limit = search.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED);
        // One message more than the page has tells whether there is a next page, and where.
        self.visit(&mut filter, limit + 1, |message| messages.push(describe(message)))?;
        let beyond = messages.split_off(messages.len().min(limit as usize)).pop();
        let next = beyond.map(|message| message.id).or_else(|| next(&filter));
        let total = self.pipeline.scheduled.waiting();
        Ok(api::ScheduledPage { total: total.count, total_bytes: total.bytes, messages, next })
    }

    async fn remove(&self, filter: &mut ScheduledFilter, limit: u64) -> Result<u64, AdminError> {
        let mut cancelled = 0;
        for _ in 0..MAX_STEPS {
            if cancelled == limit || filter.ids.is_empty() {
                break;
            }
            let step =
                block_in_place(|| self.pipeline.scheduled.cancel_step(filter, limit - cancelled))?;
            self.commits.wait_for(step.ticket).await?;
            if step.cancelled > 0 {
                cancelled += step.cancelled;
                tokio::time::sleep(CANCEL_PAUSE).await;
            }
        }
        Ok(cancelled)
    }

    async fn cancel(&self, request: &api::Cancelling) -> Result<api::Cancelled, AdminError> {
        let api::Cancelling { search, all, dry_run } = request;
        let (mut filter, limit) = (self.filter(search)?, search.limit.unwrap_or(u64::MAX));
        let texts = [&search.id, &search.queue, &search.topic, &search.selector];
        let is_narrowed = texts.iter().any(|text| text.is_some())
            || search.due_from_ms.or(search.due_before_ms).is_some();
        if !is_narrowed && !all {
            return Err(AdminError::invalid(
                "say which messages to cancel: an id, a queue, a topic, a selector, a due time, or all",
            ));
        }
        let cancelled = match dry_run {
            true => block_in_place(|| self.visit(&mut filter, limit, |_| {}))?,
            false => self.remove(&mut filter, limit).await?,
        };
        if let Some(id) = search.id.as_ref().filter(|_| cancelled == 0 && filter.ids.is_empty()) {
            let message = format!("no such scheduled message waits: {:?}", excerpt(id));
            return Err(AdminError::new(StatusCode::NOT_FOUND, message));
        } else if cancelled > 0 && !dry_run {
            tracing::info!(parent: &self.span, cancelled, "scheduled messages cancelled");
        }
        Ok(api::Cancelled { cancelled, next: next(&filter).filter(|_| cancelled < limit) })
    }
}

pub fn routes(routes: &mut Routes<ScheduledAdmin>) {
    routes.add(
        Operation::get("/scheduled", "The messages that wait for their delivery time")
            .query::<api::ScheduledSearch>()
            .gives::<api::ScheduledPage>(),
        async |scheduled: Part<ScheduledAdmin>,
               who: Extension<Requester>,
               query: QueryString<api::ScheduledSearch>| {
            let mut page = block_in_place(|| scheduled.list(&query?.0))?;
            page.messages.iter_mut().for_each(|own| who.withhold_body(&mut own.message));
            Ok::<_, AdminError>(Json(page))
        },
    );
    routes.add(
        Operation::post("/scheduled/cancel", "Discard scheduled messages")
            .takes::<api::Cancelling>()
            .gives::<api::Cancelled>(),
        async |scheduled: Part<ScheduledAdmin>, body: JsonBody<api::Cancelling>| {
            scheduled.cancel(&body?.0).await.map(Json)
        },
    );
}
