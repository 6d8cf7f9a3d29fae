//! The list of the work on backlogs that is under way or has lately ended, for clients to follow.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::admin::api::{
    AdminError, BacklogOperation, Operation, OperationKind, OperationState, Part, PathName, Routes,
};
use crate::broker::BrokerError;
use crate::message::Millis;
use crate::text::excerpt;

/// Each holds a few megabytes while it runs.
const MAX_RUNNING: usize = 32;
const MAX_ENDED: usize = 100;
/// How long a request to stop waits for the step that is under way.
const STOP_WAIT: Duration = Duration::from_secs(5);

/// One operation, shared by the list and by the work itself.
pub struct Tracked {
    view: watch::Sender<BacklogOperation>,
    stop: CancellationToken,
}

impl Tracked {
    fn is_running(&self) -> bool {
        self.view.borrow().state == OperationState::Running
    }

    fn view(&self) -> BacklogOperation {
        self.view.borrow().clone()
    }

    /// The operation once it has ended, or as it is after `wait`.
    pub async fn view_within(&self, wait: Duration) -> BacklogOperation {
        let mut changes = self.view.subscribe();
        let ended =
            async { _ = changes.wait_for(|view| view.state != OperationState::Running).await };
        let _ = tokio::time::timeout(wait, ended).await;
        self.view()
    }
}

/// The work's own end of an operation. If it is dropped early, the operation shows as stopped.
pub struct Tracker {
    pub tracked: Arc<Tracked>,
    span: Span,
}

impl Tracker {
    pub fn update(&self, change: impl FnOnce(&mut BacklogOperation)) {
        self.tracked.view.send_modify(change);
    }

    /// Breaks if an administrator has asked the work to stop.
    pub fn may_go_on(&self) -> ControlFlow<()> {
        match self.tracked.stop.is_cancelled() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    /// Waits for a client, which may never answer. `None` if the work is asked to stop first.
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        self.tracked.stop.run_until_cancelled(wait).await
    }

    pub fn end(self, outcome: Result<ControlFlow<()>, &AdminError>) -> BacklogOperation {
        self.update(|view| match outcome {
            Ok(ControlFlow::Continue(())) => {
                (view.state, view.total) = (OperationState::Done, Some(view.count))
            }
            Ok(ControlFlow::Break(())) => view.state = OperationState::Stopped,
            Err(error) => {
                (view.state, view.error) = (OperationState::Failed, Some(error.to_string()))
            }
        });
        self.tracked.view()
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if self.tracked.is_running() {
            self.update(|view| view.state = OperationState::Stopped);
        }
        let BacklogOperation { id, kind, queue, to, dry_run, state, count, left, error, .. } =
            self.tracked.view();
        if !dry_run {
            let left: u64 = left.iter().map(|left| left.count).sum();
            let (to, error) = (to.map(tracing::field::debug), error.map(tracing::field::debug));
            tracing::info!(parent: &self.span, id, ?kind, ?queue, to, ?state, count, left, error, "work on a backlog has ended");
        }
    }
}

/// The part behind `/operations`.
pub struct Operations {
    /// The newest first.
    all: Mutex<VecDeque<Arc<Tracked>>>,
    span: Span,
}

impl Operations {
    pub fn new(span: Span) -> Self {
        Self { all: Mutex::default(), span }
    }

    /// Lists a new operation, unless too many are running.
    pub fn start(
        &self,
        kind: OperationKind,
        queue: &str,
        to: Option<&str>,
        dry_run: bool,
    ) -> Result<Tracker, AdminError> {
        let (mut all, mut ended) = (self.all.lock(), 0);
        all.retain(|tracked| {
            ended += usize::from(!tracked.is_running());
            tracked.is_running() || ended <= MAX_ENDED
        });
        if all.iter().filter(|tracked| tracked.is_running()).count() >= MAX_RUNNING {
            let problem =
                format!("{MAX_RUNNING} operations are running; wait for one, or stop one");
            return Err(AdminError::new(StatusCode::CONFLICT, problem));
        }
        let view = BacklogOperation {
            id: format!("{:016x}", rand::random::<u64>()),
            kind,
            queue: queue.into(),
            to: to.map(Into::into),
            dry_run,
            state: OperationState::Running,
            count: 0,
            total: None,
            left: Vec::new(),
            error: None,
            started_ms: Millis::now().0,
        };
        let tracked =
            Arc::new(Tracked { view: watch::Sender::new(view), stop: CancellationToken::new() });
        all.push_front(tracked.clone());
        Ok(Tracker { tracked, span: self.span.clone() })
    }

    fn list(&self) -> Vec<BacklogOperation> {
        self.all.lock().iter().map(|tracked| tracked.view()).collect()
    }

    fn find(&self, id: &str) -> Result<Arc<Tracked>, AdminError> {
        let found = self.all.lock().iter().find(|tracked| tracked.view.borrow().id == id).cloned();
        let unknown = || format!("operation {:?}; a restart ends all operations", excerpt(id));
        Ok(found.ok_or_else(|| BrokerError::NotFound(unknown()))?)
    }

    async fn stop(&self, id: &str) -> Result<BacklogOperation, AdminError> {
        let tracked = self.find(id)?;
        tracked.stop.cancel();
        Ok(tracked.view_within(STOP_WAIT).await)
    }
}

pub fn routes(routes: &mut Routes<Operations>) {
    routes.add(
        Operation::get("/operations", "The work on backlogs that runs or has lately ended")
            .gives::<Vec<BacklogOperation>>(),
        async |operations: Part<Operations>| Json(operations.list()),
    );
    routes.add(
        Operation::get("/operations/{name}", "The progress of the operation that has this id")
            .gives::<BacklogOperation>(),
        async |operations: Part<Operations>, id: PathName| {
            operations.find(&id?).map(|tracked| Json(tracked.view()))
        },
    );
    routes.add(
        Operation::delete("/operations/{name}", "Stop an operation; what it has done stays done")
            .gives::<BacklogOperation>(),
        async |operations: Part<Operations>, id: PathName| operations.stop(&id?).await.map(Json),
    );
}
