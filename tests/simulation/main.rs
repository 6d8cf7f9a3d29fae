//! A seeded simulation of a router network: the real store logic, broker and link code, on disks in
//! memory and wires that are cut, delayed, lossy and slow, with routers that crash and clocks that
//! are stepped. In some runs routers are replicated, and their instances are cut off, paused,
//! wiped, replaced and left without power. Some runs have hubs that come and go, and some a cluster
//! whose clients roam and whose members drain.
//!
//! `SEED=17 cargo test --test simulation` replays one run, and `SEEDS=5000` makes more of them.
//! `RUST_LOG=martlet=trace` adds the routers' logs.
//! All randomness comes from the seed, so drawing one number more or less changes every run.
//!
//! | Module | Job |
//! |---|---|
//! | `world` | One run: its steps, its faults, and the checks at its end |
//! | `plan` | The random topology and settings, and a model of what they should mean |
//! | `checker` | The history of every message, and the rules that it must obey |
//! | `router`, `wire` | One router with its clients; the line between two routers |
//! | `cluster`, `roamer` | Moves clients between members, and drains those; one such client |
//! | `group`, `instance` | A replicated router's Raft group; one of its instances |
//! | `disk` | A disk that can lose power |
//! | `coverage`, `step` | Counts of events; time and the phases of a run |

mod checker;
mod cluster;
mod coverage;
mod disk;
mod group;
mod instance;
mod plan;
mod roamer;
mod router;
mod step;
mod wire;
mod world;

use std::panic::catch_unwind;

use tracing_subscriber::filter::LevelFilter;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// Runs the even or the odd seeds. Each half is a test, so that two cores share the work.
fn run_half(parity: u64) {
    let seeds =
        number_from("SEED").map_or(0..number_from("SEEDS").unwrap_or(300), |seed| seed..seed + 1);
    let seeds: Vec<u64> = seeds.filter(|seed| seed % 2 == parity).collect();
    let filter = tracing_subscriber::EnvFilter::builder()
        .with_default_directive(LevelFilter::OFF.into())
        .from_env_lossy();
    let _ = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .without_time()
        .with_test_writer()
        .try_init();
    let mut total = coverage::Coverage::default();
    for &seed in &seeds {
        match catch_unwind(|| world::simulate(seed)) {
            Ok(coverage) => total.add(coverage),
            Err(_) => panic!(
                "seed {seed} failed; replay it with: SEED={seed} cargo test --test simulation"
            ),
        }
    }
    println!("{} seeds: {total:?}", seeds.len());
    // A simulation in which nothing happens would pass too.
    assert!(seeds.len() < 50 || total.is_thorough(), "{total:?}");
}

#[test]
fn nothing_is_lost_repeated_reordered_looped_or_leaked_with_even_seeds() {
    run_half(0);
}

#[test]
fn nothing_is_lost_repeated_reordered_looped_or_leaked_with_odd_seeds() {
    run_half(1);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [1_000_001, 1_000_002] {
        assert_eq!(world::simulate(seed), world::simulate(seed));
    }
}
