//! Logging in, for every protocol. Also each user's limit on connections, and the client ids in use.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use subtle::ConstantTimeEq;

use super::authorizer::Authorizer;
use crate::access::{DecisionTrace, Identity, Refused};
use crate::broker::lock::{Mutex, rank};
use crate::broker::settings::CurrentConfig;
use crate::config::{ANONYMOUS, AuthSettings, Config, Password, Role};
use crate::external_login::{ExternalLogins, Refusal, Vouched};
use crate::names::ClientId;
use crate::passwords::Checker;
use crate::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("{}", Refused::NotAuthorized)]
    NotAuthorized,
    #[error("too many logins are waiting; try again")]
    Busy,
    #[error("the login cannot be checked now; try again")]
    Unavailable,
    #[error("the user has reached max-connections")]
    TooManyConnections,
    #[error("the router is draining; use another router of its cluster")]
    Draining,
}

/// Counts as one of its user's connections until it and all its clones are dropped.
pub type ConnectionSlot = Arc<()>;

/// Whether other connections may use a connection's client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientIdUse {
    Shared,
    Exclusive,
}

/// Keeps a client id in use until it is dropped.
pub struct ClientIdClaim(Arc<IdInUse>);

struct IdInUse {
    wanted: ClientIdUse,
    /// Another connection has been refused the id.
    is_contested: AtomicBool,
    holder: AtomicWaker,
}

impl ClientIdClaim {
    /// Returns `true` once for each time that another connection has been refused the id. That may be
    /// the same client, if this connection is dead and the router has not noticed.
    pub fn take_contested(&self, waker: &Waker) -> bool {
        self.0.holder.register(waker);
        self.0.is_contested.swap(false, Ordering::AcqRel)
    }
}

const WRONG_PASSWORD: &str = "the password is wrong";
const NO_PASSWORD: &str = "it has no password, and showed no certificate in its name";

/// The user that a client is by its certificate, or by naming none.
fn user_without_password(
    auth: &AuthSettings,
    claim: &Identity,
    sends_none: bool,
) -> Option<Box<str>> {
    let by_certificate = claim.common_name.clone().filter(|name| {
        auth.users.contains_key(&**name)
            && (claim.user.is_empty() || (claim.user == *name && sends_none))
    });
    let is_anonymous = claim.user.is_empty() || *claim.user == *ANONYMOUS;
    by_certificate.or(is_anonymous.then(|| ANONYMOUS.into()))
}

/// Checks passwords and certificates against the users in the configuration, and hands other logins
/// to the token issuers and the LDAP directory.
pub struct Logins {
    config: Arc<CurrentConfig>,
    authorizer: Arc<Authorizer>,
    checker: Checker,
    /// With the configuration that they were made for, so that a reload forgets what they remember.
    external: Mutex<Option<(Arc<Config>, Arc<ExternalLogins>)>, { rank::LEAF }>,
    is_draining: AtomicBool,
    /// By user. The number of clones of the slot is the number of the user's connections.
    slots: Mutex<HashMap<Box<str>, ConnectionSlot>, { rank::LEAF }>,
    client_ids: Mutex<HashMap<ClientId, Weak<IdInUse>>, { rank::LEAF }>,
}

impl Logins {
    pub(in crate::broker) fn new(config: Arc<CurrentConfig>, authorizer: Arc<Authorizer>) -> Self {
        let (checker, external, is_draining, slots, client_ids) = Default::default();
        Self { config, authorizer, checker, external, is_draining, slots, client_ids }
    }

