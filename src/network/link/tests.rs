//! Tests of pacing, with two ends of a link on a simulated line, and of the order in the outbox.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::outbox::{Allowance, MAX_INTERLEAVED_BYTES, Offer, Outbox, Sizes};
use super::pacer::UNPACED;
use super::{Framing, Link, Reassembly};
use crate::message::Uptime;
use crate::names::RouterName;
use crate::network::Peer;
use crate::proto::link::{
    Announcement, Chunk, LaneAck, LaneData, RetainedPage, Routed, Run, frame, routed,
};
use crate::store::{Incarnation, QueueId};

const BACKLOG: QueueId = QueueId(1);
const LONE: QueueId = QueueId(2);
const HEADER_BYTES: usize = 20;

fn routed(kind: routed::Kind) -> Routed {
    Routed { path: vec!["b".into()], kind: Some(kind), ..Routed::default() }
}

fn data(root: &str, epoch: u64, bytes: usize) -> Routed {
    let runs = (bytes > 0).then(|| Run { records: vec![0; bytes].into(), ..Run::default() });
    let data = LaneData { root: root.into(), epoch, number: 0, runs: runs.into_iter().collect() };
    routed(routed::Kind::Data(data))
}

fn announcement(version: u64, base: Option<u64>) -> Routed {
    routed(routed::Kind::Announcement(Announcement { version, base, ..Announcement::default() }))
}

/// One end, and the direction of the line that leads away from it.
struct End {
    link: Link,
    reassembly: Reassembly,
    /// Its clock's lead over the true time, in parts per million.
    drift_ppm: u64,
    has_backlog: bool,
    has_lone_message: bool,
    bytes_per_second: u64,
    delay_ms: u64,
    free_at_us: u64,
    on_line: VecDeque<(u64, Chunk)>,
    received_bytes: u64,
    lone_messages: u32,
}

struct Pair {
    ends: [End; 2],
    now_ms: u64,
}

impl Pair {
    fn new(kbit: [u64; 2], delay_ms: u64) -> Self {
        let peer =
            Peer { name: RouterName::new("r").unwrap(), incarnation: Incarnation(1), run: 1 };
        let end = |kbit: u64| End {
            link: Link::new(peer.clone(), String::new(), Framing::Paced),
            reassembly: Reassembly::default(),
            drift_ppm: 0,
            has_backlog: false,
            has_lone_message: false,
            bytes_per_second: kbit * 125,
            delay_ms,
            free_at_us: 0,
            on_line: VecDeque::new(),
            received_bytes: 0,
            lone_messages: 0,
        };
        Self { ends: kbit.map(end), now_ms: 0 }
    }

    fn start_backlog(&mut self, side: usize) {
        self.ends[side].has_backlog = true;
        self.ends[side].link.schedule(BACKLOG);
    }

    fn step(&mut self) {
        self.now_ms += 5;
        for sides in [[0, 1], [1, 0]] {
            let [end, other] = self.ends.get_disjoint_mut(sides).unwrap();
            let local_ms =
                sides[0] as u64 * 77_000 + self.now_ms * (1_000_000 + end.drift_ppm) / 1_000_000;
            let now = Uptime::default() + Duration::from_millis(local_ms);
            while let Some((_, chunk)) = other.on_line.pop_front_if(|(due, _)| *due <= self.now_ms)
            {
                let arrival = end.reassembly.push(chunk).unwrap();
                end.link.receive(&arrival, now);
                end.received_bytes += arrival.bytes;
                let kind = arrival.frame.and_then(|frame| frame.kind);
                end.lone_messages +=
                    u32::from(kind == Some(frame::Kind::Routed(data("lone", 1, 1))));
            }
            assert!(!(self.now_ms.is_multiple_of(500) && end.link.tick()), "the link fell silent");
            let mut poll_lane = |lane, allowance: Allowance| match lane {
                BACKLOG if end.has_backlog => {
                    Offer::frame(data("backlog", 1, allowance.frame_bytes as usize))
                }
                LONE if std::mem::take(&mut end.has_lone_message) => {
                    Offer::frame(data("lone", 1, 1))
                }
                _ => Offer::Nothing,
            };
            while let Some(chunk) = end.link.next_chunk(now, &mut poll_lane) {
                let bytes = (HEADER_BYTES + chunk.data.len()) as u64;
                end.free_at_us = end.free_at_us.max(self.now_ms * 1000)
                    + bytes * 1_000_000 / end.bytes_per_second;
                end.on_line.push_back((end.free_at_us / 1000 + end.delay_ms, chunk));
            }
        }
    }

