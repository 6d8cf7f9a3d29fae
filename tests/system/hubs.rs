//! Store and forward: shops that exchange messages through a hub.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::*;

const STORE_AT_HUB: &str =
    "<static-routes><static-route name='shop%' store-at='hub'/></static-routes>";

/// A shop with a durable for the topic that has its name. It is not started.
fn shop(name: &str, hub: &Node) -> Node {
    let mut shop = Node::new(name).with_durables(&[name]).with_queues(&["orders"]).dialling(hub);
    shop.routing.1 = STORE_AT_HUB.into();
    shop
}

/// A hub, `shop1`, which is running, and `shop2`, which has only ever met the hub.
fn shops() -> [Node; 3] {
    let hub = Node::new("hub").started();
    let mut two = shop("shop2", &hub).started();
    hub.traces("shop2", "shop2", "forwarded");
    two.stop();
    let one = shop("shop1", &hub).started();
    one.traces("shop2", "shop2", "hub");
    [hub, one, two]
}

/// Kills the hub at random moments until the condition holds.
fn kill_until(hub: &mut Node, random: &mut StdRng, mut is_done: impl FnMut() -> bool) {
    let mut longest_ms = 100;
    eventually("the messages had crossed", || {
        std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..longest_ms)));
        longest_ms = (longest_ms * 2).min(3000);
        hub.kill();
        hub.start();
        is_done()
    });
}

#[test]
fn shops_that_are_never_up_together_exchange_messages_once_and_in_order_through_kills_of_the_hub() {
    const COUNT: u32 = 50_000;
    let ([mut hub, mut one, mut two], mut random) = (shops(), StdRng::seed_from_u64(1));
    let mut send = |from: &Node, to: &str, hub: &mut Node| {
        from.traces(to, to, "hub");
        let mut publisher = from.spawn(&["pub", to], &numbered_lines(0..COUNT));
        kill_until(hub, &mut random, || {
            !publisher.is_running() && from.depth(&format!("rt${to}")) == 0
        });
        publisher.finish().success();
    };
    let receive = |shop: &Node, hub: &mut Node| {
        kill_until(hub, &mut StdRng::seed_from_u64(2), || {
            shop.depth(&format!("c${}", shop.name)) >= COUNT.into()
        });
        eventually("the hub was empty", || hub.depth(&format!("rt${}", shop.name)) == 0);
        assert!(shop.read(&shop.name, COUNT) == numbered_lines(0..COUNT));
        assert_eq!(shop.depth(&format!("c${}", shop.name)), 0);
    };
    send(&one, "shop2", &mut hub);
    one.kill();
    two.start();
    receive(&two, &mut hub);
    send(&two, "shop1", &mut hub);
    two.kill();
    one.start();
    receive(&one, &mut hub);
}

#[test]
fn trace_and_status_say_where_the_messages_wait() {
    let [mut hub, one, _] = shops();
    one.publish("shop2", "1\n2\n3");
    eventually("the hub had reported", || {
        named(&one.ask("router list"), "shop2")["stored_at"]
            == json!({"hub": "hub", "messages": 3, "is_ending": false})
    });
    assert!(
        one.sh("trace shop2")
            .success()
            .contains("the hub hub keeps it until shop2 has it, and holds 3 now")
    );
    assert!(
        one.sh("status").success().contains("with 0 messages waiting here and 3 at the hub hub")
    );
    let lane = named(&hub.ask("queue list"), "rt$shop2");
    assert_eq!(
        [&lane["topic"], &lane["origin"], &lane["depth"]],
        [&json!("shop2"), &json!("shop1"), &json!(3)]
    );
    hub.kill();
    one.traces("shop2", "shop2", "stored");
    assert!(
        one.sh("trace shop2")
            .success()
            .contains("there is no route to the hub hub, so it waits in rt$shop2")
    );
}

#[test]
fn the_order_holds_while_the_setting_is_removed_and_added() {
    let [hub, mut one, mut two] = shops();
    one.publish("shop2", &numbered_lines(0..1000));
    eventually("the hub had them", || hub.depth("rt$shop2") == 1000);
    one.routing.1.clear();
    one.kill();
    one.start();
    one.publish("shop2", &numbered_lines(1000..2000));
    assert!(
        one.sh("trace shop2")
            .success()
            .contains("the earlier hub hub must first pass on its messages")
    );
    two.start();
    let reader = two.sub(&["shop2", "--durable", "shop2", "--count", "12000"]);
    for turn in 0..10 {
        one.routing.1 = ["", STORE_AT_HUB][turn % 2].into();
        let publisher = one.spawn(
            &["pub", "shop2"],
            &numbered_lines(2000 + turn as u32 * 1000..3000 + turn as u32 * 1000),
        );
        one.reload();
        publisher.finish().success();
    }
    assert!(reader.finish().success() == numbered_lines(0..12_000));
}

#[test]
fn a_message_for_a_queue_waits_at_the_hub_too() {
    let [_hub, mut one, mut two] = shops();
    one.put("orders@shop2", "1").success();
    eventually("the hub had it", || one.depth("rt$shop2") == 0);
    one.kill();
    two.start();
    assert_eq!(two.get("orders", 1), "1\n");
}

#[test]
fn a_hub_does_not_store_for_a_router_that_its_filter_hides() {
    let [mut hub, one, _] = shops();
    hub.routing.1 = "<filters><filter name='shop1' type='exclude_by_destination'><routers><router name='shop2'/></routers></filter></filters>".into();
    hub.reload();
    one.publish("shop2", "1");
    hub.process().wait_for_log("a route filter hides their destination");
    assert_eq!((one.depth("rt$shop2"), hub.depth("rt$shop2")), (1, 0));
}
