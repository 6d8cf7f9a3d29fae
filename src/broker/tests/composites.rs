//! Composite queues.

use super::sending::*;
use crate::broker::client::{DEAD_LETTER_REASON, DEAD_LETTER_SOURCE, RefusalCode};
use crate::broker::testing::*;
use crate::broker::{IfExists, ReadMode, RemoteUpdate};
use crate::config::QueueAttributes;
use crate::message::{Batch, Field, Message, MessageDraft, Value};
use crate::names::RouterName;
use crate::topic::TopicBuf;

const C: &str = "$queue:c";

/// Each is written as a name, and then any attributes.
fn elements(tag: &str, entries: &[&str]) -> String {
    let element = |entry: &&str| {
        let (name, attributes) = entry.split_once(' ').unwrap_or((entry, ""));
        format!("<{tag} name='{name}' {attributes}/>")
    };
    format!("<{tag}s>{}</{tag}s>", String::from_iter(entries.iter().map(element)))
}

fn composite(name: &str, queues: &[&str], topics: &[&str]) -> String {
    let bindings = elements("queue-binding", queues) + &elements("topic-binding", topics);
    format!("<composite-queue name='{name}'>{bindings}</composite-queue>")
}

fn settings(queues: &[&str], composites: &str) -> String {
    let queues = elements("queue", queues);
    queue_manager(&format!("{queues}<composite-queues>{composites}</composite-queues>"))
}

fn hear_of_far(bench: &TestBroker) {
    let far = RouterName::new("far").unwrap();
    bench.broker.remote.apply_announcement(&far, RemoteUpdate::default());
}

fn id_and_topic(message: Message<'_>) -> (String, String) {
    let id =
        message.fields().find_map(|field| if let Field::Id(id) = field { Some(id) } else { None });
    (id.unwrap_or_default().into(), message.topic().to_string())
}

fn dead_letters(bench: &TestBroker) -> Vec<String> {
    bench.look_into("routerdlq", |letter| {
        match [DEAD_LETTER_REASON, DEAD_LETTER_SOURCE].map(|name| letter.property(name)) {
            [Some(Value::Text(reason)), Some(Value::Text(queue))] => format!("{reason} {queue}"),
            other => panic!("{other:?}"),
        }
    })
}

#[test]
fn selectors_choose_the_targets_and_the_default_gets_the_rest() {
    let outer = composite(
        "c",
        &[
            "low message-selector='n &lt; 2'",
            "inner message-selector='n BETWEEN 1 AND 2'",
            "rest default-delivery='true'",
        ],
        &["t.x message-selector='n = 2 OR n = 4'", "t.y message-selector='n = 3'"],
    );
    let inner = composite("inner", &["low", "deep"], &[]);
    let mut bench = TestBroker::new(&settings(&["low", "deep", "rest"], &(outer + &inner)));
    drop(bench.durable("d", "t"));
    assert!(bench.publish(C, PERSISTENT, 0..6).is_empty());
    assert_eq!(bench.broker.pipeline.published_and_unmatched(), (6, 0));
    bench.crash();
    let got = ["low", "deep", "rest", "c$d"].map(|name| bench.browse(name));
    assert_eq!(got, [vec![0, 1, 2], vec![1, 2], vec![5], vec![2, 3, 4]]);
}

#[test]
fn queues_that_get_a_message_as_it_is_share_its_body() {
    let stored_bytes = |targets: &[&str]| {
        let bench = TestBroker::new(&settings(&["a", "b"], &composite("c", targets, &[])));
        bench.publish(C, PERSISTENT, 0..100);
        bench.message_bytes().0
    };
    assert_eq!(stored_bytes(&["a", "b"]), stored_bytes(&["a"]));
}

