//! Working on a backlog, with the commands and the REST API.

mod commands;
mod crashes;
mod files;
mod jobs;
mod lanes;

use serde_json::Value;

use crate::harness::Node;

/// The status and the JSON of an answer.
fn call(node: &Node, method: &str, route: &str, body: Value) -> (u16, Value) {
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build();
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("http://{}/api/v1/{route}", node.admin()))
        .header("content-type", "application/json");
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let mut answer = ureq::Agent::from(agent).run(request.body(body).unwrap()).unwrap();
    let text = answer.body_mut().read_to_string().unwrap();
    (answer.status().as_u16(), serde_json::from_str(&text).unwrap_or_default())
}

/// The messages of all the queues that have this name.
fn depth(node: &Node, name: &str) -> u64 {
    let (_, queues) = call(node, "GET", &format!("queues?name={name}"), Value::Null);
    queues.as_array().unwrap().iter().map(|queue| queue["depth"].as_u64().unwrap()).sum()
}

/// The lines of an export, without the numbers that a queue gives its messages.
fn exported(node: &Node, name: &str) -> Vec<Value> {
    let read = |line| {
        let mut message: Value = serde_json::from_str(line).unwrap();
        message
            .as_object_mut()
            .unwrap()
            .retain(|key, _| key != "sequence" && key != "redeliveries");
        message
    };
    node.run(&["queue", "export", name]).success().lines().map(read).collect()
}

/// The bodies of the messages that wait, with blanks between them.
fn bodies(node: &Node, name: &str) -> String {
    let messages = exported(node, name);
    Vec::from_iter(messages.iter().map(|message| message["body"].as_str().unwrap())).join(" ")
}
