//! Returning dead letters to their queues.

use super::*;
use crate::broker::IfExists;
use crate::broker::publish::{DEAD_LETTER_EXPIRY, DEAD_LETTER_REASON, DEAD_LETTER_SOURCE};
use crate::message::{BatchBuilder, DeadLetterMark};

fn notes<'a>(reason: &'a str, queue: &'a str) -> [Field<'a>; 2] {
    [(DEAD_LETTER_REASON, reason), (DEAD_LETTER_SOURCE, queue)]
        .map(|(name, text)| Field::Property(name, Value::Text(text)))
}

#[test]
fn each_dead_letter_returns_as_it_was_to_its_own_queue_and_to_no_other() {
    let bench = with_queues(&["q"]);
    drop([bench.durable("failing", "t"), bench.durable("sound", "t")]);
    // The message's own properties have the names of a dead letter's.
    let own =
        [Field::Property(DEAD_LETTER_EXPIRY, Value::Int(1)), notes("x", "y")[1], Field::Id("id")];
    bench.send("t", 1, Millis::NEVER, &own);
    bench.send("$queue:q", 2, Millis(9000), &own);
    let state =
        || ["c$failing", "c$sound", "q"].map(|name| bench.each(name, |all| format!("{all:?}")));
    let before = state();
    for _ in 0..2 {
        ["c$failing", "q"].into_iter().for_each(|name| bench.reject_all(name));
        assert_eq!(bench.run(&mut bench.redriving("routerdlq").dry_run()), Ok(2));
        assert_eq!(bench.waiting("routerdlq"), [1, 2]);
        assert_eq!(bench.run(&mut bench.redriving("routerdlq")), Ok(2));
        assert_eq!((state(), bench.waiting("routerdlq")), (before.clone(), vec![]));
    }
}

#[test]
fn an_expiry_that_has_passed_is_lifted() {
    let mut bench = with_queues(&["q"]);
    bench.send("$queue:q", 1, Millis(2000), &[]);
    bench.reject_all("q");
    bench.now = Millis(3000);
    assert_eq!(bench.run(&mut bench.redriving("routerdlq")), Ok(1));
    let describe = |message: &Message<'_>| {
        (message.expiry, Vec::from_iter(message.fields().map(DeadLetterMark::read)))
    };
    assert_eq!(
        bench.each("q", describe),
        [(Millis::NEVER, vec![Some(DeadLetterMark::EXPIRY_LIFTED)])]
    );
}

#[test]
fn those_whose_queue_is_gone_or_full_stay_and_are_reported_and_the_others_go() {
    let bench = with_queues(&["ok", "small max-messages='3'"]);
    bench.broker.named_queues.define("gone", Default::default(), IfExists::Fail).unwrap();
    for (name, numbers) in [("gone", 0..2), ("small", 2..5), ("ok", 5..7)] {
        bench.publish(&format!("$queue:{name}"), PERSISTENT, numbers);
        bench.reject_all(name);
    }
    bench.publish("$queue:routerdlq", PERSISTENT, 7..8);
    bench.publish("$queue:small", PERSISTENT, 8..10);
    bench.broker.delete_named_queue("gone").unwrap();
    let mut task = bench.redriving("routerdlq");
    assert_eq!(bench.run(&mut task), Ok(3));
    let gone = Obstacle::NoOrigin("there is no queue \"gone\"".into());
    assert_eq!(
        left(&task),
        [(Obstacle::Full("small".into()), 2), (Obstacle::NotDeadLetter, 1), (gone, 2)]
    );
    let waiting = ["routerdlq", "small", "ok"].map(|name| bench.waiting(name));
    assert_eq!(waiting, [vec![0, 1, 3, 4, 7], vec![8, 9, 2], vec![5, 6]]);
}

#[test]
fn a_clients_own_properties_get_no_message_into_another_queue() {
    let bench = with_queues(&["secret", "open", "failed"]);
    drop(bench.durable("d", "t"));
    bench.announce("far", &[]);
    let claims = ["secret", "c$d", "rt$far", "secret@far"];
    for (reason, queue) in ["rejected", "queue-full", "no-such-queue"]
        .into_iter()
        .flat_map(|reason| claims.map(|queue| (reason, queue)))
    {
        for to in ["routerdlq", "failed", "open"] {
            bench.send(&format!("$queue:{to}"), 0, Millis::NEVER, &notes(reason, queue));
        }
    }
    // These become real dead letters, whose forged properties come to the front once they are back.
    bench.reject_all("open");
    for (name, count) in [("routerdlq", 12), ("failed", 0), ("open", 0)] {
        assert_eq!(bench.run(&mut bench.redriving(name)), Ok(count), "{name}");
    }
    let depths = ["routerdlq", "failed", "open", "secret", "c$d", "rt$far"];
    assert_eq!(depths.map(|name| bench.waiting(name).len()), [12, 12, 12, 0, 0, 0]);
}

#[test]
fn a_dead_letter_for_a_missing_queue_goes_only_to_a_queue_that_can_be_sent_to() {
    let bench = with_queues(&[]);
    drop(bench.durable("d", "t"));
    let publication = bench.publication(
        [("$queue:late.r", 1), ("$queue:c$d.r", 2)]
            .map(|(to, n)| (to, PERSISTENT, Millis::NEVER, n)),
    );
    bench.broker.pipeline.forwarder(RouterName::new("far").unwrap()).publish_now(&publication);
    bench.broker.named_queues.define("late", Default::default(), IfExists::Fail).unwrap();
    bench.commit();
    assert_eq!(bench.run(&mut bench.redriving("routerdlq")), Ok(1));
    assert_eq!(
        ["late", "c$d", "routerdlq"].map(|name| bench.waiting(name)),
        [vec![1], vec![], vec![2]]
    );
}

#[test]
fn an_earlier_versions_dead_letter_returns_if_its_topic_leads_to_its_queue() {
    let bench = with_queues(&["q"]);
    drop(bench.durable("d", "t"));
    let mut batch = BatchBuilder::default();
    for (number, (topic, queue)) in
        (0u32..).zip([("$queue:q", "q"), ("t.x", "c$d"), ("u", "c$d"), ("t", "q")])
    {
        let (topic, body) = (TopicBuf::dotted(topic).unwrap(), number.to_be_bytes());
        let fields = [
            &notes("rejected", queue)[..],
            &[Field::Property(DEAD_LETTER_EXPIRY, Value::Int(9000))],
        ]
        .concat();
        batch.push(&MessageDraft {
            fields: &fields,
            ..MessageDraft::new(topic.as_topic(), PERSISTENT, &body)
        });
    }
    let mut import = bench.broker.backlogs.import("routerdlq", all(), None).unwrap();
    import.step(&batch.finish(), &[1, 2, 3, 4], bench.now).1.unwrap();
    bench.commit();
    let mut task = bench.redriving("routerdlq");
    assert_eq!((bench.run(&mut task), left(&task)), (Ok(2), vec![(Obstacle::Unvouched, 2)]));
    let describe =
        |message: &Message<'_>| (number_of(message), message.expiry, message.fields().count());
    assert_eq!(bench.each("q", describe), [(0, Millis(9000), 0)]);
    assert_eq!(bench.each("c$d", describe), [(1, Millis(9000), 0)]);
}
