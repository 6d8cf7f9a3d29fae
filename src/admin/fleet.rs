//! Every router of the network in one list, with the summary that each has last given.
//!
//! Routers are asked only while somebody looks at the list, and each in a task of its own. So one
//! that does not answer delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Extension, Json};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::api::{self, AdminError, Operation, Part, QueryString, Requester, Routes, roles};
use super::remote::{RemoteClient, read_json};
use super::routers::RouterAdmin;
use super::status::StatusReporter;
use crate::config::Role;
use crate::message::Millis;
use crate::names::RouterName;
use crate::text::{escape_controls, shortened};

const REFRESH_TIME: Duration = Duration::from_secs(10);
/// For a router that has refused, whose audit trail has a record of each attempt.
const RETRY_TIME: Duration = Duration::from_secs(60);
const ANSWER_TIME: Duration = Duration::from_secs(45);
const MAX_WAIT_MS: u64 = 30_000;

/// What is known of one router.
#[derive(Clone, Default)]
struct Report {
    summary: Option<(api::Summary, Instant)>,
    problem: Option<String>,
    /// When the last attempt ended.
    tried: Option<Instant>,
    is_asking: bool,
}

impl Report {
    fn is_due(&self) -> bool {
        let pause = if self.problem.is_some() { RETRY_TIME } else { REFRESH_TIME };
        self.tried.is_none_or(|tried| tried.elapsed() >= pause)
    }
}

/// The part behind `/fleet` and `/scrape-targets`.
pub struct Fleet {
    status: Arc<StatusReporter>,
    routers: Arc<RouterAdmin>,
    remote: Arc<RemoteClient>,
    reports: Mutex<BTreeMap<String, watch::Sender<Report>>>,
}

/// A router that may administer this one must not learn through it what only this one may ask.
fn refuse_if_forwarded(who: &Requester) -> Result<(), AdminError> {
    let refusal = || {
        AdminError::new(
            StatusCode::FORBIDDEN,
            "only the router at which you have logged in lists the fleet",
        )
    };
    who.via.as_ref().map_or(Ok(()), |_| Err(refusal()))
}

async fn summary_of(remote: &RemoteClient, router: &str) -> Result<api::Summary, AdminError> {
    let router = RouterName::new(router).map_err(AdminError::invalid)?;
    let who = Requester { identity: Arc::default(), role: Role::Viewer, via: None };
    let request =
        Request::get("/api/v1/summary").header(header::HOST, "localhost").body(Body::empty());
    let answer = remote.send(&router, &who, request.map_err(AdminError::invalid)?).await?;
    match answer.status() {
        StatusCode::OK => read_json(answer).await,
        status => Err(AdminError::new(status, read_json::<api::Failure>(answer).await?.error)),
    }
}

impl Fleet {
    pub fn new(
        status: Arc<StatusReporter>,
        routers: Arc<RouterAdmin>,
        remote: Arc<RemoteClient>,
    ) -> Self {
        Self { status, routers, remote, reports: Mutex::default() }
    }

    fn ask(&self, router: &str, report: &watch::Sender<Report>) {
        if !report.send_if_modified(|report| !std::mem::replace(&mut report.is_asking, true)) {
            return;
        }
        let (remote, router, report) = (self.remote.clone(), router.to_owned(), report.clone());
        self.remote.tasks.spawn(async move {
            let answer = match tokio::time::timeout(ANSWER_TIME, summary_of(&remote, &router)).await
            {
                Ok(answer) => {
                    answer.map_err(|error| escape_controls(&shortened(&error.message, 500)))
                }
                Err(_) => Err("it has not answered in time".into()),
            };
            report.send_modify(|report| {
                report.problem =
                    answer.map(|summary| report.summary = Some((summary, Instant::now()))).err();
                (report.tried, report.is_asking) = (Some(Instant::now()), false);
            });
        });
    }

