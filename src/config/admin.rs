//! `sys$mgmt`: the admin listeners, when they ask for a login, and which routers may administer this
//! one.

use std::collections::BTreeSet;

use super::auth::AuthSettings;
use super::diagnostic::Location;
use super::listener::Listener;
use super::reader::Reader;
use super::routing::refuse_other_challenge;
use super::tls;
use crate::names::RouterName;
use crate::tls::TlsFiles;

const PORT: u16 = 9089;

/// The settings of the admin API and the console.
#[derive(Clone, Debug, PartialEq)]
pub struct AdminSettings {
    pub listeners: Vec<Listener>,
    /// Requires an administrator's login even while authentication is off for clients.
    pub login_required: bool,
    /// The routers whose administrators may reach this one over the links.
    pub remote_administrators: BTreeSet<RouterName>,
    /// For remote administration, in place of the links' files.
    pub tls: Option<TlsFiles>,
    pub location: Location,
}

impl AdminSettings {
    pub(super) fn read(swiftlet: &Reader<'_>, auth: &AuthSettings) -> Self {
        swiftlet.refuse_unless(
            "admin-roles-enabled",
            "false",
            "roles of SwiftMQ's kind; put users into the groups viewer and operator",
        );
        refuse_other_challenge(swiftlet);
        let login_required = swiftlet.flag("authentication-enabled").unwrap_or(false);
        let listeners =
            Listener::read_all_or_loopback(swiftlet, "admin", PORT, |listener, reader| {
                listener.warn_if_unencrypted(reader);
            });
        let exposed = listeners.iter().find(|listener| !listener.is_loopback());
        if exposed.is_some() || login_required || auth.enabled {
            let problem = match auth.administrator_with_stock_password() {
                Some(name) => Some(format!(
                    "the administrator {name:?} has SwiftMQ's stock password; \
                     give it another, hashed with `martlet passwd` unless the user logs in over SMQP"
                )),
                None => (auth.administrators().next().is_none() && !auth.has_external_users())
                    .then(|| {
                        "the admin API needs a login, and no user is in the group admin or mqm"
                            .into()
                    }),
            };
            match (problem, exposed) {
                (Some(problem), Some(listener)) => swiftlet.error_at(
                    &listener.location,
                    format!("the listener {:?} is not on loopback, and {problem}", listener.name),
                ),
                (Some(problem), None) => swiftlet.warn(problem),
                (None, _) => {}
            }
        }
        let routers = swiftlet.parsed("remote-administration", |list| {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(RouterName::new).collect()
        });
        Self {
            listeners,
            login_required,
            remote_administrators: routers.unwrap_or_default(),
            tls: tls::of_both_ends(swiftlet),
            location: swiftlet.location().clone(),
        }
    }
}
