//! From the first byte to the login: the version, a challenge, and its response.

use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::codec::{Call, Fault, Frames, Item, Put, Request, class, write_version_reply};
use crate::access::Identity;
use crate::broker::client::{ClientApi, ConnectionSlot, LoginError};
use crate::config::{ANONYMOUS, JmsOptions};

/// The limit for each frame before the login has succeeded.
pub const MAX_HANDSHAKE_BYTES: usize = 64 << 10;

const VERSION: i32 = 750;
/// The client's class that computes `MD5(challenge, password)`.
const RESPONSE_FACTORY: &str = "com.swiftmq.auth.ChallengeResponseFactoryImpl";
/// What a client puts in the place of a password that it does not have.
const NO_PASSWORD: &str = "null";
const NO_USER: &str = "not authorized: no user was named, and the router admits no anonymous client; \
    name one, for JNDI as smqp://USER:PASSWORD@HOST, or set allow-anonymous on sys$authentication";

/// What the listener knows of a new connection, and what it allows.
#[derive(Clone)]
pub struct ConnectionSettings {
    /// What the listener and TLS know of the client.
    pub caller: Identity,
    pub options: JmsOptions,
    /// The listener has reached `max-connections`, so the login will be refused.
    pub listener_is_full: bool,
}

/// A client that has logged in.
pub struct LoggedIn {
    pub identity: Identity,
    pub slot: Option<ConnectionSlot>,
}

/// How far a new connection has come towards its login.
pub enum Handshake {
    New,
    VersionAgreed,
    Challenged { user: Box<str>, challenge: [u8; 16] },
}

impl Handshake {
    /// Answers the requests in `input`, and stops after the one that logs the client in.
    pub fn read(
        &mut self,
        (broker, settings): (&ClientApi, &ConnectionSettings),
        frames: &mut Frames,
        input: &mut &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<LoggedIn>, Fault> {
        while let Some(item) = frames.next(input, MAX_HANDSHAKE_BYTES)? {
            let Item::Request(Request { answer, call, .. }, _) = item else {
                return Err(Fault::limit(
                    "the client speaks another protocol, or its frame is too large",
                ));
            };
            match (&*self, call) {
                (_, Call::KeepAlive) => {}
                (Self::New, Call::Version(VERSION)) => {
                    write_version_reply(None, out);
                    *self = Self::VersionAgreed;
                }
                (Self::New, Call::Version(other)) => {
                    let text =
                        format!("this router speaks SMQP version {VERSION}, and not {other}");
                    write_version_reply(Some(&text), out);
                    return Err(Fault::illegal(text));
                }
                // An unknown user is challenged too, so that nobody learns which users exist.
                (Self::VersionAgreed, Call::GetAuthChallenge { user }) => {
                    let (challenge, mut fields) = (rand::random::<[u8; 16]>(), Vec::new());
                    fields.put_optional(Some(&challenge), |bytes, out| out.put_counted(bytes));
                    fields.put_optional_text(Some(RESPONSE_FACTORY));
                    answer.succeed(&fields, out);
                    *self = Self::Challenged { user: user.decode().into(), challenge };
                }
                (Self::Challenged { user, challenge }, Call::AuthResponse(response)) => {
                    let logged_in = log_in(broker, settings, user, challenge, response)
                        .inspect_err(|fault| answer.fail(fault, out))?;
                    answer.succeed(&[], out);
                    return Ok(Some(logged_in));
                }
                _ => {
                    let fault = Fault::new(class::GENERAL, "a request comes before the login");
                    answer.fail(&fault, out);
                    return Err(fault);
                }
            }
        }
        Ok(None)
    }
}

fn log_in(
    broker: &ClientApi,
    settings: &ConnectionSettings,
    user: &str,
    challenge: &[u8],
    response: &[u8],
) -> Result<LoggedIn, Fault> {
    if settings.listener_is_full {
        return Err(Fault::limit("the listener has reached max-connections"));
    }
    let matches = |password: &str| -> bool {
        Md5::new().chain_update(challenge).chain_update(password).finalize()[..]
            .ct_eq(response)
            .into()
    };
    let is_sent =
        |password: &str| matches(password) || (password.is_empty() && matches(NO_PASSWORD));
    // A client names this user when its application has named none.
    let user = if user == ANONYMOUS { "" } else { user };
    let claim = Identity { user: user.into(), ..settings.caller.clone() };
    let identity = broker.log_in_by_challenge(claim, is_sent).map_err(|error| match error {
        LoginError::NotAuthorized if user.is_empty() => Fault::new(class::NOT_AUTHORIZED, NO_USER),
        other => other.into(),
    })?;
    Ok(LoggedIn { slot: broker.take_slot(&identity)?, identity })
}
