//! AMQP 1.0 with the JMS mapping.
//!
//! [`Connection`] is the state machine. A connection has sessions, and a session has links. Queues,
//! subscriptions and transactions are the broker's. A module uses only those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | Makes a connection for each socket |
//! | `connection` | The states of a connection, its timeouts, and how it closes |
//! | `client` | An open connection: passes each frame to its session |
//! | `handshake` | Protocol headers, SASL and the login |
//! | `attach`, `transfer`, `disposition` | What a session does with each of those performatives |
//! | `discharge` | Commits transactions, which can span sessions |
//! | `session` | A session's links, and its `begin`, `flow`, `detach` and `end` |
//! | `terminus` | What a link's source or target asks of the broker |
//! | `inbound`, `outbound` | A link on which the client sends; one on which the router sends |
//! | `context`, `transactions` | What the sessions of a connection share |
//! | `endpoint`, `unsettled` | A session's windows and dispositions; its unsettled deliveries |
//! | `delivery_state` | Outcomes and transactional states |
//! | `message`, `address` | Between AMQP's messages and addresses and the broker's |
//! | [`codec`] | Types and frames on the wire |

mod address;
mod attach;
mod client;
pub mod codec;
mod connection;
mod context;
mod delivery_state;
mod discharge;
mod disposition;
mod endpoint;
mod handshake;
mod inbound;
mod message;
mod outbound;
mod server;
mod session;
mod terminus;
mod transactions;
mod transfer;
mod unsettled;

pub use connection::Connection;
pub use handshake::ConnectionSettings;
pub(crate) use server::serve;
