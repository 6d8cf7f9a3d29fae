//! Runs the Delete Durable job, on its schedules and by hand.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::error::AdminError;
use super::{Admin, api};
use crate::broker::{BrokerError, QueueKind};
use crate::config::DeleteDurables;
use crate::names::SESSION_NAME;
use crate::store::Ticket;
use crate::topic::Like;

impl Admin {
    /// Looks at the clock each second, so it follows reloads and changes of the time. Runs that
    /// fell while the router was down are not made up for, and none is repeated if time goes back.
    pub(super) async fn keep_schedules(self: Arc<Self>) {
        let mut checked = Timestamp::now();
        loop {
            tokio::time::sleep(Duration::from_millis(
                1000 - checked.subsec_millisecond().unsigned_abs() as u64,
            ))
            .await;
            let (config, zone, now) = (self.broker.config(), TimeZone::system(), Timestamp::now());
            let due = |schedule: &&_| {
                config.scheduler.next_run(schedule, &zone, checked).is_some_and(|run| run <= now)
            };
            for schedule in config.scheduler.schedules.iter().filter(due) {
                match self.delete_durables(&schedule.job, false).await {
                    Ok(report) if schedule.logging || !report.deleted.is_empty() => {
                        tracing::info!(schedule = ?schedule.name, deleted = report.deleted.len(), kept = ?report.kept, "Delete Durable has run");
                    }
                    Ok(_) => {}
                    Err(error) => {
                        tracing::error!(schedule = ?schedule.name, "Delete Durable failed: {}", error.1)
                    }
                }
            }
            checked = checked.max(now);
        }
    }

    pub(super) fn schedules(&self) -> Vec<api::Schedule> {
        let (config, zone) = (self.broker.config(), TimeZone::system());
        let describe = |schedule| {
            let next_run = config.scheduler.next_run(schedule, &zone, Timestamp::now());
            let next_run =
                next_run.map(|run| run.display_with_offset(zone.to_offset(run)).to_string());
            api::Schedule { name: schedule.name.clone(), next_run }
        };
        config.scheduler.schedules.iter().map(describe).collect()
    }

    pub(super) async fn run_job_by_hand(
        &self,
        request: &api::DeleteDurables,
    ) -> Result<api::DeletedDurables, AdminError> {
        let like = |text| Like::new(text).map_err(AdminError::invalid);
        let job = DeleteDurables {
            client: like(&request.client_id_predicate)?,
            name: like(&request.durable_name_predicate)?,
        };
        self.delete_durables(&job, request.dry_run).await
    }

    async fn delete_durables(
        &self,
        job: &DeleteDurables,
        dry_run: bool,
    ) -> Result<api::DeletedDurables, AdminError> {
        let (mut report, mut ticket) = (api::DeletedDurables::default(), Ticket::default());
        for queue in self.broker.queues() {
            let deletable = match queue.kind() {
                QueueKind::Durable(name) if job.covers(name.client(), name.name()) => {
                    self.broker.refuse_if_declared_otherwise(name, None)
                }
                QueueKind::Session { client, stored: true } if job.covers(client, SESSION_NAME) => {
                    Ok(())
                }
                _ => continue,
            };
            let (name, depth) = (queue.name(), queue.stats().depth());
            let outcome = deletable.and_then(|()| {
                if !dry_run {
                    ticket = ticket.max(self.start_deleting(&name)?);
                    tracing::info!(parent: &self.span, durable = ?name, messages = depth, "durable deleted by Delete Durable");
                }
                Ok(())
            });
            match outcome {
                Ok(()) => report.deleted.push(api::DeletedDurable { name, depth }),
                Err(BrokerError::NotFound(_)) => {}
                Err(refusal) => report.kept.push(refusal.to_string()),
            }
        }
        self.committed(ticket).await?;
        Ok(report)
    }
}