    /// Starts to ask the routers that are due, or all that are reachable, and returns each one's report.
    fn refresh(&self, routers: &[api::Router], is_urgent: bool) -> Vec<watch::Receiver<Report>> {
        let mut reports = self.reports.lock();
        reports.retain(|name, _| routers.binary_search_by(|router| router.name.cmp(name)).is_ok());
        let each = routers.iter().map(|router| {
            let report = reports.entry(router.name.clone()).or_default();
            if router.route.is_none() {
                report.send_modify(|report| (report.problem, report.tried) = (None, None));
            } else if is_urgent || report.borrow().is_due() {
                self.ask(&router.name, report);
            }
            report.subscribe()
        });
        each.collect()
    }

    async fn list(&self, wait: Option<Duration>) -> Result<Vec<api::FleetRouter>, AdminError> {
        let routers = block_in_place(|| self.routers.list());
        let mut reports = self.refresh(&routers, wait.is_some());
        if let Some(wait) = wait {
            let answers = reports
                .iter_mut()
                .map(async |report| _ = report.wait_for(|own| !own.is_asking).await);
            let _ = tokio::time::timeout(wait, join_all(Vec::from_iter(answers))).await;
        }
        let summary = block_in_place(|| self.status.summary())?;
        let this = api::FleetRouter {
            name: self.remote.current.config().name.to_string(),
            is_reachable: true,
            since_ms: Some(Millis::now().0.saturating_sub(summary.uptime_seconds * 1000)),
            route: Vec::new(),
            waiting_here: 0,
            summary: Some(summary),
            summary_age_ms: Some(0),
            problem: None,
        };
        let others = routers.into_iter().zip(reports).map(|(router, report)| {
            let Report { summary, problem, is_asking, .. } = report.borrow().clone();
            let is_late = is_asking && wait.is_some() && router.route.is_some();
            api::FleetRouter {
                name: router.name,
                is_reachable: router.route.is_some(),
                since_ms: router.reachable_since_ms.or(router.unreachable_since_ms),
                route: router.route.unwrap_or(router.last_route),
                waiting_here: router.depth,
                summary_age_ms: summary.as_ref().map(|(_, time)| time.elapsed().as_millis() as u64),
                summary: summary.map(|(summary, _)| summary),
                problem: is_late.then(|| "it has not answered yet".into()).or(problem),
            }
        });
        Ok([this].into_iter().chain(others).collect())
    }

    /// Each router is scraped through this one, at the address by which Prometheus has reached it.
    fn scrape_targets(&self, headers: &HeaderMap) -> Vec<api::ScrapeTarget> {
        let host =
            headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let others = block_in_place(|| self.routers.list()).into_iter().map(|router| router.name);
        let target = |name: String| {
            let path = format!("{}{name}/metrics", roles::FORWARDED);
            let labels = [("__metrics_path__".into(), path), ("instance".into(), name)].into();
            api::ScrapeTarget { targets: vec![host.into()], labels }
        };
        [self.remote.current.config().name.to_string()]
            .into_iter()
            .chain(others)
            .map(target)
            .collect()
    }
}

pub fn routes(routes: &mut Routes<Fleet>) {
    routes.add(
        Operation::get("/fleet", "Every router, with its main figures; this one comes first")
            .query::<api::FleetQuery>()
            .gives::<Vec<api::FleetRouter>>(),
        async |fleet: Part<Fleet>,
               who: Extension<Requester>,
               query: QueryString<api::FleetQuery>| {
            refuse_if_forwarded(&who)?;
            let wait =
                query?.wait_ms.map(|wait_ms| Duration::from_millis(wait_ms.min(MAX_WAIT_MS)));
            fleet.list(wait).await.map(Json)
        },
    );
    routes.add(
        Operation::get("/scrape-targets", "Every router, for Prometheus's service discovery")
            .gives::<Vec<api::ScrapeTarget>>(),
        async |fleet: Part<Fleet>, who: Extension<Requester>, headers: HeaderMap| {
            refuse_if_forwarded(&who).map(|()| Json(fleet.scrape_targets(&headers)))
        },
    );
}
