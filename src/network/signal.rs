//! The reasons to call [`super::Network::run`].

use super::ids::InboundLane;
use crate::store::QueueId;

/// Says which part of the network needs attention.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// The broker has new lanes, interest, topics, retained values or settings.
    BrokerEvents,
    /// The broker's part in a cluster has work to do.
    Cluster,
    /// An outgoing lane has messages.
    Sender(QueueId),
    /// An incoming lane may publish again, or one of its tickets is committed.
    Receiver(InboundLane),
}

pub type Signals = crate::signal::Signals<Signal>;
