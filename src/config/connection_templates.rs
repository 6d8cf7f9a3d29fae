//! A swiftlet's connection templates, which its listeners name.

use std::collections::BTreeMap;

use super::reader::Reader;
use super::tls::SocketFactory;

/// Each template by name, with its socket factory. One called `default` always exists.
pub struct Templates<T>(BTreeMap<String, (T, SocketFactory)>);

impl<T: Copy + Default> Templates<T> {
    pub fn read(swiftlet: &Reader<'_>, read: impl Fn(&Reader<'_>) -> T) -> Self {
        let mut templates = BTreeMap::from([("default".to_owned(), Default::default())]);
        swiftlet.each("declarations", |declarations| {
            let one = |reader: &Reader<'_>, name| {
                Some((name, (read(reader), SocketFactory::read(reader))))
            };
            templates.extend(declarations.list("connection-templates", "connection-template", one));
        });
        Self(templates)
    }

    /// The template that a listener names, or the default.
    pub fn of(&self, listener: &Reader<'_>) -> (T, SocketFactory) {
        let named = |name: &str| self.0.get(name).copied().ok_or("there is no such template");
        listener.parsed("connection-template", named).unwrap_or(self.0["default"])
    }
}

/// A template's `max-message-size`, which can only lower the router's limit.
pub fn max_message_bytes(template: &Reader<'_>, of_router: usize) -> Option<usize> {
    let bytes = template.number("max-message-size", 0..=i64::MAX).filter(|bytes| *bytes > 0)?;
    if bytes as usize > of_router {
        template.likely_mistake(format!(
            "the router's limit of {of_router} bytes is lower and holds; raise max-message-size on sys$topicmanager too"
        ));
    }
    Some(bytes as usize)
}