#[test]
fn a_message_goes_to_all_its_targets_or_to_none() {
    let bindings = ["a", "small message-selector='n > 0' change-destination='true'", "q@far"];
    let queues = ["a", "small max-messages='2'"];
    let mut bench = TestBroker::new(&settings(&queues, &composite("c", &bindings, &["t"])));
    drop(bench.durable("d", "t"));
    let receipt = bench.offer(&bench.numbered(C, PERSISTENT, 0..1)).unwrap();
    assert_eq!(receipt.refusals[0].code, RefusalCode::NoSuchQueue);
    assert!(receipt.refusals[0].reason.contains("q@far"));
    hear_of_far(&bench);
    assert!(!bench.send_all_or_none(&bench.numbered(C, PERSISTENT, 1..4)));
    assert_eq!(bench.send_with_ids(C, &[(1, ""), (2, ""), (3, ""), (0, "")]), [2]);
    bench.offer(&bench.numbered(C, PERSISTENT, 0..1)).unwrap();
    bench.crash();
    for name in ["a", "c$d", "rt$far"] {
        assert_eq!(bench.look_into(name, |message| message.body[3]), [1, 2, 0], "{name}");
    }
    assert_eq!(bench.browse("small"), [1, 2]);
}

#[test]
fn a_binding_can_give_its_copy_another_id_and_destination_and_a_repeat_is_still_noticed() {
    let queues = ["same", "moved", "new"].map(|name| format!("{name} duplicate-window='9000'"));
    let bindings =
        ["same", "moved change-destination='true'", "new generate-new-message-id='true'"];
    let queues = queues.each_ref().map(String::as_str);
    let bench = TestBroker::new(&settings(&queues, &composite("c", &bindings, &[])));
    bench.send_with_ids(C, &[(0, "i"), (1, "i"), (2, ""), (3, "")]);
    assert_eq!(bench.look_into("same", id_and_topic)[0], ("i".into(), C.into()));
    assert_eq!(bench.look_into("moved", id_and_topic)[0], ("i".into(), "$queue:moved".into()));
    let new = bench.look_into("new", id_and_topic);
    assert!(new.iter().all(|(id, _)| id.starts_with("ID:")) && new[1] != new[2], "{new:?}");
    assert_eq!((bench.browse("new"), bench.duplicates()), (vec![0, 2, 3], 3));
}

#[test]
fn another_routers_message_is_passed_on_and_a_copy_with_no_place_is_a_dead_letter() {
    let bindings = ["a", "full", "gone", "q@far", "q@unknown"];
    let bench =
        TestBroker::new(&settings(&["a", "full maxdepth='0'"], &composite("c", &bindings, &[])));
    hear_of_far(&bench);
    bench.arrive_with_id("$queue:c.r", PERSISTENT, (7, ""));
    assert_eq!(bench.browse("a"), [7]);
    assert_eq!(bench.look_into("rt$far", |copy| copy.topic().to_string()), ["$queue:q.far"]);
    assert_eq!(
        dead_letters(&bench),
        ["queue-full full", "no-such-queue gone", "no-such-queue q@unknown"]
    );
}

#[test]
fn a_message_that_comes_back_from_another_router_is_a_dead_letter() {
    let bench = TestBroker::new(&settings(&["a"], &composite("c", &["a", "c@far"], &[])));
    hear_of_far(&bench);
    bench.publish(C, PERSISTENT, 0..1);
    let home = TopicBuf::dotted("$queue:c.r").unwrap();
    let mut returning = bench.look_into("rt$far", |copy| {
        let fields = Vec::from_iter(copy.fields());
        Batch::from(&MessageDraft { topic: home.as_topic(), ..copy.draft_with_fields(&fields) })
    });
    bench.arrive(returning.remove(0));
    assert_eq!(
        (bench.browse("a"), dead_letters(&bench)),
        (vec![0], vec!["composite-loop c".into()])
    );
}

#[test]
fn copies_that_would_not_fit_one_commit_are_refused() {
    let topics = Vec::from_iter((0..200).map(|number| format!("t.{number}")));
    let topics = Vec::from_iter(topics.iter().map(String::as_str));
    let bench = TestBroker::new(&settings(&["a"], &composite("c", &["a"], &topics)));
    let (topic, body) = (TopicBuf::dotted(C).unwrap(), vec![0; 1 << 20]);
    let mut builder = bench.broker.pipeline.publication();
    builder.push(&MessageDraft::new(topic.as_topic(), PERSISTENT, &body), bench.now);
    assert_eq!(bench.offer(&builder.finish()).unwrap().refusals[0].code, RefusalCode::TooLarge);
    assert!(bench.browse("a").is_empty());
}

