//! Writes the name directory as a `jndi.properties` for Qpid JMS.

use std::net::IpAddr;

use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};

use crate::admin::api::{self, AdminError};
use crate::config::{AmqpListener, Config, host_and_port};

/// Escapes a key or a value. Java reads the file as ISO-8859-1, so the result is all ASCII.
fn escaped(text: &str) -> String {
    let escape = |unit: u16| match char::from_u32(unit.into()) {
        Some(c @ (' ' | '=' | ':' | '#' | '!' | '\\')) => format!("\\{c}"),
        Some(c) if c.is_ascii_graphic() => c.into(),
        _ => format!("\\u{unit:04X}"),
    };
    text.encode_utf16().map(escape).collect()
}

/// The URL of a listener. `host` is the name under which the request reached the router, and is
/// used for a listener that is bound to every interface.
fn address(AmqpListener { listener, .. }: &AmqpListener, config: &Config, host: &str) -> String {
    let scheme = if listener.tls.is_some() { "amqps" } else { "amqp" };
    let bound = listener
        .address
        .as_deref()
        .filter(|address| !address.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()));
    let url = |host: &str| format!("{scheme}://{}", host_and_port(host, listener.port));
    match (&config.replica, bound) {
        (None, _) => url(bound.unwrap_or(host)),
        (Some(_), Some(bound)) => failover_url(&[url(bound)]),
        (Some(replica), None) => failover_url(&Vec::from_iter(
            replica.instances.values().map(|instance| url(&instance.host)),
        )),
    }
}

/// Without the time-out, Qpid JMS waits for ever if it loses a new connection while it restores a
/// transacted session there.
fn failover_url(urls: &[String]) -> String {
    format!("failover:({})?jms.requestTimeout=60000", urls.join(","))
}

fn entry(name: &api::Name) -> String {
    if name.topic.contains("${") {
        return format!("# Left out, since it has a variable in it: {}\n", escaped(&name.name));
    }
    let kind = if name.is_queue { "queue" } else { "topic" };
    format!("{kind}.{} = {}\n", escaped(&name.name), escaped(&name.topic))
}

/// The whole file: a connection factory for each AMQP listener, then every name that resolves.
pub fn properties(
    config: &Config,
    names: Vec<api::Name>,
    headers: &HeaderMap,
) -> Result<String, AdminError> {
    let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = authority
        .as_ref()
        .map_or("localhost", |authority| authority.host().trim_matches(['[', ']']));
    let first = config
        .amqp
        .listeners
        .first()
        .ok_or(AdminError::new(StatusCode::CONFLICT, "the router has no listener in sys$amqp"))?;
    let listeners = config.amqp.listeners.iter().map(|amqp| (amqp.listener.name.as_str(), amqp));
    let factories = [("ConnectionFactory", first)].into_iter().chain(listeners);
    let mut file =
        "java.naming.factory.initial = org.apache.qpid.jms.jndi.JmsInitialContextFactory\n"
            .to_owned();
    file.extend(factories.map(|(name, amqp)| {
        format!("connectionfactory.{} = {}\n", escaped(name), address(amqp, config, host))
    }));
    file.extend(names.iter().filter(|name| !name.routers.is_empty()).map(entry));
    Ok(file)
}
