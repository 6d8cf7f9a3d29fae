//! Serves a gRPC listener: configures tonic, logs each call in, and passes it to its module.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};
use tower::util::MapResponseLayer;
use tracing::Instrument;

use super::heartbeat::{self, WithHeartbeats};
use super::{body, codec, convert, publish, subscribe};
use crate::access::Identity;
use crate::broker::client::ClientApi;
use crate::config::Protocol;
use crate::proto::v1;
use crate::tasks::Tasks;
use crate::transport::listen::{HttpConnection, Incoming, PreAuthLimit};
use crate::transport::silence::{Activity, Watched};
use generated::broker_server::{self, BrokerServer};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/server/martlet.v1.rs"));
}

/// A ping only gives an idle client something to send. It may wait behind data for any time, so it
/// is silence that ends a connection.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
const SILENCE_LIMIT: Duration = Duration::from_secs(40);
/// How much larger than the largest message a request may be.
const REQUEST_SLACK_BYTES: usize = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const MAX_STREAMS: u32 = 128;

pub fn serve(incoming: Incoming, broker: &Arc<ClientApi>, tasks: &Tasks) {
    let service = BrokerServer::new(Service { broker: broker.clone(), tasks: tasks.clone() })
        .max_decoding_message_size(broker.config().topics.max_message_bytes + REQUEST_SLACK_BYTES);
    let (stopping, broker) = (tasks.stopping(), broker.clone());
    let connections = PreAuthLimit::all(incoming, move || broker.config().auth.enabled);
    tasks.spawn_graceful(async move {
        if let Err(error) = run(connections, service, stopping).await {
            tracing::error!("a gRPC listener has stopped: {error}");
        }
    });
}

async fn run(
    connections: impl Stream<Item = io::Result<PreAuthLimit>>,
    service: BrokerServer<Service>,
    stopping: impl Future<Output = ()>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<BrokerServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = tonic::transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        // Streams that flow control holds back can never use up the connection's window, so the
        // acknowledgements that would release them always get through.
        .initial_connection_window_size(STREAM_WINDOW_BYTES * (MAX_STREAMS + 1))
        .max_concurrent_streams(MAX_STREAMS)
        .max_frame_size(128 << 10)
        // Room for the largest token.
        .http2_max_header_list_size(48 << 10)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .layer(MapResponseLayer::new(body::BodyOverride::apply))
        .add_service(service)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let connections =
        connections.map(|accepted| accepted.map(|stream| Watched::new(stream, SILENCE_LIMIT)));
    Ok(server.serve_with_incoming_shutdown(connections, stopping).await?)
}

struct Service {
    broker: Arc<ClientApi>,
    tasks: Tasks,
}

impl Service {
    /// Logs a call in by its metadata. The identity has no client id yet, since that comes in the
    /// request.
    async fn log_in<T>(&self, request: Request<T>) -> Result<(Identity, T), Status> {
        let (metadata, extensions, body) = request.into_parts();
        let (http_connection, _) = extensions
            .get::<(Arc<HttpConnection>, Arc<Activity>)>()
            .ok_or(Status::internal("the peer is unknown"))?;
        let (user, password) = HttpConnection::credentials(
            metadata.get("authorization").map(|value| value.as_bytes()),
        );
        let claim = Identity { user, ..http_connection.peer.identity(Some(Protocol::Grpc)) };
        let identity = self
            .broker
            .log_in(claim, password.as_deref())
            .instrument(self.tasks.span().clone())
            .await?;
        let mut user_slots = http_connection.user_slots.lock();
        if !user_slots.contains_key(&identity.user) {
            user_slots.extend(
                self.broker.take_slot(&identity)?.map(|seat| (identity.user.clone(), seat)),
            );
        }
        http_connection.mark_authenticated();
        Ok((identity, body))
    }
}

#[tonic::async_trait]
impl broker_server::Broker for Service {
    type PublishStream = WithHeartbeats<publish::PublishResponses>;
    /// This stream is never read: a [`body::BodyOverride`] takes its place.
    type SubscribeStream = tokio_stream::Empty<Result<v1::SubscribeResponse, Status>>;

    async fn publish(
        &self,
        request: Request<Streaming<codec::PublishRequest>>,
    ) -> Result<Response<Self::PublishStream>, Status> {
        let wants_heartbeats = heartbeat::are_wanted(request.metadata());
        let (identity, requests) = self.log_in(request).await?;
        let acks = publish::open(&self.broker, &self.tasks, identity, requests).await?;
        Ok(Response::new(WithHeartbeats::new(acks, wants_heartbeats)))
    }

    async fn subscribe(
        &self,
        request: Request<Streaming<v1::SubscribeRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (identity, requests) = self.log_in(request).await?;
        let mut response = Response::new(tokio_stream::empty());
        response
            .extensions_mut()
            .insert(subscribe::open(&self.broker, &self.tasks, identity, requests).await?);
        Ok(response)
    }

    async fn unsubscribe(
        &self,
        request: Request<v1::UnsubscribeRequest>,
    ) -> Result<Response<v1::UnsubscribeResponse>, Status> {
        let (identity, request) = self.log_in(request).await?;
        let name = convert::durable_name(&request.client_id, &request.durable_name)?;
        let identity = Identity { client: name.client().clone(), ..identity };
        let lookup = subscribe::find_durable(&self.broker, &identity, &name).await?;
        let ticket = self.tasks.span().in_scope(|| self.broker.unsubscribe(&identity, &name))?;
        drop(lookup);
        self.broker.commits().committed(ticket).await?;
        Ok(Response::new(v1::UnsubscribeResponse {}))
    }
}
