//! Receives a snapshot from the leader: stages its chunks, offers it to the node, and waits until
//! it is installed.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;
use tonic::{Status, Streaming};

use super::driver::Instance;
use super::node::TICK;
use super::snapshot::Staging;
use super::traffic::ReadCounter;
use crate::proto::replica::SnapshotChunk;
use crate::store::{Engine, StoreError};

/// A sender has stalled when fewer than `MIN_PROGRESS_BYTES` arrive within this time.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);
/// The sender's pulses alone do not come to this much.
const MIN_PROGRESS_BYTES: u64 = 16 << 10;

fn aborted(error: StoreError) -> Status {
    Status::aborted(error.to_string())
}

/// Takes one snapshot at a time.
pub struct SnapshotReceiver {
    instance: Arc<Instance>,
    /// Held from a snapshot's first chunk until the snapshot is installed.
    staging: tokio::sync::Mutex<()>,
}

impl SnapshotReceiver {
    pub fn new(instance: Arc<Instance>) -> Arc<Self> {
        Arc::new(Self { instance, staging: Default::default() })
    }

    /// Do not cancel this future: no other snapshot may be staged while this one is being
    /// installed.
    pub async fn receive(
        self: Arc<Self>,
        mut chunks: Streaming<SnapshotChunk>,
        read_counter: Arc<ReadCounter>,
    ) -> Result<(), Status> {
        let _staging =
            self.staging.try_lock().map_err(|_| Status::unavailable("it is taking another"))?;
        let mut next = async || loop {
            let expected_bytes = read_counter.bytes() + MIN_PROGRESS_BYTES;
            match tokio::time::timeout(PROGRESS_INTERVAL, chunks.message()).await {
                Ok(chunk) => return chunk?.ok_or(Status::aborted("the snapshot was cut short")),
                Err(_) if read_counter.bytes() >= expected_bytes => {}
                Err(_) => return Err(Status::deadline_exceeded("no page came")),
            }
        };
        let mut chunk = next().await?;
        let first = SnapshotChunk {
            postmark: chunk.postmark,
            to: chunk.to,
            term: chunk.term,
            ..SnapshotChunk::default()
        };
        let engine = self
            .instance
            .with_node(|node| node.wants_snapshot(&first).then(|| node.engine().clone()))
            .flatten();
        let engine = engine
            .ok_or(Status::failed_precondition("it is not for this instance as it is now"))?;
        let stage = async {
            let mut staging = block_in_place(|| Staging::new(&*engine)).map_err(aborted)?;
            loop {
                match block_in_place(|| staging.add(&*engine, chunk)).map_err(aborted)? {
                    Some(applied) => return Ok::<_, Status>(applied),
                    None if !engine.has_room() => {
                        return Err(Status::resource_exhausted("its disk has no room for it"));
                    }
                    None => chunk = next().await?,
                }
            }
        };
        let staged = stage.await.map(|applied| {
            // If the node has been reopened meanwhile, it has discarded the staged records.
            self.instance.with_node(|node| {
                Arc::ptr_eq(node.engine(), &engine).then(|| node.offer_snapshot(&first, applied))
            })
        });
        while self.instance.with_node(|node| node.is_installing()) == Some(true) {
            tokio::time::sleep(TICK / 5).await;
        }
        // If the node is gone, its installation may be unfinished, and needs the staged records.
        if self.instance.with_node(|node| Arc::ptr_eq(node.engine(), &engine)) == Some(true) {
            block_in_place(|| Staging::discard(&*engine)).map_err(aborted)?;
        }
        staged.map(drop)
    }
}
