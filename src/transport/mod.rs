//! Connections, for clients, routers and instances alike. Nothing here knows a protocol.
//!
//! | Module | Job |
//! |---|---|
//! | [`listen`] | Binds listeners, admits connections, and accepts TLS |
//! | [`dial`] | Connects to another router or instance |
//! | [`challenge`] | Proves a shared password without sending it |
//! | [`silence`] | Ends a connection on which nothing arrives |

pub mod challenge;
pub mod dial;
pub mod listen;
pub mod silence;
mod write_through;

pub(crate) use write_through::write_through;
