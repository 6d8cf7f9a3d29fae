//! What can go wrong for a client.

use tonic::{Code, Status};

use super::Refusal;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot reach a router at {servers}: {cause}")]
    Unreachable { servers: String, cause: String },
    /// The router refused the request or ended the stream, and trying again would not help.
    #[error("{message}")]
    Rejected { code: Code, message: String },
    /// Some messages went to nobody. The publisher can go on.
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
    /// `None` if the connection is at fault, so that another may do better.
    pub(super) fn final_for(status: &Status) -> Option<Self> {
        let passing = matches!(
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
        (!passing && std::error::Error::source(status).is_none())
            .then(|| Self::Rejected { code: status.code(), message: message.into() })
    }
}
