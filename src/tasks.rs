//! The tasks of one router, so that they can be stopped together and log under its name.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

/// A group of Tokio tasks. A clone is a handle to the same group.
#[derive(Clone)]
pub struct Tasks {
    stopping: CancellationToken,
    tracker: TaskTracker,
    span: Span,
}

impl Tasks {
    pub fn new(span: Span) -> Self {
        Self { stopping: CancellationToken::new(), tracker: TaskTracker::new(), span }
    }

    /// A group that stops when this one does, and can also be cancelled alone. The two share one
    /// list of tasks to wait for.
    pub fn child(&self) -> Self {
        Self { stopping: self.stopping.child_token(), ..self.clone() }
    }

    /// As [`Self::child`], but with its own list: stopping either group waits only for its own
    /// tasks.
    pub fn separate(&self) -> Self {
        Self { tracker: TaskTracker::new(), ..self.child() }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Runs a task that is dropped, at whichever `await` it has reached, when the group stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.spawn_graceful(async move { _ = stopping.run_until_cancelled(task).await });
    }

    /// Runs a task that watches [`Self::stopping`] and ends by itself.
    pub fn spawn_graceful(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(task.instrument(self.span.clone()));
    }

    /// Completes when the group is told to stop.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.stopping.clone().cancelled_owned()
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Tells every task to stop, without waiting.
    pub fn cancel(&self) {
        self.stopping.cancel();
    }

    /// Stops every task, waiting at most `grace` for the graceful ones.
    pub async fn stop(&self, grace: Duration) {
        self.cancel();
        self.tracker.close();
        let _ = tokio::time::timeout(grace, self.tracker.wait()).await;
    }
}
