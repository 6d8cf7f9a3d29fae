//! What topic attributes and policies do to queues.

use std::task::Waker;

use crate::broker::testing::*;
use crate::broker::*;
use crate::message::{Batch, MessageDraft, Millis};
use crate::names::RouterName;
use crate::topic::{Pattern, TopicBuf};

/// Every queue has room for two messages.
fn limited(topics: &str) -> TestBroker {
    TestBroker::new(&format!(
        "<swiftlet name='sys$topicmanager'><topics>{topics}</topics></swiftlet><swiftlet name='sys$queuemanager'><queue-controllers>\
         <queue-controller name='a' predicate='%' max-messages='2'/><queue-controller name='roomy' predicate='none' max-messages='4'/>\
         </queue-controllers></swiftlet>"
    ))
}

fn with_policy(attributes: &str) -> TestBroker {
    TestBroker::new(&format!(
        "<swiftlet name='sys$topicmanager'><topic-policies><topic-policy name='P' topic='t*' client-id='*' action-list='Publish,Subscribe' {attributes}/></topic-policies></swiftlet>"
    ))
}

fn forward(bench: &TestBroker, topic: &str) {
    let (topic, body) = (TopicBuf::dotted(topic).unwrap(), 9u32.to_be_bytes());
    let mut forwarder = bench.broker.pipeline.forwarder(RouterName::default());
    let batch = Batch::from(&MessageDraft::new(topic.as_topic(), PERSISTENT, &body));
    assert!(forwarder.publish_now(&forwarder.forwarded([batch])).refusals.is_empty());
    bench.commit();
}

#[test]
fn the_delivery_attributes_say_whose_full_queue_refuses_a_message() {
    let cases = [
        ("", PERSISTENT, [false, true]),
        ("", NON_PERSISTENT, [false, false]),
        ("pmsgdlv='ALL'", PERSISTENT, [true, true]),
        ("pmsgdlv='ALLAVAIL'", PERSISTENT, [false, false]),
        ("npmsgdlv='ALLDUR'", NON_PERSISTENT, [false, true]),
        ("npmsgdlv='ALL'", NON_PERSISTENT, [true, true]),
    ];
    for (attributes, class, refusals) in cases {
        for (durable, refuses) in [false, true].into_iter().zip(refusals) {
            let bench = limited(&format!("<topic name='t' {attributes}/>"));
            let (full, healthy) = (
                if durable { bench.durable("d", "t") } else { bench.subscribe("t", "") },
                bench.subscribe("t", ""),
            );
            healthy.grant(100);
            assert_eq!(
                bench.publish("t.below", class, 0..3),
                Vec::from_iter(refuses.then_some(2)),
                "{attributes} {durable}"
            );
            assert_eq!(bench.drain(&healthy).len(), 3 - usize::from(refuses));
            assert_eq!(full.queue().drops().get(DropReason::QueueFull), u64::from(!refuses));
        }
    }
}

#[test]
fn each_topic_of_one_batch_has_its_own_delivery_attribute() {
    let bench = limited("<topic name='t.lax' pmsgdlv='ALLAVAIL'/>");
    let _full = bench.durable("d", "t");
    let topics = ["t.a", "t.lax", "t.lax", "t.a", "t.lax"];
    let receipt = bench
        .offer(&bench.publication(
            topics.into_iter().zip(0..).map(|(topic, n)| (topic, PERSISTENT, Millis::NEVER, n)),
        ))
        .unwrap();
    assert_eq!(
        receipt
            .refusals
            .iter()
            .flat_map(|refusal| refusal.positions.positions())
            .collect::<Vec<_>>(),
        [3]
    );
}

#[test]
fn usedlq_decides_whether_a_forwarded_copy_with_no_room_is_kept() {
    for (value, reason) in [("YES", DropReason::DeadLettered), ("NO", DropReason::QueueFull)] {
        let bench = limited(&format!("<topic name='t' usedlq='{value}'/>"));
        let full = bench.durable("d", "t");
        (0..3).for_each(|_| forward(&bench, "t"));
        assert_eq!(full.queue().drops().get(reason), 1);
        assert_eq!(
            bench.broker.named_queues.dead_letters().stats().depth(),
            u64::from(value == "YES")
        );
    }
}

