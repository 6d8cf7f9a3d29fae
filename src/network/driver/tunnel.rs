//! A tunnel to another router, as a stream that tokio can read and write.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::contention::CountedMutex;
use crate::names::RouterName;
use crate::network::Network;
use crate::network::tunnels::{TunnelError, TunnelId};

/// Dropping it closes the tunnel.
pub struct TunnelStream {
    network: Arc<CountedMutex<Network>>,
    id: TunnelId,
    /// What the other router is told at the end. It is empty unless the tunnel is refused.
    reason: String,
}

impl TunnelStream {
    pub(super) fn open(
        shared: &Arc<CountedMutex<Network>>,
        router: &RouterName,
    ) -> Result<Self, TunnelError> {
        let network = &mut *shared.lock();
        let route = network.routes.get(router).ok_or(TunnelError::NoRoute)?;
        let id = network.tunnels.open(route, rand::random());
        Ok(Self { network: shared.clone(), id, reason: String::new() })
    }

    pub(super) async fn accept(network: &Arc<CountedMutex<Network>>) -> Self {
        let id = poll_fn(|context| network.lock().tunnels.poll_accept(context.waker())).await;
        Self { network: network.clone(), id, reason: String::new() }
    }

    /// The name that the other end gives. Nothing has proved it.
    pub fn claimed_router(&self) -> &RouterName {
        &self.id.router
    }

    pub fn refuse(mut self, reason: String) {
        self.reason = reason;
    }
}

impl Drop for TunnelStream {
    fn drop(&mut self) {
        let Network { tunnels, neighbours, .. } = &mut *self.network.lock();
        tunnels.close(&self.id, std::mem::take(&mut self.reason), neighbours);
    }
}

impl AsyncRead for TunnelStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Network { tunnels, neighbours, .. } = &mut *self.network.lock();
        match ready!(tunnels.poll_read(&self.id, buffer.remaining(), neighbours, context.waker())) {
            Ok(data) => buffer.put_slice(&data),
            Err(TunnelError::Closed) => {}
            Err(error) => return Poll::Ready(Err(io::Error::other(error))),
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TunnelStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Network { tunnels, neighbours, .. } = &mut *self.network.lock();
        match ready!(tunnels.poll_write(&self.id, data, neighbours, context.waker())) {
            // The other router may have answered without reading the whole request. An error here
            // would hide that answer, which the reader has yet to come to.
            Err(TunnelError::Closed) => Poll::Ready(Ok(data.len())),
            written => Poll::Ready(written.map_err(io::Error::other)),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
