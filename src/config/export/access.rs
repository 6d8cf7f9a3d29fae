//! Writes `sys$authentication`, and the parts of other swiftlets that control access: host lists,
//! TLS, topic objects and topic policies.

use std::path::Path;

use super::node::{Node, element, named};
use crate::config::{
    AuthSettings, HostList, KeySource, LdapSettings, POLICY_PROPERTIES, Password, TokenIssuer,
    TopicAttributes, TopicPolicy, User,
};
use crate::tls::TlsFiles;

pub fn hosts(hosts: &HostList) -> impl Iterator<Item = Node> {
    hosts.0.iter().map(|rule| named("host-access-entry", rule))
}

fn path(path: impl AsRef<Path>) -> String {
    std::path::absolute(&path).unwrap_or(path.as_ref().into()).display().to_string()
}

pub fn tls(files: &TlsFiles) -> Node {
    element("tls")
        .with_some("certificate", files.certificate_and_key.as_ref().map(|paths| path(&paths.0)))
        .with_some("key", files.certificate_and_key.as_ref().map(|paths| path(&paths.1)))
        .with_some("ca", files.ca.as_ref().map(path))
        .with_some("crl", files.crl.as_ref().map(path))
        .with_some("client-certificate", files.certificate_optional.then_some("optional"))
}

/// Adds a topic object's name and attributes to its `<topic>`.
pub fn with_object(topic: Node, (name, attributes): &(String, TopicAttributes)) -> Node {
    let topic = topic.with("object-name", name);
    attributes.iter().fold(topic, |topic, (attribute, value)| topic.with(attribute.in_file, value))
}

pub fn policy(policy: &TopicPolicy) -> Node {
    POLICY_PROPERTIES
        .iter()
        .fold(named("topic-policy", &policy.name), |node, (property, in_file, _)| {
            node.with_some(in_file, policy.properties.get(*property))
        })
}

/// The password becomes a reference to `MARTLET_PASSWORD_<name>`. In that name, a character other
/// than an ASCII letter or digit is written as its hexadecimal code between underscores.
fn user(name: &str, user: &User) -> Node {
    let spell =
        |c: char| if c.is_ascii_alphanumeric() { c.into() } else { format!("_{:X}_", c as u32) };
    let variable = format!("MARTLET_PASSWORD_{}", name.chars().map(spell).collect::<String>());
    let attribute = if matches!(user.password, Some(Password::Hashed(_))) {
        "password-hash"
    } else {
        "password"
    };
    named("user", name)
        .with_secret(attribute, user.password.as_ref().map(|_| variable))
        .with_some("group", user.groups.first())
        .with_some(
            "groups",
            user.groups.get(1..).filter(|rest| !rest.is_empty()).map(|rest| rest.join(",")),
        )
        .with("resource-limit-group", &user.limit_group)
        .list("host-access-list", hosts(&user.hosts))
}

fn token_issuer(issuer: &TokenIssuer) -> Node {
    let algorithms = Vec::from_iter(issuer.algorithms.iter().map(|one| format!("{one:?}")));
    let node = named("token-issuer", &issuer.name)
        .with("audience", &issuer.audience)
        .with("algorithms", algorithms.join(","))
        .with("refresh-time", issuer.refresh_time.as_millis())
        .with("user-claim", &issuer.user_claim)
        .with("groups-claim", &issuer.groups_claim);
    match &issuer.keys {
        KeySource::Url { url, ca } => {
            node.with("jwks-url", url).with_some("ca", ca.as_ref().map(path))
        }
        KeySource::JwksFile(file) => node.with("jwks-file", path(file)),
        KeySource::PublicKeyFile(file) => node.with("public-key-file", path(file)),
    }
}

fn ldap(settings: &LdapSettings) -> Node {
    let LdapSettings { url, ca, bind, users, groups, timeout, cache_time } = settings;
    element("ldap")
        .with("url", url)
        .with_some("ca", ca.as_ref().map(path))
        .with_some("bind-dn", bind.as_ref().map(|(dn, _)| dn))
        .with_secret("bind-password", bind.as_ref().map(|_| "MARTLET_LDAP_PASSWORD"))
        .with("user-base", &users.base)
        .with("user-filter", &users.filter)
        .with("user-attribute", &users.attribute)
        .with_some("group-base", groups.as_ref().map(|groups| &groups.base))
        .with_some("group-filter", groups.as_ref().map(|groups| &groups.filter))
        .with_some("group-attribute", groups.as_ref().map(|groups| &groups.attribute))
        .with("timeout", timeout.as_millis())
        .with("cache-time", cache_time.as_millis())
}

pub fn authentication(settings: &AuthSettings) -> Node {
    let groups = settings.groups.iter().map(|(name, group)| {
        let topics = group.topics.iter().map(|(name, grant)| {
            named("topic-grant", name)
                .with("publish-grant", grant.publish)
                .with("subscribe-grant", grant.subscribe)
                .with("durable-grant", grant.durable)
        });
        let queues = group.queues.iter().map(|(name, grant)| {
            named("queue-grant", name)
                .with("send-grant", grant.send)
                .with("receive-grant", grant.receive)
                .with("browse-grant", grant.browse)
        });
        named("group", name).list("topic-grants", topics).list("queue-grants", queues)
    });
    let limits = settings.connection_limits.iter().map(|(name, most)| {
        named("resource-limit-group", name).with_some("max-connections", *most)
    });
    let unrestricted = Vec::from_iter(settings.unrestricted_groups.iter().map(String::as_str));
    named("swiftlet", "sys$authentication")
        .with("authentication-enabled", settings.enabled)
        .with("password-check-only", settings.password_check_only)
        .with_some(
            "unrestricted-groups",
            (!unrestricted.is_empty()).then(|| unrestricted.join(",")),
        )
        .with("allow-anonymous", settings.allow_anonymous)
        .with("connect-authority-required", settings.connect_authority_required)
        .with("security-policy", if settings.group_policy { "group" } else { "user" })
        .list("groups", groups)
        .list("resource-limit-groups", limits)
        .list("users", settings.users.iter().map(|(name, account)| user(name, account)))
        .list("token-issuers", settings.token_issuers.iter().map(token_issuer))
        .children(settings.ldap.iter().map(ldap))
}
