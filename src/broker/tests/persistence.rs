//! `persistence-mode`.

use super::sending::*;
use crate::broker::IfExists;
use crate::broker::client::RefusalCode;
use crate::broker::testing::*;
use crate::config::QueueAttributes;
use crate::message::Batch;
use crate::names::RouterName;

#[test]
fn a_persistent_queue_answers_after_the_sync_and_keeps_every_message_through_a_crash() {
    let mut bench = TestBroker::with_queue("persistence-mode='persistent'");
    let receipt = bench.offer(&bench.numbered("$queue:q", NON_PERSISTENT, 0..2)).unwrap();
    assert!(!bench.is_committed(receipt.ticket));
    bench.commit();
    assert!(bench.send_all_or_none(&bench.numbered("$queue:q", NON_PERSISTENT, 2..3)));
    bench.arrive_with_id("$queue:q.r", NON_PERSISTENT, (3, ""));
    bench.crash();
    assert_eq!(bench.browse("q"), [0, 1, 2, 3]);
    assert_eq!(bench.look_into("q", |message| message.class), [PERSISTENT; 4]);
}

#[test]
fn a_non_persistent_queue_needs_no_sync_and_no_disk_and_keeps_nothing() {
    let mut bench = TestBroker::with_queue("persistence-mode='non_persistent'");
    let consumer = bench.consume("q", "");
    bench.commit();
    bench.disk.set_room(false);
    let receipt = bench.offer(&bench.numbered("$queue:q", PERSISTENT, 0..2)).unwrap();
    assert!(bench.is_committed(receipt.ticket) && receipt.refusals.is_empty());
    assert_eq!(bench.broker.pipeline.published_and_unmatched(), (2, 0));
    assert_eq!(bench.look_into("q", |message| message.class), [NON_PERSISTENT; 2]);
    drop(consumer);
    bench.crash();
    assert!(bench.browse("q").is_empty());
}

#[test]
fn each_subscriber_has_its_own_mode_and_a_refusal_holds_for_all_of_them() {
    let mut bench = TestBroker::new(&queue_manager(
        "<queue-controllers>
           <queue-controller name='1' predicate='c$kept' persistence-mode='persistent'/>
           <queue-controller name='2' predicate='c$lost' persistence-mode='non_persistent'/>
           <queue-controller name='3' predicate='c$small' max-messages='3'/>
           <queue-controller name='4' predicate='tmp$%' persistence-mode='non_persistent'/>
         </queue-controllers>",
    ));
    ["kept", "lost", "small"].into_iter().for_each(|name| drop(bench.durable(name, "t")));
    let subscriber = bench.subscribe("t", "n = 1");
    bench.publish("t", NON_PERSISTENT, 0..1);
    assert_eq!(bench.publish("t", PERSISTENT, 1..4), [2]);
    assert_eq!(bench.browse("c$lost"), [0, 1, 2]);
    assert_eq!(bench.take(&subscriber, 1)[0].messages().next().unwrap().class, PERSISTENT);
    drop(subscriber);
    bench.crash();
    let left = ["c$kept", "c$lost", "c$small"].map(|name| bench.browse(name));
    assert_eq!(left, [vec![0, 1, 2], vec![], vec![1, 2]]);
}

#[test]
fn a_full_disk_refuses_what_a_queue_would_make_persistent() {
    let bench = TestBroker::with_queue("persistence-mode='persistent'");
    bench.disk.set_room(false);
    let receipt = bench.offer(&bench.numbered("$queue:q", NON_PERSISTENT, 0..2)).unwrap();
    assert_eq!((receipt.refusals[0].code, refused(&receipt)), (RefusalCode::DiskFull, vec![0, 1]));
    assert!(bench.browse("q").is_empty());
}

#[test]
fn a_publisher_that_is_connected_follows_a_change_of_the_mode() {
    let bench = TestBroker::new("");
    let mut publisher = bench.broker.clients.publisher(client("p"));
    for (number, mode) in (0..).zip(["as_message", "persistent"]) {
        let mut attributes = QueueAttributes::default();
        attributes.delivery.set("persistence-mode", mode).unwrap();
        bench.broker.named_queues.define("q", attributes, IfExists::Replace).unwrap();
        publisher.publish_now(&bench.numbered("$queue:q", NON_PERSISTENT, number..number + 1));
    }
    let mut classes = bench.look_into("q", |message| (message.body[3], message.class));
    classes.sort();
    assert_eq!(classes, [(0, NON_PERSISTENT), (1, PERSISTENT)]);
}

#[test]
fn a_persistent_message_from_another_router_is_not_delivered_while_it_could_come_again() {
    let bench = TestBroker::with_queue("persistence-mode='non_persistent'");
    let consumer = bench.consume("q", "");
    let mut forwarder = bench.broker.pipeline.forwarder(RouterName::new("far").unwrap());
    let batch = with_draft("$queue:q.r", PERSISTENT, (0, ""), |draft| Batch::from(draft));
    let publication = forwarder.forwarded([batch]);
    assert!(!bench.is_committed(forwarder.publish_now(&publication).ticket));
    assert_eq!(bench.broker.named_queues.get("q").unwrap().0.stats().enqueued, 0);
    assert_eq!(bench.drain(&consumer), [0]);
}
