//! The files under `deploy/` do what their guides say.

use martlet::client::Subscription;
use serde_json::json;

use crate::cluster::haproxy;
use crate::harness::*;
use crate::mqtt::raw::{self, Raw};

fn deployed<const N: usize>(files: [&str; N]) -> [Node; N] {
    let host = Node::new("any").host;
    files.map(|file| Node::deployed(file, &host))
}

#[test]
fn the_ring_of_sites_outlives_one_of_them() {
    let [north, mut east, south, _west] = deployed([
        "network/north.xml",
        "network/east.xml",
        "network/south.xml",
        "network/west.xml",
    ]);
    south.read("orders", 0);
    east.kill();
    eventually("the way by the west was known", || {
        north.route_to("south") == json!(["west", "south"])
    });
    north.traces("orders", "south", "forwarded");
    north.publish("orders", "1");
    assert_eq!(south.read("orders", 1), "1\n");
}

#[test]
fn the_shop_keeps_orders_for_a_warehouse_that_starts_later() {
    let [shop] = deployed(["static-subscription/shop.xml"]);
    shop.publish("orders.eu", "early");
    let warehouse = Node::deployed("static-subscription/warehouse.xml", &shop.host);
    assert_eq!(
        warehouse
            .run(&[
                "sub",
                "orders",
                "--durable",
                "picking",
                "--client-id",
                "martlet",
                "--count",
                "1"
            ])
            .success(),
        "early\n"
    );
}

#[test]
fn the_head_office_takes_only_orders_from_its_partner() {
    let [office, partner] =
        deployed(["announce-filter/head-office.xml", "announce-filter/partner1.xml"]);
    let _everything = office.sub(&["%"]);
    partner.traces("orders.new", "head-office", "forwarded");
    partner.traces("prices", "head-office", "announce-filter");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_rule_for_slow_subscribers_covers_its_own_queues() {
    let [solo] = deployed(["slow-subscribers/solo.xml"]);
    let mut stalled = Vec::new();
    for topic in ["prices", "logs", "news"] {
        stalled.push(solo.client().subscribe(Subscription::new(topic).limit(0)).await.unwrap());
    }
    solo.run(&["durable", "create", "billing$invoices", "--topic", "invoices"]).success();
    solo.publish("prices", &numbered_lines(0..501));
    solo.publish("logs", &numbered_lines(0..2005));
    solo.publish("news", &numbered_lines(0..2000));
    solo.spawn(&["pub", "invoices"], &numbered_lines(0..1001))
        .finish()
        .fails_with("message 1001 was refused");
    assert_eq!(solo.ask("trace news")["queues"][0]["reason"], "flow-control");
    assert_eq!(
        solo.ask("status")["drops"],
        json!({"slow-subscriber": 1, "queue-deleted": 500, "overflow": 5})
    );
}

#[test]
fn the_replicated_router_outlives_an_instance() {
    let host = Node::new("any").host;
    let [mut a, b, _c] = [("a", 0), ("b", 1), ("c", 2)].map(|(name, number)| {
        let environment = [
            ("INSTANCE_PASSWORD", "secret".into()),
            ("MARTLET_INSTANCE", name.into()),
            ("N", number.to_string()),
        ];
        Node::deployed_with("replicated/router.xml", &host, &environment)
    });
    eventually("all three voted", || {
        b.run(&["instance", "list", "--admin", &format!("{host}:19091")])
            .out
            .matches("follower")
            .count()
            == 2
    });
    b.read("orders", 0);
    a.publish("orders", "1");
    a.kill();
    assert_eq!(b.read("orders", 1), "1\n");
}

#[test]
fn a_session_behind_the_balancer_outlives_the_member_that_is_drained() {
    let [mut one, two, three] =
        deployed(["cluster/one.xml", "cluster/two.xml", "cluster/three.xml"]);
    [&two, &three].into_iter().for_each(|other| one.reaches(other));
    let settings = std::fs::read_to_string(repository("deploy/cluster/haproxy.cfg")).unwrap();
    let settings =
        settings.replace("127.0.0.1:", &format!("{}:1", one.host)).replace("port 9", "port 19");
    let _haproxy = haproxy(&one, &settings);
    let host = one.host.clone();
    let connect = || {
        let mut client = None;
        eventually("the balancer took a client", || {
            client =
                Raw::try_connect(&host, &raw::connect("device", 0, raw::LASTING, (0, &[]))).ok();
            client.is_some()
        });
        client.unwrap()
    };
    drop(connect().subscribed("orders", 1));
    assert!((0..3).all(|_| connect().session_present));
    one.publish("orders", "1");
    one.sh("router drain").success();
    one.stop();
    assert_eq!(connect().expect(raw::PUBLISH).payload(), "1");
}
