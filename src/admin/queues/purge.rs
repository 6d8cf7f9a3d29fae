//! Discards the messages that wait in a queue within one call, for `DELETE` and for MQSC's CLEAR
//! QLOCAL.

use super::steps::selection;
use crate::admin::api::{self, AdminError};
use crate::admin::handles::CommitWaiter;
use crate::broker::{Backlog, BacklogTask};
use crate::message::Millis;

/// Discards the requested messages among those that wait now, and returns how many. It blocks, and
/// lets the journal commit between steps.
pub fn purge(
    backlog: impl Into<Backlog>,
    request: &api::Purging,
    commits: &CommitWaiter,
) -> Result<u64, AdminError> {
    let selection = selection(request.selector.as_deref(), None, request.limit)?;
    let mut task = BacklogTask::purge(backlog.into(), selection);
    while task.step(Millis::now())?.is_some() {
        commits.block_for_all()?;
    }
    Ok(task.progress().count)
}
