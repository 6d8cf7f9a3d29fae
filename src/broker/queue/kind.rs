//! What a queue is for, and the name that follows from that.

use std::sync::Arc;

use crate::names::{ClientId, DEAD_LETTER_QUEUE, DurableName, RouterName, SESSION_NAME};
use crate::store::QueueId;
use crate::topic::{LaneRoot, Pattern};

/// What a queue is for. That decides its name, whether it is stored, and whether it has dead
/// letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// A subscription's queue that ends with its last consumer.
    NonDurable(ClientId),
    /// A subscription's queue that is kept while no consumer is connected.
    Durable(DurableName),
    /// The messages of one root topic that are on their way to another router.
    Lane { router: RouterName, root: Arc<str> },
    /// `routerdlq`.
    DeadLetters,
    /// A queue that an administrator or the file has defined.
    Named(Arc<str>),
    /// A named queue that lasts as long as the client that made it holds it.
    Temporary { name: Arc<str>, client: ClientId },
    /// The queue of an MQTT session, fed by all its filters.
    Session { client: ClientId, stored: bool },
    /// The queue of an MQTT shared subscription, read by the sessions in its group.
    Shared { group: Arc<str>, pattern: Pattern },
}

impl QueueKind {
    pub fn client(&self) -> Option<&ClientId> {
        match self {
            Self::NonDurable(client)
            | Self::Session { client, .. }
            | Self::Temporary { client, .. } => Some(client),
            Self::Durable(name) => Some(name.client()),
            Self::Lane { .. } | Self::DeadLetters | Self::Shared { .. } | Self::Named(_) => None,
        }
    }

    /// Whether the attributes of delivery, such as back-off and the consumer mode, apply.
    pub(super) fn has_delivery_settings(&self) -> bool {
        matches!(
            self,
            Self::Named(_) | Self::Durable(_) | Self::NonDurable(_) | Self::Shared { .. }
        )
    }

    /// Whether it keeps each message group with one consumer.
    pub(super) fn has_groups(&self) -> bool {
        self.has_delivery_settings() || matches!(self, Self::Temporary { .. })
    }

    pub(super) fn queue_name(&self, id: QueueId) -> String {
        match self {
            Self::NonDurable(_) => format!("tmp${:x}", id.0),
            Self::Durable(name) => name.to_string(),
            Self::Named(name) | Self::Temporary { name, .. } => name.to_string(),
            Self::Lane { router, root } if LaneRoot::is_of_cluster(root) => {
                format!("cluster${router}")
            }
            Self::Lane { router, .. } => format!("rt${router}"),
            Self::DeadLetters => DEAD_LETTER_QUEUE.into(),
            Self::Session { client, .. } => format!("{}${SESSION_NAME}", client.as_str()),
            Self::Shared { group, pattern } => format!("$share/{group}/{pattern}"),
        }
    }
}
