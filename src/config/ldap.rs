//! `<ldap>` in `sys$authentication`: the directory in which users who are not in the file are
//! looked up.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::Uri;

use super::address::{check_host, host_and_port};
use super::reader::Reader;
use super::secret::Secret;
use super::tokens::not_blank;
use crate::tls;

const DEFAULT_TIMEOUT_MS: i64 = 5000;
/// A client has 10 seconds for its whole login.
const MAX_TIMEOUT_MS: i64 = 9000;
const DEFAULT_CACHE_MS: i64 = 60_000;

/// A search below one entry, and the attribute that gives each result its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LdapSearch {
    pub base: String,
    /// It may hold `{user}` and, for groups, `{dn}`.
    pub filter: String,
    pub attribute: String,
}

impl LdapSearch {
    /// The filter with its variables filled in. Their values are escaped, and not scanned again.
    pub fn filter_for(&self, user: &str, dn: &str) -> String {
        let parts =
            self.filter.split("{dn}").map(|part| part.replace("{user}", &ldap3::ldap_escape(user)));
        Vec::from_iter(parts).join(&ldap3::ldap_escape(dn))
    }

    /// `names` are those of the three attributes. The filter must use one of `variables`.
    fn read(
        reader: &Reader<'_>,
        names: [&'static str; 3],
        defaults: [&str; 2],
        variables: &[&str],
    ) -> Option<Self> {
        let filter = reader.parsed(names[1], |text| match ldap3::parse_filter(text.trim()) {
            Err(()) => Err("it is not an LDAP filter".to_owned()),
            Ok(_) if variables.iter().any(|variable| text.contains(variable)) => {
                Ok(text.trim().into())
            }
            Ok(_) => Err(format!("it must hold {}", variables.join(" or "))),
        });
        let (base, attribute) =
            (reader.parsed(names[0], not_blank), reader.parsed(names[2], not_blank));
        if base.is_none() && (filter.is_some() || attribute.is_some()) {
            reader.error(format!("{} and {} need {}", names[1], names[2], names[0]));
        }
        Some(Self {
            base: base?,
            filter: filter.unwrap_or(defaults[0].into()),
            attribute: attribute.unwrap_or(defaults[1].into()),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LdapSettings {
    pub url: LdapUrl,
    pub ca: Option<PathBuf>,
    /// The entry and the password that searches are made with. Without them they are anonymous.
    pub bind: Option<(String, Secret)>,
    pub users: LdapSearch,
    pub groups: Option<LdapSearch>,
    /// For a whole login.
    pub timeout: Duration,
    /// How long a login that has succeeded is remembered.
    pub cache_time: Duration,
}

/// Where the directory is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LdapUrl {
    pub host: String,
    pub port: u16,
    /// With `ldap://`, the connection starts in clear, and its first request is to start TLS.
    pub needs_start_tls: bool,
}

impl LdapUrl {
    fn parse(text: &str) -> Option<Self> {
        let url: Uri = text.trim().parse().ok()?;
        let (needs_start_tls, default_port) = match url.scheme_str()? {
            "ldap" => (true, 389),
            "ldaps" => (false, 636),
            _ => return None,
        };
        let port = match url.authority()?.as_str().strip_prefix(url.host()?)? {
            "" => default_port,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        let has_path = url.path_and_query().is_some_and(|rest| rest.as_str().len() > 1);
        (!has_path).then_some(Self { host: check_host(url.host()?).ok()?, port, needs_start_tls })
    }
}

impl fmt::Display for LdapUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.needs_start_tls { "ldap" } else { "ldaps" };
        write!(f, "{scheme}://{}", host_and_port(&self.host, self.port))
    }
}

impl LdapSettings {
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let url = |text: &str| {
            LdapUrl::parse(text).ok_or("it must be ldaps://HOST[:PORT] or ldap://HOST[:PORT]")
        };
        let (url, ca) = (reader.parsed(reader.required("url"), url), reader.path("ca"));
        if let Some(Err(problem)) = ca.as_deref().map(tls::certificates) {
            reader.error(problem);
        }
        let (dn, password) =
            (reader.parsed("bind-dn", not_blank), Secret::read(reader, "bind-password"));
        if dn.is_some() != password.is_some() {
            reader.error("bind-dn and bind-password go together");
        }
        let names = [reader.required("user-base"), "user-filter", "user-attribute"];
        let users = LdapSearch::read(reader, names, ["(uid={user})", "uid"], &["{user}"]);
        let names = ["group-base", "group-filter", "group-attribute"];
        let groups = LdapSearch::read(reader, names, ["(member={dn})", "cn"], &["{dn}", "{user}"]);
        let duration = |name, allowed, default| {
            Duration::from_millis(reader.number(name, allowed).unwrap_or(default) as u64)
        };
        Some(Self {
            timeout: duration("timeout", 100..=MAX_TIMEOUT_MS, DEFAULT_TIMEOUT_MS),
            cache_time: duration("cache-time", 0..=86_400_000, DEFAULT_CACHE_MS),
            bind: dn.zip(password),
            url: url?,
            users: users?,
            groups,
            ca,
        })
    }
}
