//! What routers tell each other: topics, interest, filters and static subscriptions.

use serde_json::json;

use crate::harness::*;

fn filter(name: &str, routers: &str, kind: &str, roots: &[&str]) -> String {
    let entries: String =
        roots.iter().map(|root| format!("<topic-name-filter name='{root}'/>")).collect();
    format!(
        "<router-name-filter name='{name}' routername='{routers}' filter-type='{kind}'><topic-filters>{entries}</topic-filters></router-name-filter>"
    )
}

fn statically(router: &str, root: &str, keep: bool) -> String {
    format!(
        "<static-remote-router-subscriptions><static-remote-router-subscription name='{router}'><static-topic-subscriptions>
         <static-topic-subscription name='{root}' keep-on-unsubscribe='{keep}'/>
         </static-topic-subscriptions></static-remote-router-subscription></static-remote-router-subscriptions>"
    )
}

#[test]
fn a_topic_can_be_looked_up_two_links_away_from_its_creation_to_its_deletion() {
    let mut a = Node::new("a").started();
    let b = Node::new("b").dialling(&a).started();
    let mut c = Node::new("c").dialling(&b);
    c.swiftlets =
        swiftlet("jndi", "", "<aliases><alias name='scores' map-to='news.sports'/></aliases>");
    c.start();
    c.run(&["topic", "lookup", "scores"]).fails_with("no defined topic \"news.sports\"");
    a.run(&["topic", "create", "news.sports"]).success();
    a.kill();
    a.start();
    eventually("the topic was announced", || {
        c.run(&["topic", "lookup", "news.sports"]).status.success()
    });
    assert_eq!(
        c.ask("topic lookup scores"),
        json!({"name": "scores", "topic": "news.sports", "is_queue": false, "routers": ["a"]})
    );
    a.run(&["topic", "delete", "news.sports"]).success();
    eventually("the topic was withdrawn", || {
        !c.run(&["topic", "lookup", "scores"]).status.success()
    });
}

#[test]
fn only_what_a_pattern_wants_crosses_and_only_a_durables_interest_outlasts_the_route() {
    let mut b = Node::new("b").with_durables(&["shop.eu"]).started();
    let a = Node::new("a").dialling(&b).started();
    let passing = b.sub(&["news"]);
    a.traces("news", "b", "forwarded");
    a.traces("shop.us", "b", "no-interest");
    a.publish("shop.us", "unwanted");
    a.publish("shop.eu", "wanted");
    assert_eq!(b.read("shop.eu", 1), "wanted\n");
    assert_eq!(b.ask("status")["published"], 1);
    b.kill();
    a.traces("news", "b", "no-route");
    a.traces("shop.eu", "b", "stored");
    a.process()
        .wait_for_log("non-durable subscribers has lapsed, because the route to it was lost");
    let says_lapsed = || a.sh("trace news").success().contains("in \"news\" lapsed when the route");
    assert!(says_lapsed());
    drop(passing);
    b.start();
    a.traces("news", "b", "no-interest");
    assert!(!says_lapsed());
}

#[test]
fn a_router_that_is_gone_for_good_can_be_forgotten() {
    let mut b = Node::new("b").with_durables(&["t"]).started();
    let mut a = Node::new("a").dialling(&b).started();
    a.traces("t", "b", "forwarded");
    a.run(&["router", "delete", "b"]).fails_with("is reachable");
    b.kill();
    a.traces("t", "b", "stored");
    a.publish("t", "1\n2");
    assert_eq!(a.ask("router list")[0]["depth"], 2);
    a.run(&["router", "delete", "b"]).success();
    assert_eq!(a.ask("status")["drops"], json!({"queue-deleted": 2}));
    a.kill();
    a.start();
    assert_eq!((a.ask("router list"), a.ask("queue list")), (json!([]), json!([])));
    a.run(&["router", "delete", "b"]).fails_with("no router b");
}

