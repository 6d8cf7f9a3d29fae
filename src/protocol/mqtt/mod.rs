//! MQTT 3.1, 3.1.1 and 5, over TCP and WebSocket.
//!
//! [`Connection`] is the state machine. Queues, sessions and retained values are the broker's. A
//! module uses only those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `server`, `websocket` | Make a connection for each socket |
//! | `connection` | The states of a connection, its timeouts, and how it closes |
//! | `stall` | Notices a client that has stopped reading |
//! | `handshake` | From CONNECT to CONNACK |
//! | `client` | Dispatches each later packet; SUBSCRIBE and UNSUBSCRIBE |
//! | `inbound` | PUBLISH from the client, and the router's acknowledgements |
//! | `outbound`, `sender` | PUBLISH to the client, and the client's acknowledgements |
//! | `filters`, `packet_ids` | The options that a delivery is sent with, and its packet identifier |
//! | `exchange` | The stored state of unfinished QoS 1 and 2 exchanges |
//! | `convert`, `delayed` | Between MQTT's messages and the broker's; the topics under `$delayed` |
//! | [`codec`] | Packets on the wire |

mod client;
pub mod codec;
mod connection;
mod convert;
mod delayed;
mod exchange;
mod filters;
mod handshake;
mod inbound;
mod outbound;
mod packet_ids;
mod sender;
mod server;
mod stall;
mod websocket;

pub use connection::Connection;
pub(crate) use filters::parse as parse_filter;
pub use handshake::ConnectionLimits;
pub(crate) use server::serve;
