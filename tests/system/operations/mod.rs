//! Setting routers up, watching them and backing them up.

mod backup;
mod clients;
mod console;
mod limits;
mod observing;
mod problems;
mod setting_up;

use serde_json::Value;

use crate::harness::Node;

/// Keeps the root topic `prices` for the router `shop2`, which never connects.
const OFFLINE_SHOP: &str = "<static-remote-router-subscriptions><static-remote-router-subscription name='shop2'>\
    <static-topic-subscriptions><static-topic-subscription name='prices'/></static-topic-subscriptions>\
    </static-remote-router-subscription></static-remote-router-subscriptions>";

/// The status and the body of the answer to a request with no login.
fn request(node: &Node, path: &str, body: Option<Value>) -> (u16, String) {
    let agent = ureq::Agent::from(
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build(),
    );
    let url = format!("http://{}{path}", node.admin());
    let mut response = match body {
        None => agent.get(url).call(),
        Some(body) => agent.post(url).content_type("application/json").send(body.to_string()),
    }
    .unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}
