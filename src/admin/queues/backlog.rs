//! Browses, purges, moves, copies, redrives and pauses the messages that wait in a queue of any kind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Json};
use tokio::task::block_in_place;

use super::operations::{Operations, Tracker};
use super::preview::preview_message;
use super::purge::purge;
use super::steps::{Pages, run_to_end, selection};
use super::whole::to_json;
use crate::admin::api::{
    self, AdminError, AuditNote, JsonBody, Operation, OperationKind, Part, PathName, QueryString,
    Requester, Routes,
};
use crate::admin::handles::CommitWaiter;
use crate::broker::{
    Backlog, BacklogReader, BacklogTask, Backlogs, Bookmark, BrokerError, Queues, Selection,
    Unconfirmed,
};
use crate::message::Seq;
use crate::tasks::Tasks;
use crate::text::excerpt;

const MAX_SEQUENCES: usize = 1000;
/// How long the answer waits for the end, so that a small operation needs no second request.
const ANSWER_WAIT: Duration = Duration::from_millis(250);

/// An operation that has begun.
type Started = Result<(StatusCode, Extension<AuditNote>, Json<api::BacklogOperation>), AdminError>;

/// The part behind the routes under `/queues/{name}/`.
pub struct BacklogAdmin {
    pub backlogs: Arc<Backlogs>,
    pub queues: Arc<Queues>,
    pub operations: Arc<Operations>,
    pub commits: CommitWaiter,
    pub tasks: Tasks,
}

fn show_progress(task: &BacklogTask, tracker: &Tracker) {
    let left = task.progress().left.iter();
    let left = left.map(|(why, &count)| api::LeftMessages { reason: why.to_string(), count });
    tracker.update(|view| {
        (view.count, view.total, view.left) =
            (task.progress().count, Some(task.total()), left.collect());
    });
}

impl BacklogAdmin {
    pub(super) fn find(&self, name: &str, root: Option<&str>) -> Result<Backlog, AdminError> {
        Ok(block_in_place(|| self.backlogs.find(name, root))?)
    }

    pub(super) fn pages(&self, from: Backlog, wanted: Selection, after: Option<Bookmark>) -> Pages {
        Pages::new(BacklogReader::new(from, wanted, after), self.commits.clone())
    }

    /// A page of the messages that wait, in the order in which they would be delivered.
    async fn browse(
        &self,
        name: &str,
        request: api::Browsing,
    ) -> Result<Vec<api::Message>, AdminError> {
        let selector = request.selector.as_deref().filter(|text| !text.trim().is_empty());
        let selection =
            selection(selector, request.older_than_ms, Some(request.page_size().into()))?;
        let after = request.after.as_deref().map(|text| {
            let bad =
                |problem| AdminError::invalid(format!("after={:?}: {problem}", excerpt(text)));
            text.parse::<Bookmark>().map_err(bad)
        });
        let backlog = self.find(name, request.root.as_deref())?;
        let (mut pages, mut messages) =
            (self.pages(backlog, selection, after.transpose()?), Vec::new());
        while pages
            .next(|found| {
                let preview =
                    preview_message(&found.message, found.bookmark.seq(), found.deliveries);
                messages.push(api::Message { cursor: Some(found.bookmark.to_string()), ..preview });
            })
            .await?
        {}
        Ok(messages)
    }

    async fn whole_message(
        &self,
        name: &str,
        sequence: u64,
    ) -> Result<api::WholeMessage, AdminError> {
        let seqs = Some([Seq(sequence)].into());
        let selection = Selection { seqs, limit: Some(1), ..Selection::default() };
        let (mut pages, mut message) = (self.pages(self.find(name, None)?, selection, None), None);
        while pages.next(|found| message = Some(to_json(&found))).await? {}
        let missing = || format!("message {sequence} waiting in the queue {:?}", excerpt(name));
        Ok(message.ok_or_else(|| BrokerError::NotFound(missing()))?)
    }

