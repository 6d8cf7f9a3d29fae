//! Queues in which nothing happens leave the periodic work, and come back with any change.

use crate::broker::testing::*;
use crate::broker::{IfExists, Survey};

/// Lets every queue become idle that can, and returns the survey with the active queues' names.
fn settle(bench: &mut TestBroker) -> (Survey, Vec<String>) {
    (0..3).for_each(|_| bench.wait(1000));
    let survey = bench.broker.queues.survey(1);
    let stats = Vec::from_iter(bench.broker.queues.all().iter().map(|queue| queue.stats()));
    let active = || survey.active.iter().map(|queue| queue.stats());
    assert_eq!(survey.idle.queues + survey.active.len(), stats.len());
    let depth = survey.idle.depth + active().map(|own| own.depth()).sum::<u64>();
    assert_eq!(depth, stats.iter().map(|own| own.depth()).sum::<u64>());
    let names = survey.active.iter().map(|queue| queue.name()).collect();
    (survey, names)
}

#[test]
fn the_sums_follow_publishing_consuming_deleting_and_a_restart() {
    let mut bench = TestBroker::new("");
    for number in 0..5000 {
        let (name, spec) = (durable_name(&format!("d{number}")), spec(&format!("t.{number}"), ""));
        bench.broker.subscriptions.durables.create(name, spec, IfExists::Fail).unwrap();
    }
    bench.commit();
    let (survey, active) = settle(&mut bench);
    assert_eq!((survey.idle.queues, active.len()), (5000, 0));

    bench.publish("t.4000", PERSISTENT, 0..7);
    bench.publish("t.9", PERSISTENT, 0..3);
    assert_eq!(bench.broker.queues.active().len(), 2);
    let (survey, _) = settle(&mut bench);
    assert_eq!((survey.idle.depth, survey.idle.enqueued), (10, 10));
    assert!(
        survey.notable.iter().any(|queue| queue.stats().depth() == 7) && survey.notable.len() == 2
    );

    let consumer = bench.durable("d9", "t.9");
    assert_eq!(bench.drain(&consumer), [0, 1, 2]);
    assert_eq!(settle(&mut bench).1, [consumer.queue().name()]);
    drop(consumer);
    bench.crash();
    assert_eq!(settle(&mut bench).0.idle.depth, 7);

    bench.broker.subscriptions.durables.delete(&durable_name("d4000")).unwrap();
    let (survey, _) = settle(&mut bench);
    assert_eq!((survey.idle.queues + survey.active.len(), survey.idle.depth), (4999, 0));
}

#[test]
fn an_idle_queue_is_full_for_as_long_as_it_is_at_its_limit() {
    let mut bench = TestBroker::with_queue("max-messages='3'");
    bench.publish("$queue:q", PERSISTENT, 0..3);
    assert_eq!(settle(&mut bench).0.idle.full, 1);
    let queue = bench.broker.named_queues.get("q").unwrap().0;
    bench.run(&mut purge_of(&queue, "", 1)).unwrap();
    let (survey, _) = settle(&mut bench);
    assert_eq!((survey.idle.full, survey.idle.depth), (0, 2));
}
