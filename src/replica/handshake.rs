//! Opens a connection between two instances. Each side proves that it knows the password, or shows
//! a certificate in its own or its router's name, or does both.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use super::node_cell::NodeCell;
use super::traffic::{MonitoredStream, ReadCounter, Traffic, pulses};
use crate::cause;
use crate::config::{Config, check_instance_name, host_and_port};
use crate::proto::replica::greeter_client::GreeterClient;
use crate::proto::replica::replication_client::ReplicationClient;
use crate::proto::replica::{Handshake, Hello};
use crate::tasks::Tasks;
use crate::tls::Names;
use crate::transport::challenge::{Challenge, Role};
use crate::transport::dial;
use crate::transport::listen::HttpConnection;

/// The version of the protocol. Instances with different versions refuse each other.
const VERSION: u32 = 1;
/// How often HTTP/2 pings are sent. Their answers are the signs of life of an older instance, which
/// sends no pulses.
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
/// This is long because a ping can wait behind data, and `traffic.rs` normally finds a dead
/// connection first. It ends a connection that has died while others to the same instance are busy.
pub const PING_TIMEOUT: Duration = Duration::from_secs(120);
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// This is HTTP/2's maximum, so that the tunnels of clients that are held back cannot use it up.
pub const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
pub const FRAME_BYTES: u32 = 256 << 10;

/// An authenticated connection that this instance has dialled. Its pulses end when the last clone
/// is dropped.
#[derive(Clone)]
pub struct Connection {
    pub client: ReplicationClient<Channel>,
    _in_use: Arc<DropGuard>,
}

/// An accepted connection, as each call that arrives on it sees it.
#[derive(Clone)]
pub struct ConnectionInfo {
    pub http_connection: Arc<HttpConnection>,
    pub read_counter: Arc<ReadCounter>,
}

/// Why a connection to another instance, or a call on that connection, has failed.
#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("its address is not known")]
    UnknownAddress,
    #[error("{}", cause::of(.0))]
    InvalidAddress(tonic::transport::Error),
    /// Dialling or the handshake has failed.
    #[error("{0}")]
    Connect(io::Error),
    #[error("{}", cause::of(.0))]
    Call(Status),
    #[error("it has closed the connection")]
    Closed,
    #[error("it no longer leads")]
    NoLongerLeader,
}

async fn next(incoming: &mut Streaming<Handshake>) -> Result<Handshake, Status> {
    incoming.message().await?.ok_or(Status::unavailable("the greeting was broken off"))
}

/// Makes authenticated connections between this instance and its peers, in both directions.
pub struct Connector {
    /// This instance's name.
    pub name: String,
    pub config: watch::Receiver<Arc<Config>>,
    /// Says which instances are peers, and where they are.
    pub node: Arc<NodeCell>,
    pub traffic: Traffic,
    pub tasks: Tasks,
}

impl Connector {
    /// Whether an instance is configured or in the group. It is `None` while there is no node.
    pub fn is_peer(&self, name: &str) -> Option<bool> {
        self.node.read(|node| node.peers().any(|slot| slot.name == name))
    }

    fn hello(&self) -> Hello {
        let (router, nonce) =
            (self.config.borrow().name.to_string(), rand::random::<[u8; 32]>().to_vec().into());
        Hello { version: VERSION, router, instance: self.name.clone(), nonce }
    }

    /// Checks the other side's hello and the `names` in its certificate, and returns the password
    /// challenge that both sides must then meet.
    fn challenge(
        &self,
        role: Role,
        local: &Hello,
        remote: &Hello,
        names: Option<&Names>,
    ) -> Result<Challenge, Status> {
        let config = self.config.borrow().clone();
        let replica =
            config.replica.as_ref().ok_or(Status::unavailable("the router is not replicated"))?;
        let needs_certificate =
            replica.instances.values().any(|instance| instance.listener.tls.is_some());
        // The same authority may sign clients' certificates, so the name must be a known peer's.
        let is_known = self.is_peer(&remote.instance) == Some(true);
        let problem = if remote.version != VERSION {
            format!("one instance speaks version {VERSION} and the other {}", remote.version)
        } else if remote.router != local.router {
            format!(
                "one is an instance of the router {:?} and the other of {:?}",
                local.router, remote.router
            )
        } else if remote.instance == local.instance
            || check_instance_name(&remote.instance).is_err()
        {
            format!("the other also calls itself {}, or by no valid name", local.instance)
        } else if needs_certificate
            && !names.is_some_and(|names| {
                (is_known && names.include(&remote.instance)) || names.include(&remote.router)
            })
        {
            format!(
                "the certificate of the instance {} is neither in its name nor in its router's, or no such instance is known",
                remote.instance
            )
        } else {
            return Ok(Challenge::new(role, replica.password.as_ref(), local, remote));
        };
        Err(Status::permission_denied(problem))
    }

