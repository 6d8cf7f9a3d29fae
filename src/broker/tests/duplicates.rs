//! `duplicate-window`.

use std::time::Duration;

use super::sending::*;
use crate::broker::testing::*;
use crate::message::{Batch, Field, MessageDraft, Now, Relay};
use crate::store::Space;
use crate::topic::TopicBuf;

const Q: &str = "$queue:q";

fn windowed(attributes: &str) -> TestBroker {
    let bench = TestBroker::with_queue(&format!("duplicate-window='10000' {attributes}"));
    bench.tidy_up();
    bench
}

fn pass(bench: &mut TestBroker, ms: u64) {
    bench.tidy_up();
    bench.now = bench.now + Duration::from_millis(ms);
    bench.tidy_up();
}

#[test]
fn a_repeat_is_acknowledged_and_counted_and_messages_with_no_id_all_pass() {
    let bench = windowed("");
    assert!(bench.send_with_ids(Q, &[(0, "a"), (1, "a"), (2, ""), (3, ""), (4, "b")]).is_empty());
    assert!(bench.send_with_ids(Q, &[(5, "b"), (6, "c"), (7, "a")]).is_empty());
    assert_eq!(bench.drain(&bench.consume("q", "")), [0, 2, 3, 4, 6]);
    bench.arrive_with_id("$queue:q.r", PERSISTENT, (8, "c"));
    assert!(bench.send_all_or_none(&bench.with_ids(Q, PERSISTENT, &[(9, "a"), (10, "d")])));
    assert_eq!((bench.browse("q"), bench.duplicates()), (vec![10], 5));
}

#[test]
fn a_repeat_is_not_answered_before_the_first_is_committed() {
    for class in [PERSISTENT, NON_PERSISTENT] {
        let bench = windowed("");
        bench.offer(&bench.with_ids(Q, PERSISTENT, &[(0, "a")])).unwrap();
        let repeat = bench.offer(&bench.with_ids(Q, class, &[(1, "a")])).unwrap();
        assert!(!bench.is_committed(repeat.ticket));
        assert_eq!(bench.browse("q"), [0]);
        assert!(bench.is_committed(repeat.ticket));
    }
}

#[test]
fn an_id_survives_a_crash_exactly_if_its_message_does() {
    let mut bench = windowed("");
    bench.send_with_ids(Q, &[(0, "kept")]);
    bench.offer(&bench.with_ids(Q, PERSISTENT, &[(1, "lost")])).unwrap();
    bench.crash();
    bench.tidy_up();
    bench.send_with_ids(Q, &[(2, "kept"), (3, "lost")]);
    assert_eq!(bench.browse("q"), [0, 3]);
}

#[test]
fn a_refused_message_registers_no_id_and_a_full_queue_still_acknowledges_a_repeat() {
    let bench = windowed("max-messages='2'");
    let sent = [(0, "a"), (1, "a"), (2, "b"), (3, "c"), (4, "c"), (5, "b")];
    assert_eq!(bench.send_with_ids(Q, &sent), [3, 4]);
    assert_eq!(bench.drain(&bench.consume("q", "")), [0, 2]);
    let too_many = [(6, "a"), (7, "c"), (8, "d"), (9, "e")];
    assert!(!bench.send_all_or_none(&bench.with_ids(Q, PERSISTENT, &too_many)));
    assert_eq!(bench.duplicates(), 2);
    assert!(bench.send_all_or_none(&bench.with_ids(Q, PERSISTENT, &too_many[..3])));
    assert_eq!(bench.browse("q"), [7, 8]);
}

#[test]
fn publishers_that_race_give_one_message() {
    let bench = windowed("");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for number in 0..200 {
                    bench.offer(&bench.with_ids(Q, PERSISTENT, &[(number, &number.to_string())]));
                }
            });
        }
        (0..200).for_each(|_| _ = bench.commit_once());
    });
    assert!(bench.browse("q").into_iter().eq(0..200));
    assert_eq!(bench.duplicates(), 600);
}

