//! The state that all requests on one HTTP or gRPC connection share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::accepted::Peer;

/// Who is at the other end of a connection, and what they have proved so far.
#[derive(Debug)]
pub struct HttpConnection {
    pub peer: Peer,
    /// For each user that has logged in on this connection, the slot that counts towards the user's
    /// limit on connections.
    pub user_slots: Mutex<HashMap<Box<str>, Arc<()>>>,
    /// On a connection from another instance, that instance's name, once it has proved it.
    pub instance: OnceLock<String>,
    pub(super) is_authenticated: AtomicBool,
    /// Wakes a read that waits at the limit on bytes.
    pub(super) reader: AtomicWaker,
}

impl HttpConnection {
    pub(super) fn new(peer: Peer) -> Self {
        Self {
            peer,
            user_slots: Mutex::default(),
            instance: OnceLock::new(),
            is_authenticated: AtomicBool::new(false),
            reader: AtomicWaker::new(),
        }
    }

    /// Lifts the limits of the connection's [`super::PreAuthLimit`].
    pub fn mark_authenticated(&self) {
        if !self.is_authenticated.swap(true, Ordering::AcqRel) {
            self.reader.wake();
        }
    }

    /// The user and the password in a Basic `authorization` header. A bearer token is a password
    /// with an empty name. For any other header, or none, it returns an empty name and no password.
    pub fn credentials(header: Option<&[u8]>) -> (Box<str>, Option<Vec<u8>>) {
        let basic = |header: &[u8]| {
            let (scheme, encoded) = header.split_at_checked(6)?;
            let decoded = BASE64_STANDARD
                .decode(encoded.trim_ascii())
                .ok()
                .filter(|_| scheme.eq_ignore_ascii_case(b"basic "))?;
            let (user, password) = decoded.split_at(decoded.iter().position(|byte| *byte == b':')?);
            Some((str::from_utf8(user).ok()?.into(), Some(password[1..].to_vec())))
        };
        let bearer = |header: &[u8]| {
            let (scheme, token) = header.split_at_checked(7)?;
            scheme.eq_ignore_ascii_case(b"bearer ").then(|| (Box::default(), Some(token.to_vec())))
        };
        header.and_then(|header| basic(header).or_else(|| bearer(header))).unwrap_or_default()
    }
}
