//! The audit trail: who has changed what, and who was refused. `trail` stores the records, and
//! `describe` makes them of requests.

pub mod describe;
mod trail;

use std::sync::Arc;

use axum::{Extension, Json};
use tokio::task::block_in_place;

pub use trail::{AuditTrail, Record};

use super::api::paging::text_search;
use super::api::{self, AdminError, Operation, Part, QueryString, Requester, Routes};
use super::handles::{CommitWaiter, Current};

const DEFAULT_LISTED: usize = 50;
const MAX_LISTED: usize = 1000;

/// The part behind `/audit` and `/whoami`.
pub struct AuditAdmin {
    pub current: Current,
    pub trail: Arc<AuditTrail>,
    pub commits: CommitWaiter,
}

impl AuditAdmin {
    async fn list(&self, search: api::AuditSearch) -> Result<Vec<api::AuditRecord>, AdminError> {
        self.commits.wait_for_all().await?;
        let is_found = text_search(search.contains.as_deref());
        let is_wanted = |record: &api::AuditRecord| {
            let [user, via, to] = [&record.user, &record.via, &record.to]
                .map(|own| own.as_deref().unwrap_or_default());
            search.before.is_none_or(|before| record.id < before)
                && search.since_ms.is_none_or(|since_ms| record.time_ms >= since_ms)
                && search.outcome.is_none_or(|outcome| record.outcome == outcome)
                && search.user.as_ref().is_none_or(|wanted| wanted == user)
                && is_found(&[
                    user,
                    via,
                    to,
                    &record.from,
                    &record.action,
                    &record.details,
                    &record.note,
                ])
        };
        let limit = search.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED);
        Ok(block_in_place(|| self.trail.newest(limit, is_wanted))?)
    }
}

pub fn routes(routes: &mut Routes<AuditAdmin>) {
    routes.add(
        Operation::get("/audit", "The changes and the refusals")
            .query::<api::AuditSearch>()
            .gives::<Vec<api::AuditRecord>>(),
        async |audit: Part<AuditAdmin>, query: QueryString<api::AuditSearch>| {
            audit.list(query?.0).await.map(Json)
        },
    );
    routes.add(
        Operation::get("/whoami", "The caller's name and role").gives::<api::WhoAmI>(),
        async |audit: Part<AuditAdmin>, who: Extension<Requester>| {
            Json(api::WhoAmI {
                router: audit.current.config().name.to_string(),
                user: who.identity.authenticated.then(|| who.identity.user.to_string()),
                role: who.role.to_string(),
            })
        },
    );
}
