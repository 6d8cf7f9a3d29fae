//! Listening sockets, for every protocol: binding, and admitting hosts.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::Sleep;
use tokio_stream::Stream;

use crate::config::{Listener, Location};

/// How long a listener rests when it cannot accept, as when the process is out of files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
#[error("the listener {name:?} ({location}) cannot listen on {address}: {cause}")]
pub struct BindError {
    name: String,
    location: Location,
    address: String,
    cause: io::Error,
}

/// The connections of the hosts that a listener admits. It never fails and never ends.
pub struct Socket {
    socket: TcpListener,
    address: SocketAddr,
    settings: Listener,
    pause: Option<Pin<Box<Sleep>>>,
    span: tracing::Span,
}

impl Socket {
    pub async fn bind(settings: &Listener) -> Result<Self, BindError> {
        let port = settings.port;
        let everywhere: [SocketAddr; 2] =
            [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let bound = match &settings.address {
            Some(host) => TcpListener::bind((host.as_str(), port)).await,
            None => TcpListener::bind(&everywhere[..]).await,
        };
        let (address, socket) = bound
            .and_then(|socket| Ok((socket.local_addr()?, socket)))
            .map_err(|cause| BindError {
                name: settings.name.clone(),
                location: settings.location.clone(),
                address: format!("{}:{port}", settings.address.as_deref().unwrap_or("*")),
                cause,
            })?;
        Ok(Self {
            socket,
            address,
            settings: settings.clone(),
            pause: None,
            span: tracing::Span::current(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<(TcpStream, SocketAddr)> {
        let listener = &self.settings.name;
        loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(context));
                self.pause = None;
            }
            match ready!(self.socket.poll_accept(context)) {
                Ok((stream, peer)) if self.settings.admits(peer.ip()) => {
                    let _ = stream.set_nodelay(true);
                    return Poll::Ready((stream, peer));
                }
                Ok((_, peer)) => {
                    tracing::warn!(parent: &self.span, ?listener, "refused {}: it is not in the host access list", peer.ip().to_canonical());
                }
                Err(error) => {
                    tracing::warn!(parent: &self.span, ?listener, "cannot accept a connection: {error}");
                    self.pause = Some(Box::pin(tokio::time::sleep(ACCEPT_PAUSE)));
                }
            }
        }
    }
}

impl Stream for Socket {
    type Item = io::Result<TcpStream>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_accept(context).map(|(stream, _)| Some(Ok(stream)))
    }
}