    /// The share of each direction's bandwidth that carried frames, in percent.
    fn run(&mut self, seconds: u64) -> [u64; 2] {
        self.ends.iter_mut().for_each(|end| end.received_bytes = 0);
        (0..seconds * 200).for_each(|_| self.step());
        [0, 1].map(|side| {
            100 * self.ends[1 - side].received_bytes / (seconds * self.ends[side].bytes_per_second)
        })
    }

    /// The longest time that one of ten lone messages takes from the first end.
    fn lone_message_ms(&mut self) -> u64 {
        let send = |_| {
            let (start_ms, before) = (self.now_ms, self.ends[1].lone_messages);
            self.ends[0].has_lone_message = true;
            self.ends[0].link.schedule(LONE);
            while self.ends[1].lone_messages == before {
                self.step();
            }
            self.now_ms - start_ms
        };
        (0..10).map(send).max().unwrap()
    }
}

#[test]
fn a_backlog_fills_any_line_and_keeps_a_lone_message_waiting_only_briefly() {
    for (kbit, delay_ms, longest_ms) in [
        (16, 0, 2000),
        (16, 150, 2500),
        (64, 150, 1200),
        (1000, 0, 600),
        (1000, 150, 1000),
        (10_000, 400, 1500),
        (200_000, 100, 600),
    ] {
        let mut pair = Pair::new([kbit; 2], delay_ms);
        pair.start_backlog(0);
        pair.run(8);
        let ([used, _], waited_ms) =
            (pair.run(if kbit > 10_000 { 2 } else { 40 }), pair.lone_message_ms());
        assert!(used >= 90 && waited_ms <= longest_ms, "{kbit} kbit/s: {used}%, {waited_ms} ms");
    }
}

#[test]
fn a_backlog_in_one_direction_does_not_starve_the_other() {
    for kbit in [[64, 64], [1000, 1000], [64, 1000], [1000, 64]] {
        let mut pair = Pair::new(kbit, 150);
        pair.start_backlog(0);
        pair.run(10);
        pair.start_backlog(1);
        pair.run(10);
        let used = pair.run(60);
        assert!(used[0] >= 75 && used[1] >= 75, "{kbit:?}: {used:?}");
    }
}

#[test]
fn the_window_follows_a_line_that_changes() {
    let mut pair = Pair::new([1000; 2], 20);
    pair.start_backlog(0);
    for (kbit, delay_ms) in [(1000, 20), (64, 20), (4000, 20), (1000, 600), (1000, 20)] {
        (pair.ends[0].bytes_per_second, pair.ends[0].delay_ms) = (kbit * 125, delay_ms);
        pair.run(45);
        let ([used, _], waited_ms) = (pair.run(30), pair.lone_message_ms());
        assert!(used >= 90 && waited_ms <= 1000 + 2 * delay_ms, "{kbit}: {used}%, {waited_ms} ms");
    }
}

#[test]
fn clocks_that_drift_apart_neither_fill_the_buffers_nor_empty_the_line() {
    for side in [0, 1] {
        let mut pair = Pair::new([64; 2], 150);
        pair.ends[side].drift_ppm = 2000;
        pair.start_backlog(0);
        pair.run(600);
        let ([used, _], waited_ms) = (pair.run(60), pair.lone_message_ms());
        assert!(used >= 90 && waited_ms <= 1500, "{used}%, {waited_ms} ms");
    }
}

const SMALL: Sizes = Sizes { chunk_bytes: 512, frame_bytes: 1024, can_interleave: true };

/// The frames that the next chunks complete.
fn take(
    outbox: &mut Outbox,
    sizes: Sizes,
    reassembly: &mut Reassembly,
    most: usize,
) -> Vec<Routed> {
    let chunks = std::iter::from_fn(|| outbox.next_chunk(sizes, |_, _| Offer::Nothing)).take(most);
    let frames = chunks.filter_map(|chunk| reassembly.push(chunk).unwrap().frame?.kind);
    frames
        .filter_map(|kind| if let frame::Kind::Routed(routed) = kind { Some(routed) } else { None })
        .collect()
}

