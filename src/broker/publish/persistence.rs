//! `persistence-mode`: a queue can make its copy of a message persistent, or non-persistent.

use super::publication::Segment;
use crate::broker::queue::Queue;
use crate::config::{DeliverySettings, QueuePersistence};
use crate::message::{BatchBuilder, Class, Field, MessageDraft};

/// Whether a queue's copies are persistent. `None` if they are as the message is. A queue that is
/// not stored could keep no copy through a restart, so it has no mode.
pub fn forced_persistence(queue: &Queue, settings: &DeliverySettings) -> Option<bool> {
    match settings.persistence {
        _ if !queue.is_stored() => None,
        QueuePersistence::AsMessage => None,
        QueuePersistence::Persistent => Some(true),
        QueuePersistence::NonPersistent => Some(false),
    }
}

/// The class of a queue's copy of a message.
pub fn class_in(queue: &Queue, class: Class) -> Class {
    let forced = queue.delivery().and_then(|settings| forced_persistence(queue, &settings));
    Class { persistent: forced.unwrap_or(class.persistent), ..class }
}

/// The same messages at the same positions, with the opposite persistence.
pub fn converted(segment: &Segment) -> Segment {
    let class = Class { persistent: !segment.class.persistent, ..segment.class };
    let mut batch = BatchBuilder::default();
    batch.reserve(segment.batch.tally().bytes as usize);
    for group in segment.batch.header_groups(0..segment.batch.len()) {
        let fields: Vec<Field> = group.first.fields().collect();
        // The publisher of a non-persistent message has not asked for exactly-once delivery.
        let at_least_once = group.first.at_least_once || class.persistent;
        batch.push(&MessageDraft {
            class,
            at_least_once,
            ..group.first.draft_with_fields(&fields)
        });
        group.bodies().skip(1).for_each(|body| batch.push_with_same_headers(body));
    }
    let batch = segment.batch.budget().charge(batch.finish());
    Segment { class, batch, positions: segment.positions.clone() }
}
