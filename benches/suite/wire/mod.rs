//! As much of each protocol as the load generator needs, written to cost it about the same for all.
//!
//! `client` has the types that describe a client. `amqp`, `grpc`, `mqtt`, `nats` and `smqp` encode and parse
//! one protocol each. `connection` reads and writes with them, `handshake` opens a connection, and
//! `encoding` picks the right one for messages and acknowledgements.

mod amqp;
mod client;
mod connection;
mod encoding;
mod grpc;
mod handshake;
pub mod mqtt;
pub mod nats;
mod smqp;

pub use client::{ClientSpec, Event, NatsMode, Protocol, Role};
pub use connection::Connection;
pub use encoding::Envelope;
