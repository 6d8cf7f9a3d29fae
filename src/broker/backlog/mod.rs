//! An administrator's work on the messages that wait in a queue: browsing, purging, moving, copying,
//! redriving and importing them.
//!
//! The work goes in steps. A step covers one page, makes at most one commit, and returns the ticket
//! that the caller waits for before the next. A message leaves one queue and enters the other in the
//! same commit, so after a crash it is in exactly one of them.
//!
//! | File | Job |
//! |---|---|
//! | `task`, `import` | The steps of a purge, a move, a copy or a redrive; those of an import |
//! | `redrive` | Finds the queue that a dead letter came from |
//! | `placement` | Decides whether a target takes a message, and writes the message for it |
//! | `directory` | Finds what a name stands for, as a source or as a target |
//! | `reader` | Reads the selected messages a page at a time |
//! | `error` | Why a message stays, or the work stops |

mod directory;
mod error;
mod import;
mod placement;
mod reader;
mod redrive;
mod task;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use error::BacklogError;
pub use import::Import;
pub use reader::{Backlog, BacklogReader, Bookmark, Read, Selected, Selection};
pub use task::{BacklogTask, Unconfirmed};

use super::error::BrokerError;
use super::publish::Pipeline;
use directory::Directory;
use task::Transfer;

/// Starts the work on backlogs. If it returns an error, nothing has changed.
pub struct Backlogs {
    pipeline: Arc<Pipeline>,
}

impl Backlogs {
    pub(super) fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline }
    }

    fn directory(&self) -> Directory {
        Directory::new(self.pipeline.clone())
    }

    /// The queue that has this name, of whatever kind. For `rt$router` it is all the lanes to that
    /// router, or with `root` only the lane of that root topic.
    pub fn find(&self, name: &str, root: Option<&str>) -> Result<Backlog, BrokerError> {
        self.directory().source(name, root)
    }

    /// Starts to move messages to `to`, which is a queue of any kind, `queue@router` or `rt$router`.
    pub fn move_to(
        &self,
        from: Backlog,
        to: &str,
        selection: Selection,
        unconfirmed: Unconfirmed,
    ) -> Result<BacklogTask, BrokerError> {
        let (from, target) = self.directory().target_from(from, to)?;
        let transfer = Transfer::Move(target, unconfirmed);
        Ok(BacklogTask::transfer(self.pipeline.clone(), from, selection, transfer))
    }

    /// As [`Self::move_to`], but the messages also stay where they are.
    pub fn copy_to(
        &self,
        from: Backlog,
        to: &str,
        selection: Selection,
    ) -> Result<BacklogTask, BrokerError> {
        let (from, target) = self.directory().target_from(from, to)?;
        Ok(BacklogTask::transfer(self.pipeline.clone(), from, selection, Transfer::Copy(target)))
    }

    /// Starts to return each dead letter to the queue that it came from.
    pub fn redrive(&self, from: Backlog, selection: Selection) -> BacklogTask {
        let transfer = Transfer::Redrive(Box::new(redrive::Origins::new(self.directory())));
        BacklogTask::transfer(self.pipeline.clone(), from, selection, transfer)
    }

    /// Starts an import into any target of a move. If an earlier import had the same `resume_key`,
    /// this one leaves out the lines that the earlier one has committed.
    pub fn import(
        &self,
        to: &str,
        selection: Selection,
        resume_key: Option<&str>,
    ) -> Result<Import, BrokerError> {
        Import::new(self.pipeline.clone(), self.directory().target(to)?, selection, resume_key)
    }
}
