//! Drives the broker's steps on a backlog, and lets the journal commit between them.

use std::ops::ControlFlow;

use axum::http::StatusCode;
use tokio::task::{block_in_place, yield_now};

use crate::admin::api::AdminError;
use crate::admin::handles::CommitWaiter;
use crate::broker::{
    BacklogError, BacklogReader, BacklogTask, BrokerError, Read, Selected, Selection,
};
use crate::message::Millis;
use crate::selector::Selector;

impl From<BacklogError> for AdminError {
    fn from(error: BacklogError) -> Self {
        match error {
            BacklogError::Storage(error) => BrokerError::from(error).into(),
            other => Self::new(StatusCode::CONFLICT, other),
        }
    }
}

/// Reads the parameters that narrow a request.
pub fn selection(
    selector: Option<&str>,
    older_than_ms: Option<u64>,
    limit: Option<u64>,
) -> Result<Selection, AdminError> {
    let selector = selector.map(|text| {
        // An unset variable in the caller's script must not widen the request to everything.
        let empty = || AdminError::invalid("the selector is empty; leave it out for all messages");
        Selector::parse(text).map_err(AdminError::invalid)?.ok_or_else(empty)
    });
    let published_by = older_than_ms.map(|age| Millis(Millis::now().0.saturating_sub(age)));
    Ok(Selection { selector: selector.transpose()?, published_by, seqs: None, limit })
}

/// Runs a task until it ends, or until `after_commit` stops it.
pub async fn run_to_end(
    task: &mut BacklogTask,
    commits: &CommitWaiter,
    mut after_commit: impl FnMut(&BacklogTask) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, AdminError> {
    while let Some(ticket) = block_in_place(|| task.step(Millis::now()))? {
        commits.wait_for(ticket).await?;
        if after_commit(task).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        yield_now().await;
    }
    Ok(ControlFlow::Continue(()))
}

/// A reader that stops at its selection's limit.
pub struct Pages {
    reader: BacklogReader,
    commits: CommitWaiter,
    count: u64,
}

impl Pages {
    pub fn new(reader: BacklogReader, commits: CommitWaiter) -> Self {
        Self { reader, commits, count: 0 }
    }

    /// How many messages have been read.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The most that the count can reach.
    pub fn total(&self) -> u64 {
        (self.count + self.reader.unexamined()).min(self.reader.limit())
    }

    /// Gives `visit` the selected messages of the next page, if any. Returns `false` at the end.
    pub async fn next(&mut self, mut visit: impl FnMut(Selected<'_>)) -> Result<bool, AdminError> {
        let most = usize::try_from(self.reader.limit() - self.count).unwrap_or(usize::MAX);
        if most == 0 {
            return Ok(false);
        }
        match block_in_place(|| self.reader.read(Millis::now()))? {
            Read::End => return Ok(false),
            Read::Wait(ticket) => self.commits.wait_for(ticket).await?,
            Read::Page(page) => block_in_place(|| {
                for selected in page.selected().take(most) {
                    self.count += 1;
                    visit(selected);
                }
            }),
        }
        yield_now().await;
        Ok(true)
    }
}
