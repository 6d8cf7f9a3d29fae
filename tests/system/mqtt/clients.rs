//! mosquitto-clients, Eclipse Paho and MQTT.js.

use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::{Mesh, member};
use crate::harness::*;

fn mosquitto(tool: &str, node: &Node, arguments: &str, input: &str) -> Process {
    let mut command = Command::new(format!("mosquitto_{tool}"));
    Process::spawn(
        command.args(["-h", &node.host, "-p", "11883"]).args(arguments.split(' ')),
        input.as_bytes(),
    )
}

#[test]
fn mosquitto_clients_of_each_version_cross_a_link_at_each_qos() {
    let b = Node::new("b").with_mqtt("").started();
    let a = Node::new("a").with_mqtt("").dialling(&b).started();
    for version in ["31", "311", "5"] {
        for qos in 0..3 {
            let (options, root) = (format!("-V {version} -q {qos}"), format!("v{version}q{qos}"));
            let subscriber =
                mosquitto("sub", &b, &format!("{options} -t {root}/+ -C 50 -F %q:%t:%p"), "");
            a.traces(&format!("{root}.x"), "b", "forwarded");
            mosquitto("pub", &a, &format!("{options} -t {root}/d.e -l"), &numbered_lines(0..50))
                .finish()
                .success();
            assert_eq!(
                subscriber.finish().success(),
                (0..50).map(|number| format!("{qos}:{root}/d.e:{number}\n")).collect::<String>()
            );
        }
        let session = format!("-V {version} -c -i s{version} -q 1 -t kept{version}");
        mosquitto("sub", &b, &format!("{session} -E"), "").finish().success();
        mosquitto("pub", &b, &format!("-V {version} -q 1 -t kept{version} -m waited"), "")
            .finish()
            .success();
        assert_eq!(
            mosquitto("sub", &b, &format!("{session} -C 1"), "").finish().success(),
            "waited\n"
        );
    }
}

#[test]
fn grpc_and_mqtt_clients_exchange_messages_and_selectors_see_user_properties() {
    let node = Node::new("r").with_mqtt("").started();
    let subscriber = node.sub(&["shop", "--selector", "region = 'eu'", "--count", "1", "--json"]);
    for region in ["us", "eu"] {
        let options = format!(
            "-V 5 -q 1 -t shop/d.e -m {region} -D publish user-property region {region} -D publish response-topic re/ply"
        );
        mosquitto("pub", &node, &options, "").finish().success();
    }
    let message: Value = serde_json::from_str(&subscriber.finish().success()).unwrap();
    assert_eq!(
        ["topic", "body", "reply_to", "persistent"].map(|name| message[name].clone()),
        [json!(r"shop.d\.e"), json!("eu"), json!("re.ply"), json!(true)]
    );

    let session = "-V 5 -c -i s -q 2 -t news/# -F %q:%t:%P:%p";
    mosquitto("sub", &node, &format!("{session} -E"), "").finish().success();
    node.run(&["pub", "news.a+b", "hello", "--property", "n=5"]).success();
    assert_eq!(
        mosquitto("sub", &node, &format!("{session} -C 1"), "").finish().success(),
        "2:news/a%2Bb:n:5:hello\n"
    );
}

#[test]
fn paho_works_in_both_versions_over_tcp_and_websocket() {
    let node = Node::new("r").with_mqtt("").started();
    Process::spawn(python().args(["tests/system/mqtt/with_paho.py", &node.host]), b"")
        .finish()
        .success();
}

#[test]
fn mqtt_js_works_over_websocket_across_two_members() {
    let mesh = Mesh::of(["a", "b"].map(member), Default::default());
    let mut command = Command::new("node");
    command
        .arg(repository("tests/system/mqtt/with_mqtt_js.js"))
        .args(mesh.nodes.iter().map(|node| format!("ws://{}:11884/mqtt", node.host)))
        .env("NODE_PATH", repository(".deps/javascript/node_modules"));
    assert_eq!(Process::spawn(&mut command, b"").finish().success(), "done\n");
}