    fn purge_at_once(&self, name: &str, request: &api::Purging) -> Result<api::Purged, AdminError> {
        let backlog = self.find(name, None)?;
        let purged = block_in_place(|| purge(backlog, request, &self.commits))?;
        tracing::info!(parent: self.tasks.span(), queue = ?name, purged, selector = request.selector.as_deref().map(excerpt).map(tracing::field::debug), "queue purged");
        Ok(api::Purged { purged })
    }

    /// Checks a request, has `make` turn it into a task, and runs that in the background.
    async fn start(
        &self,
        kind: OperationKind,
        (name, to): (&str, Option<&str>),
        request: &api::BacklogSelection,
        make: impl FnOnce(Backlog, Selection) -> Result<BacklogTask, BrokerError>,
    ) -> Started {
        let selection =
            selection(request.selector.as_deref(), request.older_than_ms, request.limit)?;
        let seqs =
            request.sequences.as_ref().map(|all| BTreeSet::from_iter(all.iter().copied().map(Seq)));
        if seqs.as_ref().is_some_and(|seqs| !(1..=MAX_SEQUENCES).contains(&seqs.len())) {
            let problem = format!("sequences must have from 1 to {MAX_SEQUENCES} numbers");
            return Err(AdminError::invalid(problem));
        }
        let backlog = self.find(name, request.root.as_deref())?;
        let task = block_in_place(|| make(backlog, Selection { seqs, ..selection }))?;
        let mut task = if request.dry_run { task.dry_run() } else { task };
        let tracker = self.operations.start(kind, name, to, request.dry_run)?;
        let (tracked, commits) = (tracker.tracked.clone(), self.commits.clone());
        if !request.dry_run {
            let selector = request.selector.as_deref().map(excerpt).map(tracing::field::debug);
            tracing::info!(parent: self.tasks.span(), ?kind, queue = ?name, to = to.map(tracing::field::debug), selector, older_than_ms = request.older_than_ms, limit = request.limit, "work on a backlog has begun");
        }
        show_progress(&task, &tracker);
        self.tasks.spawn(async move {
            let after_commit = |task: &BacklogTask| {
                show_progress(task, &tracker);
                tracker.may_go_on()
            };
            let outcome = run_to_end(&mut task, &commits, after_commit).await;
            if outcome.is_ok() {
                show_progress(&task, &tracker);
            }
            tracker.end(outcome.as_ref().copied());
        });
        let view = tracked.view_within(ANSWER_WAIT).await;
        let note = match view.state {
            api::OperationState::Done => format!("{} messages", view.count),
            _ => format!("it goes on as the operation {}", view.id),
        };
        Ok((
            StatusCode::ACCEPTED,
            Extension(AuditNote(view.error.clone().unwrap_or(note))),
            Json(view),
        ))
    }

    async fn purge(&self, name: &str, request: api::BacklogSelection) -> Started {
        let make = |backlog, selection| Ok(BacklogTask::purge(backlog, selection));
        self.start(OperationKind::Purge, (name, None), &request, make).await
    }

    async fn move_messages(&self, name: &str, request: api::Moving) -> Started {
        let api::Moving { to, include_unconfirmed, selection } = request;
        let unconfirmed = if include_unconfirmed { Unconfirmed::Move } else { Unconfirmed::Leave };
        let make = |from, selection| self.backlogs.move_to(from, &to, selection, unconfirmed);
        self.start(OperationKind::Move, (name, Some(&to)), &selection, make).await
    }

    async fn copy(&self, name: &str, api::Copying { to, selection }: api::Copying) -> Started {
        let make = |from, selection| self.backlogs.copy_to(from, &to, selection);
        self.start(OperationKind::Copy, (name, Some(&to)), &selection, make).await
    }

    async fn redrive(&self, name: &str, request: api::BacklogSelection) -> Started {
        let make = |from, selection| Ok(self.backlogs.redrive(from, selection));
        self.start(OperationKind::Redrive, (name, None), &request, make).await
    }

