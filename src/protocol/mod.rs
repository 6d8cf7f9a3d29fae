//! The wire protocols that clients speak: [`mqtt`], [`amqp`], [`smqp`] and [`grpc`].
//!
//! A protocol only translates between its wire format and [`crate::broker::client`]. The broker
//! decides about topics, limits and access. No protocol uses another, or any other part of the
//! broker; `scripts/check-structure.py` checks that.
//!
//! # How a protocol is built
//!
//! A connection is a [`StateMachine`] with no socket and no clock: bytes and the time go in, and
//! bytes come out. `driver` runs it on a socket, while the model test and the fuzzers call it
//! directly. One call of `advance` decodes all the input that has come, publishes its messages as
//! one batch, and fills the output with confirmations and deliveries.
//!
//! | Shared module | Gives a protocol |
//! |---|---|
//! | `listener` | The accept loop, and a task for each connection |
//! | `driver`, `transport` | The trait to implement, and the loop that runs it over TCP or TLS |
//! | `input` | The bytes that have come and are not decoded yet |
//! | `output`, `buffer` | The bytes to send, of which confirmations wait for their commits |
//! | `timers` | The handshake, keep-alive and closing timeouts, and the release of idle buffers |
//! | `login` | A login that a state machine can poll |
//! | `publishing` | Batches of incoming messages, and their queue while flow control holds them back |
//! | `consumer_waker` | Which of a connection's consumers may have messages |
//! | `jms` | The body types and Java types that AMQP and SMQP pass to each other |
//! | `limits` | How much output a connection may buffer |
//!
//! gRPC uses only `buffer`, because tonic owns its connections.
//!
//! # Adding a protocol
//!
//! Each file named here is in both `mqtt/` and `amqp/`, as an example.
//!
//! 1. `codec/`: read frames in place from a slice, and append frames to a `Vec`. Convert the broker's
//!    errors to the protocol's in `codec/fault.rs`.
//! 2. `handshake.rs`: read the credentials and poll a `Login`. Refuse the client if the listener is
//!    full. Then open a session, or else take a connection slot and register the client.
//! 3. `inbound.rs`: add messages to an `IncomingBatch`, and publish it through a `PublishQueue`. Write
//!    each acknowledgement so that it waits for the ticket in the batch's receipt.
//! 4. `outbound.rs`: take deliveries from a consumer while less than `OUTPUT_BYTES` is unsent, and
//!    pass the client's acknowledgements back to the consumer.
//! 5. `connection.rs`: implement [`StateMachine`] from an `Input`, `Timers` and one of the two kinds
//!    of output.
//! 6. `server.rs`: make a connection for each socket from `listener::accept_all`. Add the listener's
//!    settings to `config`, and call `serve` from `router`.
//! 7. Add a client to `model/`, a fuzz target, and the folder's name to `PROTOCOLS` in
//!    `scripts/check-structure.py`.

pub mod amqp;
mod buffer;
mod consumer_waker;
mod driver;
pub mod grpc;
mod input;
mod jms;
mod limits;
mod listener;
mod login;
#[cfg(test)]
mod model;
pub mod mqtt;
mod output;
mod publishing;
pub mod smqp;
mod timers;
mod transport;

pub use driver::StateMachine;
