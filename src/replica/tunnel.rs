//! Forwards a client's connection to the leader, with the client's address and the names in its
//! certificate. TLS ends at the instance that accepted the connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::either::Either;
use tonic::{Status, Streaming};

use super::handshake::{Connection, Connector, PeerError};
use super::node::Role;
use crate::proto::replica::{ClientInfo, TunnelFrame};
use crate::tls::Names;
use crate::transport::listen::{Accepted, Peer};

const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// How long a tunnel stays open after its leader is deposed, so that the leader's last bytes reach
/// the client.
const DEPOSED_GRACE: Duration = Duration::from_millis(100);

/// A client's connection that another instance has forwarded to this one.
pub struct ForwardedConnection {
    /// The protocol and the name of the listener that accepted the connection.
    pub(crate) listener: String,
    pub(crate) accepted: Accepted,
    /// The router answers whether it serves the connection, or why not.
    pub(crate) answer: oneshot::Sender<Result<(), String>>,
}

/// Both ends of the tunnels: those that this instance opens to its leader, and those that it
/// accepts.
pub struct Tunnels {
    connector: Arc<Connector>,
    /// The connection that all outgoing tunnels share, with the name of the leader that it goes to.
    to_leader: tokio::sync::Mutex<Option<(String, Connection)>>,
    /// Hands each accepted tunnel to the router.
    accepted: mpsc::Sender<ForwardedConnection>,
}

/// A tunnel that the leader has accepted.
struct OpenTunnel {
    /// Keeps the connection's pulses going.
    _connection: Connection,
    requests: mpsc::Sender<TunnelFrame>,
    responses: Streaming<TunnelFrame>,
}

fn client_info(listener: &str, Accepted { peer, slot, .. }: &Accepted) -> ClientInfo {
    let Names { common_name, dns } = peer.names.clone().unwrap_or_default();
    ClientInfo {
        listener: listener.into(),
        is_local: peer.is_local,
        address: peer.address.to_string(),
        has_certificate: peer.names.is_some(),
        common_name,
        dns_names: dns,
        crowded: slot.is_none(),
    }
}

/// Copies bytes into the tunnel, until `reader` ends or the tunnel closes.
async fn send_all(mut reader: impl AsyncRead + Unpin, frames: mpsc::Sender<TunnelFrame>) {
    let mut bytes = MIN_READ_BYTES;
    loop {
        let mut buffer = BytesMut::with_capacity(bytes);
        let read = tokio::select! {
            read = reader.read_buf(&mut buffer) => read,
            () = frames.closed() => return,
        };
        let Ok(read @ 1..) = read else { return };
        bytes = (2 * read).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        if frames.send(TunnelFrame { caller: None, data: buffer.freeze() }).await.is_err() {
            return;
        }
    }
}

/// Copies bytes out of the tunnel until it closes, and then shuts `writer` down.
async fn receive_all(mut frames: Streaming<TunnelFrame>, mut writer: impl AsyncWrite + Unpin) {
    while let Ok(Some(frame)) = frames.message().await
        && writer.write_all(&frame.data).await.is_ok()
        && writer.flush().await.is_ok()
    {}
    let _ = writer.shutdown().await;
}

/// Runs both futures until `main` ends, even if `other` ends first.
async fn run_alongside(main: impl Future<Output = ()>, other: impl Future<Output = ()>) {
    let for_ever = async {
        other.await;
        std::future::pending().await
    };
    tokio::select! {
        () = main => {}
        () = for_ever => {}
    }
}

impl Tunnels {
    pub fn new(connector: Arc<Connector>, accepted: mpsc::Sender<ForwardedConnection>) -> Self {
        Self { connector, to_leader: Default::default(), accepted }
    }

    /// Carries a client's connection until it ends, or until `role` shows that `leader` no longer
    /// leads. If the leader does not accept the connection, it is returned untouched.
    pub async fn forward(
        &self,
        mut role: watch::Receiver<Role>,
        leader: &str,
        listener: &str,
        accepted: Accepted,
    ) -> Result<(), (Accepted, PeerError)> {
        let mut deposed = std::pin::pin!(async {
            _ = role.wait_for(|role| *role != Role::Following(leader.into())).await
        });
        let opened = tokio::select! {
            opened = self.open_tunnel(leader, client_info(listener, &accepted)) => opened,
            () = &mut deposed => Err(PeerError::NoLongerLeader),
        };
        let OpenTunnel { _connection, requests, responses } = match opened {
            Ok(opened) => opened,
            Err(error) => return Err((accepted, error)),
        };
        let (reader, writer) = tokio::io::split(accepted.stream);
        tokio::select! {
            () = run_alongside(receive_all(responses, writer), send_all(reader, requests)) => {}
            () = async { deposed.await; tokio::time::sleep(DEPOSED_GRACE).await } => {}
        }
        Ok(())
    }

    async fn open_tunnel(&self, leader: &str, client: ClientInfo) -> Result<OpenTunnel, PeerError> {
        let mut to_leader = self.to_leader.lock().await;
        let mut connection = match to_leader.as_ref().filter(|(name, _)| name == leader) {
            Some((_, connection)) => connection.clone(),
            None => {
                to_leader.insert((leader.into(), self.connector.connect(leader).await?)).1.clone()
            }
        };
        drop(to_leader);
        let (requests, sent) = mpsc::channel(1);
        let first =
            tokio_stream::once(TunnelFrame { caller: Some(client), ..TunnelFrame::default() });
        match connection.client.pass(first.chain(ReceiverStream::new(sent))).await {
            Ok(responses) => Ok(OpenTunnel {
                _connection: connection,
                requests,
                responses: responses.into_inner(),
            }),
            Err(status) => {
                // That code means that the leader refused this client, on a working connection.
                if status.code() != tonic::Code::FailedPrecondition {
                    *self.to_leader.lock().await = None;
                }
                Err(PeerError::Call(status))
            }
        }
    }

    /// The leader's end: hands a tunnel to the router as a connection. Returns the frames for the
    /// client.
    pub async fn accept(
        &self,
        mut requests: Streaming<TunnelFrame>,
    ) -> Result<mpsc::Receiver<TunnelFrame>, Status> {
        let client = requests
            .message()
            .await?
            .and_then(|first| first.caller)
            .ok_or(Status::invalid_argument("no caller"))?;
        let peer = Peer {
            address: client.address.parse().map_err(|_| Status::invalid_argument("no address"))?,
            names: client
                .has_certificate
                .then_some(Names { common_name: client.common_name, dns: client.dns_names }),
            listener: client.listener.split_once(' ').unwrap_or_default().1.into(),
            is_local: client.is_local,
        };
        let ((tunnel_end, router_end), (answer, answered)) =
            (tokio::io::duplex(MAX_READ_BYTES), oneshot::channel());
        let accepted = Accepted {
            stream: Either::Right(Box::new(router_end)),
            peer,
            slot: (!client.crowded).then(Arc::default),
        };
        let _ = self
            .accepted
            .send(ForwardedConnection { listener: client.listener, accepted, answer })
            .await;
        answered
            .await
            .unwrap_or(Err("it is stopping".into()))
            .map_err(Status::failed_precondition)?;
        let ((reader, writer), (responses, sent)) =
            (tokio::io::split(tunnel_end), mpsc::channel(1));
        self.connector
            .tasks
            .spawn(run_alongside(send_all(reader, responses), receive_all(requests, writer)));
        Ok(sent)
    }
}
