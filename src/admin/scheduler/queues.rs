//! The jobs that purge queues and move messages.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use tokio::task::block_in_place;

use crate::admin::api::AdminError;
use crate::admin::handles::CommitWaiter;
use crate::admin::queues::{run_to_end, selection};
use crate::broker::{BacklogTask, Backlogs, Queues, Unconfirmed};
use crate::topic::Like;

/// What a job has done, for the log.
#[derive(Debug, Default)]
pub struct Report {
    /// The number of messages, for each queue that had any.
    pub messages: BTreeMap<String, u64>,
    /// The selected messages that have stayed, by reason.
    pub left: BTreeMap<String, u64>,
}

pub struct QueueJobs {
    pub backlogs: Arc<Backlogs>,
    pub queues: Arc<Queues>,
    pub commits: CommitWaiter,
}

impl QueueJobs {
    async fn run(
        &self,
        name: &str,
        mut task: BacklogTask,
        report: &mut Report,
    ) -> Result<(), AdminError> {
        let outcome = run_to_end(&mut task, &self.commits, |_| ControlFlow::Continue(())).await;
        let progress = task.progress();
        if progress.count > 0 {
            *report.messages.entry(name.into()).or_default() += progress.count;
        }
        report.left.extend(progress.left.iter().map(|(why, count)| (why.to_string(), *count)));
        outcome.map(drop)
    }

    pub async fn purge(
        &self,
        name: &str,
        selector: Option<&str>,
        report: &mut Report,
    ) -> Result<(), AdminError> {
        let backlog = block_in_place(|| self.backlogs.find(name, None))?;
        self.run(name, BacklogTask::purge(backlog, selection(selector, None, None)?), report).await
    }

    /// Purges every stored queue whose name matches, as SwiftMQ does: durables, sessions and lanes
    /// too. A queue that fails does not keep the others from being purged.
    pub async fn purge_matching(
        &self,
        names: &Like,
        selector: Option<&str>,
        report: &mut Report,
    ) -> Result<(), AdminError> {
        let (selection, mut queues) = (selection(selector, None, None)?, self.queues.all());
        block_in_place(|| {
            queues.retain(|queue| {
                queue.is_stored() && queue.stats().waiting.count > 0 && names.matches(&queue.name())
            })
        });
        let mut outcome = Ok(());
        for queue in queues {
            let task = BacklogTask::purge(queue.clone().into(), selection.clone());
            let purged = self.run(&queue.name(), task, report).await;
            if !queue.is_deleted() {
                outcome = outcome.and(purged);
            }
        }
        outcome
    }

    pub async fn move_messages(
        &self,
        (from, to): (&str, &str),
        selector: Option<&str>,
        report: &mut Report,
    ) -> Result<(), AdminError> {
        let selection = selection(selector, None, None)?;
        let task = block_in_place(|| {
            self.backlogs.move_to(
                self.backlogs.find(from, None)?,
                to,
                selection,
                Unconfirmed::Leave,
            )
        })?;
        self.run(from, task, report).await
    }
}
