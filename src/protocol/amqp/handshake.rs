//! From the first byte to the `open`: protocol headers, SASL and the login.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::codec::{
    self, AMQP_HEADER, Fault, SASL_HEADER, Value, code, condition, write_sasl_frame,
};
use crate::access::Identity;
use crate::broker::client::{ClientApi, LoginError};
use crate::config::AmqpTemplate;
use crate::protocol::login::Login;

/// The limit for each frame before the `open`, and for all the input that waits during the login.
pub const MAX_HANDSHAKE_BYTES: usize = 64 << 10;

/// What the listener knows of a new connection, and what it allows.
#[derive(Clone)]
pub struct ConnectionSettings {
    /// What the listener and TLS know of the client.
    pub caller: Identity,
    /// The listener offers SASL.
    pub sasl: bool,
    pub template: AmqpTemplate,
    /// The listener has reached `max-connections`, so the `open` will be refused.
    pub listener_is_full: bool,
}

/// How far a new connection has come towards its `open`.
pub enum Handshake {
    AwaitingHeader,
    /// The SASL mechanisms have been offered. The client is challenged if it has then chosen PLAIN
    /// with no initial response.
    AwaitingSasl {
        is_challenged: bool,
    },
    LoggingIn {
        login: Login,
        by_sasl: bool,
    },
    /// SASL has succeeded, and AMQP's own header comes next.
    Authenticated(Identity),
    /// The AMQP headers have been exchanged, so an error can be reported in a `close`.
    Done(Result<Identity, LoginError>),
}

fn mechanisms(broker: &ClientApi, caller: &Identity) -> impl Iterator<Item = &'static str> + use<> {
    let auth = &broker.config().auth;
    let offers = [
        ("EXTERNAL", caller.common_name.is_some()),
        ("PLAIN", true),
        ("ANONYMOUS", !auth.enabled || auth.allow_anonymous),
    ];
    offers.into_iter().filter_map(|(name, is_offered)| is_offered.then_some(name))
}

/// The user and the password of a PLAIN response. `None` too if it asks to act as another user.
fn plain_credentials(response: &[u8]) -> Option<(&str, &[u8])> {
    let mut parts = response.splitn(3, |byte| *byte == 0);
    let (acts_as, user, password) = (parts.next()?, parts.next()?, parts.next()?);
    Some((str::from_utf8(user).ok()?, password)).filter(|_| acts_as.is_empty() || acts_as == user)
}

/// Writes the SASL outcome for a failed login: 1 is `auth`, and 4 is `sys-temp`.
fn refuse(out: &mut Vec<u8>, error: LoginError) -> Fault {
    write_sasl_frame(out, code::SASL_OUTCOME, |outcome| {
        _ = outcome.ubyte(if error == LoginError::NotAuthorized { 1 } else { 4 })
    });
    error.into()
}

impl Handshake {
    /// Ready once the client's `open` comes next. Moves `input` past the bytes that it has read.
    pub fn poll(
        &mut self,
        broker: &Arc<ClientApi>,
        settings: &ConnectionSettings,
        input: &mut &[u8],
        out: &mut Vec<u8>,
        waker: &Waker,
    ) -> Poll<Result<Identity, Fault>> {
        loop {
            *self = match self {
                Self::AwaitingHeader | Self::Authenticated(_) => {
                    let Some(header) = input.split_off(..8) else { return Poll::Pending };
                    let is_sasl = settings.sasl
                        && matches!(self, Self::AwaitingHeader)
                        && header != AMQP_HEADER;
                    let router_header = if is_sasl { SASL_HEADER } else { AMQP_HEADER };
                    out.extend(router_header);
                    match self {
                        _ if header != router_header => {
                            return Poll::Ready(Err(Fault::new(
                                condition::FRAMING_ERROR,
                                "the client speaks another protocol or version",
                            )));
                        }
                        Self::Authenticated(identity) => Self::Done(Ok(identity.clone())),
                        _ if is_sasl => {
                            write_sasl_frame(out, code::SASL_MECHANISMS, |offer| {
                                _ = offer.symbols(mechanisms(broker, &settings.caller))
                            });
                            Self::AwaitingSasl { is_challenged: false }
                        }
                        _ => Self::LoggingIn {
                            login: Login::start(broker, settings.caller.clone(), None),
                            by_sasl: false,
                        },
                    }
                }
                Self::AwaitingSasl { is_challenged } => {
                    let Some(frame) = codec::frame(input, MAX_HANDSHAKE_BYTES)? else {
                        return Poll::Pending;
                    };
                    *input = &input[frame.size..];
                    let [mechanism, response] = match frame.performative.filter(|_| frame.is_sasl) {
                        Some((code::SASL_INIT, fields)) if !*is_challenged => fields.fields()?,
                        Some((code::SASL_RESPONSE, fields)) if *is_challenged => {
                            [Value::Symbol("PLAIN"), fields.fields::<1>()?[0]]
                        }
                        _ => {
                            return Poll::Ready(Err(Fault::illegal(
                                "a SASL frame is out of order",
                            )));
                        }
                    };
                    Self::choose(broker, &settings.caller, mechanism, response, out)?
                }
                Self::LoggingIn { login, by_sasl } => match (ready!(login.poll(waker)), by_sasl) {
                    (outcome, false) => Self::Done(outcome),
                    (outcome, true) => {
                        let identity = outcome.map_err(|error| refuse(out, error))?;
                        write_sasl_frame(out, code::SASL_OUTCOME, |outcome| _ = outcome.ubyte(0));
                        Self::Authenticated(identity)
                    }
                },
                Self::Done(outcome) => return Poll::Ready(outcome.clone().map_err(Into::into)),
            }
        }
    }

    /// Starts the login by the mechanism that the client has chosen.
    fn choose(
        broker: &Arc<ClientApi>,
        caller: &Identity,
        mechanism: Value<'_>,
        response: Value<'_>,
        out: &mut Vec<u8>,
    ) -> Result<Self, Fault> {
        let chosen = mechanisms(broker, caller).find(|name| mechanism.as_text() == Some(name));
        let (claim, password) = match (chosen, response) {
            (Some("PLAIN"), Value::Null) => {
                write_sasl_frame(out, code::SASL_CHALLENGE, |challenge| _ = challenge.binary(&[]));
                return Ok(Self::AwaitingSasl { is_challenged: true });
            }
            (Some("PLAIN"), Value::Binary(response)) => {
                let (user, password) = plain_credentials(response)
                    .ok_or_else(|| refuse(out, LoginError::NotAuthorized))?;
                (Identity { user: user.into(), ..caller.clone() }, Some(password.to_vec()))
            }
            (Some("EXTERNAL"), _) => (
                Identity { user: caller.common_name.clone().unwrap_or_default(), ..caller.clone() },
                None,
            ),
            (Some("ANONYMOUS"), _) => (caller.clone(), None),
            _ => return Err(refuse(out, LoginError::NotAuthorized)),
        };
        Ok(Self::LoggingIn { login: Login::start(broker, claim, password), by_sasl: true })
    }
}
