//! A persistent MQTT client that reconnects at random, publishes numbers to a partner, and counts the
//! numbers that it receives.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::mqtt::raw::*;

const SUBACK: u8 = 9;
const TURN: Duration = Duration::from_millis(200);
/// The router may take 6.5 s to give up on a member.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// What the test tells all devices.
#[derive(Default)]
pub struct Orders {
    pub publishes: AtomicBool,
    /// The members are cut off from each other. A device then finishes its own publication before it
    /// leaves by choice. One that it sent again on the other side would be published on both.
    pub is_partitioned: AtomicBool,
    pub stops: AtomicBool,
    pub subscribed: AtomicU64,
    pub connects: AtomicU64,
    pub sessions_not_present: AtomicU64,
}

#[derive(Default)]
pub struct Log {
    /// The numbers that a router has acknowledged.
    pub acknowledged: BTreeSet<u32>,
    /// How often each of the partner's numbers was passed to the application.
    pub received: BTreeMap<u32, u32>,
}

pub struct Device<'a> {
    index: usize,
    orders: &'a Orders,
    log: &'a Mutex<Log>,
    random: StdRng,
    last_number: u32,
    /// The publication that is under way, and whether it has had its PUBREC. Its number gives its id.
    sending: Option<(u32, bool)>,
    /// The QoS 2 ids that the router has not released. Like Paho and Mosquitto, the device keeps
    /// them even when no session is present.
    unreleased: BTreeSet<u16>,
    has_subscribed: bool,
}

pub fn qos_of(index: usize) -> u8 {
    1 + (index / 2 % 2) as u8
}

pub fn partner_of(index: usize) -> usize {
    index ^ 1
}

impl<'a> Device<'a> {
    pub fn new(index: usize, orders: &'a Orders, log: &'a Mutex<Log>, random: StdRng) -> Self {
        let (sending, unreleased) = Default::default();
        Self {
            index,
            orders,
            log,
            random,
            last_number: 0,
            sending,
            unreleased,
            has_subscribed: false,
        }
    }

    pub fn run(mut self, balancer: &str) {
        while !self.orders.stops.load(Relaxed) {
            if self.stay_connected(balancer).is_err() {
                std::thread::sleep(Duration::from_millis(self.random.random_range(50..500)));
            }
        }
    }

    fn send_publication(&self, raw: &mut Raw, dup: u8) -> io::Result<()> {
        match self.sending {
            Some((number, false)) => {
                let topic = format!("devices/{}", partner_of(self.index));
                raw.try_send(&publish(
                    dup | qos_of(self.index) << 1,
                    &topic,
                    number as u16,
                    &number.to_string(),
                ))
            }
            Some((number, true)) => raw.try_send(&ack(PUBREL, number as u16)),
            None => Ok(()),
        }
    }

    /// Returns when the device leaves by choice, with no DISCONNECT.
    fn stay_connected(&mut self, balancer: &str) -> io::Result<()> {
        let connect = connect(&format!("device{}", self.index), 0, LASTING, (0, &[]));
        let mut raw = Raw::try_connect_within(balancer, &connect, ANSWER_TIMEOUT)?;
        self.orders.connects.fetch_add(1, Relaxed);
        if !raw.session_present {
            self.orders.sessions_not_present.fetch_add(self.has_subscribed.into(), Relaxed);
            self.sending = None;
        }
        // It always subscribes, since a connection that ended early may have opened an empty session.
        let filter = text(&format!("devices/{}", self.index));
        raw.try_send(&packet(0x82, &[&[0xff, 0xff, 0], &filter, &[qos_of(self.index)]]))?;
        self.send_publication(&mut raw, 8)?;
        let leaves_at = Instant::now() + Duration::from_millis(self.random.random_range(0..12_000));
        let mut publishes_at = Instant::now();
        while !self.orders.stops.load(Relaxed) {
            if Instant::now() >= leaves_at && self.orders.publishes.load(Relaxed) {
                if self.sending.is_none() || !self.orders.is_partitioned.load(Relaxed) {
                    break;
                }
            } else if self.sending.is_none()
                && Instant::now() >= publishes_at
                && self.orders.publishes.load(Relaxed)
            {
                publishes_at =
                    Instant::now() + Duration::from_millis(self.random.random_range(0..2000));
                self.last_number += 1;
                self.sending = Some((self.last_number, false));
                self.send_publication(&mut raw, 0)?;
                if self.random.random_bool(0.03) && !self.orders.is_partitioned.load(Relaxed) {
                    break;
                }
            }
            if raw.has_input_within(TURN)? {
                let received = raw.try_next()?;
                self.handle(&received, &mut raw)?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, received: &Received, raw: &mut Raw) -> io::Result<()> {
        let is_own = |sending: &mut (u32, bool)| sending.0 as u16 == received.id();
        match received.kind {
            PUBLISH => {
                let is_exactly_once = received.flags & 6 == 4;
                if !is_exactly_once || self.unreleased.insert(received.id()) {
                    *self
                        .log
                        .lock()
                        .received
                        .entry(received.payload().parse().unwrap())
                        .or_default() += 1;
                }
                raw.try_send(&ack(if is_exactly_once { PUBREC } else { PUBACK }, received.id()))?;
            }
            PUBREL => {
                self.unreleased.remove(&received.id());
                raw.try_send(&ack(PUBCOMP, received.id()))?;
            }
            PUBACK | PUBREC => {
                assert_eq!(received.body.len(), 2, "a publication was refused: {received:?}");
                if let Some((number, _)) = self.sending.take_if(is_own) {
                    self.log.lock().acknowledged.insert(number);
                    self.sending = (received.kind == PUBREC).then_some((number, true));
                    self.send_publication(raw, 0)?;
                }
            }
            PUBCOMP => _ = self.sending.take_if(is_own),
            SUBACK if !std::mem::replace(&mut self.has_subscribed, true) => {
                _ = self.orders.subscribed.fetch_add(1, Relaxed)
            }
            SUBACK => {}
            _ => return Err(io::Error::other("the router has ended the connection")),
        }
        Ok(())
    }
}