    /// Dials another instance, and authenticates both sides.
    pub async fn connect(&self, name: &str) -> Result<Connection, PeerError> {
        let slot =
            self.node.read(|node| node.peers().find(|slot| slot.name == name).cloned()).flatten();
        let slot = slot.ok_or(PeerError::UnknownAddress)?;
        let tls = self
            .config
            .borrow()
            .replica
            .as_ref()
            .and_then(|replica| replica.instances.values().next()?.listener.tls.clone());
        let (host, port, tls) = (&slot.host, slot.port as u16, tls.as_ref());
        let endpoint = &Endpoint::from_shared(format!("http://{}", host_and_port(host, port)))
            .map_err(PeerError::InvalidAddress)?
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        let handshake = |stream| async move {
            let dial::Secured { stream, names, .. } = dial::secure(stream, host, tls).await?;
            let stream = MonitoredStream::new(stream);
            let read_counter = stream.read_counter.clone();
            let channel = dial::channel(endpoint.clone(), stream)
                .await
                .map_err(|error| io::Error::other(cause::of(&error)))?;
            self.initiate_handshake(GreeterClient::new(channel.clone()), name, names.as_ref())
                .await
                .map_err(|status| io::Error::other(cause::of(&status)))?;
            self.traffic.attribute(&read_counter, name);
            Ok(ReplicationClient::new(channel))
        };
        let client = dial::first_working(host, port, handshake).await;
        Ok(self.start_pulses(client.map_err(PeerError::Connect)?))
    }

    fn start_pulses(&self, client: ReplicationClient<Channel>) -> Connection {
        let (unused, mut pulsing) = (CancellationToken::new(), client.clone());
        let outgoing = pulses(unused.clone().cancelled_owned());
        self.tasks.spawn(async move {
            if let Ok(mut incoming) = pulsing.pulse(outgoing).await {
                while let Ok(Some(_)) = incoming.get_mut().message().await {}
            }
        });
        Connection { client, _in_use: Arc::new(unused.drop_guard()) }
    }

    /// The dialler's side of the handshake. `name` is the instance that must answer.
    async fn initiate_handshake(
        &self,
        mut client: GreeterClient<Channel>,
        name: &str,
        names: Option<&Names>,
    ) -> Result<(), Status> {
        let ((outgoing, outgoing_stream), local) = (mpsc::channel(2), self.hello());
        let _ =
            outgoing.send(Handshake { hello: Some(local.clone()), ..Handshake::default() }).await;
        let mut incoming = client.greet(ReceiverStream::new(outgoing_stream)).await?.into_inner();
        let remote = next(&mut incoming).await?.hello.unwrap_or_default();
        let challenge = self.challenge(Role::Dialler, &local, &remote, names)?;
        if remote.instance != name {
            return Err(Status::permission_denied(format!(
                "the instance {} answers at its address",
                remote.instance
            )));
        }
        let _ = outgoing.send(Handshake { proof: challenge.proof(), hello: None }).await;
        challenge
            .verify(&next(&mut incoming).await?.proof)
            .then_some(())
            .ok_or(Status::permission_denied("the passwords differ"))
    }

    /// The listener's side of the handshake. On success the connection may make the other calls.
    pub async fn accept_handshake(
        &self,
        ConnectionInfo { http_connection, read_counter }: &ConnectionInfo,
        mut incoming: Streaming<Handshake>,
        outgoing: &mpsc::Sender<Result<Handshake, Status>>,
    ) -> Result<(), Status> {
        let (local, remote) = (self.hello(), next(&mut incoming).await?.hello.unwrap_or_default());
        let challenge =
            self.challenge(Role::Listener, &local, &remote, http_connection.peer.names.as_ref())?;
        let _ = outgoing.send(Ok(Handshake { hello: Some(local), ..Handshake::default() })).await;
        if !challenge.verify(&next(&mut incoming).await?.proof) {
            return Err(Status::permission_denied("the passwords differ"));
        }
        self.traffic
            .attribute(read_counter, http_connection.instance.get_or_init(|| remote.instance));
        http_connection.mark_authenticated();
        let _ = outgoing.send(Ok(Handshake { proof: challenge.proof(), hello: None })).await;
        Ok(())
    }
}
