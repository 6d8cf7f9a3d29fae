//! Sends a snapshot to another instance, on a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;

use super::handshake::{Connector, PeerError};
use super::node::{Node, TICK};
use super::shared_engine::SharedEngine;
use super::snapshot::export;
use crate::proto::replica::SnapshotChunk;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Sends the whole store to the instance `name`, and returns whether that instance took it. A
/// failure returns only after a pause, since Raft tries again as soon as it is told.
pub async fn send(
    connector: &Connector,
    name: &str,
    first: SnapshotChunk,
    engine: Arc<SharedEngine>,
) -> bool {
    let outcome = try_send(connector, name, first, engine).await;
    if let Err(problem) = &outcome {
        tracing::warn!("the instance {name} did not take a snapshot: {problem}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    outcome.is_ok()
}

async fn try_send(
    connector: &Connector,
    name: &str,
    first: SnapshotChunk,
    engine: Arc<SharedEngine>,
) -> Result<(), PeerError> {
    let mut connection = connector.connect(name).await?;
    tracing::info!("sending the instance {name} a snapshot");
    let (chunks, outgoing) = mpsc::channel(2);
    let (runtime, node, term) = (Handle::current(), connector.node.clone(), first.term);
    spawn_blocking(move || {
        export(&*engine, first, |chunk| {
            // In a later term, the store may be half way through installing another snapshot.
            if node.read(Node::term) != Some(term) {
                return false;
            }
            // Closing the engine waits for this export, which must then stop waiting for the
            // network.
            loop {
                match runtime.block_on(tokio::time::timeout(TICK, chunks.reserve())) {
                    Err(_) if !engine.is_closing() => {}
                    Ok(Ok(permit)) => {
                        permit.send(chunk);
                        return true;
                    }
                    _ => return false,
                }
            }
        })
    });
    connection.client.fill(ReceiverStream::new(outgoing)).await.map(drop).map_err(PeerError::Call)
}
