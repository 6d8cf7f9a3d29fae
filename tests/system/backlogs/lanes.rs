//! Backlogs for other routers.

use super::{bodies, depth};
use crate::harness::*;

fn static_subscription(router: &str) -> String {
    format!(
        "<static-remote-router-subscriptions><static-remote-router-subscription name='{router}'><static-topic-subscriptions>
         <static-topic-subscription name='t' keep-on-unsubscribe='true'/>
         </static-topic-subscriptions></static-remote-router-subscription></static-remote-router-subscriptions>"
    )
}

#[test]
fn the_messages_for_a_misspelt_router_reach_the_right_one() {
    let mut shop = Node::new("shop").with_queues(&["orders"]).with_durables(&["t"]);
    let mut hq =
        Node::new("hq").with_topics(&static_subscription("shpo")).dialling(&shop).started();
    hq.publish("t.prices", "1\n2");
    hq.put("orders@shpo", "3").success();
    hq.sh("queue move rt$shpo rt$shop").fails_with("no other router \"shop\"");
    hq.kill();
    shop.start();
    hq.start();
    hq.reaches(&shop);
    // These raise the high-water marks above the numbers that the waiting messages have.
    hq.put("orders@shop", "early").success();
    hq.publish("t", "early");
    hq.sh("queue purge rt$shpo --root t --limit 0").success();
    assert_eq!(bodies(&hq, "rt$shpo"), "1 2 early 3");
    hq.sh("queue purge rt$shpo --sequence 0").fails_with("no waiting message has the sequence");
    assert_eq!(hq.sh("queue move rt$shpo rt$shop").success(), "moved 4 messages\n");
    assert_eq!(shop.read("t", 4), "early\n1\n2\nearly\n");
    assert_eq!(shop.get("orders", 2), "early\n3\n");
}

#[test]
fn a_paused_lane_is_trimmed_and_a_message_moved_to_a_queue_that_has_had_its_id_arrives() {
    let far = Node::new("far").with_queues(&["q duplicate-window='600000'"]).started();
    let near = Node::new("near").with_queues(&["local"]).dialling(&far).started();
    near.reaches(&far);
    near.sh("queue pause rt$far").success();
    near.put("q@far", "0\n1\n2").success();
    assert_eq!(
        near.sh("queue move rt$far local --root $queue:q --limit 2").success(),
        "moved 2 messages\n"
    );
    near.sh("queue resume rt$far").success();
    assert_eq!(far.get("q", 1), "2\n");

    near.spawn(&["queue", "import", "local"], r#"{"id": "same", "body": "twice"}"#)
        .finish()
        .success();
    near.sh("queue copy local q@far --selector JMSMessageID<>''").success();
    near.sh("queue move local q@far").success();
    assert_eq!(far.get("q", 4), "twice\n0\n1\ntwice\n");
}

#[test]
fn a_message_that_the_other_router_may_have_is_moved_only_on_request() {
    let mut far = Node::new("far").with_queues(&["q"]).started();
    let mut near = Node::new("near").with_queues(&["local"]).dialling(&far).started();
    near.reaches(&far);
    far.process().signal(rustix::process::Signal::STOP);
    near.put("q@far", "sent").success();
    eventually("the message was on its way", || {
        let queues = near.ask("queue list");
        queues
            .as_array()
            .unwrap()
            .iter()
            .any(|lane| lane["topic"] == "$queue:q" && lane["unacknowledged"] == 1)
    });
    near.kill();
    far.kill();
    near.start();
    near.put("q@far", "unsent").success();
    near.sh("queue move rt$far local").fails_with("left 1: may have been sent to far");
    assert_eq!((bodies(&near, "local"), depth(&near, "rt$far")), ("unsent".into(), 1));
    near.sh("queue move rt$far local --include-unconfirmed").success();
    assert_eq!(bodies(&near, "local"), "unsent sent");
}
