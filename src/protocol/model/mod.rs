//! A seeded model test of the account of every copy.
//!
//! Clients of all four protocols publish to and consume from one broker through the real state
//! machines, with every outcome, transactions, delivery limits, expiry, selectors, purges, a tiny
//! memory budget and restarts. After each step the [`ledger`] checks that every copy that has entered
//! a queue is in it, acknowledged, found in another queue, or counted as dropped, and exactly one of these.
//!
//! Most runs add some of the optional [`features`], alone or together. The ledger then also checks
//! that nothing comes early, out of its group's order, or to a consumer that is not to have it.
//!
//! `SEED=17` replays one run and prints its steps, and `SEEDS=5000` runs more.

mod account;
mod actions;
mod actor;
mod amqp;
mod cases;
mod client;
mod features;
mod grpc;
mod ledger;
mod mqtt;
mod operator;
mod smqp;
mod world;

use features::SEEDS;
use ledger::Coverage;

const STEPS: usize = 200;

#[test]
fn every_copy_is_accounted_for_exactly_once() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let mut coverage = Coverage::new();
    for seed in seeds.clone() {
        let run = std::panic::catch_unwind(|| world::run(seed, STEPS, number("SEED").is_some()));
        let counts = run.unwrap_or_else(|_| panic!("replay this with SEED={seed}"));
        counts.into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count);
    }
    println!("{coverage:#?}");
    let expected = [
        "acknowledged",
        "commits",
        "commits that failed",
        "commits of XA branches",
        "dead letters after a failure",
        "dead letters after a lost consumer",
        "dead letters after a rejection",
        "dead letters after a rollback",
        "dropped: expired",
        "dropped: offline",
        "dropped: overflow",
        "dropped: purged",
        "dropped: queue-deleted",
        "dropped: rejected",
        "dropped: restart",
        "refused",
        "copied",
        "dead letters after expiry",
        "delivered after back-off",
        "delivered in a group",
        "dropped: duplicate",
        "imported",
        "moved",
        "redriven",
        "refused as a second consumer",
        "scheduled",
        "sent to a composite queue",
        "timed out",
    ];
    for what in expected.into_iter().filter(|_| seeds.end - seeds.start >= SEEDS) {
        assert!(coverage.get(what) >= Some(&3), "too few {what}");
    }
}
