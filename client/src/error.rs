//! The client's errors, and which gRPC statuses are worth a retry.

use tonic::{Code, Status};

use crate::proto::v1::Refusal;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No server answered: at the first attempt, or for as long as
    /// [`Client::reconnect_for`](crate::Client::reconnect_for) allows after a lost connection.
    #[error("cannot reach a router at {servers}: {cause}")]
    Unreachable {
        /// The servers that were tried, joined by commas.
        servers: String,
        /// Why the last attempt failed.
        cause: String,
    },
    /// The router refused the request or ended the stream, and trying again would not help.
    #[error("{message}")]
    Rejected {
        /// The gRPC status code. `broker.proto` lists the codes of each call.
        code: Code,
        /// The reason, for people to read.
        message: String,
    },
    /// The router refused some published messages, and delivered them to nobody. The publisher can
    /// still be used.
    #[error("{} refused: {}", sequences(.0), .0.reason)]
    Refused(Refusal),
}

fn sequences(refusal: &Refusal) -> String {
    match refusal.count {
        0 | 1 => format!("message {} was", refusal.first_sequence),
        count => format!(
            "messages {} to {} were",
            refusal.first_sequence,
            refusal.first_sequence + count - 1
        ),
    }
}

impl Error {
    /// Returns the error for a status that a retry would not cure, or `None` if the connection is
    /// at fault.
    pub(crate) fn permanent(status: &Status) -> Option<Self> {
        let is_transient = matches!(
            status.code(),
            Code::Unavailable
                | Code::Unknown
                | Code::Cancelled
                | Code::Internal
                | Code::DeadlineExceeded
        );
        let message = match status.code() {
            Code::Unimplemented => "that port is not a Martlet gRPC listener",
            _ => status.message(),
        };
        (!is_transient && std::error::Error::source(status).is_none())
            .then(|| Self::Rejected { code: status.code(), message: message.into() })
    }
}