#[test]
fn control_goes_first_and_other_lanes_pass_a_large_frame_but_its_own_lane_does_not() {
    let frames = [data("a", 1, 200_000), data("a", 1, 1), data("b", 1, 1), announcement(1, None)];
    for (sizes, order) in [(SMALL, [3, 2, 0, 1]), (UNPACED, [0, 3, 2, 1])] {
        let (mut outbox, mut reassembly) = (Outbox::default(), Reassembly::default());
        outbox.push(frames[0].clone());
        assert_eq!(take(&mut outbox, sizes, &mut reassembly, 1), []);
        frames[1..].iter().for_each(|frame| outbox.push(frame.clone()));
        let arrived = take(&mut outbox, sizes, &mut reassembly, usize::MAX);
        assert!(arrived == order.map(|index| frames[index].clone()));
    }
}

#[test]
fn a_sparse_lane_goes_ahead_of_many_backlogs_and_a_busy_one_takes_only_its_share() {
    let (mut outbox, mut reassembly) = (Outbox::default(), Reassembly::default());
    for root in (0..40).cycle().take(800) {
        outbox.push(data(&root.to_string(), 1, 900));
    }
    take(&mut outbox, SMALL, &mut reassembly, 100);
    for _ in 0..10 {
        outbox.push(data("lone", 1, 1));
        assert!(take(&mut outbox, SMALL, &mut reassembly, 3).contains(&data("lone", 1, 1)));
    }
    let mut busy_frames = 0;
    for _ in 0..400 {
        outbox.push(data("busy", 1, 200));
        let sent = take(&mut outbox, SMALL, &mut reassembly, 1);
        busy_frames += usize::from(sent.contains(&data("busy", 1, 200)));
    }
    assert!((4..30).contains(&busy_frames), "{busy_frames}");
}

#[test]
fn a_queued_frame_is_dropped_once_a_later_one_supersedes_it() {
    let page = routed(routed::Kind::RetainedPage(RetainedPage::default()));
    let ack =
        |frames, gap| routed(routed::Kind::Ack(LaneAck { frames, gap, ..LaneAck::default() }));
    let (full, changes, heartbeat) =
        (announcement(1, None), announcement(2, Some(1)), announcement(2, Some(2)));
    let cases: [(Vec<Routed>, &[usize]); 6] = [
        (vec![full.clone(), changes.clone(), heartbeat.clone(), heartbeat], &[0, 1, 3]),
        (vec![full, changes, announcement(3, None)], &[2]),
        (vec![page.clone(), page], &[0]),
        (vec![ack(1, false), ack(2, true), ack(3, false), ack(4, false)], &[1, 3]),
        (vec![data("a", 1, 5), data("a", 1, 0), data("a", 1, 0), data("a", 1, 6)], &[0, 3]),
        (vec![data("a", 1, 5), data("a", 1, 6), data("a", 2, 5)], &[2]),
    ];
    for (frames, kept) in cases {
        let mut outbox = Outbox::default();
        frames.iter().for_each(|frame| outbox.push(frame.clone()));
        let kept: Vec<Routed> = kept.iter().map(|index| frames[*index].clone()).collect();
        assert_eq!(take(&mut outbox, SMALL, &mut Reassembly::default(), usize::MAX), kept);
    }
}

#[test]
fn only_so_many_large_messages_are_under_way_at_once_and_the_others_follow() {
    const BYTES: usize = 10 << 20;
    let (mut outbox, mut unsent) = (Outbox::default(), BTreeMap::new());
    for lane in (0..7).map(QueueId) {
        unsent.insert(lane, data("large", 1, BYTES));
        outbox.schedule(lane);
    }
    let mut poll_lane = |lane, allowance: Allowance| match allowance.max_bytes >= BYTES as u64 {
        true => unsent.remove(&lane).map_or(Offer::Nothing, Offer::frame),
        false => Offer::TooLarge,
    };
    let sizes = Sizes { can_interleave: true, ..UNPACED };
    let (mut open, mut most_open, mut ended) = (BTreeMap::new(), 0, 0);
    while let Some(chunk) = outbox.next_chunk(sizes, &mut poll_lane) {
        open.insert(chunk.stream, chunk.more);
        most_open = most_open.max(open.values().filter(|more| **more).count());
        ended += usize::from(!chunk.more);
    }
    assert_eq!((most_open, ended), (1 + MAX_INTERLEAVED_BYTES / BYTES, 7));
}
