//! A wire between two routers, and the connections over it. As in TCP, a cut delays frames and does
//! not reorder them, and either end may outlive the other.

use std::collections::VecDeque;
use std::task::{Poll, Waker};

use martlet::message::Millis;
use martlet::network::{LinkId, Network};
use martlet::proto::link::{Frame, frame};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::checker::History;
use crate::router::Router;

struct Connection {
    /// Each end's link, and the run of its router.
    ends: [Option<(LinkId, u64)>; 2],
    /// From each end, with the time at which each frame arrives.
    frames: [VecDeque<(Millis, Frame)>; 2],
}

pub struct Wire {
    routers: [usize; 2],
    /// Whether nothing gets through from each end.
    pub cut: [bool; 2],
    pub max_delay_ms: u64,
    /// The chance that a routed frame is dropped, as a full relay drops it.
    pub loss: f64,
    connections: Vec<Connection>,
}

fn network(routers: &mut [Router], index: usize) -> Option<&mut Network> {
    routers[index].running.as_mut().map(|running| &mut running.network)
}

impl Wire {
    pub fn new(routers: [usize; 2]) -> Self {
        Self { routers, cut: [false; 2], max_delay_ms: 0, loss: 0.0, connections: Vec::new() }
    }

    pub fn heal(&mut self) {
        (self.cut, self.max_delay_ms, self.loss) = ([false; 2], 0, 0.0);
    }

    pub fn step(
        &mut self,
        routers: &mut [Router],
        history: &mut History,
        now: Millis,
        random: &mut StdRng,
    ) {
        self.dial(routers);
        for connection in &mut self.connections {
            for side in 0..2 {
                let Some((link, run)) = connection.ends[side] else { continue };
                let Some(network) = network(routers, self.routers[side])
                    .filter(|network| network.me().run == run && network.is_up(link))
                else {
                    connection.ends[side] = None;
                    continue;
                };
                let incoming = &mut connection.frames[1 - side];
                while let Some((_, frame)) =
                    incoming.pop_front_if(|(due, _)| *due <= now && !self.cut[1 - side])
                {
                    network.receive(link, frame).unwrap();
                }
                if connection.ends[1 - side].is_none() && incoming.is_empty() && !self.cut[1 - side]
                {
                    network.link_down(link);
                }
                while let Poll::Ready(Ok(frame)) = network.poll_transmit(link, now, Waker::noop()) {
                    history.check_frame(self.routers[side], &frame);
                    if !(matches!(frame.kind, Some(frame::Kind::Routed(_)))
                        && random.random_bool(self.loss))
                    {
                        connection.frames[side].push_back((
                            Millis(now.0 + random.random_range(0..=self.max_delay_ms)),
                            frame,
                        ));
                    }
                }
            }
        }
        self.connections.retain(|connection| connection.ends.iter().any(Option::is_some));
    }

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
            Some((network.link_up(peer, String::new()).ok()?, network.me().run))
        };
        let listening = open(1, dialler);
        let dialling = listening.and_then(|_| open(0, listener));
        self.connections
            .push(Connection { ends: [dialling, listening], frames: Default::default() });
    }
}
