//! Lists, adds and removes the instances of a replicated router, and moves the leadership.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use tracing::Span;

use super::api::{self, AdminError, JsonBody, Operation, Part, PathName, Routes};
use super::handles::Current;
use crate::config::{check_host, check_instance_name};
use crate::proto::replica::InstanceSlot;
use crate::replica::{GroupChangeError, Instance, InstanceState, InstanceView, Node, TICK};

/// How long a request waits for a change of the membership to be committed.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

impl From<GroupChangeError> for AdminError {
    fn from(refusal: GroupChangeError) -> Self {
        let status = match refusal {
            GroupChangeError::Unknown(_) => StatusCode::NOT_FOUND,
            GroupChangeError::NotLeader | GroupChangeError::Changing => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, refusal)
    }
}

fn warnings_about(instance: &api::Instance) -> impl Iterator<Item = String> {
    let is_missing = !instance.reachable && instance.state != InstanceState::NotAdded.to_string();
    let differs = (!instance.differs_in.is_empty()).then(|| {
        format!("its file differs from the leader's in {}", instance.differs_in.join(", "))
    });
    let problems =
        [is_missing.then(|| "it is unreachable".into()), instance.problem.clone(), differs];
    problems
        .into_iter()
        .flatten()
        .map(|problem| format!("the instance {}: {problem}", instance.name))
}

/// Where a change of the membership is to leave an instance.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    InGroup,
    OutOfGroup,
}

/// The part behind `/instances` and `/leader`.
pub struct InstanceAdmin {
    pub current: Current,
    /// `None` if the router is not replicated.
    pub instance: Option<Arc<Instance>>,
    pub span: Span,
}

impl InstanceAdmin {
    fn instance(&self) -> Result<&Arc<Instance>, AdminError> {
        self.instance
            .as_ref()
            .ok_or(AdminError::new(StatusCode::NOT_FOUND, "this router is not replicated"))
    }

    pub fn list(&self) -> Result<api::Replication, AdminError> {
        let view = self.instance()?.view().ok_or(GroupChangeError::NotLeader)?;
        let describe = |instance: InstanceView| api::Instance {
            name: instance.name,
            address: instance.address,
            state: instance.state.to_string(),
            reachable: instance.is_reachable,
            lag: instance.lag.map(|lag| lag.entries),
            lag_bytes: instance.lag.map(|lag| lag.bytes),
            verified: instance.verified,
            differs_in: instance.differs_in,
            problem: instance.problem.map(Into::into),
        };
        let instances = view.instances.into_iter().map(describe).collect();
        Ok(api::Replication {
            leader: view.leader,
            term: view.term,
            applied: view.applied,
            log_bytes: view.log_bytes,
            instances,
        })
    }

    /// The problems of the instances, for the status.
    pub fn warnings(&self) -> Vec<String> {
        self.list().iter().flat_map(|group| &group.instances).flat_map(warnings_about).collect()
    }

    /// Starts `change` as soon as no other change is under way, and waits until the instance `name`
    /// has reached `goal`.
    async fn change_membership(
        &self,
        name: &str,
        goal: Goal,
        change: impl Fn(&mut Node) -> Result<(), GroupChangeError>,
    ) -> Result<(), AdminError> {
        let instance = self.instance()?;
        let is_done = |node: &mut Node| {
            let view = node.view();
            let is_member = view
                .instances
                .iter()
                .any(|member| member.name == name && member.state != InstanceState::NotAdded);
            (view.leader == Some(view.instance))
                .then_some(is_member == (goal == Goal::InGroup))
                .ok_or(GroupChangeError::NotLeader)
        };
        let changed = async {
            loop {
                match instance.as_leader(&change) {
                    Err(GroupChangeError::Changing) => tokio::time::sleep(TICK).await,
                    started => break started?,
                }
            }
            while !instance.as_leader(is_done)? {
                tokio::time::sleep(TICK).await;
            }
            Ok::<(), GroupChangeError>(())
        };
        Ok(tokio::time::timeout(CHANGE_TIMEOUT, changed)
            .await
            .unwrap_or(Err(GroupChangeError::Changing))?)
    }

    async fn add(&self, new: api::NewInstance) -> Result<(), AdminError> {
        let (name, config) =
            (check_instance_name(&new.name).map_err(AdminError::invalid)?, self.current.config());
        let listed = config.replica.as_ref().and_then(|replica| replica.instances.get(&name));
        let (host, port) = match (new.address, listed) {
            (Some(address), _) => {
                let parsed = address.rsplit_once(':').and_then(|(host, port)| {
                    Some((check_host(host).ok()?, port.parse::<u16>().ok()?))
                });
                parsed.ok_or(AdminError::invalid(format!("{address:?} is not HOST:PORT")))?
            }
            (None, Some(listed)) => (listed.host.clone(), listed.listener.port),
            (None, None) => {
                return self.instance().and(Err(AdminError::invalid(format!(
                    "the leader's file does not list {name}; give its HOST:PORT"
                ))));
            }
        };
        let seat =
            InstanceSlot { name: name.clone(), host, port: port.into(), ..InstanceSlot::default() };
        self.change_membership(&name, Goal::InGroup, |node| node.add(seat.clone())).await?;
        tracing::info!(parent: &self.span, "the instance {name} is added, and joins once it runs with an empty store");
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<(), AdminError> {
        self.change_membership(name, Goal::OutOfGroup, |node| node.remove(name)).await
    }

    /// Starts the transfer, and returns who is to lead. It cannot wait for the end, since this
    /// admin API stops with the leadership.
    fn transfer_leadership(&self, target: api::Heir) -> Result<api::Heir, AdminError> {
        Ok(api::Heir {
            name: Some(
                self.instance()?
                    .as_leader(|node| node.transfer_leadership(target.name.as_deref()))?,
            ),
        })
    }
}

pub fn routes(routes: &mut Routes<InstanceAdmin>) {
    routes.add(
        Operation::get("/instances", "The instances of a replicated router")
            .gives::<api::Replication>(),
        async |instances: Part<InstanceAdmin>| instances.list().map(Json),
    );
    routes.add(
        Operation::post("/instances", "Give an instance a place")
            .takes::<api::NewInstance>()
            .status(StatusCode::CREATED),
        async |instances: Part<InstanceAdmin>, body: JsonBody<api::NewInstance>| {
            instances.add(body?.0).await.map(|()| StatusCode::CREATED)
        },
    );
    routes.add(
        Operation::delete("/instances/{name}", "Take an instance out")
            .status(StatusCode::NO_CONTENT),
        async |instances: Part<InstanceAdmin>, name: PathName| {
            instances.remove(&name?).await.map(|()| StatusCode::NO_CONTENT)
        },
    );
    routes.add(
        Operation::post("/leader", "Start moving the leadership")
            .takes::<api::Heir>()
            .status(StatusCode::ACCEPTED)
            .gives::<api::Heir>(),
        async |instances: Part<InstanceAdmin>, body: JsonBody<api::Heir>| {
            instances
                .transfer_leadership(body?.0)
                .map(|target| (StatusCode::ACCEPTED, Json(target)))
        },
    );
}
