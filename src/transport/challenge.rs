//! How two ends prove to each other that they have the same password, without sending it.
//!
//! Both say hello with a fresh nonce. The dialler proves first, so a stranger who dials learns
//! nothing from which to guess the password.

use bytes::Bytes;
use prost::Message;
use ring::hmac;

use crate::config::Secret;

/// Which end of a connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Dialler,
    Listener,
}

impl Role {
    fn opposite(self) -> Self {
        match self {
            Self::Dialler => Self::Listener,
            Self::Listener => Self::Dialler,
        }
    }
}

/// The state of one exchange, once both hellos are known. A proof is an HMAC of the two hellos,
/// keyed with the password.
pub struct Challenge {
    role: Role,
    key: hmac::Key,
    transcript: Vec<u8>,
}

impl Challenge {
    pub fn new<M: Message>(role: Role, password: Option<&Secret>, local: &M, remote: &M) -> Self {
        let hellos = if role == Role::Dialler { [local, remote] } else { [remote, local] };
        Self {
            role,
            key: hmac::Key::new(hmac::HMAC_SHA256, password.map_or("", Secret::reveal).as_bytes()),
            transcript: hellos.map(Message::encode_length_delimited_to_vec).concat(),
        }
    }

    /// The bytes that `prover` signs. They include its role, so that a proof cannot be sent back as
    /// the answer to itself.
    fn signed(&self, prover: Role) -> Vec<u8> {
        [&[u8::from(prover == Role::Dialler)], &self.transcript[..]].concat()
    }

    /// This end's proof.
    pub fn proof(&self) -> Bytes {
        Bytes::copy_from_slice(hmac::sign(&self.key, &self.signed(self.role)).as_ref())
    }

    /// Whether `proof` is the right one for the other end.
    pub fn verify(&self, proof: &[u8]) -> bool {
        hmac::verify(&self.key, &self.signed(self.role.opposite()), proof).is_ok()
    }
}
