//! A connection that a listener has accepted, as its protocol receives it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::either::Either;

use crate::access::Identity;
use crate::config::Protocol;
use crate::tls::Names;

/// How long a peer has for the TLS handshake, and again for its login.
pub const LOGIN_TIME: Duration = Duration::from_secs(10);

/// Any stream of bytes in both directions.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A plain TCP connection, or a boxed stream such as TLS.
pub type Stream = Either<TcpStream, Box<dyn Io>>;

/// What is known of the other end before it has said anything.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// The names in the peer's certificate, which has been verified.
    pub names: Option<Names>,
    /// The name of the listener.
    pub listener: Arc<str>,
    /// Whether only this machine can reach the listener.
    pub is_local: bool,
}

impl Peer {
    /// The peer's identity, as far as it is known before a login. `protocol` is `None` for the
    /// admin API.
    pub fn identity(&self, protocol: Option<Protocol>) -> Identity {
        Identity {
            listener: protocol.map(|protocol| (protocol, self.listener.clone())),
            address: Some(self.address.ip()),
            common_name: self
                .names
                .as_ref()
                .and_then(|names| names.common_name.as_deref())
                .map(Into::into),
            ..Identity::default()
        }
    }
}

/// A connection from a host that the listener admits, after any TLS handshake.
pub struct Accepted {
    pub stream: Stream,
    pub peer: Peer,
    /// Counts towards the listener's `max-connections` while it is held. It is `None` if the
    /// protocol must refuse the connection, because that limit is reached or descriptors are short.
    pub slot: Option<Arc<()>>,
}

/// The connections that a listener has admitted.
pub type Incoming = mpsc::Receiver<Accepted>;
