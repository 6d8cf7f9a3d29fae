//! Listening sockets, for every protocol. A [`Socket`] accepts connections, and hands each to its
//! protocol as an [`Accepted`].
//!
//! | File | Job |
//! |---|---|
//! | `socket` | The accept loop, which checks the host access list and then uses the next five |
//! | `bind` | Binds every address of a listener |
//! | `descriptors` | Refuses connections when file descriptors are short |
//! | `occupancy` | Enforces `max-connections`, and counts refusals |
//! | `arrival` | Reads a proxy's header, and does the TLS handshake |
//! | `proxy`, `acceptor` | The PROXY protocol; TLS, with certificates that can be replaced |
//! | `revocable` | Cuts a connection whose certificate has been revoked |
//! | `accepted` | The types that a protocol receives |
//! | `pre_auth`, `http_connection` | For HTTP and gRPC only: limits before a login, and the state that requests share |

mod accepted;
mod acceptor;
mod arrival;
mod bind;
mod descriptors;
mod http_connection;
mod occupancy;
mod pre_auth;
mod proxy;
mod revocable;
mod socket;

pub use accepted::{Accepted, Incoming, Io, LOGIN_TIME, Peer, Stream};
pub use acceptor::Alpn;
pub use descriptors::{Audience, Descriptors, StoreReserve};
pub use http_connection::HttpConnection;
pub use occupancy::Occupancy;
pub use pre_auth::PreAuthLimit;
pub use socket::{BindError, Socket};
