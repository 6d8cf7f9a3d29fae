//! Runs the jobs on their schedules, and Delete Durable also on request. `timetable` says which
//! schedules are due, `queues` has the jobs that purge and move, and `backups` keeps the backups.

mod backups;
mod queues;
mod timetable;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use super::api::{self, AdminError, JsonBody, Operation, Part, Routes};
use super::audit::{AuditTrail, Record};
use super::backup::Backups;
use super::handles::{CommitWaiter, Current};
use crate::broker::{Backlogs, BrokerError, Closed, QueueKind, Queues, Subscriptions};
use crate::config::{DeleteDurables, Job, Schedule};
use crate::names::SESSION_NAME;
use crate::tasks::Tasks;
use crate::topic::Like;
use backups::Generations;
use queues::{QueueJobs, Report};
use timetable::Timetable;

const DELETIONS_PER_STEP: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Delete,
    /// Only reports what would be deleted.
    DryRun,
}

/// The part behind `/jobs`, and the task that runs the schedules.
pub struct Scheduler {
    pub current: Current,
    pub queues: Arc<Queues>,
    pub subscriptions: Arc<Subscriptions>,
    pub backlogs: Arc<Backlogs>,
    pub backups: Arc<Backups>,
    pub audit: Arc<AuditTrail>,
    pub commits: CommitWaiter,
    pub tasks: Tasks,
    /// By schedule, why its last run failed.
    pub failures: Mutex<BTreeMap<String, String>>,
}

impl Scheduler {
    /// Runs the schedules for ever. It looks at the clock each second, so it follows reloads and
    /// changes of the time. A run that was due while the router was down is skipped, and so is one
    /// that is due while the schedule's last run goes on.
    pub async fn run(self: Arc<Self>) {
        let mut timetable = Timetable::starting(Timestamp::now());
        // Each run holds a token for as long as it lasts.
        let mut running: HashMap<String, Weak<()>> = HashMap::new();
        loop {
            let past_second_ms = Timestamp::now().subsec_millisecond().unsigned_abs();
            tokio::time::sleep(Duration::from_millis(1000 - u64::from(past_second_ms))).await;
            let config = self.current.config();
            running.retain(|_, token| token.strong_count() > 0);
            for schedule in timetable.due(&config.scheduler, &TimeZone::system(), Timestamp::now())
            {
                if running.contains_key(&schedule.name) {
                    tracing::warn!(schedule = ?schedule.name, "a run is skipped, since the last one has not ended");
                    continue;
                }
                let (scheduler, schedule, token) = (self.clone(), schedule.clone(), Arc::new(()));
                running.insert(schedule.name.clone(), Arc::downgrade(&token));
                self.tasks.spawn(async move {
                    let action =
                        format!("{}, on the schedule {}", schedule.job.name().name, schedule.name);
                    let run = scheduler
                        .audit
                        .record(Record::of_schedule(action), scheduler.run_job(&schedule));
                    scheduler.note_outcome(&schedule, run.await);
                    drop(token);
                });
            }
        }
    }

    fn note_outcome(&self, schedule: &Schedule, outcome: Result<(), AdminError>) {
        let Err(error) = outcome else {
            self.failures.lock().remove(&schedule.name);
            return;
        };
        let failure = format!("{} failed: {error}", schedule.job.name().name);
        tracing::error!(schedule = ?schedule.name, "{failure}");
        self.failures.lock().insert(schedule.name.clone(), failure);
    }

    /// A line for each schedule whose last run has failed.
    pub fn warnings(&self) -> Vec<String> {
        let (config, failures) = (self.current.config(), self.failures.lock());
        let warning = |Schedule { name, .. }: &Schedule| {
            Some(format!("in the last run of the schedule {name:?}, {}", failures.get(name)?))
        };
        config.scheduler.schedules.iter().filter_map(warning).collect()
    }

    async fn run_job(&self, schedule: &Schedule) -> Result<(), AdminError> {
        let (backlogs, queues) = (self.backlogs.clone(), self.queues.clone());
        let jobs = QueueJobs { backlogs, queues, commits: self.commits.clone() };
        let mut report = Report::default();
        let outcome = match &schedule.job {
            Job::DeleteDurables(job) => {
                let report = block_in_place(|| self.delete_durables(job, Mode::Delete))?;
                if schedule.logging || !report.deleted.is_empty() {
                    tracing::info!(schedule = ?schedule.name, deleted = report.deleted.len(), kept = ?report.kept, "Delete Durable has run");
                }
                return Ok(());
            }
            Job::Backup => return self.back_up(schedule).await,
            Job::Purge { queue, selector } => {
                jobs.purge(queue, selector.as_deref(), &mut report).await
            }
            Job::PurgeMatching { queues, selector } => {
                jobs.purge_matching(queues, selector.as_deref(), &mut report).await
            }
            Job::Move { from, to, selector } => {
                jobs.move_messages((from, to), selector.as_deref(), &mut report).await
            }
        };
        let Report { messages, left } = report;
        if (schedule.logging && outcome.is_ok()) || !messages.is_empty() || !left.is_empty() {
            tracing::info!(schedule = ?schedule.name, ?messages, ?left, "{} has run", schedule.job.name().name);
        }
        outcome
    }

