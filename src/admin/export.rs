//! Prints the configuration that is in force as XML.

use std::sync::Arc;

use axum::http::{StatusCode, header};

use super::api::{AdminError, Operation, Part, Routes};
use super::handles::Current;
use crate::broker::{DefinedTopics, NamedQueues, QueueKind, Subscriptions};
use crate::config::{DeclaredDurable, DeclaredQueue, DeclaredTopic, Location};

/// The part behind `/config`. It changes nothing.
pub struct ConfigExporter {
    pub current: Current,
    pub topics: Arc<DefinedTopics>,
    pub named_queues: Arc<NamedQueues>,
    pub subscriptions: Arc<Subscriptions>,
}

impl ConfigExporter {
    /// The settings in force, together with the topics, topic objects, queues, policies and
    /// durables that only the store has.
    fn export(&self) -> Result<String, AdminError> {
        let mut config = (*self.current.config()).clone();
        let location = Location::file("the store");
        for topic in self.topics.all() {
            config.topics.topics.entry(topic).or_insert(DeclaredTopic {
                flow_control: None,
                duplicate_window: None,
                object: None,
                location: location.clone(),
            });
        }
        let catalog = &self.current.rules().catalog;
        for object in catalog.objects() {
            if let Some(topic) =
                object.topic.as_ref().and_then(|topic| config.topics.topics.get_mut(topic))
            {
                topic.object = Some((object.name.clone(), object.attributes.clone()));
            }
        }
        for (queue, terms) in self
            .named_queues
            .all()
            .into_iter()
            .filter(|(queue, _)| *queue.kind() != QueueKind::DeadLetters)
        {
            // A composite queue is not in force while the store has a queue of its name.
            config.queues.composites.remove(&queue.name());
            config.queues.clustered.remove(&queue.name());
            config.queues.queues.insert(
                queue.name(),
                DeclaredQueue { attributes: terms, location: location.clone() },
            );
        }
        config.topics.policies = catalog.policies().clone();
        for subscription in self.subscriptions.all() {
            if let QueueKind::Durable(name) = subscription.queue.kind() {
                let spec = subscription.spec.clone();
                let durable = DeclaredDurable {
                    pattern: spec.pattern,
                    selector: spec.selector,
                    no_local: spec.no_local,
                    location: location.clone(),
                };
                config.topics.durables.insert(name.clone(), durable);
            }
        }
        config.to_xml().map_err(|error| AdminError::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    }
}

pub fn routes(routes: &mut Routes<ConfigExporter>) {
    routes.add(
        Operation::get("/config", "The settings in force").gives_as::<String>("application/xml"),
        async |exporter: Part<ConfigExporter>| {
            exporter.export().map(|xml| ([(header::CONTENT_TYPE, "application/xml")], xml))
        },
    );
}