#[test]
fn an_announce_filter_binds_root_wildcards_in_one_direction_and_follows_a_reload() {
    let filters =
        [filter("2", "%", "include", &[]), filter("1", "b%", "exclude", &["sec%"])].concat();
    let topics = "<topics><topic name='secret.plans'/><topic name='open'/></topics>";
    let mut a = Node::new("a")
        .with_durables(&["%"])
        .with_topics(topics)
        .with_topics(&format!("<announce-filters>{filters}</announce-filters>"))
        .started();
    let b = Node::new("b").with_durables(&["secret"]).dialling(&a).started();
    b.traces("open", "a", "forwarded");
    b.traces("secret.x", "a", "announce-filter");
    assert_eq!(b.ask("router list")[0]["topics"], json!(["open"]));
    b.publish("secret.x", "hidden");
    b.publish("open", "shown");
    assert_eq!((a.read("%", 1), b.read("secret", 1)), ("shown\n".into(), "hidden\n".into()));
    assert_eq!(a.ask("status")["published"], 1);
    a.traces("secret", "b", "forwarded");

    a.topics.1 = durables(&["%"]);
    a.reload();
    b.traces("secret.x", "a", "forwarded");
    b.publish("secret.x", "now shown");
    assert_eq!(a.read("%", 1), "now shown\n");
}

#[test]
fn a_static_subscription_stores_for_a_router_that_has_never_been_up_through_a_kill() {
    let mut b = Node::new("b").with_durables(&["t"]);
    let mut a = Node::new("a").with_topics(&statically("b", "t", true)).dialling(&b).started();
    a.traces("t.x", "b", "stored");
    a.publish("t.x", &numbered_lines(0..3000));
    a.kill();
    a.start();
    a.publish("t.x", &numbered_lines(3000..6000));
    a.run(&["router", "delete", "b"]).fails_with("declared at");
    b.start();
    // Announced and static together still give one copy.
    eventually("its interest was announced", || {
        a.ask("router list")[0]["subscriptions"] != json!([])
    });
    a.publish("t", "both\nend");
    assert!(b.read("t", 6002) == numbered_lines(0..6000) + "both\nend\n");
}

#[test]
fn an_unsubscribe_suspends_a_static_subscription_unless_it_is_kept() {
    let b = Node::new("b").started();
    let [kept, suspended] = [true, false].map(|keep| {
        Node::new(&keep.to_string()).with_topics(&statically("b", "t", keep)).dialling(&b).started()
    });
    let interest = |node: &Node| named(&node.ask("router list"), "b")["subscriptions"].clone();
    let come_and_go = || {
        let subscriber = b.sub(&["t.x"]);
        eventually("the interest came", || {
            [&kept, &suspended].iter().all(|node| interest(node) != json!([]))
        });
        suspended.traces("t.y", "b", "forwarded");
        drop(subscriber);
        eventually("the interest went", || {
            [&kept, &suspended].iter().all(|node| interest(node) == json!([]))
        });
        suspended.traces("t.y", "b", "static-suspended");
    };
    come_and_go();
    kept.traces("t.y", "b", "forwarded");
    suspended.process().wait_for_log("static subscription suspended");
    assert!(suspended.run(&["status"]).success().contains("t (static, suspended)"));
    come_and_go();
    suspended.reload();
    suspended.traces("t.y", "b", "forwarded");
}

#[test]
fn a_predicate_reaches_subscribers_on_another_router() {
    let b = Node::new("b").with_durables(&["shop.eu", "shop.us"]).started();
    let mut a = Node::new("a").dialling(&b);
    a.topics.0 = "direct-subscriber-selection='false'".into();
    a.start();
    a.traces("shop.e%", "b", "forwarded");
    a.publish("shop.e%", "europe");
    a.publish("shop.%", "all");
    assert_eq!(
        (b.read("shop.eu", 2), b.read("shop.us", 1)),
        ("europe\nall\n".into(), "all\n".into())
    );
}

#[test]
fn interest_in_very_many_patterns_widens_to_their_root() {
    let declared: Vec<String> = (0..1001).map(|number| format!("t.{number}")).collect();
    let b = Node::new("b")
        .with_durables(&declared.iter().map(String::as_str).collect::<Vec<_>>())
        .started();
    let a = Node::new("a").dialling(&b).started();
    a.traces("t.other", "b", "forwarded");
    assert_eq!(a.ask("router list")[0]["subscriptions"], json!([{"topic": "t", "durable": true}]));
}
