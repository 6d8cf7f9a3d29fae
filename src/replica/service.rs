//! The gRPC server that other instances call. Every call but the handshake needs a connection on
//! which the handshake has succeeded.

use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::codec::MAX_APPEND_BYTES;
use super::driver::Instance;
use super::handshake::{
    CONNECTION_WINDOW_BYTES, ConnectionInfo, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT,
    STREAM_WINDOW_BYTES,
};
use super::node::PeerMessage;
use super::outbox::Reassembly;
use super::snapshot_receiver::SnapshotReceiver;
use super::traffic::{MonitoredStream, pulses};
use crate::config::MAX_TRANSFER_BYTES;
use crate::proto::replica::envelope::Kind;
use crate::proto::replica::greeter_server::{Greeter, GreeterServer};
use crate::proto::replica::replication_server::{Replication, ReplicationServer};
use crate::proto::replica::{Empty, Envelope, Handshake, SnapshotChunk, TunnelFrame};
use crate::transport::listen::{Incoming, PreAuthLimit};

const MAX_HANDSHAKE_BYTES: usize = 4 << 10;

type ResponseStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Implements both gRPC services.
#[derive(Clone)]
struct Service {
    instance: Arc<Instance>,
    snapshots: Arc<SnapshotReceiver>,
}

impl tonic::transport::server::Connected for MonitoredStream<PreAuthLimit> {
    type ConnectInfo = ConnectionInfo;

    fn connect_info(&self) -> ConnectionInfo {
        ConnectionInfo {
            http_connection: self.stream.http_connection.clone(),
            read_counter: self.read_counter.clone(),
        }
    }
}

fn connection_info<T>(request: &Request<T>) -> Result<ConnectionInfo, Status> {
    request.extensions().get().cloned().ok_or(Status::internal("the peer is unknown"))
}

/// The name that the calling instance proved in its handshake.
fn authenticated_peer<T>(request: &Request<T>) -> Result<String, Status> {
    connection_info(request)?
        .http_connection
        .instance
        .get()
        .cloned()
        .ok_or(Status::unauthenticated("there has been no greeting"))
}

/// Gives the node each message from the instance `from`, until that instance's stream ends.
async fn receive_messages(
    instance: &Arc<Instance>,
    from: &str,
    mut envelopes: Streaming<Envelope>,
) -> Result<(), Status> {
    let mut reassembly = Reassembly::new(MAX_APPEND_BYTES);
    while let Some(Envelope { postmark: header, kind }) = envelopes.message().await? {
        let payload = match kind {
            Some(Kind::Reload(_)) => {
                instance.reload.notify_one();
                None
            }
            Some(kind) => reassembly.read(kind)?,
            None => None,
        };
        if let Some((header, payload)) = header.zip(payload) {
            instance.with_node(|node| node.receive(from, PeerMessage { header, payload }));
        }
    }
    Ok(())
}

impl Instance {
    /// Serves the other instances' connections until this instance stops. Call it once.
    pub(crate) fn listen(self: &Arc<Self>, incoming: Incoming) {
        let connections =
            PreAuthLimit::all(incoming, || true).map(|next| next.map(MonitoredStream::new));
        let service =
            Service { instance: self.clone(), snapshots: SnapshotReceiver::new(self.clone()) };
        let server = tonic::transport::Server::builder()
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(u32::MAX)
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .add_service(
                GreeterServer::new(service.clone()).max_decoding_message_size(MAX_HANDSHAKE_BYTES),
            )
            .add_service(
                ReplicationServer::new(service).max_decoding_message_size(MAX_TRANSFER_BYTES),
            )
            .serve_with_incoming_shutdown(connections, self.tasks.stopping());
        self.tasks.spawn(async { _ = server.await });
    }
}

impl Service {
    /// Runs `work` on a task of its own, which goes on if the call is dropped, and ends with the
    /// instance.
    async fn run_detached(
        &self,
        work: impl Future<Output = Result<(), Status>> + Send + 'static,
    ) -> Result<Response<Empty>, Status> {
        let (answer, answered) = oneshot::channel();
        self.instance.tasks.spawn(async { _ = answer.send(work.await) });
        answered
            .await
            .unwrap_or(Err(Status::unavailable("it is stopping")))
            .map(|()| Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl Greeter for Service {
    type GreetStream = ResponseStream<Handshake>;

    async fn greet(
        &self,
        request: Request<Streaming<Handshake>>,
    ) -> Result<Response<ResponseStream<Handshake>>, Status> {
        let (instance, info) = (self.instance.clone(), connection_info(&request)?);
        let (outgoing, responses) = mpsc::channel(2);
        self.instance.tasks.spawn(async move {
            if let Err(status) =
                instance.connector.accept_handshake(&info, request.into_inner(), &outgoing).await
            {
                let _ = outgoing.send(Err(status)).await;
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(responses))))
    }
}

#[tonic::async_trait]
impl Replication for Service {
    type PassStream = ResponseStream<TunnelFrame>;
    type PulseStream = ResponseStream<Empty>;

    async fn send(&self, request: Request<Streaming<Envelope>>) -> Result<Response<Empty>, Status> {
        let (instance, from) = (self.instance.clone(), authenticated_peer(&request)?);
        self.run_detached(async move {
            let outcome = receive_messages(&instance, &from, request.into_inner()).await;
            instance.with_node(|node| node.note_disconnected(&from));
            outcome
        })
        .await
    }

    async fn fill(
        &self,
        request: Request<Streaming<SnapshotChunk>>,
    ) -> Result<Response<Empty>, Status> {
        authenticated_peer(&request)?;
        let read_counter = connection_info(&request)?.read_counter;
        self.run_detached(self.snapshots.clone().receive(request.into_inner(), read_counter)).await
    }

    async fn pass(
        &self,
        request: Request<Streaming<TunnelFrame>>,
    ) -> Result<Response<ResponseStream<TunnelFrame>>, Status> {
        authenticated_peer(&request)?;
        let sent = self.instance.tunnels.accept(request.into_inner()).await?;
        Ok(Response::new(Box::pin(ReceiverStream::new(sent).map(Ok))))
    }

    async fn pulse(
        &self,
        request: Request<Streaming<Empty>>,
    ) -> Result<Response<ResponseStream<Empty>>, Status> {
        authenticated_peer(&request)?;
        let (mut incoming, stopping) = (request.into_inner(), self.instance.tasks.stopping());
        let end = async move {
            tokio::select! {
                () = async { while let Ok(Some(_)) = incoming.message().await {} } => {}
                () = stopping => {}
            }
        };
        Ok(Response::new(Box::pin(pulses(end).map(Ok))))
    }
}
