//! A routing listener: the gRPC service that other routers dial.

use std::pin::Pin;
use std::sync::Arc;

use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::connection::{
    ChunkReader, ChunkWriter, Connection, HTTP2_FRAME_BYTES, HTTP2_WINDOW_BYTES,
    MAX_ENCODED_CHUNK_BYTES, SILENCE_LIMIT,
};
use super::open_link::OpenLink;
use crate::config::Secret;
use crate::contention::CountedMutex;
use crate::network::Network;
use crate::proto::link::Chunk;
use crate::proto::link::routing_server::{Routing, RoutingServer};
use crate::tasks::Tasks;
use crate::transport::challenge::Role;
use crate::transport::listen::{HttpConnection, Incoming, PreAuthLimit};
use crate::transport::silence::{Activity, Watched};

/// Makes a link of each call to one listener.
pub struct RoutingService {
    pub network: Arc<CountedMutex<Network>>,
    pub tasks: Tasks,
    pub password: Option<Secret>,
    pub uses_compression: bool,
}

impl RoutingService {
    /// Starts a task that serves the listener's connections until the router stops.
    pub fn serve(self, incoming: Incoming) {
        let tasks = self.tasks.clone();
        let service = RoutingServer::new(self);
        let connections = PreAuthLimit::all(incoming, || true)
            .map(|accepted| accepted.map(|stream| Watched::new(stream, SILENCE_LIMIT)));
        let server = tonic::transport::Server::builder()
            .initial_stream_window_size(HTTP2_WINDOW_BYTES)
            .initial_connection_window_size(HTTP2_WINDOW_BYTES)
            .max_frame_size(HTTP2_FRAME_BYTES)
            .max_concurrent_streams(4)
            .add_service(service.max_decoding_message_size(MAX_ENCODED_CHUNK_BYTES))
            .serve_with_incoming_shutdown(connections, tasks.stopping());
        tasks.spawn_graceful(async { _ = server.await });
    }
}

#[tonic::async_trait]
impl Routing for RoutingService {
    type LinkStream = Pin<Box<dyn Stream<Item = Result<Chunk, Status>> + Send>>;

    async fn link(
        &self,
        request: Request<Streaming<Chunk>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        let (http_connection, activity) = request
            .extensions()
            .get::<(Arc<HttpConnection>, Arc<Activity>)>()
            .cloned()
            .ok_or(Status::internal("the peer is unknown"))?;
        let (address, names) =
            (http_connection.peer.address.to_string(), http_connection.peer.names.clone());
        let (writer, chunks) = ChunkWriter::channel(self.uses_compression);
        let mut connection = Connection {
            reader: ChunkReader::new(request.into_inner()),
            writer,
            activity,
            address,
            names,
        };
        let (network, password) = (self.network.clone(), self.password.clone());
        self.tasks.spawn(async move {
            match OpenLink::open(&network, &mut connection, Role::Listener, password.as_ref()).await
            {
                Ok(link) => {
                    http_connection.mark_authenticated();
                    link.carry(connection).await;
                }
                Err(error) => {
                    tracing::warn!(address = %connection.address, "link refused: {error}")
                }
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(chunks).map(Ok))))
    }
}