    async fn set_paused(&self, name: &str, is_paused: bool) -> Result<StatusCode, AdminError> {
        // The lanes to a router that has been forgotten since can still be resumed.
        let name = match self.queues.paused_names().iter().any(|paused| paused == name) {
            true => name.into(),
            false => self.find(name, None)?.name().unwrap_or_else(|| name.into()),
        };
        self.commits.wait_for(block_in_place(|| self.queues.set_paused(&name, is_paused))).await?;
        let event = if is_paused { "queue paused" } else { "queue resumed" };
        tracing::info!(parent: self.tasks.span(), queue = ?name, "{event}");
        Ok(StatusCode::NO_CONTENT)
    }
}

fn operation<Request: schemars::JsonSchema>(
    path: &'static str,
    summary: &'static str,
) -> Operation {
    let operation = Operation::post(path, summary).takes::<Request>();
    operation.status(StatusCode::ACCEPTED).gives::<api::BacklogOperation>()
}

pub fn routes(routes: &mut Routes<BacklogAdmin>) {
    routes.add(
        Operation::get("/queues/{name}/messages", "A page of the messages that wait")
            .query::<api::Browsing>()
            .gives::<Vec<api::Message>>(),
        async |admin: Part<BacklogAdmin>,
               who: Extension<Requester>,
               name: PathName,
               query: QueryString<api::Browsing>| {
            let mut messages = admin.browse(&name?, query?.0).await?;
            messages.iter_mut().for_each(|message| who.withhold_body(message));
            Ok::<_, AdminError>(Json(messages))
        },
    );
    routes.add(
        Operation::delete("/queues/{name}/messages", "Discard the messages that wait")
            .query::<api::Purging>()
            .gives::<api::Purged>(),
        async |admin: Part<BacklogAdmin>, name: PathName, query: QueryString<api::Purging>| {
            let done = admin.purge_at_once(&name?, &query?.0)?;
            Ok::<_, AdminError>((
                Extension(AuditNote(format!("{} messages", done.purged))),
                Json(done),
            ))
        },
    );
    routes.add(
        Operation::get("/queues/{name}/message", "All of one message that waits")
            .query::<api::MessageLookup>()
            .gives::<api::WholeMessage>(),
        async |admin: Part<BacklogAdmin>,
               name: PathName,
               query: QueryString<api::MessageLookup>| {
            admin.whole_message(&name?, query?.sequence).await.map(Json)
        },
    );
    routes.add(
        operation::<api::BacklogSelection>("/queues/{name}/purge", "Start to discard messages"),
        async |admin: Part<BacklogAdmin>, name: PathName, body: JsonBody<api::BacklogSelection>| {
            admin.purge(&name?, body?.0).await
        },
    );
    routes.add(
        operation::<api::Moving>("/queues/{name}/move", "Start to move messages to another queue"),
        async |admin: Part<BacklogAdmin>, name: PathName, body: JsonBody<api::Moving>| {
            admin.move_messages(&name?, body?.0).await
        },
    );
    routes.add(
        operation::<api::Copying>("/queues/{name}/copy", "Start to copy messages to another queue"),
        async |admin: Part<BacklogAdmin>, name: PathName, body: JsonBody<api::Copying>| {
            admin.copy(&name?, body?.0).await
        },
    );
    routes.add(
        operation::<api::BacklogSelection>(
            "/queues/{name}/redrive",
            "Start to return dead letters to the queues that they came from",
        ),
        async |admin: Part<BacklogAdmin>, name: PathName, body: JsonBody<api::BacklogSelection>| {
            admin.redrive(&name?, body?.0).await
        },
    );
    routes.add(
        Operation::post("/queues/{name}/pause", "Stop a queue's deliveries")
            .status(StatusCode::NO_CONTENT),
        async |admin: Part<BacklogAdmin>, name: PathName| admin.set_paused(&name?, true).await,
    );
    routes.add(
        Operation::post("/queues/{name}/resume", "Restart a queue's deliveries")
            .status(StatusCode::NO_CONTENT),
        async |admin: Part<BacklogAdmin>, name: PathName| admin.set_paused(&name?, false).await,
    );
}
