//! Routers that are one broker, and clustered queues. The members are named `a`, `b` and `c`.

mod chaos;
mod device;
mod drain;
mod queues;
mod sessions;
mod settings;
mod shares;

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::harness::*;
use crate::line::{Line, Shape};

pub fn member(name: &str) -> Node {
    let mut node = Node::new(name).with_mqtt("");
    node.routing.0 = "cluster='test'".into();
    node
}

/// Starts HAProxy, with its settings in the node's folder.
pub fn haproxy(node: &Node, settings: &str) -> Process {
    let file = node.folder.path().join("haproxy.cfg");
    std::fs::write(&file, settings).unwrap();
    let mut command = Command::new(repository(".deps/haproxy/usr/sbin/haproxy"));
    Process::spawn(command.args(["-db", "-f"]).arg(file), b"")
}

/// Whether a member hears this many others.
fn hears(node: &Node, count: usize) -> bool {
    let status = node.ask("status");
    let members = status["cluster"]["members"].as_array().unwrap();
    members.iter().filter(|member| member["is_reachable"] == true).count() == count
}

/// Started routers, each linked to every other through a line that can be cut.
pub struct Mesh<const N: usize> {
    pub nodes: [Node; N],
    lines: Vec<([usize; 2], Line)>,
}

impl Mesh<3> {
    pub fn of_members() -> Self {
        Self::of(["a", "b", "c"].map(member), Duration::ZERO)
    }
}

impl<const N: usize> Mesh<N> {
    pub fn of(nodes: [Node; N], delay: Duration) -> Self {
        let (mut linked, mut lines) = (Vec::<Node>::new(), Vec::new());
        for (index, mut node) in nodes.into_iter().enumerate() {
            for (earlier, other) in linked.iter().enumerate() {
                let line = Line::to_router(other, Shape { delay, ..Shape::kbit(10_000_000) });
                node = line.dialled_by(node);
                lines.push(([earlier, index], line));
            }
            linked.push(node.started());
        }
        let mesh = Self { nodes: linked.try_into().ok().unwrap(), lines };
        mesh.wait_until_whole();
        mesh
    }

    pub fn wait_until_whole(&self) {
        for node in &self.nodes {
            eventually("every router heard every other", || {
                match node.routing.0.contains("cluster") {
                    true => hears(node, N - 1),
                    false => self.nodes.iter().all(|other| {
                        other.name == node.name || node.route_to(&other.name).is_array()
                    }),
                }
            });
        }
    }

    fn lines_of(&self, index: usize) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(move |(ends, _)| ends.contains(&index)).map(|(_, line)| line)
    }

    /// Cuts a router off from the others, which notice at once. Its clients still reach it.
    pub fn cut_off(&self, index: usize) {
        self.cut_off_silently(index);
        self.lines_of(index).for_each(Line::hang_up);
    }

    pub fn cut_off_silently(&self, index: usize) {
        self.lines_of(index).for_each(Line::cut);
    }

    pub fn mend(&self) {
        self.lines.iter().for_each(|(_, line)| line.mend());
        self.wait_until_whole();
    }

    /// Waits until no session or durable is on its way between members.
    pub fn wait_until_moves_end(&self) {
        for node in &self.nodes {
            eventually("every move had ended", || {
                let cluster: Value = node.ask("status")["cluster"].take();
                cluster["departures"] == 0 && cluster["arrivals"] == 0
            });
        }
    }
}
