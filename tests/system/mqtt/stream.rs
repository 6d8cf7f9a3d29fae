//! Numbered messages on the topic `t` at QoS 2, between clients that keep their side of the session.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::raw::*;
use crate::harness::PATIENCE;

/// After this, a client tries another host.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Stream {
    /// How many may be published so far.
    pub allowed: AtomicU32,
    /// No more will be allowed.
    pub is_ending: AtomicBool,
    pub received: Mutex<Vec<u32>>,
    /// How long a client may go unserved, if that is not [`PATIENCE`].
    pub patience: Option<Duration>,
}

/// Runs a client's connections one after another. Each is cut after a random number of packets, as
/// when the client is killed with its own state on disk.
fn reconnecting(
    hosts: &[String],
    id: &str,
    seed: u64,
    patience: Duration,
    mut run: impl FnMut(&mut Raw, u32) -> io::Result<bool>,
) {
    let (mut random, mut last_served) = (StdRng::seed_from_u64(seed), Instant::now());
    loop {
        assert!(last_served.elapsed() < patience, "{id} is no longer served");
        let (packets, host) = (random.random_range(1..600), hosts.choose(&mut random).unwrap());
        let connected = Raw::try_connect_within(host, &connect(id, 0, LASTING, (0, &[])), SILENCE);
        match connected.and_then(|mut raw| run(&mut raw, packets)) {
            Ok(true) => return,
            Ok(false) => last_served = Instant::now(),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn next(raw: &mut Raw) -> io::Result<Received> {
    Some(raw.try_next()?)
        .filter(|packet| packet.kind != DISCONNECT)
        .ok_or(io::ErrorKind::ConnectionAborted.into())
}

impl Stream {
    /// Keeps up to 50 exchanges open, and uses their identifiers again and again. Returns how many
    /// it has completed.
    pub fn publish(&self, hosts: &[String]) -> u32 {
        // By message: its identifier, and whether it has been received.
        let (mut open, mut sent): (BTreeMap<u32, (u16, bool)>, u32) = Default::default();
        reconnecting(hosts, "p", 1, self.patience.unwrap_or(PATIENCE), |raw, packets| {
            for (number, &(id, received)) in &open {
                raw.try_send(&if received {
                    ack(PUBREL, id)
                } else {
                    publish(12, "t", id, &number.to_string())
                })?;
            }
            for _ in 0..packets {
                let is_ending = self.is_ending.load(Ordering::Relaxed);
                while sent < self.allowed.load(Ordering::Relaxed)
                    && let Some(id) = (1..=50).find(|id| open.values().all(|open| open.0 != *id))
                {
                    open.insert(sent, (id, false));
                    sent += 1;
                    raw.try_send(&publish(4, "t", id, &(sent - 1).to_string()))?;
                }
                if open.is_empty() {
                    std::thread::sleep(Duration::from_millis(5));
                    return Ok(is_ending);
                }
                let answer = next(raw)?;
                let (&number, state) =
                    open.iter_mut().find(|(_, state)| state.0 == answer.id()).unwrap();
                if answer.kind == PUBREC {
                    assert_eq!(answer.body.len(), 2);
                    state.1 = true;
                    raw.try_send(&ack(PUBREL, answer.id()))?;
                } else {
                    open.remove(&number);
                }
            }
            Ok(false)
        });
        sent
    }

    /// As the session `s`, until a message says `end`.
    pub fn receive(&self, hosts: &[String]) {
        let mut held = BTreeSet::new();
        reconnecting(hosts, "s", 2, self.patience.unwrap_or(PATIENCE), |raw, packets| {
            for _ in 0..packets {
                let packet = next(raw)?;
                if packet.kind == PUBREL {
                    held.remove(&packet.id());
                } else if packet.payload() == "end" {
                    return Ok(true);
                } else if held.insert(packet.id()) {
                    self.received.lock().push(packet.payload().parse().unwrap());
                }
                raw.try_send(&ack(
                    if packet.kind == PUBREL { PUBCOMP } else { PUBREC },
                    packet.id(),
                ))?;
            }
            Ok(false)
        });
    }
}