    async fn back_up(&self, schedule: &Schedule) -> Result<(), AdminError> {
        let _turn = self.backups.wait_for_turn().await;
        let config = self.current.config();
        // A reload may have taken the job away while it waited.
        let Some(settings) = &config.scheduler.backup else { return Ok(()) };
        let (outgoing, time) = self.backups.checkpoint().await?;
        let generations = Generations { settings, router: config.name.as_str() };
        let folder = block_in_place(|| generations.add(&outgoing, time, &self.tasks))
            .map_err(|error| AdminError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
        tracing::info!(schedule = ?schedule.name, ?folder, bytes = outgoing.bytes(), "Backup has run");
        Ok(())
    }

    pub fn schedules(&self) -> Vec<api::Schedule> {
        let (config, zone) = (self.current.config(), TimeZone::system());
        let describe = |schedule| {
            let next_run = config.scheduler.next_run(schedule, &zone, Timestamp::now());
            let next_run =
                next_run.map(|run| run.display_with_offset(zone.to_offset(run)).to_string());
            api::Schedule { name: schedule.name.clone(), next_run }
        };
        config.scheduler.schedules.iter().map(describe).collect()
    }

    fn run_on_request(
        &self,
        request: &api::DeleteDurables,
    ) -> Result<api::DeletedDurables, AdminError> {
        let like = |text| Like::new(text).map_err(AdminError::invalid);
        let job = DeleteDurables {
            client: like(&request.client_id_predicate)?,
            name: like(&request.durable_name_predicate)?,
        };
        let mode = if request.dry_run { Mode::DryRun } else { Mode::Delete };
        block_in_place(|| self.delete_durables(&job, mode))
    }

    /// Deletes the durables and stored sessions that the job covers. It blocks, and lets the
    /// journal commit between steps, so that no client's write waits behind all of the deletions.
    fn delete_durables(
        &self,
        job: &DeleteDurables,
        mode: Mode,
    ) -> Result<api::DeletedDurables, AdminError> {
        let mut report = api::DeletedDurables::default();
        for queue in self.queues.all() {
            let depth = queue.stats().depth();
            let outcome = match queue.kind() {
                QueueKind::Durable(name) if job.covers(name.client(), name.name()) => match mode {
                    Mode::DryRun => self.subscriptions.durables.check_delete(name),
                    Mode::Delete => self.subscriptions.durables.delete(name).map(drop),
                },
                QueueKind::Session { client, stored: true } if job.covers(client, SESSION_NAME) => {
                    match mode {
                        Mode::DryRun => Ok(()),
                        Mode::Delete => {
                            self.subscriptions.sessions.delete(client, Closed::Deleted).map(drop)
                        }
                    }
                }
                _ => continue,
            };
            match outcome {
                Ok(()) => {
                    let name = queue.name();
                    if mode == Mode::Delete {
                        tracing::info!(parent: self.tasks.span(), durable = ?name, messages = depth, "durable deleted by Delete Durable");
                    }
                    report.deleted.push(api::DeletedDurable { name, depth });
                    if mode == Mode::Delete
                        && report.deleted.len().is_multiple_of(DELETIONS_PER_STEP)
                    {
                        self.commits.block_for_all()?;
                    }
                }
                Err(BrokerError::NotFound(_)) => {}
                Err(refusal) => report.kept.push(refusal.to_string()),
            }
        }
        self.commits.block_for_all()?;
        Ok(report)
    }
}

pub fn routes(routes: &mut Routes<Scheduler>) {
    routes.add(
        Operation::post("/jobs/delete-durable", "Delete the durables that two patterns match")
            .takes::<api::DeleteDurables>()
            .gives::<api::DeletedDurables>(),
        async |scheduler: Part<Scheduler>, body: JsonBody<api::DeleteDurables>| {
            scheduler.run_on_request(&body?.0).map(Json)
        },
    );
}
