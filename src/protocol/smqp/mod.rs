//! SMQP version 750, the protocol of SwiftMQ's JMS clients, with their JNDI and XA.
//!
//! A client sends requests, and waits for the replies to most of them. The router sends only
//! deliveries and keep-alives unasked, so it can report a consumer's end only by closing the
//! connection.
//!
//! | File | Job |
//! |---|---|
//! | `server`, `connection` | A connection's states and timeouts |
//! | `handshake` | The version and the login |
//! | `client`, `identity` | An open connection: whom each request is for; its client id |
//! | `calls` | What each of a session's requests does |
//! | `xa`, `commit` | The requests about XA branches; local transactions |
//! | `reconnect` | Transactions that have begun on an earlier connection |
//! | `worker` | The sessions that work for a connection consumer |
//! | `session` | One session's state, and the order of its requests |
//! | `produce`, `jndi` | Sends outside a transaction; lookups and bindings, which are such sends |
//! | `subscribe`, `consumer`, `window`, `browser` | Opening a consumer, and delivering to it |
//! | `context` | What all of a connection's sessions share |
//! | `message/`, `address` | Translating messages and destinations |
//! | [`codec`] | The encoding |

mod address;
mod browser;
mod calls;
mod client;
pub mod codec;
mod commit;
mod connection;
mod consumer;
mod context;
mod handshake;
mod identity;
mod jndi;
mod message;
mod produce;
mod reconnect;
mod server;
mod session;
mod subscribe;
#[cfg(test)]
mod tests;
mod window;
mod worker;
mod xa;

pub use connection::Connection;
pub use handshake::ConnectionSettings;
#[cfg(test)]
pub use message::DELAY_PROPERTY;
pub use server::serve;
