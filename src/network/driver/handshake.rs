//! The checks before a link comes up: each router says who it is, and proves that it has the same
//! password.

use bytes::Bytes;

use crate::config::Secret;
use crate::network::{LinkError, Peer};
use crate::proto::link::Hello;
use crate::tls::Names;
use crate::transport::challenge::{Challenge, Role};

const VERSION: u32 = 1;

pub fn hello(me: &Peer, nonce: [u8; 32]) -> Hello {
    Hello { version: VERSION, router: Some(me.to_wire()), nonce: nonce.to_vec().into() }
}

/// A handshake in which both routers have sent their hellos.
pub struct Handshake {
    challenge: Challenge,
    peer: Peer,
}

impl Handshake {
    pub fn new(
        role: Role,
        password: Option<&Secret>,
        local: &Hello,
        remote: &Hello,
    ) -> Result<Self, LinkError> {
        if remote.version != VERSION {
            return Err(LinkError::Version(VERSION, remote.version));
        }
        Ok(Self {
            challenge: Challenge::new(role, password, local, remote),
            peer: Peer::from_wire(remote.router.as_ref())?,
        })
    }

    /// Checks that the other router's certificate is for the name in its hello.
    pub fn check_certificate(&self, names: &Names) -> Result<(), LinkError> {
        let wrong =
            || LinkError::Certificate(self.peer.name.clone(), names.all().cloned().collect());
        names.include(self.peer.name.as_str()).then_some(()).ok_or_else(wrong)
    }

    pub fn proof(&self) -> Bytes {
        self.challenge.proof()
    }

    /// Checks the other router's proof, and returns who that router is.
    pub fn verify(&self, proof: &[u8]) -> Result<Peer, LinkError> {
        self.challenge.verify(proof).then(|| self.peer.clone()).ok_or(LinkError::Password)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::RouterName;
    use crate::store::Incarnation;

    fn hello_from(name: &str, nonce: u8) -> Hello {
        hello(
            &Peer { name: RouterName::new(name).unwrap(), incarnation: Incarnation(1), run: 1 },
            [nonce; 32],
        )
    }

    #[test]
    fn only_a_fresh_proof_of_the_same_password_from_the_other_side_passes() {
        let (a, b, password) = (hello_from("a", 1), hello_from("b", 2), Secret::new("open sesame"));
        let dialler = |password, listener: &Hello| {
            Handshake::new(Role::Dialler, password, &a, listener).unwrap()
        };
        let listener = Handshake::new(Role::Listener, Some(&password), &b, &a).unwrap();
        let right = dialler(Some(&password), &b);
        assert_eq!(listener.verify(&right.proof()).unwrap().name.as_str(), "a");
        assert_eq!(right.verify(&listener.proof()).unwrap().name.as_str(), "b");
        let replayed = dialler(Some(&password), &hello_from("b", 3));
        for proof in [dialler(None, &b).proof(), replayed.proof(), listener.proof()] {
            assert_eq!(listener.verify(&proof), Err(LinkError::Password));
        }
    }

    #[test]
    fn another_protocol_version_is_refused() {
        let newer = Hello { version: 2, ..hello_from("b", 2) };
        assert_eq!(
            Handshake::new(Role::Dialler, None, &hello_from("a", 1), &newer).err(),
            Some(LinkError::Version(1, 2))
        );
    }
}