#[test]
fn a_model_gives_its_limits_to_the_queues_below_it() {
    let bench = limited("<topic name='t' mdurmdl='roomy'/>");
    let (durable, other) = (bench.durable("d", "t.u"), bench.subscribe("t.u", ""));
    assert_eq!(bench.publish("t.u", PERSISTENT, 0..5), [4]);
    assert_eq!((bench.drain(&durable).len(), bench.drain(&other).len()), (4, 2));
}

#[test]
fn a_blocked_subtree_is_hidden_from_less_specific_subscriptions_only() {
    let bench = limited("<topic name='t.secret' wildcard='BLOCK'/>");
    let subscribers = ["t", "t.%", "t.______", "t.secret", "t.secret.%"]
        .map(|pattern| bench.subscribe(pattern, ""));
    bench.publish("t.secret.x", PERSISTENT, 0..1);
    bench.publish("t.open", PERSISTENT, 1..2);
    assert_eq!(
        subscribers.map(|subscriber| bench.drain(&subscriber)),
        [vec![1], vec![1], vec![], vec![0], vec![0]]
    );
}

#[test]
fn scopes_and_proxysub_decide_what_other_routers_are_told_and_sent() {
    let bench = limited(
        "<topic name='in' subscope='QMGR'/><topic name='out' pubscope='QMGR'/><topic name='forced' proxysub='FORCE'/>",
    );
    let local = bench.subscribe("in.x", "");
    let announced = || {
        bench
            .broker
            .events
            .take(Waker::noop())
            .interest
            .into_values()
            .flat_map(|patterns| patterns.into_keys())
            .map(|pattern| pattern.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(announced(), ["forced"]);
    forward(&bench, "in.x");
    bench.publish("in.x", PERSISTENT, 0..1);
    assert_eq!(bench.drain(&local), [0]);

    let interest = [(Pattern::any_root(), Some(true))].into();
    bench.broker.remote.apply_announcement(
        &RouterName::default(),
        RemoteUpdate { full: Some(Default::default()), interest, ..Default::default() },
    );
    bench.publish("out.x", PERSISTENT, 0..1);
    assert!(!bench.broker.queues.all().iter().any(|queue| queue.is_lane()));

    bench.broker.configure(config(""));
    assert_eq!(announced(), ["in.x"]);
    bench.publish("out.x", PERSISTENT, 0..1);
    assert!(bench.broker.queues.all().iter().any(|queue| queue.is_lane()));
}

#[test]
fn reject_new_messages_refuses_persistent_ones_even_for_a_non_durable() {
    let bench = with_policy("max-messages='3'");
    let full = bench.subscribe("t", "");
    assert_eq!(
        (bench.publish("t", PERSISTENT, 0..4), bench.publish("t", NON_PERSISTENT, 4..5)),
        (vec![3], vec![])
    );
    assert_eq!(bench.drain(&full), [0, 1, 2]);
}

#[test]
fn discard_old_messages_trims_a_twentieth_on_disk_too() {
    let mut bench = with_policy("max-messages='100' max-messages-behavior='DiscardOldMessages'");
    drop(bench.durable("d", "t"));
    (0..10).for_each(|tens| _ = bench.publish("t", PERSISTENT, tens * 10..tens * 10 + 10));
    assert_eq!(bench.publish("t", PERSISTENT, 100..101), [0u32; 0]);
    assert_eq!(bench.broker.queues.drops().get(DropReason::DiscardedOld), 5);
    bench.commit();
    bench.crash();
    assert_eq!(bench.drain(&bench.durable("d", "t")), Vec::from_iter(5..101));
    drop(bench.durable("d", "t"));
    bench.publish("t", PERSISTENT, 0..1000);
    assert_eq!(bench.drain(&bench.durable("d", "t")), Vec::from_iter(900..1000));
}
