//! Remote administration, and each way in which it must say no.

use rustix::process::Signal;

use super::*;
use crate::access::tls::Authority;
use crate::line::{Line, Shape};

/// Its links have no TLS, so only `sys$mgmt` has a certificate, and any router can claim any name.
fn certified(name: &str, authority: &Authority, administrators: &str) -> Node {
    let mut node = Node::new(name);
    node.mgmt =
        (format!("remote-administration='{administrators}'"), authority.issue(name, "unused", ""));
    node
}

fn wait_for_route(from: &Node, to: &str) {
    eventually("there was a route", || from.route_to(to).is_array());
}

#[test]
fn only_the_routers_that_it_names_administer_a_router_and_not_through_each_other() {
    let authority = Authority::new();
    let hub = certified("hub", &authority, "hq").started();
    let [hq, shop, mut other] =
        [("hq", ""), ("shop", "hq, hub"), ("other", "hub")].map(|(name, administrators)| {
            certified(name, &authority, administrators).dialling(&hub).started()
        });
    ["shop", "other"].iter().for_each(|name| wait_for_route(&hq, name));
    ["hq", "other"].iter().for_each(|name| wait_for_route(&shop, name));

    hq.sh("queue create made --router shop").success();
    assert!(
        named(&shop.ask("queue list"), "made").is_object()
            && named(&hq.ask("queue list"), "made").is_null()
    );
    assert_eq!(hq.ask("status --router hq")["router"], "hq");
    for target in ["hq", "hub", "other"] {
        shop.sh(&format!("queue create x --router {target}"))
            .fails_with("remote-administration in its sys$mgmt does not name shop");
    }
    hq.sh("status --router other").fails_with("does not name hq");
    hq.sh("status --router nobody").fails_with("there is no route to it");
    let (status, answer) =
        super::roles::call(&hq, None, "GET", "/routers/hub/routers/other/api/v1/status", "");
    assert_eq!(status, 404, "{answer}");
    hq.sh("status --all --router hub").fails_with("only the router at which you have logged in");
    assert_eq!(hq.ask("audit --outcome refused")[0]["from"], "a router that says it is shop");

    other.mgmt.0 = "remote-administration='hq'".into();
    other.reload();
    hq.sh("status --router other").success();
    other.mgmt = ("remote-administration='hq'".into(), String::new());
    martlet(&["check", &other.file()]).fails_with("remote-administration needs certificates");
}

#[test]
fn no_router_can_pose_as_the_one_that_may_administer_or_as_the_one_that_is_asked_for() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let shop = certified("shop", &authority, "hq").started();
    let hq = certified("hq", &authority, "").dialling(&shop).started();
    wait_for_route(&hq, "shop");
    hq.sh("status --router shop").success();
    // A router does not start with another's certificate, but its files can be replaced later.
    let give = |router: &str, issuer: &Authority, name: &str| {
        issuer.issue(name, "unused", "");
        for ending in ["pem", "key"] {
            std::fs::rename(
                issuer.path(&format!("{name}.{ending}")),
                authority.path(&format!("{router}.{ending}")),
            )
            .unwrap();
        }
    };
    for (issuer, name, cause) in [
        (&authority, "relay", "not for hq, but for"),
        (&stranger, "hq", "invalid peer certificate"),
    ] {
        give("hq", issuer, name);
        hq.sh("queue create x --router shop").fails_with("shop");
        eventually(cause, || {
            shop.ask("audit")[0]["note"].as_str().is_some_and(|note| note.contains(cause))
        });
    }
    give("hq", &authority, "hq");
    give("shop", &authority, "relay");
    hq.sh("queue create x --router shop")
        .fails_with("the certificate that answers is for [\"relay\"");
    assert!(named(&shop.ask("queue list"), "x").is_null());
}

#[test]
fn a_backlog_crosses_a_slow_line_in_both_directions_and_a_cut_is_an_error() {
    let authority = Authority::new();
    let hq = certified("hq", &authority, "").started();
    let line = Line::to_router(&hq, Shape::kbit(16_000).delayed_ms(50));
    let shop = line
        .dialled_by(certified("shop", &authority, "hq").with_queues(&["full", "copy"]))
        .started();
    wait_for_route(&hq, "shop");
    let lines: String = (0..1000).map(|number| format!("{number:01000}\n")).collect();
    shop.put("full", &lines).success();

    let exported = hq.sh("queue export full --router shop").success();
    hq.spawn(&["queue", "import", "copy", "--router", "shop"], &exported).finish().success();
    assert!(shop.get("copy", 1000) == lines);
    assert!(hq.ask("status")["links"][0]["round_trip_ms"].as_u64().unwrap() >= 100);

    line.reshape(Shape::kbit(500));
    let export = hq.spawn(&["queue", "export", "full", "--router", "shop"], "");
    eventually("the export began", || !export.out().is_empty());
    line.hang_up();
    assert!(!export.finish().status.success());
}

#[test]
fn the_fleet_shows_every_router_and_one_that_does_not_answer_delays_no_other() {
    let network = Network::start(&["hq", "frozen@hq", "busy@hq", "gone@busy"], "");
    network.admin("martlet queue create orders --router busy").success();
    network.spawn_at("busy", "app", "seq 7 | martlet pub --queue orders").finish().success();
    let fleet = network.ask("status --all --wait 30s");
    assert_eq!((&fleet[0]["name"], &fleet[0]["summary"]["depth"]), (&"busy".into(), &7.into()));
    assert!(
        fleet
            .as_array()
            .unwrap()
            .iter()
            .all(|own| own["summary"]["certificate_expiry_ms"].is_u64())
    );

    network.running["gone"].signal(Signal::KILL);
    network.wait_until_reachable("gone", false);
    network.spawn_at("busy", "app", "martlet pub --queue orders 8").finish().success();
    network.running["frozen"].signal(Signal::STOP);
    eventually("the others answered", || {
        named(&network.ask("status --all --wait 1s"), "busy")["summary"]["depth"] == 8
    });
    let gone = named(&network.ask("status --all --wait 0s"), "gone");
    assert_eq!(
        (&gone["route"], gone["summary"].is_object()),
        (&serde_json::json!(["busy", "gone"]), true)
    );
    assert!(network.admin("martlet status --all --wait 0s").success().contains("UNREACHABLE"));
}
