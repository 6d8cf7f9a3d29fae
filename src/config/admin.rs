//! `sys$mgmt`: the admin listeners, and when they ask for a login.

use super::auth::AuthSettings;
use super::listener::Listener;
use super::reader::Reader;
use super::routing::refuse_other_challenge;

const PORT: u16 = 9089;

/// The settings of the admin API and the console.
#[derive(Clone, Debug, PartialEq)]
pub struct AdminSettings {
    pub listeners: Vec<Listener>,
    /// Requires an administrator's login even while authentication is off for clients.
    pub login_required: bool,
}

impl AdminSettings {
    pub(super) fn read(swiftlet: &Reader<'_>, auth: &AuthSettings) -> Self {
        swiftlet.refuse_unless("admin-roles-enabled", "false", "administrators' roles");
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
                None => auth.administrators().next().is_none().then(|| {
                    "the admin API needs a login, and no user is in the group admin or mqm".into()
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
        Self { listeners, login_required }
    }
}
