//! Holds a router's configuration, and reads its file again on a reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::api;
use crate::config::{Config, Diagnostics, Service, Source};
use crate::transport::listen::Occupancy;

/// The file has errors, so the configuration stays as it was.
#[derive(Debug, thiserror::Error)]
#[error("reload refused, and nothing changed:\n{0}")]
pub struct ReloadRefused(Diagnostics);

/// A router's file, and the configuration that is in force. An instance opens a new broker each
/// time that it leads, and keeps the same `Settings` throughout.
pub struct Settings {
    /// Locked for the whole of a reload.
    source: tokio::sync::Mutex<Source>,
    config: watch::Sender<Arc<Config>>,
    /// The settings that the last reload found changed, and could not apply.
    needs_restart: parking_lot::Mutex<Vec<String>>,
    listeners: parking_lot::Mutex<BTreeMap<Service, Arc<Occupancy>>>,
}

impl Settings {
    pub fn new(config: Config, source: Source) -> Arc<Self> {
        Arc::new(Self {
            source: source.into(),
            config: watch::Sender::new(Arc::new(config)),
            needs_restart: Default::default(),
            listeners: Default::default(),
        })
    }

    /// Lets the status say how many connections a listener has.
    pub fn note_listener(&self, service: Service, occupancy: Arc<Occupancy>) {
        self.listeners.lock().insert(service, occupancy);
    }

    pub(super) fn listeners(&self) -> BTreeMap<Service, Arc<Occupancy>> {
        self.listeners.lock().clone()
    }

    pub(super) fn needs_restart(&self) -> Vec<String> {
        self.needs_restart.lock().clone()
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    /// Reads the file again, and gives the new configuration to the subscribers and to `apply`. A
    /// file with any error in it changes nothing, and `apply` is not called.
    pub async fn reload<T>(
        &self,
        apply: impl FnOnce(Arc<Config>) -> T,
    ) -> Result<(api::Reloaded, T), ReloadRefused> {
        let source = self.source.lock().await;
        let (mut config, warnings) = tokio::task::block_in_place(|| source.load_strictly())
            .map_err(ReloadRefused)
            .inspect_err(|refusal| tracing::error!("{refusal}"))?;
        let needs_restart: Vec<String> =
            config.keep_fixed_settings(&self.config()).into_iter().map(Into::into).collect();
        self.config.send_replace(Arc::new(config));
        let applied = apply(self.config());
        self.needs_restart.lock().clone_from(&needs_restart);
        let warnings: Vec<String> = warnings.0.iter().map(ToString::to_string).collect();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !needs_restart.is_empty() {
            tracing::warn!("a restart is needed to change {}", needs_restart.join(", "));
        }
        tracing::info!("reloaded");
        Ok((api::Reloaded { warnings, needs_restart }, applied))
    }
}
