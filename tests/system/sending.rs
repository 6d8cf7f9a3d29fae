//! Persistence modes, duplicate detection and composite queues, on real routers.

use std::ops::Range;

use martlet::client::Message;
use serde_json::{Value, json};

use crate::harness::*;
use crate::mqtt::raw::{self, CONNACK, PUBACK, Raw};

/// Sends messages whose ids and bodies are these numbers.
async fn send_with_ids(node: &Node, template: Message, numbers: Range<u32>) {
    let mut publisher = node.client().publisher().await.unwrap();
    for id in numbers.map(|number| number.to_string()) {
        publisher.send(Message { body: id.clone().into(), id, ..template.clone() }).await.unwrap();
    }
    publisher.flush().await.unwrap();
    publisher.close().await.unwrap();
}

fn queue_manager(node: Node, queues: &str, composite: &str) -> Node {
    let inside = format!(
        "<queues>{queues}</queues><composite-queues><composite-queue name='all'>{composite}</composite-queue></composite-queues>"
    );
    node.with_swiftlet("queuemanager", "", &inside)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_is_recognised_after_a_kill_and_from_another_router() {
    let mut far = Node::new("far")
        .with_queues(&["q duplicate-window='600000'"])
        .with_topics("<topics><topic name='t' duplicate-window='600000'/></topics>")
        .with_durables(&["t"])
        .started();
    let near = Node::new("near").dialling(&far).started();
    near.reaches(&far);
    for (local, remote) in [
        (Message::to_queue("q", ""), Message::to_queue("q@far", "")),
        (Message::new("t", ""), Message::new("t", "")),
    ] {
        send_with_ids(&far, local, 0..100).await;
        far.kill();
        far.start();
        send_with_ids(&near, remote, 50..150).await;
    }
    assert_eq!(far.get("q", 150), numbered_lines(0..150));
    assert_eq!(far.read("t", 150), numbered_lines(0..150));
    assert_eq!((far.depth("q"), far.depth("c$t")), (0, 0));
    assert!(far.ask("status")["drops"]["duplicate"].as_u64().unwrap() >= 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_is_new_again_once_its_window_has_passed() {
    let node = Node::new("r").with_queues(&["q duplicate-window='1'"]).started();
    for _ in 0..10_000 {
        send_with_ids(&node, Message::to_queue("q", ""), 0..1).await;
        if node.depth("q") == 2 {
            return;
        }
    }
    panic!("the id was never forgotten");
}

/// `DUPLICATE_IDS` sets the number of ids. It prints the rates and the router's peak memory.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a run at full size"]
async fn millions_of_ids_fit_the_memory_budget() {
    let count = std::env::var("DUPLICATE_IDS").map_or(5_000_000, |text| text.parse().unwrap());
    let mut node = Node::new("r").with_queues(&["q duplicate-window='86400000'"]).started();
    for round in ["new", "repeated"] {
        let start = std::time::Instant::now();
        send_with_ids(&node, Message::to_queue("q", ""), 0..count).await;
        let rate = f64::from(count) / start.elapsed().as_secs_f64();
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", node.process().id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_mib = peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10;
        println!("{count} {round} ids: {rate:.0} a second, {peak_mib} MiB at the peak");
        assert!(peak_mib < 256 && node.depth("q") == u64::from(count));
        node.kill();
        node.start();
    }
}

#[test]
fn a_queues_mode_decides_what_survives_a_kill() {
    let queues = ["kept persistence-mode='persistent'", "lost persistence-mode='non_persistent'"];
    let mut node = Node::new("r").with_queues(&queues).started();
    node.spawn(&["mqsc"], "DEFINE SUB(S) TOPICSTR('t') DEST('kept')").finish().success();
    node.sh("pub --queue kept direct --persistence no").success();
    node.sh("pub t bound --persistence no").success();
    node.put("lost", "gone").success();
    node.kill();
    node.start();
    assert_eq!((node.get("kept", 2), node.depth("lost")), ("direct\nbound\n".into(), 0));
}

#[test]
fn a_composite_queue_takes_every_protocols_messages_and_passes_them_on_across_routers() {
    let shop = Node::new("shop").with_queues(&["q"]).with_durables(&["t"]).started();
    let bindings = "<queue-bindings><queue-binding name='big' message-selector='total > 9'/>\
        <queue-binding name='q@shop'/></queue-bindings>\
        <topic-bindings><topic-binding name='t'/></topic-bindings>";
    let hq = Node::new("hq").with_mqtt("").dialling(&shop);
    let mut hq = queue_manager(hq, "<queue name='big'/>", bindings).started();
    hq.reaches(&shop);
    shop.reaches(&hq);
    hq.sh("pub --queue all 0 --property total=10").success();
    let mut device = Raw::dial(&hq.host).unwrap();
    device.send(&raw::connect("device", 0, &[], (0, &[])));
    device.expect(CONNACK);
    device.send(&raw::publish(2, "$queue:all", 1, "1"));
    device.expect(PUBACK);
    shop.put("all@hq", &numbered_lines(2..5000)).success();
    hq.kill();
    hq.start();
    assert!(shop.get("q", 5000) == numbered_lines(0..5000));
    assert!(shop.read("t", 5000) == numbered_lines(0..5000));
    assert_eq!((shop.depth("q"), shop.depth("c$t"), hq.depth("big")), (0, 0, 1));

    let trace = hq.ask("trace --queue all --property total=1");
    let reason = |list: &str, name| named(&trace[list], name)["reason"].clone();
    assert_eq!(
        json!([reason("queues", "big"), reason("queues", "q@shop"), reason("queues", "t")]),
        json!(["selector", "forwarded", "published"])
    );
    assert_eq!(named(&trace["routers"], "shop")["gets_it"], true);
    assert_ne!(hq.ask("trace --queue missing")["refusal"], Value::Null);
    hq.sh("sub --queue all").fails_with("is a composite queue");
    hq.sh("queue create all").fails_with("the composite queue \"all\" is declared at");
    assert!(hq.sh("config export").success().contains(r#"<queue-binding name="q@shop""#));
}

#[test]
fn a_sender_needs_the_right_to_the_composite_queue_and_to_none_of_its_targets() {
    let users = "<users><user name='root' group='admin' password='pw'/><user name='alice' password='pw'/></users>";
    let node =
        Node::new("r").with_swiftlet("authentication", "authentication-enabled='true'", users);
    let bindings = "<queue-bindings><queue-binding name='q'/></queue-bindings>";
    let mut node = queue_manager(node, "<queue name='q'/>", bindings);
    node.environment = vec![("MARTLET_USER", "root".into()), ("MARTLET_PASSWORD", "pw".into())];
    node.start();
    node.sh("pub --queue all early --user alice").fails_with("(2035)");
    node.sh("setmqaut -t q -n all -p alice +put").success();
    node.sh("pub --queue all allowed --user alice").success();
    node.sh("pub --queue q direct --user alice").fails_with("(2035)");
    assert_eq!((node.depth("q"), node.get("q", 1)), (1, "allowed\n".into()));
}

#[test]
fn an_undeclared_target_fails_a_check_and_a_reload_and_the_router_still_starts() {
    let bindings = "<queue-bindings><queue-binding name='q'/></queue-bindings>";
    let mut node = queue_manager(Node::new("r"), "", bindings).started();
    let cause = "bound to the queue \"q\", which the file does not declare";
    martlet(&["check", &node.file()]).fails_with(cause);
    node.sh("reload").fails_with(cause);
    node.put("all", "early").fails_with("there is no queue \"q\"");
    node.sh("queue create q").success();
    node.put("all", "first").success();
    node.sh("queue delete q").fails_with("take that binding out of the file first");
    node.swiftlets = node.swiftlets.replace("<queues>", "<queues><queue name='r'/>");
    node.swiftlets = node.swiftlets.replace("binding name='q'", "binding name='r'");
    node.reload();
    node.put("all", "second").success();
    assert_eq!([node.get("q", 1), node.get("r", 1)], ["first\n", "second\n"]);
}
