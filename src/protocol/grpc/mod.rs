//! The `martlet.v1` gRPC API, with health and reflection.
//!
//! tonic owns the connections, so the state here is that of one stream.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | Configures tonic, logs each call in, and passes it on |
//! | `publish`, `heartbeat` | The `Publish` stream |
//! | `subscribe`, `subscription`, `body` | The `Subscribe` stream: its task, its state machine, its HTTP body |
//! | `stream` | How both streams start and end |
//! | `inbound`, `outbound` | Decode published messages and encode deliveries, without prost's types |
//! | `codec`, `wire` | Take undecoded requests from tonic; read and write protobuf fields in place |
//! | `convert` | Between the broker's errors and gRPC's statuses |

mod body;
pub(crate) mod codec;
mod convert;
mod heartbeat;
mod inbound;
mod outbound;
pub(super) mod publish;
mod server;
mod stream;
mod subscribe;
pub(super) mod subscription;
#[cfg(test)]
mod tests;
mod wire;

pub use server::serve;