    /// While the router drains, no client can log in. An administrator still can.
    pub(in crate::broker) fn set_draining(&self, is_draining: bool) {
        self.is_draining.store(is_draining, Ordering::Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    fn refuse_if_draining(&self) -> Result<(), LoginError> {
        if self.is_draining() { Err(LoginError::Draining) } else { Ok(()) }
    }

    /// Logs a client in. `claim` is who the client says it is; its user is empty if it names none.
    pub async fn log_in(
        &self,
        claim: Identity,
        password: Option<&[u8]>,
    ) -> Result<Identity, LoginError> {
        self.refuse_if_draining()?;
        let config = self.config.get();
        if !config.auth.enabled {
            return Ok(claim);
        }
        self.admit(self.authenticate(&config, claim, password).await?)
    }

    /// As [`Self::log_in`], for a client that has only shown that it knows its password. `is_sent`
    /// says whether that is a given one. A hash of the password is of no use for this.
    pub fn log_in_by_challenge(
        &self,
        claim: Identity,
        is_sent: impl Fn(&str) -> bool,
    ) -> Result<Identity, LoginError> {
        self.refuse_if_draining()?;
        let auth = &self.config.get().auth;
        if !auth.enabled {
            return Ok(claim);
        } else if let Some(user) = user_without_password(auth, &claim, is_sent("")) {
            return self.admit(Identity { user, authenticated: true, ..claim });
        }
        let why = match auth.users.get(&*claim.user).map(|user| &user.password) {
            None if auth.has_external_users() => {
                let why = "there is no such user in the file, and SMQP's login can carry neither a token nor a password for LDAP";
                return Err(self.refuse_login(&Identity { user: "?".into(), ..claim }, why));
            }
            None => return Err(self.refuse_unknown(claim)),
            Some(Some(Password::Plain(plain))) if is_sent(plain.reveal()) => {
                return self.admit(Identity { authenticated: true, ..claim });
            }
            Some(Some(Password::Plain(_))) => WRONG_PASSWORD,
            Some(Some(Password::Hashed(_))) => {
                "SMQP's login needs the password itself, and the user has only a password-hash; \
                 give it a password, or a client certificate"
            }
            Some(None) => NO_PASSWORD,
        };
        Err(self.refuse_login(&claim, why))
    }

    /// Applies the rules to a client whose identity is proven.
    fn admit(&self, identity: Identity) -> Result<Identity, LoginError> {
        let mut steps = DecisionTrace::recording();
        match self.authorizer.rules().may_connect(&identity, &mut steps) {
            true => Ok(identity),
            false => Err(self.refuse_login(&identity, steps.last())),
        }
    }

    /// Logs a caller of the admin API in, even if clients need not log in. The caller must have a
    /// role.
    pub async fn log_in_administrator(
        &self,
        claim: Identity,
        password: Option<&[u8]>,
    ) -> Result<(Identity, Role), LoginError> {
        let config = self.config.get();
        let identity = self.authenticate(&config, claim, password).await?;
        let Some(role) = self.authorizer.rules().role(&identity) else {
            let why = "the admin API is for the groups admin and mqm, and for operator, viewer and metrics";
            return Err(self.refuse_login(&identity, why));
        };
        match config.auth.users.get(&*identity.user) {
            Some(user) if !user.hosts.admits(identity.address) => {
                Err(self.refuse_login(&identity, "the address is not in its host access list"))
            }
            _ => Ok((identity, role)),
        }
    }

    fn external_logins(&self, config: &Arc<Config>) -> Arc<ExternalLogins> {
        let mut slot = self.external.lock();
        slot.take_if(|(made_for, _)| !Arc::ptr_eq(made_for, config));
        slot.get_or_insert_with(|| (config.clone(), Arc::new(ExternalLogins::new(&config.auth))))
            .1
            .clone()
    }

    /// An external user cannot have a name from the file, whose rights and durables it would get.
    fn take_verdict(
        &self,
        auth: &AuthSettings,
        claim: Identity,
        verdict: Result<Vouched, Refusal>,
    ) -> Result<Identity, LoginError> {
        let unnamed = |claim| Identity { user: "?".into(), ..claim };
        match verdict {
            Ok(Vouched { user, .. }) if *user == *ANONYMOUS || auth.users.contains_key(&*user) => {
                Err(self.refuse_login(
                    &Identity { user, ..claim },
                    "a token or LDAP gives a name that is reserved, or is in the file",
                ))
            }
            Ok(Vouched { user, external }) => {
                Ok(Identity { user, authenticated: true, external: Some(external), ..claim })
            }
            Err(Refusal::Denied(why)) => Err(self.refuse_login(&unnamed(claim), &why)),
            Err(Refusal::Unavailable(why)) => {
                self.refuse_login(&unnamed(claim), &why);
                Err(LoginError::Unavailable)
            }
        }
    }

    async fn authenticate(
        &self,
        config: &Arc<Config>,
        claim: Identity,
        password: Option<&[u8]>,
    ) -> Result<Identity, LoginError> {
        let (auth, password) = (&config.auth, password.unwrap_or_default());
        if auth.has_external_users()
            && !auth.users.contains_key(&*claim.user)
            && let Some(verdict) = self.external_logins(config).log_in(&claim.user, password).await
        {
            return self.take_verdict(auth, claim, verdict);
        }
        if let Some(user) = user_without_password(auth, &claim, password.is_empty()) {
            return Ok(Identity { user, authenticated: true, ..claim });
        }
        let user = auth.users.get(&*claim.user);
        let users_password = user.and_then(|user| user.password.as_ref());
        // An unknown user's password is checked against another user's hash. A quicker refusal
        // would tell the caller which names exist.
        let decoy = || {
            let mut others = auth.users.values().filter_map(|user| user.password.as_ref());
            others.find(|other| matches!(other, Password::Hashed(_)))
        };
        let is_right = match users_password.or_else(decoy) {
            None => false,
            Some(Password::Plain(plain)) => plain.reveal().as_bytes().ct_eq(password).into(),
            Some(Password::Hashed(hash)) => {
                let answer = self.checker.check(hash.reveal(), password, claim.address);
                let busy = || {
                    self.refuse_login(
                        &Identity { user: "?".into(), ..claim.clone() },
                        "too many logins are waiting",
                    );
                    LoginError::Busy
                };
                answer.ok_or_else(busy)?.await.map_err(|_| LoginError::Busy)?
            }
        };
        match (user, users_password) {
            (None, _) => Err(self.refuse_unknown(claim)),
            (_, None) => Err(self.refuse_login(&claim, NO_PASSWORD)),
            _ if !is_right => Err(self.refuse_login(&claim, WRONG_PASSWORD)),
            _ => Ok(Identity { authenticated: true, ..claim }),
        }
    }

    /// The name is left out of the log, since it may be a password typed into the wrong field.
    fn refuse_unknown(&self, claim: Identity) -> LoginError {
        self.refuse_login(&Identity { user: "?".into(), ..claim }, "there is no such user")
    }

    fn refuse_login(&self, claim: &Identity, why: &str) -> LoginError {
        self.authorizer.log_refusal(|| {
            let from = claim.address.map(|address| format!(" from {address}")).unwrap_or_default();
            format!(
                "{}: the login of {:?}{from}: {why}",
                Refused::NotAuthorized,
                excerpt(&claim.user)
            )
        });
        LoginError::NotAuthorized
    }

    /// Returns `None` if another connection has the id, and either of the two wants it to itself.
    pub fn claim_client_id(&self, client: &ClientId, wanted: ClientIdUse) -> Option<ClientIdClaim> {
        let mut ids = self.client_ids.lock();
        if let Some(claim) = ids.get(client).and_then(Weak::upgrade) {
            if [wanted, claim.wanted] == [ClientIdUse::Shared; 2] {
                return Some(ClientIdClaim(claim));
            }
            claim.is_contested.store(true, Ordering::Release);
            claim.holder.wake();
            return None;
        }
        if ids.len() == ids.capacity() {
            ids.retain(|_, claim| claim.strong_count() > 0);
            let room = ids.len();
            ids.reserve(room);
        }
        let claim =
            Arc::new(IdInUse { wanted, is_contested: false.into(), holder: AtomicWaker::new() });
        ids.insert(client.clone(), Arc::downgrade(&claim));
        Some(ClientIdClaim(claim))
    }

    /// How many connections each user who has logged in holds.
    pub fn connections_by_user(&self) -> Vec<(Box<str>, usize)> {
        let slots = self.slots.lock();
        slots.iter().map(|(user, slot)| (user.clone(), Arc::strong_count(slot) - 1)).collect()
    }

    pub(crate) fn password_checker(&self) -> &Checker {
        &self.checker
    }

    /// Counts a connection towards its user's `max-connections`. A client that did not have to log
    /// in has no user, and gets `None`.
    pub fn take_slot(&self, identity: &Identity) -> Result<Option<ConnectionSlot>, LoginError> {
        if !identity.authenticated {
            return Ok(None);
        }
        let most = self.config.get().auth.max_connections(&identity.user).unwrap_or(usize::MAX);
        let mut slots = self.slots.lock();
        // External users come and go.
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
            let room = slots.len();
            slots.reserve(room);
        }
        let slot = slots.entry(identity.user.clone()).or_default();
        if Arc::strong_count(slot) > most {
            self.authorizer.log_refusal(|| {
                format!("{identity} is refused: it has its max-connections of {most}")
            });
            return Err(LoginError::TooManyConnections);
        }
        Ok(Some(slot.clone()))
    }
}
