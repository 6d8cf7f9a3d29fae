//! Lists the XA branches that are in doubt, and decides them in the place of their manager.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tracing::Span;

use super::api::{self, AdminError, JsonBody, Operation, Part, Routes};
use super::handles::CommitWaiter;
use crate::access::Identity;
use crate::broker::client::{BranchRecord, Branches, Decision, XaError, Xid};
use crate::message::Millis;
use crate::store::Ticket;

/// A branch that has been prepared for this long is reported as being in doubt.
const IN_DOUBT_AFTER_MS: u64 = 60_000;

/// The part behind `/xa`.
pub struct XaAdmin {
    pub branches: Arc<Branches>,
    pub commits: CommitWaiter,
    pub span: Span,
}

fn describe(record: BranchRecord) -> api::XaBranch {
    api::XaBranch {
        xid: record.xid.to_string(),
        state: match record.decision() {
            Decision::None => api::BranchState::Prepared,
            Decision::Commit => api::BranchState::Committed,
            Decision::Rollback => api::BranchState::RolledBack,
        },
        prepared_ms: record.prepared_ms,
        age_ms: Millis::now().0.saturating_sub(record.prepared_ms),
        user: record.user,
        client_id: record.client,
        sends: record.sends,
        acknowledgements: record.acknowledgements,
    }
}

impl XaAdmin {
    /// The oldest first.
    fn list(&self) -> Vec<api::XaBranch> {
        let mut branches = Vec::from_iter(self.branches.stored().into_iter().map(describe));
        branches.sort_by_key(|branch| branch.prepared_ms);
        branches
    }

    pub fn summary(&self) -> api::XaSummary {
        let mut prepared = self.list();
        prepared.retain(|branch| branch.state == api::BranchState::Prepared);
        api::XaSummary {
            prepared: prepared.len() as u64,
            in_doubt: prepared.iter().filter(|branch| branch.age_ms > IN_DOUBT_AFTER_MS).count()
                as u64,
            oldest_age_ms: prepared.first().map(|branch| branch.age_ms),
        }
    }

    /// `done` says in the log what `change` has done.
    async fn change(
        &self,
        request: &api::WhichBranch,
        done: &str,
        change: impl FnOnce(&Branches, &Xid) -> Result<Ticket, XaError>,
    ) -> Result<StatusCode, AdminError> {
        let xid: Xid = request.xid.parse().map_err(AdminError::invalid)?;
        let ticket = change(&self.branches, &xid).map_err(|error| match error {
            XaError::UnknownXid => AdminError::new(StatusCode::NOT_FOUND, error),
            _ => AdminError::new(StatusCode::CONFLICT, error),
        })?;
        self.commits.wait_for(ticket).await?;
        tracing::warn!(parent: &self.span, %xid, "an administrator has {done} an XA branch");
        Ok(StatusCode::NO_CONTENT)
    }
}

pub fn routes(routes: &mut Routes<XaAdmin>) {
    let change = |path, summary| {
        Operation::post(path, summary).takes::<api::WhichBranch>().status(StatusCode::NO_CONTENT)
    };
    routes.add(
        Operation::get(
            "/xa",
            "The XA branches that are prepared, or that an administrator has decided",
        )
        .gives::<Vec<api::XaBranch>>(),
        async |xa: Part<XaAdmin>| Json(xa.list()),
    );
    routes.add(
        change("/xa/commit", "Commit a prepared branch without its manager"),
        async |xa: Part<XaAdmin>, body: JsonBody<api::WhichBranch>| {
            xa.change(&body?.0, "committed", |all, xid| all.decide(xid, Decision::Commit)).await
        },
    );
    routes.add(
        change("/xa/rollback", "Roll a prepared branch back without its manager"),
        async |xa: Part<XaAdmin>, body: JsonBody<api::WhichBranch>| {
            xa.change(&body?.0, "rolled back", |all, xid| all.decide(xid, Decision::Rollback)).await
        },
    );
    routes.add(
        change("/xa/forget", "Take a branch that has been decided off the list"),
        async |xa: Part<XaAdmin>, body: JsonBody<api::WhichBranch>| {
            xa.change(&body?.0, "forgotten", |all, xid| all.forget(&Identity::default(), xid)).await
        },
    );
}
