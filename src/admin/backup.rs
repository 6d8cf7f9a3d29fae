//! Streams a backup of the store as a tar archive, while the router goes on serving.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::api::{AdminError, Operation, Part, Routes};
use super::handles::{CommitWaiter, Current};
use crate::message::Millis;
use crate::store::Store;
use crate::store::backup::Outgoing;
use crate::tasks::Tasks;

/// The header with the size of the files, which is a little less than the archive's.
pub const BACKUP_BYTES: &str = "martlet-backup-bytes";
const CHUNK_BYTES: usize = 256 << 10;
/// A receiver that stalls for this long is given up, since the backup's checkpoint holds disk
/// space.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Lets a blocking thread write the body of the answer.
struct BodyWriter {
    chunks: mpsc::Sender<io::Result<Bytes>>,
    tasks: Tasks,
}

impl Write for BodyWriter {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = self.tasks.stopping() => Err(io::Error::other("the router is stopping")),
                sent = self.chunks.send_timeout(Ok(Bytes::copy_from_slice(chunk)), STALL_TIMEOUT) => {
                    sent.map(|()| chunk.len()).map_err(|_| io::Error::other("its receiver has gone"))
                }
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The part behind `/backup`. One backup is made at a time, here or by the scheduler.
pub struct Backups {
    current: Current,
    store: Arc<Store>,
    commits: CommitWaiter,
    tasks: Tasks,
    /// Held while a backup is under way.
    sending: Arc<tokio::sync::Mutex<()>>,
}

impl Backups {
    pub fn new(current: Current, store: Arc<Store>, commits: CommitWaiter, tasks: Tasks) -> Self {
        Self { current, store, commits, tasks, sending: Arc::default() }
    }

    /// Waits until no other backup is under way. None starts while the result is held.
    pub async fn wait_for_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.sending.lock().await
    }

    /// A checkpoint of all that is committed, and a time from just before it.
    pub async fn checkpoint(&self) -> Result<(Outgoing, Millis), AdminError> {
        let (config, store, time) = (self.current.config(), &self.store, Millis::now());
        // A leader that has been replaced without knowing it cannot commit, so it makes no stale
        // backup.
        self.commits.wait_for_all().await?;
        Ok((tokio::task::block_in_place(|| Outgoing::of(store, &config.store.path))?, time))
    }

    async fn send(&self) -> Result<Response, AdminError> {
        let permit =
            self.sending.clone().try_lock_owned().map_err(|_| {
                AdminError::new(StatusCode::CONFLICT, "another backup is under way")
            })?;
        let (config, (outgoing, time)) = (self.current.config(), self.checkpoint().await?);
        let (bytes, (chunks, body), tasks) =
            (outgoing.bytes(), mpsc::channel(4), self.tasks.clone());
        tokio::task::spawn_blocking(move || {
            let writer = BodyWriter { chunks: chunks.clone(), tasks: tasks.clone() };
            let sent = outgoing.write_archive(
                config.name.as_str(),
                time,
                BufWriter::with_capacity(CHUNK_BYTES, writer),
            );
            drop((outgoing, permit));
            match sent {
                Ok(()) => tracing::info!(parent: tasks.span(), bytes, "a backup was sent"),
                Err(error) => {
                    tracing::warn!(parent: tasks.span(), "a backup was given up: {error}");
                    let _ = chunks.try_send(Err(error));
                }
            }
        });
        let headers = ([(header::CONTENT_TYPE, "application/x-tar")], [(BACKUP_BYTES, bytes)]);
        Ok((headers, Body::from_stream(ReceiverStream::new(body))).into_response())
    }
}

pub fn routes(routes: &mut Routes<Backups>) {
    routes.add(
        Operation::post("/backup", "A backup, as a tar archive")
            .gives_as::<String>("application/x-tar"),
        async |backups: Part<Backups>| backups.send().await,
    );
}
