//! The configuration that is in force. A reload replaces it as a whole.

use std::sync::Arc;

use super::lock::{RwLock, rank};
use crate::config::Config;

pub struct CurrentConfig(RwLock<Arc<Config>, { rank::CONFIG }>);

impl CurrentConfig {
    pub fn new(config: Arc<Config>) -> Self {
        Self(RwLock::new(config))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.read().clone()
    }

    /// Runs `action` on the configuration. No reload replaces it until `action` returns.
    pub fn with<T>(&self, action: impl FnOnce(&Config) -> T) -> T {
        action(&self.0.read())
    }

    pub fn replace(&self, config: Arc<Config>) {
        *self.0.write() = config;
    }
}
