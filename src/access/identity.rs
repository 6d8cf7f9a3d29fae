//! Who a client is. A durable, a session and a will each keep an identity, so that the same rules
//! apply to them while their client is away.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::config::{ANONYMOUS, PUBLIC, Protocol};
use crate::message::Millis;
use crate::names::ClientId;
use crate::text::excerpt;

/// A client's user, its id and where it connected. The default is nobody: it stands for the router
/// itself, and owns what an administrator defines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub user: Box<str>,
    /// Whether the client logged in while authentication was on. Otherwise `user` is only a claim.
    pub authenticated: bool,
    pub client: ClientId,
    /// The protocol and the name of the listener through which the client connected.
    pub listener: Option<(Protocol, Arc<str>)>,
    pub address: Option<IpAddr>,
    /// From the client's TLS certificate.
    pub common_name: Option<Box<str>>,
    pub connection: ConnectionNumber,
    /// Set for a user who is not in the router's file.
    pub external: Option<Arc<ExternalUser>>,
}

/// Who has vouched for an external user. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum UserSource {
    Token = 1,
    Ldap = 2,
    /// A router that may administer this one.
    Router = 3,
}

/// What a token, a directory or another router has said of a user.
#[derive(Clone, Debug, Eq)]
pub struct ExternalUser {
    pub source: UserSource,
    /// Sorted, and `public` is always included.
    pub groups: Vec<String>,
    /// When the user's connection must end. It is neither stored nor compared, since a durable
    /// outlasts the token that it was made with.
    pub expiry: Millis,
}

impl PartialEq for ExternalUser {
    fn eq(&self, other: &Self) -> bool {
        (self.source, &self.groups) == (other.source, &other.groups)
    }
}

impl ExternalUser {
    pub fn new(
        source: UserSource,
        groups: impl IntoIterator<Item = String>,
        expiry: Millis,
    ) -> Arc<Self> {
        let groups = BTreeSet::from_iter(groups.into_iter().chain([PUBLIC.into()]));
        Arc::new(Self { source, groups: groups.into_iter().collect(), expiry })
    }
}

/// Tells one connection from all others since the router started, or is 0 for no connection.
///
/// All numbers compare as equal, since a client that reconnects keeps its identity.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct ConnectionNumber(pub u64);

impl PartialEq for ConnectionNumber {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl From<ClientId> for Arc<Identity> {
    fn from(client: ClientId) -> Self {
        Arc::new(Identity { client, ..Identity::default() })
    }
}

impl Identity {
    /// The user whose rights apply while authentication is on.
    pub fn effective_user(&self) -> &str {
        if self.authenticated { &self.user } else { ANONYMOUS }
    }

    /// When the token that the user has logged in with expires.
    pub fn expiry(&self) -> Millis {
        self.external.as_ref().map_or(Millis::NEVER, |user| user.expiry)
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.listener.as_ref().map(|(protocol, _)| *protocol)
    }
}

/// For the log. Text that the client chose is quoted.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, client) = (
            excerpt(if self.user.is_empty() { ANONYMOUS } else { &self.user }),
            excerpt(self.client.as_str()),
        );
        write!(f, "the user {user:?} (client {client:?}")?;
        self.address.iter().try_for_each(|address| write!(f, ", from {address}"))?;
        f.write_str(")")
    }
}

/// An identity as it is stored, without its client id. The tags are part of the store's format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct IdentityRecord {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(bool, tag = "2")]
    authenticated: bool,
    #[prost(enumeration = "Protocol", optional, tag = "3")]
    protocol: Option<i32>,
    #[prost(string, tag = "4")]
    listener: String,
    #[prost(string, tag = "5")]
    address: String,
    #[prost(string, optional, tag = "6")]
    common_name: Option<String>,
    /// This and `groups` are set only for an external user.
    #[prost(enumeration = "UserSource", optional, tag = "7")]
    source: Option<i32>,
    #[prost(string, repeated, tag = "8")]
    groups: Vec<String>,
}

impl From<&Identity> for IdentityRecord {
    fn from(identity: &Identity) -> Self {
        Self {
            user: identity.user.to_string(),
            authenticated: identity.authenticated,
            protocol: identity.protocol().map(Into::into),
            listener: identity
                .listener
                .as_ref()
                .map(|(_, name)| name.to_string())
                .unwrap_or_default(),
            address: identity.address.map(|address| address.to_string()).unwrap_or_default(),
            common_name: identity.common_name.as_deref().map(Into::into),
            source: identity.external.as_ref().map(|user| user.source.into()),
            groups: identity.external.iter().flat_map(|user| user.groups.clone()).collect(),
        }
    }
}

impl IdentityRecord {
    /// The stored identity, completed with its client id.
    pub fn of_client(self, client: &ClientId) -> Arc<Identity> {
        Arc::new(Identity {
            external: self
                .source
                .map(|_| ExternalUser::new(self.source(), self.groups.clone(), Millis::NEVER)),
            listener: self.protocol.map(|_| (self.protocol(), self.listener.as_str().into())),
            user: self.user.into(),
            authenticated: self.authenticated,
            client: client.clone(),
            address: self.address.parse().ok(),
            common_name: self.common_name.map(Into::into),
            connection: ConnectionNumber::default(),
        })
    }
}
