//! Reading a backlog: order, pages, and the conditions of a selection.

use super::*;

/// Batches of three priorities and both persistences, partly in memory and partly on disk.
fn mixed() -> TestBroker {
    let bench = with_queues(&["q"]);
    for batch in 0..24 {
        let consumer = (batch < 8).then(|| bench.consume("q", ""));
        let priority = Priority::new(batch % 3).unwrap();
        bench.publish(
            "$queue:q",
            Class { priority, persistent: batch % 4 > 0 },
            batch * 3..batch * 3 + 3,
        );
        drop(consumer);
    }
    bench
}

#[test]
fn pages_of_any_size_give_each_message_once_in_the_order_of_delivery() {
    let bench = mixed();
    let mut expected = Vec::from_iter(0..72);
    expected.sort_by_key(|number| std::cmp::Reverse(number / 3 % 3));
    for size in [1, 2, 7, 100] {
        let (mut shown, mut after) = (Vec::new(), None::<Bookmark>);
        loop {
            let after_text = after.map(|after| after.to_string().parse().unwrap());
            let reader = BacklogReader::new(bench.backlog("q"), all(), after_text);
            let mut page = bench.read(reader, |found| (found.bookmark, number_of(&found.message)));
            page.truncate(size);
            let Some((last, _)) = page.last() else { break };
            after = Some(*last);
            shown.extend(page.iter().map(|(_, number)| *number));
        }
        assert_eq!(shown, expected, "{size}");
    }
}

#[test]
fn a_sequence_number_picks_its_message_wherever_that_waits() {
    let bench = mixed();
    let describe = |found: Selected<'_>| (found.bookmark.seq(), number_of(&found.message));
    let waiting = bench.read(BacklogReader::new(bench.backlog("q"), all(), None), describe);
    for (seq, number) in waiting {
        let selection = Selection { seqs: Some([Seq(0), seq, Seq(u64::MAX)].into()), ..all() };
        let reader = BacklogReader::new(bench.backlog("q"), selection.clone(), None);
        assert_eq!(bench.read(reader, describe), [(seq, number)]);
        if number % 2 == 1 {
            let mut purge = BacklogTask::purge(bench.backlog("q"), selection);
            assert_eq!(bench.run(&mut purge), Ok(1));
            assert_eq!(left(&purge), [(Obstacle::NotWaiting, 2)]);
        }
    }
    let mut rest = bench.drain(&bench.consume("q", ""));
    rest.sort();
    assert_eq!(rest, Vec::from_iter((0..72).step_by(2)));
    bench.tidy_up();
    bench.assert_no_message_records();
}

#[test]
fn age_selector_and_limit_narrow_a_purge_and_a_dry_run_only_counts() {
    let mut bench = with_queues(&["q"]);
    for number in 0..10 {
        bench.now = Millis(1000 + u64::from(number));
        let odd = [Field::Property("odd", Value::Bool(number % 2 == 1))];
        bench.send("$queue:q", number, Millis::NEVER, &odd);
    }
    let selection = Selection { published_by: Some(Millis(1007)), ..selecting("odd") };
    let purge =
        |limit| BacklogTask::purge(bench.backlog("q"), Selection { limit, ..selection.clone() });
    assert_eq!(bench.run(&mut purge(None).dry_run()), Ok(4));
    assert_eq!(bench.run(&mut purge(Some(0))), Ok(0));
    assert_eq!(bench.run(&mut purge(Some(3))), Ok(3));
    assert_eq!(bench.waiting("q"), [0, 2, 4, 6, 7, 8, 9]);
    assert_eq!(bench.broker.queues.drops().get(DropReason::Purged), 3);
}

#[test]
fn a_text_that_is_no_bookmark_is_refused() {
    for text in ["", "1", "1-10-1-1", "1-1-1-1-1", "1-1-1-4294967296", "a-1-1-1"] {
        assert!(text.parse::<Bookmark>().is_err(), "{text}");
    }
    let bench = mixed();
    let last = format!("{}-0-{}-{}", bench.backlog("q").queues[0].id().0, u64::MAX, u32::MAX);
    let reader = BacklogReader::new(bench.backlog("q"), all(), last.parse().ok());
    assert_eq!(bench.read(reader, |_| ()), []);
}
