//! Logs a user in through LDAP: finds the user's entry, binds as it, and finds its groups.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use ring::hmac;
use tokio::sync::Semaphore;

use super::ldap_session::{LdapError, Session};
use super::verdict::{MAX_GROUPS, Refusal, Vouched};
use crate::access::UserSource;
use crate::config::{LdapSettings, check_entity_name};
use crate::message::Millis;
use crate::tls;

/// How many logins may use the directory at once. The others wait, within their time-out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REMEMBERED: usize = 10_000;
/// LDAP's result code for a wrong password.
const INVALID_CREDENTIALS: u32 = 49;

fn failed(step: &str) -> impl Fn(LdapError) -> Refusal {
    move |error| Refusal::unavailable(format!("LDAP: {step} has failed: {error}"))
}

/// An HMAC of a name and a password.
type Fingerprint = Box<[u8]>;

pub struct Directory {
    settings: LdapSettings,
    connections: Semaphore,
    /// Random, so that what is remembered is worthless outside this process.
    key: hmac::Key,
    remembered: Mutex<HashMap<Fingerprint, (Vouched, Instant)>>,
}

impl Directory {
    pub fn new(settings: LdapSettings) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self {
            settings,
            connections: Semaphore::new(MAX_CONNECTIONS),
            key,
            remembered: Mutex::default(),
        }
    }

    pub async fn log_in(&self, user: &str, password: &[u8]) -> Result<Vouched, Refusal> {
        let user = check_entity_name(user).map_err(Refusal::denied)?;
        // A directory takes a bind with no password for an anonymous one, and lets it succeed.
        let password =
            str::from_utf8(password).ok().filter(|text| !text.is_empty() && !text.contains('\0'));
        let password =
            password.ok_or_else(|| Refusal::denied("the password is empty, or is not text"))?;
        let fingerprint =
            Box::from(hmac::sign(&self.key, format!("{user}\0{password}").as_bytes()).as_ref());
        let is_fresh = |since: &Instant| since.elapsed() < self.settings.cache_time;
        if let Some((vouched, _)) =
            self.remembered.lock().get(&fingerprint).filter(|(_, since)| is_fresh(since))
        {
            return Ok(vouched.clone());
        }
        let (asked, timeout) = (Instant::now(), self.settings.timeout);
        let late = |_| Refusal::unavailable(format!("LDAP: no answer within {timeout:?}"));
        let vouched =
            tokio::time::timeout(timeout, self.ask(&user, password)).await.map_err(late)??;
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(fingerprint, (vouched.clone(), asked));
        Ok(vouched)
    }

    async fn bind_for_searching(&self, session: &mut Session) -> Result<(), Refusal> {
        let Some((dn, password)) = &self.settings.bind else { return Ok(()) };
        session.bind(dn, password.reveal()).await.map_err(failed("the bind as bind-dn"))
    }

    async fn ask(&self, user: &str, password: &str) -> Result<Vouched, Refusal> {
        let LdapSettings { url, ca, users, groups, .. } = &self.settings;
        let _turn = self.connections.acquire().await;
        let tls = tls::client_config(ca.as_deref()).map_err(Refusal::unavailable)?;
        let mut session = Session::open(url, tls).await.map_err(failed("connecting"))?;
        self.bind_for_searching(&mut session).await?;
        let found = session
            .search(users, &users.filter_for(user, ""), 1)
            .await
            .map_err(failed("the search for the user"))?;
        let entry = match &found[..] {
            [entry] if !entry.dn.is_empty() => entry,
            [] | [_] => return Err(Refusal::denied("LDAP: there is no such user")),
            _ => return Err(Refusal::denied("LDAP: several entries have that name")),
        };
        session.bind(&entry.dn, password).await.map_err(|error| match error {
            LdapError::Refused { code: INVALID_CREDENTIALS, .. } => {
                Refusal::denied(format!("LDAP: the password of {:?} is wrong", entry.dn))
            }
            LdapError::Refused { .. } => {
                Refusal::denied(format!("LDAP: the bind as {:?} is refused: {error}", entry.dn))
            }
            other => failed("the user's bind")(other),
        })?;
        // The directory's spelling counts, or `ALICE` would escape a deny record for `alice`.
        let [name] = &entry.values[..] else {
            return Err(Refusal::denied(format!(
                "LDAP: {:?} has not exactly one {}",
                entry.dn, users.attribute
            )));
        };
        let mut names = Vec::new();
        if let Some(groups) = groups {
            self.bind_for_searching(&mut session).await?;
            let found =
                session.search(groups, &groups.filter_for(name, &entry.dn), MAX_GROUPS).await;
            for group in found.map_err(failed("the search for the groups"))? {
                if group.values.is_empty() {
                    return Err(Refusal::denied(format!(
                        "LDAP: the group {:?} has no {}",
                        group.dn, groups.attribute
                    )));
                }
                names.extend(group.values);
            }
        }
        Vouched::new(UserSource::Ldap, name, names, Millis::NEVER)
    }
}
