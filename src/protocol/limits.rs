//! How much a connection may buffer, in any protocol that has a socket to itself.

/// No more messages are taken from a queue while this much output is unsent.
pub const OUTPUT_BYTES: usize = 256 << 10;
/// The router stops reading from a client once this much output waits for that client.
pub const MAX_BACKLOG_BYTES: usize = 2 << 20;
