//! Exports a queue's messages as JSON lines, and imports such lines. Both stream, a page at a time.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio_stream::StreamExt;

use super::backlog::BacklogAdmin;
use super::lines::{BadText, Lines};
use super::operations::Tracker;
use super::steps::{Pages, selection};
use super::whole::{BadLine, LineParser, to_json};
use crate::admin::api::{
    self, AdminError, Operation, OperationKind, Part, PathName, QueryString, Routes,
};
use crate::admin::handles::Current;
use crate::broker::Import;
use crate::message::{BatchBuilder, Millis};

/// The header with the most messages that an export can have.
pub const EXPORT_MESSAGES: &str = "martlet-export-messages";
const JSON_LINES: &str = "application/x-ndjson";
/// An import commits when it has read this many messages, or this much.
const STEP_MESSAGES: usize = 4096;
const STEP_BYTES: usize = 1 << 20;

/// Why an import stops at a line.
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error(transparent)]
    Text(#[from] BadText),
    #[error(transparent)]
    Message(#[from] BadLine),
}

/// The part behind `/queues/{name}/export` and `/queues/{name}/import`.
pub struct FileAdmin {
    pub backlog: Arc<BacklogAdmin>,
    pub current: Current,
}

/// Sends each page as one chunk. `None` says that the export is whole.
async fn send_pages(
    mut pages: Pages,
    chunks: &mpsc::Sender<Option<Bytes>>,
    tracker: &Tracker,
) -> Result<ControlFlow<()>, AdminError> {
    loop {
        let (mut chunk, mut written) = (Vec::new(), Ok(()));
        let has_more = pages
            .next(|found| {
                if let Err(error) = serde_json::to_writer(&mut chunk, &to_json(&found)) {
                    written = Err(AdminError::invalid(error));
                }
                chunk.push(b'\n');
            })
            .await?;
        written?;
        let is_sent = match has_more {
            true if chunk.is_empty() => !chunks.is_closed(),
            _ => {
                let sent =
                    tracker.unless_stopped(chunks.send(has_more.then(|| chunk.into()))).await;
                matches!(sent, Some(Ok(())))
            }
        };
        tracker.update(|view| (view.count, view.total) = (pages.count(), Some(pages.total())));
        if is_sent && !has_more {
            return Ok(ControlFlow::Continue(()));
        } else if !is_sent || tracker.may_go_on().is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
}

/// A body that ends in an error unless the sender says that it is whole, so that a client cannot take
/// a part of an export for all of it.
fn body_of(chunks: mpsc::Receiver<Option<Bytes>>) -> Body {
    Body::from_stream(futures_util::stream::unfold(Some(chunks), async |chunks| {
        let mut chunks = chunks?;
        match chunks.recv().await {
            Some(chunk) => chunk.map(|chunk| (Ok(chunk), Some(chunks))),
            None => Some((Err(io::Error::other("the export was cut short")), None)),
        }
    }))
}

impl FileAdmin {
    fn export(&self, name: &str, request: &api::Exporting) -> Result<Response, AdminError> {
        let admin = &self.backlog;
        let selection =
            selection(request.selector.as_deref(), request.older_than_ms, request.limit)?;
        let pages = admin.pages(admin.find(name, request.root.as_deref())?, selection, None);
        let tracker = admin.operations.start(OperationKind::Export, name, None, false)?;
        let (total, (chunks, body)) = (pages.total(), mpsc::channel(1));
        admin.tasks.spawn(async move {
            let outcome = send_pages(pages, &chunks, &tracker).await;
            tracker.end(outcome.as_ref().copied());
        });
        let file = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let file = format!("attachment; filename=\"{}.jsonl\"", &file[..file.len().min(100)]);
        let headers =
            [(header::CONTENT_TYPE, JSON_LINES.into()), (header::CONTENT_DISPOSITION, file)];
        Ok((headers, [(EXPORT_MESSAGES, total)], body_of(body)).into_response())
    }

    async fn import(
        &self,
        name: &str,
        request: &api::Importing,
        file: &mut BodyDataStream,
    ) -> Result<api::BacklogOperation, AdminError> {
        let admin = &self.backlog;
        let selection =
            selection(request.selector.as_deref(), request.older_than_ms, request.limit)?;
        let import = block_in_place(|| {
            admin.backlogs.import(name, selection, request.resume_key.as_deref())
        })?;
        let mut import = if request.dry_run { import.dry_run() } else { import };
        let tracker = admin.operations.start(OperationKind::Import, name, None, request.dry_run)?;
        let outcome = self.import_lines(&mut import, file, &tracker).await.map_err(|error| {
            let effect = match import.count() {
                _ if error.status.is_server_error() => return error,
                count if count == 0 || request.dry_run => "nothing was imported".into(),
                count => format!("the first {count} messages were imported"),
            };
            AdminError::new(error.status, format!("{error}; {effect}"))
        });
        let operation = tracker.end(outcome.as_ref().copied());
        outcome.map(|_| operation)
    }

    async fn import_lines(
        &self,
        import: &mut Import,
        file: &mut BodyDataStream,
        tracker: &Tracker,
    ) -> Result<ControlFlow<()>, AdminError> {
        let parser = LineParser {
            default_topic: import.default_topic(),
            max_message_bytes: self.current.config().topics.max_message_bytes,
            now: Millis::now(),
        };
        let (mut lines, mut batch, mut numbers) =
            (Lines::new(), BatchBuilder::default(), Vec::new());
        loop {
            let cut_short = |error| AdminError::invalid(format!("the file was cut short: {error}"));
            let Some(chunk) = tracker.unless_stopped(file.next()).await else {
                return Ok(ControlFlow::Break(()));
            };
            let chunk = chunk.transpose().map_err(cut_short)?;
            let read = block_in_place(|| {
                lines.push(chunk.as_deref(), |number, line| {
                    numbers.push(number);
                    parser.parse(line, &mut batch).map_err(LineError::from)
                })
            });
            read.map_err(|error| AdminError::invalid(format!("line {}: {error}", lines.number())))?;
            if chunk.is_some() && numbers.len() < STEP_MESSAGES && batch.size() < STEP_BYTES {
                continue;
            }
            let messages = std::mem::take(&mut batch).finish();
            let (ticket, outcome) =
                block_in_place(|| import.step(&messages, &numbers, Millis::now()));
            numbers.clear();
            self.backlog.commits.wait_for(ticket).await?;
            tracker.update(|view| view.count = import.count());
            outcome?;
            if chunk.is_none() {
                return Ok(ControlFlow::Continue(()));
            } else if tracker.may_go_on().is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
}

pub fn routes(routes: &mut Routes<FileAdmin>) {
    routes.add(
        Operation::get("/queues/{name}/export", "The messages that wait, as JSON lines")
            .query::<api::Exporting>()
            .gives_as::<api::WholeMessage>(JSON_LINES),
        async |files: Part<FileAdmin>, name: PathName, query: QueryString<api::Exporting>| {
            files.export(&name?, &query?.0)
        },
    );
    routes.add(
        Operation::post("/queues/{name}/import", "Add the messages of a file of JSON lines")
            .query::<api::Importing>()
            .takes_stream::<api::WholeMessage>(JSON_LINES)
            .gives::<api::BacklogOperation>(),
        async |files: Part<FileAdmin>,
               name: PathName,
               query: QueryString<api::Importing>,
               body: Body| {
            let mut file = body.into_data_stream();
            let answer = async { files.import(&name?, &query?.0, &mut file).await }.await;
            // Many clients read no answer until they have sent all of the request.
            while let Some(Ok(_)) = file.next().await {}
            answer.map(Json)
        },
    );
}
