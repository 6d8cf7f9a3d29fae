//! The header in which one router tells another on whose behalf it asks.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::access::{ExternalUser, Identity, UserSource};
use crate::admin::api::Requester;
use crate::config::Role;
use crate::message::Millis;
use crate::names::RouterName;

/// Its value is a [`Statement`] in JSON, in Base64.
const HEADER: &str = "martlet-requester";

#[derive(Serialize, Deserialize)]
struct Statement {
    user: String,
    role: Role,
    address: Option<IpAddr>,
}

pub fn write(who: &Requester, headers: &mut HeaderMap) {
    let statement = Statement {
        user: who.identity.user.to_string(),
        role: who.role,
        address: who.identity.address,
    };
    let encoded = BASE64_STANDARD.encode(serde_json::to_vec(&statement).unwrap_or_default());
    headers.extend(
        HeaderValue::try_from(encoded)
            .ok()
            .map(|value| (axum::http::HeaderName::from_static(HEADER), value)),
    );
}

/// `origin` has proved its name. The user becomes `NAME@ORIGIN`, in the group of its role.
pub fn read(headers: &HeaderMap, origin: &RouterName) -> Option<Requester> {
    let json = BASE64_STANDARD.decode(headers.get(HEADER)?).ok()?;
    let Statement { user, role, address } = serde_json::from_slice(&json).ok()?;
    let identity = Identity {
        user: format!("{user}@{origin}").into(),
        authenticated: true,
        address,
        external: Some(ExternalUser::new(UserSource::Router, [role.group().into()], Millis::NEVER)),
        ..Identity::default()
    };
    Some(Requester { identity: Arc::new(identity), role, via: Some(origin.clone()) })
}
