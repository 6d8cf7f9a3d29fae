//! What a new connection goes through before its protocol gets it: a proxy's header, and then TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::accepted::{Accepted, LOGIN_TIME, Peer};
use super::acceptor::Handshake;
use super::proxy;
use crate::config::HostList;

/// An IPv4 address in its own form, even if it has come through an IPv6 socket.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Checks a listener's host access list, and logs a refusal.
pub fn is_admitted(peer: &Peer, hosts: &HostList) -> bool {
    let (listener, address) = (&peer.listener, peer.address.ip());
    let is_admitted = hosts.admits(Some(address));
    if !is_admitted {
        tracing::warn!(?listener, "refused {address}: it is not in the host access list");
    }
    is_admitted
}

/// A connection that has just been accepted.
pub struct Arrival {
    pub stream: TcpStream,
    pub peer: Peer,
    pub slot: Option<Arc<()>>,
    /// Set if the peer is a proxy. Its client has still to pass this list.
    pub hosts_behind_proxy: Option<HostList>,
    pub tls: Option<Handshake>,
}

impl Arrival {
    /// Whether [`Self::complete`] reads from the connection.
    pub fn may_wait(&self) -> bool {
        self.hosts_behind_proxy.is_some() || self.tls.is_some()
    }

    /// `None` if the connection has been refused, which is then logged.
    pub async fn complete(self) -> Option<Accepted> {
        let Self { mut stream, mut peer, slot, hosts_behind_proxy, tls } = self;
        if let Some(hosts) = hosts_behind_proxy {
            peer =
                behind_proxy(&mut stream, peer).await.filter(|peer| is_admitted(peer, &hosts))?;
        }
        let Some(tls) = tls else {
            return Some(Accepted { stream: Either::Left(stream), peer, slot });
        };
        match tls.run(stream).await {
            Ok((stream, names)) => Some(Accepted { stream, peer: Peer { names, ..peer }, slot }),
            Err(error) => {
                let Peer { listener, address, .. } = peer;
                tracing::info!(?listener, %address, "no TLS handshake: {error}");
                None
            }
        }
    }
}

/// The client that a proxy's header names.
async fn behind_proxy(stream: &mut TcpStream, proxy: Peer) -> Option<Peer> {
    let read = timeout(LOGIN_TIME, proxy::read_client_address(stream)).await;
    let error = match read.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(None) => return Some(proxy),
        Ok(Some(client)) => {
            return Some(Peer { address: canonical(client), is_local: false, ..proxy });
        }
        Err(error) => error,
    };
    // A health check may only connect and leave.
    if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
        let Peer { listener, address, .. } = proxy;
        tracing::warn!(?listener, %address, "a listed proxy has sent no PROXY header: {error}");
    }
    None
}
