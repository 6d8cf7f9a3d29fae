//! Finding a server that answers, the first time and after a loss.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::lookup_host;
use tokio::time::{Instant, sleep, timeout};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::cause;
use crate::error::Error;
use crate::login::{Login, Tls};
use crate::proto::v1::broker_client::BrokerClient;
use crate::socket::Socket;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// If this much arrives within [`OPEN_TIMEOUT`], the line is only slow, and the wait starts again.
const PROGRESS_BYTES: u64 = 2 << 10;
/// Pings only give an idle router something to send. The [`Socket`] decides when the
/// connection is dead, so [`PING_TIMEOUT`] is too long ever to pass.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const WINDOW_BYTES: u32 = 4 << 20;

/// The generated gRPC client, on one connection and with the login.
pub type Stub = BrokerClient<InterceptedService<Channel, Login>>;

/// The status for a stream that ends early, or whose first answer is not the one that the API promises.
pub fn broken_stream() -> Status {
    Status::unavailable("the router ended the stream")
}

fn unavailable(error: impl std::error::Error + 'static) -> Status {
    Status::unavailable(cause::of(&error))
}

fn endpoint(connector: &Connector, server: &str) -> Result<Endpoint, Status> {
    let scheme = if connector.tls.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{server}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some());
    let endpoint = endpoint
        .ok_or_else(|| Status::invalid_argument(format!("{server:?} is not HOST:PORT")))?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(128 << 10);
    match &connector.tls {
        Some(tls) => endpoint
            .tls_config(tls.0.clone())
            .map_err(|error| Status::invalid_argument(format!("TLS: {}", cause::of(&error)))),
        None => Ok(endpoint),
    }
}

/// Returns the cause of a failure that a retry may cure, or else the error to give up with.
fn transient_cause(status: &Status) -> Result<String, Error> {
    Error::permanent(status).map_or_else(|| Ok(cause::of(status)), Err)
}

/// Where and how to connect. Each publisher and subscriber keeps a copy, to reconnect with.
#[derive(Clone, Debug)]
pub struct Connector {
    servers: Vec<String>,
    pub reconnect_for: Duration,
    pub login: Login,
    pub tls: Option<Tls>,
}

impl Connector {
    pub fn new(servers: Vec<String>) -> Self {
        Self { servers, reconnect_for: Duration::from_secs(30), login: Login::default(), tls: None }
    }

    /// Runs `open` on a connection to one address.
    async fn open_at<T, F: Future<Output = Result<T, Status>>>(
        &self,
        endpoint: &Endpoint,
        address: SocketAddr,
        open: &mut impl FnMut(Stub) -> F,
    ) -> Result<T, Status> {
        let socket = Socket::connect(address).await.map_err(unavailable)?;
        let received_bytes = socket.received_bytes.clone();
        let mut socket = Some(TokioIo::new(socket));
        let connect_once = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::ConnectionReset)))
        });
        let mut opening = pin!(async {
            let channel =
                endpoint.connect_with_connector(connect_once).await.map_err(unavailable)?;
            let stub = BrokerClient::with_interceptor(channel, self.login.clone());
            open(stub.max_decoding_message_size(usize::MAX)).await
        });
        loop {
            if let Ok(opened) = timeout(OPEN_TIMEOUT, &mut opening).await {
                return opened;
            } else if received_bytes.swap(0, Ordering::Relaxed) < PROGRESS_BYTES {
                return Err(Status::unavailable("no answer within 10 seconds"));
            }
        }
    }

    /// Tries each address of one server. Another program may answer at one of them, so only a
    /// router's own refusal ends the search.
    async fn open_at_any<T, F: Future<Output = Result<T, Status>>>(
        &self,
        endpoint: &Endpoint,
        addresses: Vec<SocketAddr>,
        open: &mut impl FnMut(Stub) -> F,
    ) -> Result<T, Status> {
        let mut failure: Option<Status> = None;
        for address in addresses {
            match self.open_at(endpoint, address, open).await {
                Ok(opened) => return Ok(opened),
                Err(status) if status.code() == Code::Unimplemented => {
                    _ = failure.get_or_insert(status)
                }
                Err(status) if Error::permanent(&status).is_some() => return Err(status),
                Err(status) => failure = Some(status),
            }
        }
        Err(failure.unwrap_or_else(|| Status::unavailable("the name has no address")))
    }

    async fn open_server<T, F: Future<Output = Result<T, Status>>>(
        &self,
        server: &str,
        open: &mut impl FnMut(Stub) -> F,
    ) -> Result<T, Status> {
        let endpoint = endpoint(self, server)?;
        let addresses = timeout(OPEN_TIMEOUT, lookup_host(server))
            .await
            .map_err(|_| Status::unavailable("the name was not resolved within 10 seconds"))?;
        self.open_at_any(&endpoint, addresses.map_err(unavailable)?.collect(), open).await
    }

    /// Runs `open` on each server in turn until it succeeds. Without `lost_at` it makes one round.
    /// With `lost_at` it goes on until `reconnect_for` has passed since then.
    pub async fn connect<T, F>(
        &self,
        lost_at: Option<Instant>,
        mut open: impl FnMut(Stub) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut last_cause = "no server was given".to_owned();
        loop {
            for server in &self.servers {
                match self.open_server(server, &mut open).await {
                    Ok(opened) => return Ok(opened),
                    Err(status) => last_cause = transient_cause(&status)?,
                }
            }
            if lost_at.is_none_or(|lost_at| lost_at.elapsed() >= self.reconnect_for) {
                return Err(Error::Unreachable {
                    servers: self.servers.join(", "),
                    cause: last_cause,
                });
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Logs the loss of a connection and returns its time, or the error if reconnecting would not help.
pub fn report_loss(status: &Status) -> Result<Instant, Error> {
    let cause = transient_cause(status)?;
    tracing::warn!(target: "martlet::client::connect", "connection lost, reconnecting: {cause}");
    Ok(Instant::now())
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;

    use super::*;
    use crate::proto::v1::UnsubscribeRequest;

    /// A gRPC server that answers every call with one code.
    async fn answering(code: Code) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let service = tower::service_fn(move |_| async move {
            Ok::<_, io::Error>(Status::new(code, "").into_http::<tonic::body::Body>())
        });
        tokio::spawn(Server::builder().serve_with_incoming(service, TcpIncoming::from(listener)));
        address
    }

    #[tokio::test]
    async fn addresses_that_refuse_or_belong_to_another_program_do_not_hide_a_router() {
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let addresses = vec![
            closed.local_addr().unwrap(),
            answering(Code::Unimplemented).await,
            answering(Code::NotFound).await,
            answering(Code::PermissionDenied).await,
        ];
        let connector = Connector::new(vec!["localhost:1".into()]);
        let mut open =
            |mut stub: Stub| async move { stub.unsubscribe(UnsubscribeRequest::default()).await };
        let endpoint = endpoint(&connector, "localhost:1").unwrap();
        let answer = connector.open_at_any(&endpoint, addresses, &mut open).await;
        assert_eq!(answer.unwrap_err().code(), Code::NotFound);
    }
}