#[test]
fn an_id_is_new_again_after_its_window_and_the_time_of_a_restart_counts() {
    let mut bench = windowed("");
    bench.send_with_ids(Q, &[(0, "a")]);
    pass(&mut bench, 9_999);
    bench.send_with_ids(Q, &[(1, "a")]);
    bench.now = bench.now + Duration::from_millis(400);
    bench.crash();
    bench.tidy_up();
    bench.send_with_ids(Q, &[(2, "a"), (3, "a")]);
    pass(&mut bench, 9_999);
    bench.send_with_ids(Q, &[(4, "a")]);
    assert_eq!(bench.browse("q"), [0, 2]);
}

#[test]
fn neither_a_step_of_the_wall_clock_nor_late_upkeep_ends_a_window_early() {
    let mut bench = windowed("");
    let hour = Duration::from_secs(3600);
    bench.send_with_ids(Q, &[(0, "a")]);
    bench.now = bench.now + hour;
    bench.tidy_up();
    bench.broker.upkeep(Now { wall: bench.now + hour, ..Now::at(bench.now) }).unwrap();
    bench.send_with_ids(Q, &[(1, "a")]);
    bench.now = bench.now + hour;
    bench.crash();
    bench.tidy_up();
    bench.send_with_ids(Q, &[(2, "a")]);
    assert_eq!(bench.browse("q"), [0]);
}

#[test]
fn ids_take_no_memory_and_are_removed_in_steps() {
    let mut bench = windowed("");
    let ids = Vec::from_iter((0..6000).map(|number| number.to_string()));
    for chunk in ids.chunks(1000) {
        bench.send_with_ids(Q, &Vec::from_iter(chunk.iter().map(|id| (0, id.as_str()))));
    }
    bench.tidy_up();
    assert_eq!(bench.broker.pipeline.accepted_ids.count_in_memory(), 0);
    bench.now = bench.now + Duration::from_secs(11);
    assert!(bench.broker.upkeep(Now::at(bench.now)).unwrap());
    bench.commit();
    assert!((2000..4000).contains(&bench.disk.count(Space::MessageId)));
    // The last id is accepted again before its old record has been removed.
    bench.send_with_ids(Q, &[(1, "5999")]);
    bench.tidy_up();
    bench.send_with_ids(Q, &[(2, "5999")]);
    assert_eq!(bench.duplicates(), 1);
    pass(&mut bench, 11_000);
    // Only the clock's record is left.
    assert_eq!(
        [Space::MessageId, Space::MessageIdExpiry].map(|space| bench.disk.count(space)),
        [1, 0]
    );
}

#[test]
fn a_root_topic_drops_a_repeat_for_everybody_and_a_durable_only_for_itself() {
    let bench = TestBroker::new(&format!(
        "<swiftlet name='sys$topicmanager'><topics><topic name='a' duplicate-window='9000'/></topics></swiftlet>{}",
        queue_manager(
            "<queue-controllers>
               <queue-controller name='1' predicate='c$once%' duplicate-window='9000'/>
               <queue-controller name='2' predicate='c$all' persistence-mode='non_persistent'/>
             </queue-controllers>"
        )
    ));
    ["once", "all"].into_iter().for_each(|name| drop(bench.durable(name, "%.%")));
    bench.send_with_ids("a.x", &[(0, "i"), (1, "i")]);
    bench.arrive_with_id("a.y", PERSISTENT, (2, "i"));
    assert_eq!(bench.duplicates(), 2);
    drop(bench.durable("once-late", "b.x"));
    bench.send_with_ids("b.x", &[(3, "i"), (4, "j"), (5, "j")]);
    let got = ["c$once", "c$once-late", "c$all"].map(|name| bench.browse(name));
    assert_eq!(got, [vec![0, 4], vec![3, 4], vec![0, 3, 4, 5]]);
}

#[test]
fn a_message_that_was_moved_is_never_a_duplicate() {
    let bench = windowed("");
    bench.send_with_ids(Q, &[(0, "a")]);
    let (topic, fields) = (TopicBuf::dotted(Q).unwrap(), [Field::Id("a"), Relay::MOVED]);
    let draft = MessageDraft::new(topic.as_topic(), PERSISTENT, &[0, 0, 0, 1]);
    bench.arrive(Batch::from(&MessageDraft { fields: &fields, ..draft }));
    assert_eq!(bench.browse("q"), [0, 1]);
}
