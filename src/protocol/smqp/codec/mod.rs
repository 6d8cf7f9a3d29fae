//! SMQP's encoding. Requests are read in place, and replies are appended to a `Vec`.
//!
//! | File | Job |
//! |---|---|
//! | `frames` | Finds the requests in a stream of bytes, also inside a Bulk |
//! | `request` | Every request that a client sends |
//! | `reply`, `fault` | Replies, and the errors in them |
//! | `message` | A message, its head and its destinations |
//! | `put` | Optional and counted values |

mod fault;
mod frames;
mod message;
mod put;
mod reply;
mod request;
#[cfg(test)]
mod tests;

pub use fault::{Fault, class};
pub use frames::{Frames, Item};
pub use message::{Body, Destination, DestinationKind, Head, Index, Message, message_type};
pub use put::Put;
pub use reply::{Answer, write_keep_alive, write_request_header, write_version_reply};
pub use request::{Call, Request, Sends, Source, XaCall, XaRequest};
