//! `sys$authentication`: users, their groups, and SwiftMQ's grants.

use std::collections::{BTreeMap, BTreeSet};

use super::diagnostic::Location;
use super::hosts::HostList;
use super::ldap::LdapSettings;
use super::reader::Reader;
use super::role::Role;
use super::secret::Secret;
use super::syntax_advice;
use super::tokens::TokenIssuer;
use crate::names::BadName;
use crate::passwords;
use crate::topic::Pattern;

/// The user of a client that has not logged in.
pub const ANONYMOUS: &str = "anonymous";
/// The group that every user is in.
pub const PUBLIC: &str = "public";
/// The administrator's password in the file that SwiftMQ ships.
const STOCK_PASSWORD: &str = "secret";
const MAX_NAME_BYTES: usize = 1024;

/// Checks a user's or a group's name, from the file or from an administrator.
pub fn check_entity_name(name: &str) -> Result<String, BadName> {
    let fits = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    let problem = "a user's or a group's name has 1 to 1,024 bytes and no control character";
    fits.then(|| name.to_owned()).ok_or(BadName(problem))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Password {
    Plain(Secret),
    Hashed(Secret),
}

/// A `<user>`.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// A user with no password can log in only with a certificate.
    pub password: Option<Password>,
    /// The primary group is first, and `public` is always included.
    pub groups: Vec<String>,
    /// Its `resource-limit-group`.
    pub limit_group: String,
    pub hosts: HostList,
}

impl User {
    pub fn is_administrator(&self) -> bool {
        Role::of(&self.groups) == Some(Role::Admin)
    }

    fn has_stock_password(&self) -> bool {
        match &self.password {
            Some(Password::Plain(password)) => password.reveal() == STOCK_PASSWORD,
            Some(Password::Hashed(hash)) => {
                passwords::matches(hash.reveal(), STOCK_PASSWORD.as_bytes())
            }
            None => false,
        }
    }

    fn read(reader: &Reader<'_>, limits: &BTreeMap<String, Option<usize>>) -> Self {
        let hash =
            Secret::read(reader, "password-hash").map(|hash| Secret::new(hash.reveal().trim()));
        let password = match (Secret::read(reader, "password"), hash) {
            (Some(_), Some(_)) => {
                reader.error("give password or password-hash, not both");
                None
            }
            (None, Some(hash)) => passwords::validate(hash.reveal())
                .map_err(|problem| {
                    reader.attribute_error("password-hash", format!("password-hash: {problem}"))
                })
                .map(|()| Password::Hashed(hash))
                .ok(),
            (plain, None) => plain.map(Password::Plain),
        };
        let others: Option<Vec<String>> = reader.parsed("groups", |list| {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(check_entity_name).collect()
        });
        let primary = reader.parsed("group", |name| check_entity_name(name.trim()));
        let mut groups = Vec::new();
        for group in primary.into_iter().chain(others.into_iter().flatten()).chain([PUBLIC.into()])
        {
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        let limit_group = reader.parsed("resource-limit-group", |name| {
            let exists = name == PUBLIC || limits.contains_key(name);
            exists.then(|| name.to_owned()).ok_or("there is no such resource-limit-group")
        });
        // In a user's list, SwiftMQ gives the entries the same tag as the list itself.
        let hosts = HostList::read(reader, &["host-access-entry", "host-access-list"]);
        Self { password, groups, limit_group: limit_group.unwrap_or(PUBLIC.into()), hosts }
    }
}

/// A `<topic-grant>`: what a group may do on one topic name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicGrant {
    pub publish: bool,
    pub subscribe: bool,
    pub durable: bool,
}

/// A `<queue-grant>`: what a group may do on one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueGrant {
    pub send: bool,
    pub receive: bool,
    pub browse: bool,
}

/// A `<group>`, with its grants.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub topics: BTreeMap<Pattern, TopicGrant>,
    pub queues: BTreeMap<String, QueueGrant>,
    pub location: Location,
}

