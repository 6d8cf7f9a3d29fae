//! Crashes after every step, both before and after the step's commit.

use super::*;
use crate::message::BatchBuilder;

/// Three pages of messages, in entries of many sizes.
const COUNT: u32 = 8300;

fn fill(bench: &TestBroker, topic: &str) {
    let bounds = [0, 1, 2, 700, 4100, 4101, 8000, COUNT];
    bounds.windows(2).for_each(|pair| _ = bench.publish(topic, PERSISTENT, pair[0]..pair[1]));
}

/// Runs a task one step further each time, and crashes there. `check` then looks at the broker, and
/// again once a second task has done the rest.
fn crash_at_every_step(
    prepare: impl Fn() -> TestBroker,
    start: impl Fn(&TestBroker) -> BacklogTask,
    check: impl Fn(&TestBroker, bool),
) {
    for crash_at in 0.. {
        let mut bench = prepare();
        let (mut task, mut has_ended) = (start(&bench), false);
        for _ in 0..=crash_at / 2 {
            bench.commit();
            has_ended =
                task.step(bench.now).unwrap().is_none() || task.progress().count == task.total();
        }
        if crash_at % 2 == 1 {
            bench.commit();
        }
        drop(task);
        bench.crash();
        check(&bench, false);
        bench.run(&mut start(&bench)).unwrap();
        bench.crash();
        check(&bench, true);
        if has_ended && crash_at % 2 == 1 {
            return assert!(crash_at >= 5, "the task had too few steps");
        }
    }
}

#[test]
fn a_move_leaves_each_message_in_exactly_one_place_and_in_order() {
    for (topic, from, to) in [("$queue:a", "a", "rt$far"), ("t", "rt$far", "b")] {
        let prepare = || {
            let bench = with_queues(&["a", "b"]);
            bench.announce("far", &["t"]);
            fill(&bench, topic);
            bench
        };
        let check = |bench: &TestBroker, is_done: bool| {
            let (moved, rest) = (bench.waiting(to), bench.waiting(from));
            assert!(!is_done || rest.is_empty());
            assert!(moved.into_iter().chain(rest).eq(0..COUNT));
        };
        crash_at_every_step(prepare, |bench| bench.moving(from, to, all()), check);
    }
}

#[test]
fn a_move_with_a_selector_takes_each_selected_message_once_from_any_depth() {
    let prepare = || {
        let bench = with_queues(&["a", "b"]);
        fill(&bench, "$queue:a");
        bench
    };
    let check = |bench: &TestBroker, is_done: bool| {
        let (moved, mut rest) = (bench.waiting("b"), bench.waiting("a"));
        let selected = Vec::from_iter((0..COUNT).filter(|number| number / 10 % 2 == 1));
        assert!(
            selected.starts_with(&moved) && (!is_done || moved == selected) && rest.is_sorted()
        );
        rest.extend(moved);
        rest.sort();
        assert!(rest.into_iter().eq(0..COUNT));
    };
    let start = |bench: &TestBroker| bench.moving("a", "b", selecting("n / 20 * 2 <> n / 10"));
    crash_at_every_step(prepare, start, check);
}

#[test]
fn a_redrive_leaves_each_message_in_exactly_one_place() {
    let prepare = || {
        let bench = with_queues(&["a", "b"]);
        for (name, numbers) in [("a", 0..3000), ("b", 3000..COUNT)] {
            bench.publish(&format!("$queue:{name}"), PERSISTENT, numbers);
            bench.reject_all(name);
        }
        bench
    };
    let check = |bench: &TestBroker, is_done: bool| {
        let [a, b, dead] = ["a", "b", "routerdlq"].map(|name| bench.waiting(name));
        assert!(a.len() <= 3000 && b.first().is_none_or(|first| *first == 3000));
        assert!(!is_done || dead.is_empty());
        assert!([a, b, dead].concat().into_iter().eq(0..COUNT));
    };
    crash_at_every_step(prepare, |bench| bench.redriving("routerdlq"), check);
}

#[test]
fn a_purge_leaves_a_whole_rest_and_in_the_end_no_record() {
    let prepare = || {
        let bench = with_queues(&["a"]);
        fill(&bench, "$queue:a");
        bench
    };
    let check = |bench: &TestBroker, is_done: bool| {
        let rest = bench.waiting("a");
        assert!(rest.iter().copied().eq(COUNT - rest.len() as u32..COUNT));
        if is_done {
            bench.tidy_up();
            bench.assert_no_message_records();
        }
    };
    crash_at_every_step(prepare, |bench| BacklogTask::purge(bench.backlog("a"), all()), check);
}

#[test]
fn an_import_that_is_resumed_after_a_crash_adds_each_line_once() {
    let topic = TopicBuf::dotted("$queue:a").unwrap();
    let import = |bench: &TestBroker, steps: u32, key| {
        let mut import = bench.broker.backlogs.import("a", all(), Some(key)).unwrap();
        for numbers in (0..steps).map(|step| step * 5..step * 5 + 5) {
            bench.commit();
            let mut batch = BatchBuilder::default();
            for number in numbers.clone() {
                batch.push(&MessageDraft::new(topic.as_topic(), PERSISTENT, &number.to_be_bytes()));
            }
            let lines = Vec::from_iter(numbers.map(|number| u64::from(number) + 1));
            import.step(&batch.finish(), &lines, bench.now).1.unwrap();
        }
        import.count()
    };
    for crash_at in 0..6 {
        let mut bench = with_queues(&["a"]);
        import(&bench, crash_at / 2 + 1, "key");
        if crash_at % 2 == 1 {
            bench.commit();
        }
        bench.crash();
        assert_eq!(import(&bench, 3, "key"), 15);
        bench.commit();
        assert_eq!(bench.waiting("a"), Vec::from_iter(0..15));

        bench.now = Millis(8 * 24 * 3600 * 1000);
        import(&bench, 1, "a week later");
        bench.commit();
        assert_eq!(bench.disk.count(crate::store::Space::Import), 1);
    }
}
