//! Creating a session for a client that has never connected, so that its messages are kept for it.

use std::sync::Arc;

use super::Sessions;
use super::filter::SessionFilter;
use super::record::{NEVER_EXPIRES, SessionRecord};
use super::state::Entry;
use crate::access::{Action, Identity, Rules, Target};
use crate::broker::error::BrokerError;
use crate::broker::queue::QueueKind;
use crate::config::{ANONYMOUS, Protocol};
use crate::message::Now;
use crate::names::ClientId;
use crate::store::{Ticket, Urgency};
use crate::text::excerpt;

/// All of them are added under the sessions' lock. The client can add more.
const MAX_FILTERS: usize = 1000;

/// A stored session that an administrator asks for.
pub struct NewSession {
    pub client: ClientId,
    /// The only user who may resume the session. With none, it goes to the first user who connects
    /// with its client id and has the right to resume all its filters.
    pub owner: Option<Box<str>>,
    pub filters: Vec<SessionFilter>,
}

impl NewSession {
    /// The owner until the client connects. With a protocol and no login, it counts as a client from
    /// before the router had users, so the session keeps every topic and can pass to a user.
    fn identity(&self) -> Identity {
        Identity {
            user: self.owner.clone().unwrap_or_default(),
            authenticated: self.owner.is_some(),
            client: self.client.clone(),
            listener: Some((Protocol::Mqtt, "".into())),
            ..Identity::default()
        }
    }

    fn check(&self, rules: &Rules) -> Result<(), BrokerError> {
        let invalid = |problem: String| Err(BrokerError::Invalid(problem));
        if self.client.is_anonymous() {
            return invalid("a session needs a client id".into());
        } else if !(1..=MAX_FILTERS).contains(&self.filters.len()) {
            return invalid(format!("a session is created with 1 to {MAX_FILTERS} filters"));
        }
        let Some(user) = self.owner.as_deref() else { return Ok(()) };
        if !rules.are_enforced() {
            return invalid("authentication is off, so a session cannot have an owner".into());
        } else if user != ANONYMOUS && !rules.config.auth.users.contains_key(user) {
            return invalid(format!("there is no user {:?} to own the session", excerpt(user)));
        }
        // A session gets only what its owner may read, so this one would silently keep nothing.
        let (owner, receive) = (self.identity(), Action::Receive { durable: true });
        let mut patterns = self.filters.iter().map(|filter| &filter.pattern);
        match patterns.find(|pattern| !rules.allows(&owner, receive, Target::Pattern(pattern))) {
            Some(pattern) => invalid(format!(
                "the user {:?} may not read {:?}; if the right depends on the device's address or \
                 certificate, create the session with no owner",
                excerpt(user),
                excerpt(&pattern.as_filter())
            )),
            None => Ok(()),
        }
    }
}

impl Sessions {
    /// Creates a session as if its client had subscribed and left just now. The session waits for
    /// as long as the router's `session-timeout` allows.
    pub fn create(&self, new: NewSession, now: Now) -> Result<Ticket, BrokerError> {
        let rules = self.index.authorizer.rules();
        new.check(&rules)?;
        let (owner, client) = (Arc::new(new.identity()), new.client);
        let state = &mut *self.lock();
        if state.by_client.contains_key(&client) {
            let id = excerpt(client.as_str());
            return Err(BrokerError::Exists(format!("the session of the client {id:?}")));
        }
        let timeout_hours = rules.config.mqtt.session_timeout_hours;
        let record = SessionRecord {
            expiry_seconds: timeout_hours.map_or(NEVER_EXPIRES, |hours| hours * 3600),
            left_ms: Some(now.wall.0),
            will: None,
            owner: (&*owner).into(),
            ..SessionRecord::default()
        };
        let kind = QueueKind::Session { client: client.clone(), stored: true };
        let mut entry = Entry::new(self.queues.create(kind, Some(owner)), record);
        entry.left = Some(now.uptime);
        for filter in new.filters {
            self.start_filter(&mut state.groups, &mut entry, filter, Urgency::Lazy);
        }
        // The record goes last. A crash before it leaves a session that expires at once, and never
        // one with only some of its filters.
        let ticket = self.store_record(&entry, Urgency::Immediate);
        state.timers.insert((entry.due(), client.clone()));
        state.by_client.insert(client, entry);
        Ok(ticket)
    }
}
