//! Lanes as sources and as targets.

use std::task::Waker;

use super::*;
use crate::message::Relay;

fn topics(bench: &TestBroker, name: &str) -> Vec<String> {
    bench.each(name, |message| message.topic().to_string())
}

#[test]
fn mending_a_routers_name_changes_the_address_of_each_message_for_a_queue() {
    let bench = with_queues(&[]);
    bench.announce("shpo", &["t"]);
    bench.announce("shop", &[]);
    bench.publish("t.x", PERSISTENT, 0..2);
    bench.publish("$queue:orders.shpo", PERSISTENT, 2..3);
    let lane_count = || bench.broker.queues.all().len();
    assert_eq!(bench.run(&mut bench.moving("rt$shpo", "rt$shop", all()).dry_run()), Ok(3));
    assert_eq!(lane_count(), 2);
    assert_eq!(bench.run(&mut bench.moving("rt$shpo", "rt$shop", all())), Ok(3));
    assert_eq!(topics(&bench, "rt$shop"), ["t.x", "t.x", "$queue:orders.shop"]);
    assert_eq!((bench.waiting("rt$shpo"), lane_count()), (vec![], 4));

    let one_lane = bench.broker.backlogs.find("rt$shop", Some("t")).unwrap();
    assert_eq!(bench.run(&mut BacklogTask::purge(one_lane, all())), Ok(2));
    assert!(bench.broker.backlogs.find("rt$shop", Some("u")).is_err());
    assert!(
        bench
            .broker
            .backlogs
            .move_to(bench.backlog("rt$shop"), "rt$shop", all(), Unconfirmed::Leave)
            .is_err()
    );
}

#[test]
fn a_message_for_another_routers_queue_is_neither_retained_nor_a_duplicate() {
    let bench = with_queues(&[]);
    bench.announce("far", &[]);
    drop(bench.durable("d", "t"));
    bench.send("t", 0, Millis::NEVER, &[Field::Retain(1), Field::Id("id")]);
    assert_eq!(bench.run(&mut bench.moving("c$d", "q@far", all())), Ok(1));
    assert_eq!(topics(&bench, "rt$far"), ["$queue:q.far"]);
    let expected = [Field::Id("id"), Relay::MOVED];
    assert_eq!(bench.each("rt$far", |message| message.fields().eq(expected)), [true]);
}

#[test]
fn messages_that_may_be_at_the_other_router_stay_even_after_a_crash() {
    for crashes in [0, 1, 2] {
        let mut bench = with_queues(&["parked"]);
        bench.announce("far", &["t"]);
        (0..3).for_each(|batch| _ = bench.publish("t", PERSISTENT, batch * 2..batch * 2 + 2));
        let sender = bench.backlog("rt$far").queues[0].attach();
        assert_eq!(numbers(&bench.take(&sender, 2)), [0, 1]);
        // If the router crashes with the link up, it cannot know how far the lane had come.
        let in_doubt = if crashes == 2 { 6 } else { 2 };
        let sender = (crashes == 2).then_some(sender);
        bench.commit();
        (0..crashes).for_each(|_| bench.crash());
        drop(sender);
        bench.publish("t", PERSISTENT, 6..8);

        let mut task = bench.moving("rt$far", "parked", all());
        assert_eq!(bench.run(&mut task), Ok(8 - in_doubt), "{crashes}");
        assert_eq!(left(&task), [(Obstacle::Unconfirmed("far".into()), in_doubt)]);
        assert_eq!(bench.waiting("rt$far"), Vec::from_iter(0..in_doubt as u32));
        let rest = bench.broker.backlogs.move_to(
            bench.backlog("rt$far"),
            "parked",
            all(),
            Unconfirmed::Move,
        );
        assert_eq!(bench.run(&mut rest.unwrap()), Ok(in_doubt));
    }
}

#[test]
fn a_lane_does_not_overtake_messages_whose_move_a_crash_could_undo() {
    let bench = with_queues(&["parked"]);
    bench.announce("far", &["t"]);
    bench.publish("t", PERSISTENT, 0..4);
    let lane = bench.backlog("rt$far").queues[0].clone();
    let sender = lane.attach();
    sender.grant(10);
    bench.commit();
    let sends = || sender.poll_take(EVERYTHING, bench.now, Waker::noop()).is_ready();

    let found = lane.find_page(&mut lane.sweep(None)).unwrap().unwrap().unwrap().remove(0);
    let held = lane.take_found(&mut [(found, (0..1).into())]).unwrap().unwrap();
    assert!(!sends());
    lane.discard(held);
    assert!(!sends());
    bench.commit();

    bench.moving("rt$far", "parked", selecting("n = 1")).step(bench.now).unwrap();
    assert!(!sends());
    assert_eq!(numbers(&bench.take(&sender, 0)), [2, 3]);
}

#[test]
fn messages_that_return_to_a_lane_are_numbered_above_all_that_it_has_sent() {
    let bench = with_queues(&["parked"]);
    bench.announce("far", &["t"]);
    bench.publish("t", PERSISTENT, 0..4);
    assert_eq!(bench.run(&mut bench.moving("rt$far", "parked", selecting("n < 2"))), Ok(2));
    let sender = bench.backlog("rt$far").queues[0].attach();
    let sent = bench.take(&sender, 10);
    assert_eq!(bench.run(&mut bench.moving("parked", "rt$far", all())), Ok(2));
    let again = bench.take(&sender, 0);
    assert_eq!((numbers(&sent), numbers(&again)), (vec![2, 3], vec![0, 1]));
    assert!(again[0].first_seq > sent[0].first_seq + 1);
}
