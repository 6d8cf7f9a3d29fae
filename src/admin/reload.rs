//! Applies the configuration file again to a running broker and its links.

use std::sync::Arc;

use axum::Json;
use tracing::{Instrument, Span};

use super::api::{self, AdminError, Operation, Part, Routes};
use super::handles::CommitWaiter;
use super::settings::Settings;
use super::status::Warnings;
use crate::broker::Broker;
use crate::config::Config;
use crate::network::Links;
use crate::replica::Instance;

/// The part behind `/reload` and SIGHUP.
pub struct Reloader {
    pub settings: Arc<Settings>,
    /// A reload reconfigures every part of the broker.
    pub broker: Arc<Broker>,
    pub links: Arc<Links>,
    pub instance: Option<Arc<Instance>>,
    pub warnings: Arc<Warnings>,
    pub commits: CommitWaiter,
    pub span: Span,
}

impl Reloader {
    pub async fn reload(&self) -> Result<api::Reloaded, AdminError> {
        let apply = |config: Arc<Config>| {
            let ticket = self.broker.configure(config.clone());
            self.links.set_connectors(&config.routing.connectors);
            ticket
        };
        let (mut reloaded, ticket) = self
            .settings
            .reload(apply)
            .instrument(self.span.clone())
            .await
            .map_err(AdminError::invalid)?;
        self.commits.wait_for(ticket).await?;
        for warning in self.warnings.misspelt_routers() {
            tracing::warn!(parent: &self.span, "{warning}");
            reloaded.warnings.push(warning.to_string());
        }
        Ok(reloaded)
    }

    /// Also asks the other instances to reload. Each reads its own file, and the status shows any
    /// whose settings then differ from the leader's.
    pub async fn reload_everywhere(&self) -> Result<api::Reloaded, AdminError> {
        self.reload()
            .await
            .inspect(|_| self.instance.iter().for_each(|instance| instance.ask_others_to_reload()))
    }
}

pub fn routes(routes: &mut Routes<Reloader>) {
    routes.add(
        Operation::post("/reload", "Apply the file again").gives::<api::Reloaded>(),
        async |reloader: Part<Reloader>| reloader.reload_everywhere().await.map(Json),
    );
}
