//! Who a client is. It logs in first, and may give its client id later.

use std::task::Waker;
use std::time::Duration;

use super::codec::{Fault, Put, class};
use super::handshake::LoggedIn;
use crate::access::Identity;
use crate::broker::client::{
    ClientApi, ClientIdClaim, ClientIdUse, ClientRegistration, ConnectionSlot,
};
use crate::message::{Now, Uptime};
use crate::names::ClientId;
use crate::text::excerpt;

/// How long the event that a client has connected waits for the client's own id.
const CLIENT_ID_WAIT: Duration = Duration::from_secs(1);

/// What the broker counts for a connection, for as long as that is open.
pub struct ClientIdentity {
    pub registration: ClientRegistration,
    /// The id as the client has been told it, which it stamps on its topics' messages.
    pub stamp: String,
    /// When the connection is announced with the id that it has then. `NEVER` once it has been.
    pub announce_at: Uptime,
    /// `None` while the client has the id that the router has made up.
    claim: Option<ClientIdClaim>,
    _slot: Option<ConnectionSlot>,
}

impl ClientIdentity {
    pub fn new(broker: &ClientApi, LoggedIn { identity, slot }: LoggedIn, now: Now) -> Self {
        let stamp = format!("{}-{:016x}", broker.config().name, rand::random::<u64>());
        let client = ClientId::whole(&stamp).unwrap_or_default();
        let registration = broker.register_unannounced(Identity { client, ..identity }, now.wall);
        let announce_at = now.uptime + CLIENT_ID_WAIT;
        Self { registration, stamp, announce_at, claim: None, _slot: slot }
    }

    /// Has the broker publish that the client has connected, unless it has already.
    pub fn announce(&mut self) {
        self.registration.announce();
        self.announce_at = Uptime::NEVER;
    }

    /// Gives the connection the application's id, in place of the one that it has.
    pub fn set(&mut self, id: &str, broker: &ClientApi) -> Result<(), Fault> {
        let (config, invalid) =
            (broker.config(), |text| Fault::new(class::INVALID_CLIENT_ID, text));
        let client = broker.client_id(id).map_err(|problem| invalid(problem.to_string()))?;
        let current = self.registration.identity();
        if client.is_anonymous() {
            return Err(invalid("the client id is empty".into()));
        } else if self.claim.is_some() && current.client == client {
            return Ok(());
        }
        let is_shared = config.jms.allows_same_client_id;
        let wanted = if is_shared { ClientIdUse::Shared } else { ClientIdUse::Exclusive };
        let in_use = || {
            let text = format!("the client id {:?} is in use", excerpt(id));
            tracing::info!("refused {current}: {text}");
            invalid(text)
        };
        self.claim = Some(broker.claim_client_id(&client, wanted).ok_or_else(in_use)?);
        self.stamp = format!("{}@{}", client.as_str(), config.name);
        self.registration.rename(client);
        self.announce();
        Ok(())
    }

    /// Whether another connection has asked for its id since the last call.
    pub fn take_contested(&self, waker: &Waker) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.take_contested(waker))
    }

    /// The fields of the replies to GetClientId and SetClientId.
    pub fn reply_fields(&self) -> Vec<u8> {
        let mut fields = Vec::new();
        fields.put_optional_text(Some(&self.stamp));
        fields
    }
}
