//! Lists and changes authority records and deny records. `compat::ibm::setmqaut` has the rules for
//! a change. `explain` says how the records, and all other rules, decide a request.

pub mod explain;

use axum::Json;
use tracing::Span;

use super::api::{self, AdminError, JsonBody, Operation, Part, QueryString, Routes};
use super::compat::ibm::setmqaut;
use super::handles::{CatalogEditor, Current};
use crate::access::{Entity, ObjectType};

/// The part behind `/authorities` and `/denials`.
pub struct AccessAdmin {
    pub current: Current,
    pub catalog: CatalogEditor,
    pub span: Span,
}

impl AccessAdmin {
    async fn change_authorities(
        &self,
        change: &api::AuthorityChange,
    ) -> Result<api::Changed, AdminError> {
        self.current.check_router_name(change.router.as_deref())?;
        let config = self.current.config();
        let warnings = self
            .catalog
            .change(|catalog| setmqaut::change_authorities(catalog, &config, change))
            .await?;
        tracing::info!(parent: &self.span, "authority records changed: {change:?}");
        Ok(api::Changed { warnings })
    }

    async fn change_denials(
        &self,
        change: &api::AuthorityChange,
    ) -> Result<api::Changed, AdminError> {
        self.current.check_router_name(change.router.as_deref())?;
        let config = self.current.config();
        let warnings = self
            .catalog
            .change(|catalog| setmqaut::change_denials(catalog, &config, change))
            .await?;
        tracing::info!(parent: &self.span, "deny records changed: {change:?}");
        Ok(api::Changed { warnings })
    }

    fn authorities(&self, filter: &api::AuthorityFilter) -> Result<api::Authorities, AdminError> {
        self.current.check_router_name(filter.router.as_deref())?;
        let rules = self.current.rules();
        let records = setmqaut::select(&rules.catalog, &rules.config.auth, filter)?;
        let records = records.iter().map(|record| {
            api::Authority::new(
                record.object_type,
                record.profile.as_str(),
                &record.entity,
                record.rights,
            )
        });
        Ok(api::Authorities { router: rules.config.name.to_string(), records: records.collect() })
    }

    fn denials(&self) -> api::Authorities {
        let rules = self.current.rules();
        let records = rules.catalog.denials().map(|record| {
            api::Authority::new(ObjectType::TOPIC, &record.object, &record.entity, record.rights)
        });
        api::Authorities { router: rules.config.name.to_string(), records: records.collect() }
    }

    /// The rights that one user or group has on one object, from all records that apply to it.
    /// Rights on the topic objects above that object do not count.
    fn accumulated(&self, filter: &api::AuthorityFilter) -> Result<api::Authority, AdminError> {
        self.current.check_router_name(filter.router.as_deref())?;
        let (rules, of) =
            (self.current.rules(), setmqaut::parse_object_type(filter.object_type.as_deref())?);
        let profile = setmqaut::parse_profile(of, filter.profile.as_deref())?;
        rules.catalog.check_profile(of, &profile)?;
        let entity = match (&filter.principal, &filter.group) {
            (Some(user), None) => Entity::user(user),
            (None, Some(group)) => Entity::group(group),
            _ => return Err(AdminError::invalid("name one principal or one group")),
        };
        let rights = match profile.is_generic() {
            true => rules.catalog.authority(of, &profile, &entity).unwrap_or_default(),
            false => rules.accumulated(of, profile.as_str(), &entity),
        };
        let name =
            if of == ObjectType::ROUTER { rules.config.name.as_str() } else { profile.as_str() };
        Ok(api::Authority::new(of, name, &entity, rights))
    }
}

pub fn routes(routes: &mut Routes<AccessAdmin>) {
    routes.add(
        Operation::get("/authorities", "The authority records")
            .query::<api::AuthorityFilter>()
            .gives::<api::Authorities>(),
        async |access: Part<AccessAdmin>, query: QueryString<api::AuthorityFilter>| {
            access.authorities(&query?.0).map(Json)
        },
    );
    routes.add(
        Operation::post("/authorities", "Grant or clear authorities")
            .takes::<api::AuthorityChange>()
            .gives::<api::Changed>(),
        async |access: Part<AccessAdmin>, body: JsonBody<api::AuthorityChange>| {
            access.change_authorities(&body?.0).await.map(Json)
        },
    );
    routes.add(
        Operation::get("/authorities/accumulated", "What a user or a group has on one object")
            .query::<api::AuthorityFilter>()
            .gives::<api::Authority>(),
        async |access: Part<AccessAdmin>, query: QueryString<api::AuthorityFilter>| {
            access.accumulated(&query?.0).map(Json)
        },
    );
    routes.add(
        Operation::get("/denials", "The deny records").gives::<api::Authorities>(),
        async |access: Part<AccessAdmin>| Json(access.denials()),
    );
    routes.add(
        Operation::post("/denials", "Change deny records")
            .takes::<api::AuthorityChange>()
            .gives::<api::Changed>(),
        async |access: Part<AccessAdmin>, body: JsonBody<api::AuthorityChange>| {
            access.change_denials(&body?.0).await.map(Json)
        },
    );
}
