//! Moving and copying between the queues of one router.

use super::*;

fn describe(message: &Message<'_>) -> String {
    format!("{message:?}")
}

#[test]
fn a_move_and_a_copy_keep_every_byte_and_the_order_across_root_topics() {
    let bench = with_queues(&["moved", "copied"]);
    drop(bench.durable("d", "%"));
    for number in 0..9 {
        let fields =
            [Field::Id("id"), Field::Property("p", Value::Float(0.5)), Field::Native(2, b"x")];
        bench.send(["a.x", "b", "a.y"][number as usize % 3], number, Millis(9000), &fields);
    }
    let before = bench.each("c$d", describe);
    assert_eq!(before.len(), 9);
    let mut copy = bench.broker.backlogs.copy_to(bench.backlog("c$d"), "copied", all()).unwrap();
    assert_eq!((bench.run(&mut copy), bench.each("c$d", describe)), (Ok(9), before.clone()));
    assert_eq!(bench.run(&mut bench.moving("c$d", "moved@r", all())), Ok(9));
    assert_eq!(bench.waiting("c$d"), [0; 0]);
    assert_eq!(
        [bench.each("moved", describe), bench.each("copied", describe)],
        [before.clone(), before]
    );
    assert_eq!(bench.broker.queues.drops().by_name().count(), 0);
}

#[test]
fn a_full_target_stops_the_move_in_order_and_a_dry_run_foresees_that() {
    let bench = with_queues(&["a", "b max-messages='5000'"]);
    bench.publish("$queue:a", PERSISTENT, 0..6000);
    let full = Err(BacklogError::Blocked(Obstacle::Full("b".into())));
    for mut task in [bench.moving("a", "b", all()).dry_run(), bench.moving("a", "b", all())] {
        assert_eq!((bench.run(&mut task), task.progress().count), (full.clone(), 5000));
    }
    assert_eq!(bench.waiting("b"), Vec::from_iter(0..5000));
    assert_eq!(bench.waiting("a"), Vec::from_iter(5000..6000));
}

#[test]
fn an_impossible_move_is_refused_and_changes_nothing() {
    let bench = with_queues(&["a", "volatile persistence-mode='non_persistent'"]);
    bench.announce("far", &[]);
    bench.publish("$queue:a", NON_PERSISTENT, 0..5000);
    bench.publish("$queue:a", PERSISTENT, 5000..5001);
    for (to, cause) in [
        ("a", "its own target"),
        ("a@r", "its own target"),
        ("missing", "there is no queue \"missing\""),
        ("a@typo", "no other router \"typo\""),
        ("rt$typo", "no other router \"typo\""),
        ("rt$r", "no other router \"r\""),
        ("@far", "name"),
    ] {
        let task = bench.broker.backlogs.move_to(bench.backlog("a"), to, all(), Unconfirmed::Leave);
        let error = task.err().unwrap().to_string();
        assert!(error.contains(cause), "{to}: {error}");
    }
    let subscriber = bench.subscribe("t", "");
    for to in [subscriber.queue().name(), "volatile".into()] {
        let refused = Err(BacklogError::Blocked(Obstacle::NotStored(to.clone())));
        assert_eq!(bench.run(&mut bench.moving("a", &to, all())), refused);
    }
    assert_eq!(bench.waiting("a").len(), 5001);
    assert_eq!(
        bench.run(&mut bench.moving("a", "volatile", Selection { limit: Some(9), ..all() })),
        Ok(9)
    );
}

#[test]
fn a_move_leaves_what_consumers_hold_and_what_comes_after_it_began() {
    let bench = with_queues(&["a", "b"]);
    bench.publish("$queue:a", PERSISTENT, 0..9000);
    let consumer = bench.consume("a", "");
    let mut taken = bench.take(&consumer, 10);
    let mut task = bench.moving("a", "b", all());
    bench.publish("$queue:a", PERSISTENT, 9000..9010);
    task.step(bench.now).unwrap();
    taken.extend(bench.take(&consumer, 10));
    assert_eq!(bench.run(&mut task), Ok(8980));
    let (held, mut moved) = (numbers(&taken), bench.waiting("b"));
    assert!(moved.is_sorted());
    moved.extend(&held);
    moved.sort();
    assert_eq!(moved, Vec::from_iter(0..9000));
    consumer.ack(taken.iter().map(Delivery::tags)).unwrap();
    assert_eq!(bench.drain(&consumer), Vec::from_iter(9000..9010));
}

#[test]
fn a_deleted_queue_ends_the_move_and_every_message_is_accounted_for() {
    for (deleted, kept) in [("a", "b"), ("b", "a")] {
        let bench = with_queues(&[]);
        for name in ["a", "b"] {
            bench
                .broker
                .named_queues
                .define(name, Default::default(), crate::broker::IfExists::Fail)
                .unwrap();
        }
        bench.publish("$queue:a", PERSISTENT, 0..5000);
        let mut task = bench.moving("a", "b", all());
        task.step(bench.now).unwrap();
        bench.broker.delete_named_queue(deleted).unwrap();
        bench.commit();
        let error = bench.run(&mut task).unwrap_err().to_string();
        assert_eq!(error, format!("the queue {deleted:?} has been deleted"));
        let dropped = bench.broker.queues.drops().get(DropReason::QueueDeleted);
        assert_eq!(bench.waiting(kept).len() as u64 + dropped, 5000);
    }
}

#[test]
fn a_moved_message_starts_again_with_no_failure() {
    let mut bench = with_queues(&["a", "b max-deliveries='2'"]);
    bench.publish("$queue:a", PERSISTENT, 0..1);
    let consumer = bench.consume("a", "");
    for _ in 0..3 {
        consumer.release(bench.take(&consumer, 1).iter().map(Delivery::tags));
    }
    drop(consumer);
    assert_eq!(bench.run(&mut bench.moving("a", "b", all())), Ok(1));
    bench.crash();
    let consumer = bench.consume("b", "");
    let taken = bench.take(&consumer, 1);
    assert_eq!((numbers(&taken), taken[0].redeliveries), (vec![0], 0));
    consumer.ack(taken.iter().map(Delivery::tags)).unwrap();
    bench.tidy_up();
    bench.assert_no_message_records();
}
