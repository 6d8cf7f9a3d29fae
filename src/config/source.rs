//! The ways in: loading a router's file with its overlays, and parsing XML that is in memory.

use std::path::{Path, PathBuf};

use super::diagnostic::Diagnostics;
use super::document::Element;
use super::reader::Environment;
use super::settings::Config;
use super::{overlay, swiftlets};

/// The configuration of a router that has no file. gRPC listens on loopback without being named.
const DEFAULT_XML: &str = "<router>\
    <swiftlet name='sys$mqtt'><listeners><listener name='mqtt' bindaddress='127.0.0.1'/></listeners></swiftlet>\
    <swiftlet name='sys$amqp'><listeners><listener name='amqp' bindaddress='127.0.0.1'/></listeners></swiftlet></router>";

/// Where a router's settings come from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// With no file, every protocol listens on loopback and every other setting has its default.
    pub file: Option<PathBuf>,
    pub overlays: Vec<PathBuf>,
    /// Overrides the store's path in the file.
    pub store: Option<PathBuf>,
}

impl Source {
    /// Returns the settings and any warnings or, if there is an error, all the diagnostics.
    pub fn load(&self) -> Result<(Config, Diagnostics), Diagnostics> {
        let mut root = match &self.file {
            Some(file) => Element::read(file)?,
            None => Element::parse(DEFAULT_XML.as_bytes(), "the defaults")?,
        };
        for overlay in &self.overlays {
            overlay::apply(&mut root, Element::read(overlay)?)?;
        }
        let folder = self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let (mut config, warnings) =
            swiftlets::read(&root, folder, &|name| std::env::var(name).ok())?;
        config.store.path = self.store.clone().unwrap_or(config.store.path);
        Ok((config, warnings))
    }

    /// As [`Self::load`], for a check or a reload. These also refuse a composite queue that is bound
    /// to a queue which the file does not declare.
    pub fn load_strictly(&self) -> Result<(Config, Diagnostics), Diagnostics> {
        self.load().and_then(swiftlets::require_declared_targets)
    }
}

impl Config {
    /// Reads a configuration that is not in a file. Relative paths start at the working directory.
    pub fn parse(
        xml: &[u8],
        environment: Environment<'_>,
    ) -> Result<(Self, Diagnostics), Diagnostics> {
        swiftlets::read(&Element::parse(xml, "routerconfig.xml")?, Path::new(""), environment)
    }
}
