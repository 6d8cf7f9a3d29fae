//! Sends the node's messages to its peers. Each instance dials every other, and sends only on the
//! connection that it has dialled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::handshake::{Connection, Connector, PeerError};
use super::node::PeerMessage;
use super::outbox::{Outbox, SendError};

const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// An outbox for each peer, with a task that keeps it connected.
pub struct PeerTransport {
    connector: Arc<Connector>,
    /// By the instance's name. This may be locked while the node is, but not the other way round.
    outboxes: Mutex<BTreeMap<String, Arc<Outbox>>>,
}

impl PeerTransport {
    pub fn new(connector: Arc<Connector>) -> Arc<Self> {
        Arc::new(Self { connector, outboxes: Mutex::default() })
    }

    /// Queues a message without waiting. The first message for an instance only starts the
    /// dialling.
    pub fn send(self: &Arc<Self>, name: &str, message: PeerMessage) -> Result<(), SendError> {
        let mut outboxes = self.outboxes.lock();
        if let Some(outbox) = outboxes.get(name) {
            return outbox.push(message);
        }
        outboxes.insert(name.into(), Arc::default());
        self.connector.tasks.spawn(self.clone().keep_sending(name.into()));
        Err(SendError::NoConnection)
    }

    /// Asks every connected peer to read its configuration file again.
    pub fn broadcast_reload(&self) {
        self.outboxes.lock().values().for_each(|outbox| _ = outbox.push_reload());
    }

    /// Dials an instance again and again, for as long as it is configured or in the group.
    async fn keep_sending(self: Arc<Self>, name: String) {
        let mut reported = None;
        while self.connector.is_peer(&name) != Some(false) {
            let error = match self.connector.connect(&name).await {
                Ok(connection) => {
                    // A new outbox, since the last connection's stream may still read the old one.
                    let outbox = Arc::new(Outbox::connected());
                    self.outboxes.lock().insert(name.clone(), outbox.clone());
                    if reported.take().is_some() {
                        tracing::info!("the instance {name} is reachable");
                    }
                    send_until_closed(connection, outbox).await
                }
                Err(error) => error,
            };
            let problem = error.to_string();
            if reported.replace(problem.clone()).is_none_or(|last| last != problem) {
                tracing::warn!("cannot reach the instance {name}, and will keep trying: {problem}");
            }
            tokio::time::sleep(REDIAL_PAUSE).await;
        }
        self.outboxes.lock().remove(&name);
    }
}

/// Streams an outbox's envelopes, and returns why the stream has ended.
async fn send_until_closed(mut connection: Connection, outbox: Arc<Outbox>) -> PeerError {
    let envelopes =
        futures_util::stream::unfold((outbox.clone(), None), async |(outbox, mut partial)| {
            Some((outbox.next(&mut partial).await, (outbox, partial)))
        });
    let ended = connection.client.send(envelopes).await;
    outbox.disconnect();
    ended.err().map_or(PeerError::Closed, PeerError::Call)
}
