//! A listener's sockets, and the task that accepts connections on them.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};

use super::accepted::{Incoming, Peer};
use super::acceptor::{Acceptor, Alpn};
use super::arrival::{Arrival, canonical, is_admitted};
use super::bind;
use super::descriptors::{self, Audience, Room};
use super::occupancy::Occupancy;
use crate::config::{Config, Listener, Location};
use crate::tasks::Tasks;

/// How long a listener rests when it cannot accept, as when the process is out of files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
/// How many accepted connections may wait for their protocol to take them.
const MAX_UNSERVED: usize = 64;

/// Why a listener could not start.
#[derive(Debug, thiserror::Error)]
#[error("the listener {name:?} ({location}) cannot listen on {address}: {cause}")]
pub struct BindError {
    name: String,
    location: Location,
    address: String,
    cause: io::Error,
}

/// A listener that is bound.
pub struct Socket {
    /// One socket for each address that the listener's `bindaddress` resolves to.
    sockets: Vec<TcpListener>,
    /// The address of the first socket.
    address: SocketAddr,
    settings: Listener,
    audience: Audience,
    occupancy: Arc<Occupancy>,
}

impl Socket {
    /// Binds a listener. If its `bindaddress` is a name that does not resolve yet, it waits.
    pub async fn bind(settings: &Listener) -> Result<Self, BindError> {
        let port = settings.port;
        let (address, sockets) = bind::listen(settings.address.as_deref(), port)
            .await
            .and_then(|sockets| Ok((sockets[0].local_addr()?, sockets)))
            .map_err(|cause| BindError {
                name: settings.name.clone(),
                location: settings.location.clone(),
                address: format!("{}:{port}", settings.address.as_deref().unwrap_or("*")),
                cause,
            })?;
        let (audience, occupancy) = (Audience::Peers, Arc::default());
        Ok(Self { sockets, address, settings: settings.clone(), audience, occupancy })
    }

    /// Sets whom the listener is for. The default is [`Audience::Peers`], who are the last to be
    /// refused when descriptors are short.
    pub fn for_audience(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }

    /// Lets the system hold only so many bytes of a connection that it has not sent yet. A write
    /// then succeeds soon after a slow peer has read something, and not megabytes later.
    pub fn limit_unsent_bytes(&self, bytes: u32) {
        // A connection inherits this from the socket that accepts it.
        for socket in &self.sockets {
            let _ = socket2::SockRef::from(socket).set_tcp_notsent_lowat(bytes);
        }
    }

    pub fn occupancy(&self) -> Arc<Occupancy> {
        self.occupancy.clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts the task that accepts connections. `current` finds this listener in the
    /// configuration, so that each connection gets the latest settings.
    pub fn accept(
        self,
        mut config: watch::Receiver<Arc<Config>>,
        current: impl Fn(&Config) -> Option<&Listener> + Send + 'static,
        alpn: Alpn,
        tasks: &Tasks,
    ) -> Incoming {
        let (served, incoming) = mpsc::channel(MAX_UNSERVED);
        let (mut acceptor, handshake_tasks) = (Acceptor::new(alpn), tasks.clone());
        self.settings.tls.iter().for_each(|files| acceptor.refresh(files));
        let listener: Arc<str> = self.settings.name.as_str().into();
        tasks.spawn(async move {
            loop {
                let arrived = tokio::select! {
                    arrived = self.next() => Some(arrived),
                    Ok(()) = config.changed() => None,
                };
                let config = config.borrow().clone();
                let settings = current(&config).unwrap_or(&self.settings);
                let Some((stream, address)) = arrived else {
                    // A reload may have brought a revocation.
                    settings.tls.iter().for_each(|files| acceptor.refresh(files));
                    continue;
                };
                let is_local = self.settings.is_loopback();
                let peer = Peer { address, names: None, listener: listener.clone(), is_local };
                let is_proxy = settings.proxies.lists(address.ip());
                if !is_proxy && !is_admitted(&peer, &settings.hosts) {
                    continue;
                }
                let room = descriptors::room_for(self.audience, &stream);
                let slot = self.occupancy.admit(&listener, room, settings.max_connections);
                if room == Room::None {
                    continue;
                }
                let hosts_behind_proxy = is_proxy.then(|| settings.hosts.clone());
                let tls = settings.tls.as_ref().map(|files| acceptor.handshake(files));
                let arrival = Arrival { stream, peer, slot, hosts_behind_proxy, tls };
                let (may_wait, served) = (arrival.may_wait(), served.clone());
                let hand_over = async move {
                    if let Some(accepted) = arrival.complete().await {
                        let _ = served.send(accepted).await;
                    }
                };
                if may_wait { handshake_tasks.spawn(hand_over) } else { hand_over.await }
            }
        });
        incoming
    }

    async fn next(&self) -> (TcpStream, SocketAddr) {
        loop {
            // Start at a random socket, so that a flood on one address does not starve the others.
            let (early, late) = self.sockets.split_at(rand::random_range(0..self.sockets.len()));
            let accepted = poll_fn(|context| {
                let mut polls = late.iter().chain(early).map(|socket| socket.poll_accept(context));
                polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
            });
            match accepted.await {
                Ok((stream, peer)) => {
                    let _ = stream.set_nodelay(true);
                    return (stream, canonical(peer));
                }
                Err(error) => {
                    tracing::warn!(listener = ?self.settings.name, "cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