impl Group {
    fn read(reader: &Reader<'_>) -> Self {
        let topics = reader.list("topic-grants", "topic-grant", |grant, _| {
            let [publish, subscribe, durable] =
                ["publish-grant", "subscribe-grant", "durable-grant"]
                    .map(|name| grant.flag(name).unwrap_or(true));
            Some((
                grant.parsed(
                    grant.check_syntax("name", syntax_advice::of_dotted),
                    Pattern::dotted,
                )?,
                TopicGrant { publish, subscribe, durable },
            ))
        });
        let queues = reader.list("queue-grants", "queue-grant", |grant, name| {
            grant.check_syntax("name", syntax_advice::of_queue);
            let [send, receive, browse] = ["send-grant", "receive-grant", "browse-grant"]
                .map(|name| grant.flag(name).unwrap_or(true));
            Some((name, QueueGrant { send, receive, browse }))
        });
        Self {
            topics: topics.into_iter().collect(),
            queues: queues.into_iter().collect(),
            location: reader.location().clone(),
        }
    }
}

/// Whether clients must log in, and the users and groups.
#[derive(Clone, Debug, PartialEq)]
pub struct AuthSettings {
    pub enabled: bool,
    /// A user who has logged in needs no grant.
    pub password_check_only: bool,
    /// The same, for the members of these groups only.
    pub unrestricted_groups: BTreeSet<String>,
    pub allow_anonymous: bool,
    pub connect_authority_required: bool,
    /// `security-policy="group"`: rights given to a user go to the user's primary group.
    pub group_policy: bool,
    pub users: BTreeMap<String, User>,
    pub groups: BTreeMap<String, Group>,
    /// Each resource limit group's `max-connections`. It applies to each user separately.
    pub connection_limits: BTreeMap<String, Option<usize>>,
    pub token_issuers: Vec<TokenIssuer>,
    pub ldap: Option<LdapSettings>,
}

impl AuthSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        let flag = |name| swiftlet.flag(name).unwrap_or(false);
        let limits =
            swiftlet.list("resource-limit-groups", "resource-limit-group", |group, name| {
                Some((name, group.limit("max-connections")))
            });
        let connection_limits = limits.into_iter().collect();
        let users = swiftlet.list("users", "user", |user, _| {
            // HTTP's Basic scheme, which gRPC uses too, ends the name at the first colon.
            let check = |name: &str| {
                if name.contains(':') {
                    Err(BadName("a user's name has no colon"))
                } else {
                    check_entity_name(name)
                }
            };
            let (name, settings) =
                (user.parsed("name", check), User::read(user, &connection_limits));
            if name.as_deref() == Some(ANONYMOUS) && settings.password.is_some() {
                user.likely_mistake("its password is never asked for; allow-anonymous admits it");
            }
            name.zip(Some(settings))
        });
        let groups = swiftlet.list("groups", "group", |group, _| {
            group.parsed("name", check_entity_name).zip(Some(Group::read(group)))
        });
        let mut ldap = None;
        swiftlet.each("ldap", |reader| {
            if ldap.replace(LdapSettings::read(reader)).is_some() {
                reader.error("there can be only one");
            }
        });
        let token_issuers = swiftlet.list("token-issuers", "token-issuer", TokenIssuer::read);
        if !flag("authentication-enabled") && (ldap.is_some() || !token_issuers.is_empty()) {
            swiftlet.warn(
                "authentication-enabled is false, so tokens and LDAP are only for the admin API",
            );
        }
        Self {
            token_issuers,
            ldap: ldap.flatten(),
            enabled: flag("authentication-enabled"),
            password_check_only: flag("password-check-only"),
            unrestricted_groups: swiftlet
                .parsed("unrestricted-groups", |list| {
                    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
                    names.map(check_entity_name).collect()
                })
                .unwrap_or_default(),
            allow_anonymous: flag("allow-anonymous"),
            connect_authority_required: flag("connect-authority-required"),
            group_policy: swiftlet.choice("security-policy", &[("user", false), ("group", true)])
                == Some(true),
            users: users.into_iter().collect(),
            groups: groups.into_iter().collect(),
            connection_limits,
        }
    }

    /// Whether users who are not in the file can log in.
    pub fn has_external_users(&self) -> bool {
        !self.token_issuers.is_empty() || self.ldap.is_some()
    }

    pub fn max_connections(&self, user: &str) -> Option<usize> {
        let group = self.users.get(user).map_or(PUBLIC, |user| &user.limit_group);
        self.connection_limits.get(group).copied().flatten()
    }

    pub(super) fn administrators(&self) -> impl Iterator<Item = (&String, &User)> {
        self.users.iter().filter(|(name, user)| user.is_administrator() && *name != ANONYMOUS)
    }

    pub(super) fn administrator_with_stock_password(&self) -> Option<&String> {
        self.administrators().find(|(_, user)| user.has_stock_password()).map(|(name, _)| name)
    }
}