#[test]
fn it_cannot_be_read_or_replaced_and_its_targets_cannot_be_deleted() {
    let bench = TestBroker::new(&settings(&[], &composite("c", &["a"], &[])));
    let (broker, attributes) = (&bench.broker, QueueAttributes::default);
    broker.named_queues.define("a", attributes(), IfExists::Fail).unwrap();
    let consumed = broker.clients.consume_queue(Default::default(), "c", None, ReadMode::Consume);
    for (error, cause) in [
        (consumed.err(), "is a composite queue"),
        (broker.named_queues.define("c", attributes(), IfExists::Replace).err(), "is declared at"),
        (broker.delete_named_queue("c").err(), "is declared at"),
        (broker.delete_named_queue("a").err(), "the composite queue \"c\" is bound to"),
    ] {
        assert!(error.unwrap().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_reload_changes_the_bindings_and_a_stored_queue_keeps_its_name_until_it_is_deleted() {
    let bench = TestBroker::new(&settings(&["a", "b", "c"], ""));
    let mut publisher = bench.broker.clients.publisher(client("p"));
    let mut send = |number| {
        publisher.publish_now(&bench.numbered(C, PERSISTENT, number..number + 1)).refusals.len()
    };
    let bind = |target| config(&settings(&["a", "b"], &composite("c", &[target], &[])));
    bench.broker.configure(bind("a"));
    send(0);
    assert_eq!(bench.browse("c"), [0]);
    bench.broker.delete_named_queue("c").unwrap();
    send(1);
    bench.broker.configure(bind("b"));
    send(2);
    bench.broker.configure(config(""));
    assert_eq!((send(3), bench.browse("a"), bench.browse("b")), (1, vec![1], vec![2]));
}

#[test]
fn a_scheduled_message_meets_the_bindings_the_mode_and_the_window_when_it_falls_due() {
    let queues = ["once duplicate-window='9000'", "kept persistence-mode='persistent'"];
    let mut bench = TestBroker::new(&settings(&queues, &composite("c", &["once", "kept"], &[])));
    bench.schedule_with_ids(C, PERSISTENT, &[(0, "i")]);
    bench.crash();
    bench.schedule_with_ids(C, PERSISTENT, &[(1, "i")]);
    bench.schedule_with_ids("$queue:kept", NON_PERSISTENT, &[(2, "")]);
    bench.crash();
    bench.now = bench.now + std::time::Duration::from_secs(2);
    bench.tidy_up();
    bench.crash();
    assert_eq!([bench.browse("once"), bench.browse("kept")], [vec![0], vec![0, 1, 2]]);
}

#[test]
fn a_transaction_of_any_size_meets_the_bindings_and_the_window_only_if_it_commits() {
    for spill_beyond in [1, 100] {
        let queues =
            ["once duplicate-window='9000'", "kept persistence-mode='persistent' max-messages='3'"];
        let bindings = ["once", "kept change-destination='true'"];
        let mut bench = TestBroker::new(&settings(&queues, &composite("c", &bindings, &[])));
        bench.spill_transactions_beyond(spill_beyond);
        let with_sends = |messages: &[(u32, &str)]| {
            let mut transaction = bench.transaction();
            for message in messages {
                transaction.send(bench.with_ids(C, PERSISTENT, &[*message]));
            }
            transaction
        };
        drop(with_sends(&[(0, "a"), (1, "b")]));
        let too_many = with_sends(&[(2, "a"), (3, "b"), (4, "c"), (5, "d")]);
        assert!(bench.commit_transaction(too_many).is_err());
        bench.commit_transaction(with_sends(&[(6, "a"), (7, "b"), (8, "a")])).unwrap();
        bench.tidy_up();
        bench.crash();
        assert_eq!([bench.browse("once"), bench.browse("kept")], [vec![6, 7], vec![6, 7, 8]]);
    }
}
