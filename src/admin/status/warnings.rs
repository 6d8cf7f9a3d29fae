//! The warnings in the status: what an operator should know of a running router.

use std::sync::Arc;

use super::limits::LimitReport;
use crate::admin::cluster::ClusterAdmin;
use crate::admin::handles::Current;
use crate::admin::instances::InstanceAdmin;
use crate::admin::scheduler::Scheduler;
use crate::admin::settings::Settings;
use crate::config::Diagnostic;
use crate::network::Links;

/// Looks for problems in the limits, the settings, the certificates, the rules, the instances, the
/// cluster and the scheduler's jobs.
pub struct Warnings {
    pub current: Current,
    pub settings: Arc<Settings>,
    pub links: Arc<Links>,
    pub instances: Arc<InstanceAdmin>,
    pub cluster: Arc<ClusterAdmin>,
    pub scheduler: Arc<Scheduler>,
}

impl Warnings {
    /// The settings that name a reachable router in the wrong case.
    pub fn misspelt_routers(&self) -> Vec<Diagnostic> {
        let reachable = Vec::from_iter(self.links.network().routes().keys().cloned());
        let names = Vec::from_iter(reachable.iter().map(|name| name.as_str()));
        self.current.config().misspelt_routers(&names, "is reachable")
    }

    pub fn all(&self, limits: &[LimitReport]) -> Vec<String> {
        let config = self.current.config();
        let reached = limits.iter().filter(|report| report.limit.is_reached);
        let mut warnings: Vec<String> = reached.map(|report| report.warning.clone()).collect();
        if !config.store.force_sync && config.replica.is_none() {
            warnings.push("force-sync is false: a power cut can lose acknowledged messages".into());
        }
        let needs_restart = self.settings.needs_restart();
        warnings.extend(
            needs_restart.iter().map(|setting| format!("a restart is needed to change {setting}")),
        );
        let mut mistakes = [config.likely_mistakes.clone(), self.misspelt_routers()].concat();
        mistakes.extend(config.misspelt_routers(&[config.name.as_str()], "is this router"));
        warnings.extend(
            mistakes.iter().map(|mistake| format!("{} ({})", mistake.text, mistake.location)),
        );
        warnings.extend(config.expiry_warnings());
        warnings.extend(self.current.rules().warnings());
        warnings.extend(self.instances.warnings());
        warnings.extend(self.cluster.warnings());
        warnings.extend(self.scheduler.warnings());
        warnings
    }
}
