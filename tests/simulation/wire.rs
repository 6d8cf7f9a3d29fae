//! A wire between two routers, and the connections over it. As in TCP, a cut delays chunks and does
//! not reorder them, and either end may outlive the other. The buffers have no limit, so a slow
//! wire never holds its sender back.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::Duration;

use martlet::message::{Now, Uptime};
use martlet::network::{Framing, LinkId, Network, Reassembly};
use martlet::proto::link::{Chunk, frame};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::checker::History;
use crate::router::Router;
use crate::step::STEP_MS;

/// The overhead that gRPC and HTTP/2 add to a chunk.
const HEADER_BYTES: u64 = 24;

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// Each chunk with the earliest time at which it can arrive.
    chunks: VecDeque<(Uptime, Chunk)>,
    /// How much of the first chunk has arrived.
    arrived_bytes: u64,
    reassembly: Reassembly,
}

impl Pipe {
    /// Carries up to `budget` bytes of the first chunk, and returns it if that completes it.
    fn carry(&mut self, budget: &mut u64, now: Uptime) -> Option<Chunk> {
        let (_, chunk) = self.chunks.front().filter(|(due, _)| *due <= now)?;
        let missing = HEADER_BYTES + chunk.data.len() as u64 - self.arrived_bytes;
        let carried = missing.min(*budget);
        *budget -= carried;
        self.arrived_bytes = if carried < missing { self.arrived_bytes + carried } else { 0 };
        self.chunks.pop_front_if(|_| carried == missing).map(|(_, chunk)| chunk)
    }
}

struct Connection {
    /// Each end's link, and the run of its router.
    ends: [Option<(LinkId, u64)>; 2],
    /// The pipe from each end.
    pipes: [Pipe; 2],
}

/// The line between two routers, with its present faults. The first router dials.
pub struct Wire {
    routers: [usize; 2],
    /// Whether nothing gets through from each end.
    pub cut: [bool; 2],
    pub max_delay_ms: u64,
    /// The chance that a routed frame is dropped, as a full relay drops it.
    pub loss: f64,
    /// The bandwidth from each end, if it is limited. [`Self::heal`] does not change it.
    pub bytes_per_second: [Option<u64>; 2],
    framing: Framing,
    /// The number of steps in which one direction used up its bandwidth.
    pub saturated_steps: u64,
    connections: Vec<Connection>,
}

fn network(routers: &mut [Router], index: usize) -> Option<&mut Network> {
    routers[index].running.as_mut().map(|running| &mut running.network)
}

impl Wire {
    pub fn new(routers: [usize; 2], framing: Framing) -> Self {
        Self {
            routers,
            cut: [false; 2],
            max_delay_ms: 0,
            loss: 0.0,
            bytes_per_second: [None; 2],
            framing,
            saturated_steps: 0,
            connections: Vec::new(),
        }
    }

    pub fn heal(&mut self) {
        (self.cut, self.max_delay_ms, self.loss) = ([false; 2], 0, 0.0);
    }

    pub fn step(
        &mut self,
        routers: &mut [Router],
        history: &mut History,
        now: Uptime,
        random: &mut StdRng,
    ) {
        self.dial(routers);
        let mut budgets =
            self.bytes_per_second.map(|rate| rate.map_or(u64::MAX, |rate| rate * STEP_MS / 1000));
        for connection in &mut self.connections {
            for (side, other) in [(0, 1), (1, 0)] {
                let Some((link, run)) = connection.ends[side] else { continue };
                let router = &mut routers[self.routers[side]];
                let now: Now = router.clock(now);
                let Some(running) = router.running.as_mut().filter(|running| {
                    running.network.me().run == run && running.network.is_up(link)
                }) else {
                    connection.ends[side] = None;
                    continue;
                };
                let incoming = &mut connection.pipes[other];
                if !self.cut[other] {
                    let budget = budgets[other];
                    while let Some(chunk) = incoming.carry(&mut budgets[other], now.uptime) {
                        let mut arrival = incoming.reassembly.push(chunk).unwrap();
                        let frame = &mut arrival.frame;
                        frame
                            .iter()
                            .for_each(|frame| history.check_frame(self.routers[other], frame));
                        frame.take_if(|frame| {
                            matches!(frame.kind, Some(frame::Kind::Routed(_)))
                                && random.random_bool(self.loss)
                        });
                        running.network.receive(link, arrival, now.uptime).unwrap();
                        running.note_lost_routes();
                    }
                    if budgets[other] < budget {
                        running.network.note_activity(link);
                    }
                    if connection.ends[other].is_none() && incoming.chunks.is_empty() {
                        running.network.link_down(link);
                        running.note_lost_routes();
                    }
                }
                while let Poll::Ready(Ok(chunk)) =
                    running.network.poll_transmit(link, now, Waker::noop())
                {
                    let delay = Duration::from_millis(random.random_range(0..=self.max_delay_ms));
                    connection.pipes[side].chunks.push_back((now.uptime + delay, chunk));
                }
            }
        }
        self.saturated_steps += u64::from(budgets.contains(&0));
        self.connections.retain(|connection| connection.ends.iter().any(Option::is_some));
    }

    /// Opens a connection if the dialler has none, the wire is not cut, and both routers are
    /// running.
    fn dial(&mut self, routers: &mut [Router]) {
        if self.cut.contains(&true)
            || self.connections.iter().any(|connection| connection.ends[0].is_some())
        {
            return;
        }
        let [Some(dialler), Some(listener)] =
            self.routers.map(|index| network(routers, index).map(|network| network.me().clone()))
        else {
            return;
        };
        let mut open = |side: usize, peer| {
            let network = network(routers, self.routers[side])?;
            Some((network.link_up(peer, String::new(), self.framing).ok()?, network.me().run))
        };
        let listening = open(1, dialler);
        let dialling = listening.and_then(|_| open(0, listener));
        self.connections
            .push(Connection { ends: [dialling, listening], pipes: Default::default() });
    }
}
