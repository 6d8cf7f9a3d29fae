//! Renders a router's `routerconfig.xml`. Names, hosts and hashes hold no character that XML would
//! need escaped.

use std::collections::BTreeSet;

use super::plan::{Placement, Plan, Router};
use crate::config::Role;

pub const GRPC: u16 = 4300;
pub const ADMIN: u16 = 9089;
pub const ROUTING: u16 = 4100;
pub const INSTANCES: u16 = 4200;
/// The registered ports of MQTT and AMQP over TLS.
const MQTT: u16 = 8883;
const AMQP: u16 = 5671;

const TLS: &str = r#"<tls certificate="router.pem" key="router.key"/>"#;
const MUTUAL_TLS: &str = r#"<tls certificate="router.pem" key="router.key" ca="ca.pem"/>"#;
const LINK_TLS: &str =
    r#"<tls certificate="router.pem" key="router.key" ca="ca.pem" crl="crl.pem"/>"#;

/// The settings that are the same for all of a command's routers.
#[derive(Default)]
pub struct Options {
    pub cluster: Option<String>,
    /// For `remote-administration`.
    pub administrators: Vec<String>,
    pub hop_limit: Option<usize>,
    /// With `--isolate`: the only routers that a leaf may see.
    pub trunk: Option<BTreeSet<String>>,
}

pub struct User {
    pub name: &'static str,
    pub group: &'static str,
    pub hash: String,
}

/// Renders an element with its content indented, or nothing if it has no content.
fn block(tag: &str, attributes: &str, content: &str) -> String {
    let content: String =
        content.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect();
    if content.is_empty() { content } else { format!("<{tag}{attributes}>\n{content}</{tag}>\n") }
}

fn swiftlet(name: &str, attributes: &str, content: &str) -> String {
    block("swiftlet", &format!(r#" name="sys${name}"{attributes}"#), content)
}

fn listeners(name: &str, port: u16, place: &Placement, tls: &str) -> String {
    let bound =
        place.loopback().map(|address| format!(r#" bindaddress="{address}""#)).unwrap_or_default();
    block(
        "listeners",
        "",
        &block(
            "listener",
            &format!(r#" name="{name}"{bound} port="{}""#, port + place.port_offset),
            tls,
        ),
    )
}

/// Renders the users. There is no topic policy, since a policy's limit would take the place of flow control.
fn authentication(users: &[User]) -> String {
    let user = |User { name, group, hash }: &User| {
        let limit = if *group == Role::Metrics.group() {
            r#" resource-limit-group="no-client""#
        } else {
            ""
        };
        format!("<user name=\"{name}\" group=\"{group}\"{limit} password-hash=\"{hash}\"/>\n")
    };
    let content = block("users", "", &users.iter().map(user).collect::<String>())
        + &block(
            "resource-limit-groups",
            "",
            r#"<resource-limit-group name="no-client" max-connections="0"/>"#,
        );
    "<!-- The group apps may use every topic and queue. Any other user but an administrator needs grants. -->\n".to_owned()
        + &swiftlet("authentication", r#" authentication-enabled="true" unrestricted-groups="apps""#, &content)
}

fn connectors(plan: &Plan, router: &Router) -> String {
    let to = |other: &Router| -> String {
        let each =
            other.places.iter().enumerate().map(|(index, Placement { host, port_offset })| {
                let name = if other.places.len() > 1 {
                    format!("{}-{index}", other.name)
                } else {
                    other.name.to_string()
                };
                block(
                    "connector",
                    &format!(
                        r#" name="{name}" hostname="{host}" port="{}" retry-time="2000""#,
                        ROUTING + port_offset
                    ),
                    LINK_TLS,
                )
            });
        each.collect()
    };
    block("connectors", "", &plan.dialled_by(router).map(to).collect::<String>())
}

fn filter(neighbour: &str, kind: &str, routers: &[&String]) -> String {
    let attributes = format!(r#" name="{neighbour}" type="{kind}_by_destination""#);
    let routers: String =
        routers.iter().map(|name| format!("<router name=\"{name}\"/>\n")).collect();
    match routers.is_empty() {
        true => format!("<filter{attributes}/>\n"),
        false => block("filter", &attributes, &block("routers", "", &routers)),
    }
}

/// A leaf with one hub gets a hub's filters too, since routers may be added behind it later.
fn filters(plan: &Plan, router: &Router, options: &Options) -> String {
    let (remark, filters) = if plan.is_leaf(router) && router.hubs.len() > 1 {
        ("It carries nothing from one of its hubs to another.", filter("%", "include", &[]))
    } else if let Some(trunk) = &options.trunk {
        let trunk = Vec::from_iter(trunk.iter().filter(|name| *name != router.name.as_str()));
        let unfiltered = trunk.iter().map(|name| filter(name, "exclude", &[]));
        let filters = unfiltered.chain([filter("%", "include", &trunk)]).collect();
        (
            "The routers that have a filter of their own see all others. Any other sees only those.",
            filters,
        )
    } else {
        Default::default()
    };
    if filters.is_empty() {
        filters
    } else {
        format!("<!-- {remark} -->\n{}", block("filters", "", &filters))
    }
}

fn replication(router: &Router) -> String {
    let instances = router.places.iter().enumerate().map(|(index, place @ Placement { host, port_offset })| {
        let bound = place.loopback().unwrap_or(if host.contains(':') { "::" } else { "0.0.0.0" });
        format!("<instance name=\"{index}\" hostname=\"{host}\" bindaddress=\"{bound}\" port=\"{}\"/>\n", INSTANCES + port_offset)
    });
    swiftlet(
        "hacontroller",
        "",
        &(block("instances", "", &instances.collect::<String>()) + MUTUAL_TLS),
    )
}

/// Renders the file for the instance of `router` with this index.
pub fn file(
    plan: &Plan,
    (router, index): (&Router, usize),
    options: &Options,
    users: &[User],
) -> String {
    let place = &router.places[index];
    let mut swiftlets = vec![authentication(users)];
    for (name, listener, port) in
        [("grpc", "clients", GRPC), ("mqtt", "mqtt", MQTT), ("amqp", "amqp", AMQP)]
    {
        swiftlets.push(swiftlet(name, "", &listeners(listener, port, place, TLS)));
    }
    let attribute = |name: &str, value: Option<String>| {
        value.map(|value| format!(r#" {name}="{value}""#)).unwrap_or_default()
    };
    let administrators = Vec::from_iter(
        options
            .administrators
            .iter()
            .map(String::as_str)
            .filter(|name| *name != router.name.as_str()),
    );
    swiftlets.push(swiftlet(
        "mgmt",
        &attribute(
            "remote-administration",
            (!administrators.is_empty()).then(|| administrators.join(",")),
        ),
        &listeners("admin", ADMIN, place, TLS),
    ));
    swiftlets.push(swiftlet(
        "routing",
        &(attribute("cluster", options.cluster.clone())
            + &attribute(
                "route-announce-hop-limit",
                options.hop_limit.map(|limit| limit.to_string()),
            )),
        &(listeners("routers", ROUTING, place, LINK_TLS)
            + &connectors(plan, router)
            + &filters(plan, router, options)),
    ));
    swiftlets.extend((router.places.len() > 1).then(|| replication(router)));
    swiftlets.extend((!router.has_one_file()).then(|| {
        swiftlet("store", "", &format!(r#"<database path="data/{}-{index}"/>"#, router.name))
    }));
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned()
        + &block("router", &format!(r#" name="{}""#, router.name), &swiftlets.join("\n"))
}
