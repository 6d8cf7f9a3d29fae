//! Routes through more than one link.

use serde_json::{Value, json};

use crate::harness::*;

/// Each dials the one before it, and the last has the durable `t`.
fn chain(names: &[&str], configure: impl Fn(&mut Node)) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::new();
    for name in names {
        let mut node = nodes.last().into_iter().fold(Node::new(name), Node::dialling);
        if Some(name) == names.last() {
            node = node.with_durables(&["t"]);
        }
        configure(&mut node);
        nodes.push(node.started());
    }
    nodes
}

#[test]
fn a_relay_stores_nothing_and_its_death_loses_nothing() {
    let mut nodes = chain(&["a", "b", "c"], |_| {});
    nodes[0].traces("t", "c", "forwarded");
    let publisher = nodes[0].spawn(&["pub", "t"], &numbered_lines(0..40_000));
    eventually("messages arrived", || nodes[2].ask("durable list")[0]["depth"] != 0);
    assert_eq!(nodes[1].ask("status")["published"], 0);
    nodes[1].kill();
    publisher.finish().success();
    nodes[1].start();
    nodes[0].publish("t", "end");
    assert!(nodes[2].read("t", 40_001) == numbered_lines(0..40_000) + "end\n");
}

#[test]
fn in_a_ring_another_path_takes_over_and_the_shortest_comes_back() {
    let mut nodes = chain(&["a", "b", "c"], |_| {});
    let d = Node::new("d").dialling(&nodes[0]).started();
    let _e = Node::new("e").dialling(&d).dialling(&nodes[2]).started();
    nodes[0].traces("t", "c", "forwarded");
    eventually("the short way was chosen", || nodes[0].route_to("c") == json!(["b", "c"]));
    let publisher = nodes[0].spawn(&["pub", "t"], &numbered_lines(0..40_000));
    eventually("messages arrived", || nodes[2].ask("durable list")[0]["depth"] != 0);
    nodes[1].kill();
    eventually("the long way took over", || nodes[0].route_to("c") == json!(["d", "e", "c"]));
    publisher.finish().success();
    assert!(nodes[2].read("t", 40_000) == numbered_lines(0..40_000));
    nodes[1].start();
    eventually("the short way came back", || nodes[0].route_to("c") == json!(["b", "c"]));
    nodes[0].publish("t", "end");
    assert_eq!(nodes[2].read("t", 1), "end\n");
}

#[test]
fn the_hop_limit_hides_routers_until_a_reload_lifts_it() {
    let mut nodes = chain(&["a", "b", "c", "d", "e"], |_| {});
    eventually("the routes had spread", || {
        nodes[1].route_to("e") != Value::Null && nodes[0].route_to("d") != Value::Null
    });
    assert_eq!(nodes[0].route_to("e"), Value::Null);
    nodes[0].traces("t", "e", "no-route");
    for node in &mut nodes {
        node.routing.0 = "route-announce-hop-limit='0'".into();
        node.reload();
    }
    nodes[0].traces("t", "e", "forwarded");
    nodes[0].publish("t", "far");
    assert_eq!(nodes[4].read("t", 1), "far\n");
}

#[test]
fn each_kind_of_route_filter_decides_what_one_neighbour_is_shown() {
    // a - hub - b - c, and hub - d.
    let mut nodes = chain(&["a", "hub", "b", "c"], |_| {});
    let _d = Node::new("d").dialling(&nodes[1]).started();
    eventually("the hub knew all", || {
        ["c", "d"].iter().all(|name| nodes[1].route_to(name) != Value::Null)
    });
    for (kind, shown) in [
        ("include_by_destination", "b hub"),
        ("exclude_by_destination", "c d hub"),
        ("include_by_hop", "b c hub"),
        ("exclude_by_hop", "d hub"),
    ] {
        nodes[1].routing.1 = format!(
            "<filters><filter name='a' type='{kind}'><routers><router name='b'/></routers></filter></filters>"
        );
        nodes[1].reload();
        eventually(&format!("{kind} showed {shown}"), || {
            let routers = nodes[0].ask("router list");
            let reachable =
                routers.as_array().unwrap().iter().filter(|router| !router["route"].is_null());
            reachable.map(|router| router["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
                == shown
        });
    }
    assert_eq!(nodes[3].route_to("a"), json!(["b", "hub", "a"]));
}
