//! `martlet router drain`.

use std::time::Duration;

use super::{Mesh, member};
use crate::harness::*;
use crate::mqtt::raw::*;

const USE_ANOTHER_SERVER: u8 = 0x9c;

#[test]
fn a_drained_member_has_handed_everything_over_and_can_be_switched_off() {
    let mut mesh =
        Mesh::of(["a", "b"].map(|name| member(name).with_queues(&["work"])), Duration::ZERO);
    let [a, b] = &mut mesh.nodes;
    let mut device = Raw::connect(a, "device", LASTING).subscribed("orders", 1);
    a.read("orders", 0);
    a.sh("sub orders --share w --keep --count 0").success();
    a.publish("orders", "1");
    a.put("work", "2").success();
    device.expect(PUBLISH);

    assert_eq!(a.sh("router drain").success(), "drained; the router can be switched off\n");
    device.expect_disconnect(USE_ANOTHER_SERVER);
    let mut refused = Raw::dial(&a.host).unwrap();
    refused.send(&connect("other", 0, &[], (0, &[])));
    assert_eq!(refused.expect(CONNACK).body[1], USE_ANOTHER_SERVER);
    a.sh("ready").fails_with("draining");
    assert!(b.sh("status").success().contains("draining"));
    a.kill();

    let mut device = Raw::connect(b, "device", LASTING);
    assert!(device.session_present);
    assert_eq!(device.expect(PUBLISH).payload(), "1");
    assert_eq!(b.read("orders", 1), "1\n");
    assert_eq!(b.sh("sub orders --share w --keep --count 1").success(), "1\n");
    assert_eq!(b.get("work", 1), "2\n");
    b.publish("orders", "3");
    assert_eq!(b.depth("rt$a"), 0, "nothing more is kept for the member that has left");
}

#[test]
fn a_drain_says_what_cannot_be_handed_over_and_can_be_cancelled() {
    let mesh = Mesh::of([member("a").with_queues(&["only-here"]), member("b")], Duration::ZERO);
    let a = &mesh.nodes[0];
    a.put("only-here", "1").success();
    a.sh("router drain --timeout 1s").fails_with("messages in only-here (1)");
    a.sh("router drain --cancel").success();
    assert_eq!(a.get("only-here", 1), "1\n");
}

#[test]
fn a_router_in_no_cluster_cannot_drain() {
    Node::new("r").started().sh("router drain").fails_with("the router is in no cluster");
}

#[test]
fn a_drain_warns_if_the_member_is_the_only_way_between_others() {
    let a = member("a").started();
    let [b, c] = ["b", "c"].map(|name| member(name).dialling(&a).started());
    b.reaches(&c);
    c.reaches(&b);
    assert_eq!(c.ask("router drain")["cut_off"], serde_json::json!([]));
    assert!(
        a.sh("router drain").err.contains("without this router, c cannot reach all of the cluster")
    );
}
