//! Digests of the exported settings, by which the instances of one router notice that their files
//! differ.

use std::collections::BTreeMap;

use ring::hmac;

use super::node::Node;
use crate::config::{Config, Password, Secret};

/// The attributes that may differ from one machine to the next.
const ADDRESSES: [&str; 15] = [
    "crl",
    "jwks-file",
    "public-key-file",
    "proxy-protocol",
    "bindaddress",
    "hostname",
    "port",
    "path",
    "certificate",
    "key",
    "ca",
    "connectaddress",
    "connectport",
    "connectaddress2",
    "connectport2",
];

fn digest(node: &Node, context: &mut hmac::Context) {
    let attributes: Vec<_> =
        node.attributes.iter().filter(|(name, _)| !ADDRESSES.contains(name)).collect();
    context.update(format!("{} {attributes:?} {}", node.tag, node.children.len()).as_bytes());
    node.children.iter().for_each(|child| digest(child, context));
}

impl Config {
    /// A digest of each swiftlet, leaving out addresses and paths. Passwords are included, so the
    /// digest is keyed with the password that the instances share.
    pub fn fingerprints(&self) -> BTreeMap<String, u64> {
        let key = self
            .replica
            .as_ref()
            .and_then(|replica| replica.password.as_ref())
            .map_or("", Secret::reveal);
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        let users = self.auth.users.values().filter_map(|user| user.password.as_ref());
        let users = users.map(|(Password::Plain(secret) | Password::Hashed(secret))| {
            ("sys$authentication", secret)
        });
        let ldap = self.auth.ldap.iter().flat_map(|ldap| &ldap.bind);
        let users = users.chain(ldap.map(|(_, secret)| ("sys$authentication", secret)));
        let links = self
            .routing
            .listeners
            .iter()
            .map(|listener| &listener.password)
            .chain(self.routing.connectors.iter().map(|connector| &connector.password));
        let secrets: Vec<_> =
            users.chain(links.flatten().map(|secret| ("sys$routing", secret))).collect();
        let fingerprint = |swiftlet: &Node| {
            let (mut context, name) =
                (hmac::Context::with_key(&key), &swiftlet.attributes.first()?.1);
            digest(swiftlet, &mut context);
            secrets
                .iter()
                .filter(|(owner, _)| owner == name)
                .for_each(|(_, secret)| context.update(secret.reveal().as_bytes()));
            Some((name.clone(), u64::from_le_bytes(*context.sign().as_ref().first_chunk()?)))
        };
        self.to_node().children.iter().filter_map(fingerprint).collect()
    }
}
