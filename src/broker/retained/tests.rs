use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::value::Record;
use super::*;
use crate::broker::testing::{PERSISTENT, TestBroker};
use crate::message::Field;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Their tombstones would fill `max-retained-mb`.
const MANY: Range<u32> = 0..4000;

fn bench() -> TestBroker {
    TestBroker::new("<swiftlet name='sys$mqtt' max-retained-mb='1'/>")
}

fn other() -> RouterName {
    RouterName::new("other").unwrap()
}

/// On the topic of each number. Returns how many were refused.
fn retain(bench: &TestBroker, numbers: Range<u32>, body: &str, expiry: Millis) -> usize {
    let publish = |number: &u32| {
        let topic = TopicBuf::dotted(&format!("t.{number}")).unwrap();
        let fields = [Field::Retain(bench.broker.retained.next_stamp(bench.now))];
        let draft = MessageDraft::new(topic.as_topic(), PERSISTENT, body.as_bytes());
        let mut builder = bench.broker.pipeline.publication();
        builder
            .push(&MessageDraft { fields: &fields, time: bench.now, expiry, ..draft }, bench.now);
        !bench.offer(&builder.finish()).unwrap().refusals.is_empty()
    };
    let refused = numbers.filter(publish).count();
    bench.commit();
    refused
}

/// Every record of its list, as another router gets them. Each page is asked for twice, as when an
/// answer is slow.
fn fetch(bench: &TestBroker, mut after: u64) -> Vec<(Batch, bool)> {
    let ask = |after| bench.broker.retained.page(&other(), after, &RootFilter::default());
    let mut values = Vec::new();
    while let Some(page) = ask(after) {
        let again = ask(after).unwrap();
        assert!((again.through, &again.values) == (page.through, &page.values));
        let decode = |(record, _): &(Bytes, _)| Batch::decode(record, &(0..1).into()).unwrap();
        values.extend(page.values.iter().map(|value| (decode(value), false)));
        after = page.through;
    }
    values
}

fn stored(bench: &TestBroker) -> usize {
    bench.broker.store().records::<Record>(all_keys(), usize::MAX).unwrap().len()
}

fn tombstones_fit(bench: &TestBroker) -> bool {
    bench.broker.retained.lock().state.table.tombstone_bytes <= 1 << 17
}

#[test]
fn cleared_values_keep_no_live_one_out_and_take_bounded_memory() {
    let mut bench = bench();
    for part in [0..2000, 2000..4000] {
        assert_eq!(retain(&bench, part.clone(), "v", Millis::NEVER), 0);
        assert_eq!(retain(&bench, part, "", Millis::NEVER), 0);
    }
    assert!(tombstones_fit(&bench));
    bench.crash();
    assert!(tombstones_fit(&bench));
    assert_eq!(retain(&bench, 3000..5000, "v", Millis::NEVER), 0);
    assert_eq!(bench.broker.retained.topics().len(), 2000);
}

#[test]
fn values_make_room_as_soon_as_they_expire() {
    let mut bench = bench();
    let refused = retain(&bench, MANY, "v", bench.now + DAY);
    assert!(refused > 0 && bench.broker.retained.usage().refused == refused as u64);
    bench.now = bench.now + DAY;
    assert_eq!(retain(&bench, 5000..7000, "v", Millis::NEVER), 0);
    assert_eq!(bench.broker.retained.topics().len(), 2000);
}

#[test]
fn a_cleared_value_does_not_come_back_and_is_cleared_on_a_router_that_was_away() {
    let (mut here, away) = (bench(), bench());
    retain(&away, 0..2000, "stale", Millis::NEVER);
    retain(&away, 9000..9001, "old, and never cleared", Millis::NEVER);
    here.now = here.now + DAY;
    retain(&here, MANY, "", Millis::NEVER);
    retain(&here, 8000..8001, "new", Millis::NEVER);
    let live = |bench: &TestBroker| {
        Vec::from_iter(bench.broker.retained.topics().iter().map(ToString::to_string))
    };
    for _ in 0..2 {
        here.broker.pipeline.retain_fetched(&other(), fetch(&away, 0));
        assert_eq!(live(&here), ["t.8000", "t.9000"]);
        assert_eq!(fetch(&here, 0).len(), MANY.len() + 1);
        here.commit();
        here.crash();
    }
    // It asks for a page of a scan that the other does not know.
    away.broker.pipeline.retain_fetched(&other(), fetch(&here, u64::MAX));
    assert_eq!(live(&away), ["t.8000", "t.9000"]);
    away.tidy_up();
    assert!(tombstones_fit(&away));
}

#[test]
fn tombstones_are_forgotten_after_thirty_days_and_not_by_a_jump_of_the_clock() {
    let mut bench = bench();
    retain(&bench, MANY, "", Millis::NEVER);
    bench.tidy_up();
    let jumped = Now { wall: bench.now + DAY * 365, ..Now::at(bench.now) };
    while bench.broker.retained.upkeep(jumped).unwrap() {}
    bench.now = bench.now + DAY * 29;
    bench.tidy_up();
    assert_eq!(stored(&bench), MANY.len());
    retain(&bench, 0..1, "live", Millis::NEVER);
    retain(&bench, 1..2, "", Millis::NEVER);
    bench.now = bench.now + DAY * 3;
    bench.tidy_up();
    assert_eq!((stored(&bench), bench.broker.retained.topics().len()), (2, 1));
}
