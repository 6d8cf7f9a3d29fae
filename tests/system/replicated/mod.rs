//! Replicated routers. The instances are named `0`, `1` and so on.

mod chaos;
mod failover;
mod membership;
mod passing;
mod proxy;
mod slow_line;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use martlet::client::Client;
use serde_json::Value;

use crate::harness::*;

const PORT: u16 = 14200;

pub struct Group {
    pub nodes: Vec<Node>,
}

/// `address` says where each instance is.
fn controller(
    count: usize,
    attributes: &str,
    inside: &str,
    address: impl Fn(usize) -> (String, u16),
) -> String {
    let instance = |index| {
        let (host, port) = address(index);
        format!("<instance name='{index}' hostname='{host}' port='{port}'/>")
    };
    swiftlet(
        "hacontroller",
        attributes,
        &format!("<instances>{}</instances>{inside}", (0..count).map(instance).collect::<String>()),
    )
}

impl Group {
    /// None is started.
    pub fn of(nodes: impl IntoIterator<Item = Node>, attributes: &str, inside: &str) -> Self {
        let mut nodes = Vec::from_iter(nodes);
        let controller =
            controller(nodes.len(), attributes, inside, |index| (nodes[index].host.clone(), PORT));
        for (index, node) in nodes.iter_mut().enumerate() {
            node.instance = Some(index.to_string());
            node.swiftlets += &controller;
        }
        Self { nodes }
    }

    pub fn three(node: impl Fn() -> Node) -> Self {
        Self::of([node(), node(), node()], "password='secret'", "").started()
    }

    pub fn started(mut self) -> Self {
        self.nodes.iter_mut().for_each(Node::start);
        self.settle(0, self.nodes.len());
        self
    }

    /// What the leader says, asked through one instance.
    fn listing(&self, through: usize) -> Value {
        serde_json::from_str(&self.nodes[through].sh("instance list --json").out)
            .unwrap_or_default()
    }

    /// Waits until that many instances vote and have read their stores, and one leads. Returns that one.
    pub fn settle(&self, through: usize, count: usize) -> usize {
        self.settle_within(PATIENCE, through, count)
    }

    fn settle_within(&self, limit: Duration, through: usize, count: usize) -> usize {
        let mut listing = Value::Null;
        eventually_within(limit, &format!("{count} instances voted"), || {
            listing = self.listing(through);
            let votes = |own: &&Value| {
                ["leader", "follower"].iter().any(|state| own["state"] == *state)
                    && own["verified"] == true
            };
            let voters = listing["instances"].as_array().into_iter().flatten().filter(votes);
            voters.count() == count && listing["leader"].is_string()
        });
        listing["leader"].as_str().unwrap().parse().unwrap()
    }

    pub fn leader(&self) -> usize {
        self.settle(0, self.nodes.len())
    }

    pub fn follower(&self) -> usize {
        (self.leader() + 1) % self.nodes.len()
    }

    fn servers(&self) -> Vec<String> {
        self.nodes.iter().map(Node::server).collect()
    }

    pub fn client(&self) -> Client {
        Client::new(self.servers()).client_id("c").reconnect_for(PATIENCE)
    }

    /// Makes it the leader, so that what is read next comes from its own store.
    fn lead(&self, index: usize) -> &Node {
        self.nodes[index].sh(&format!("instance transfer {index}")).success();
        &self.nodes[index]
    }
}

/// The files of a stopped instance's store that have something in them.
fn store_files(node: &Node) -> Vec<PathBuf> {
    let files =
        fs::read_dir(node.store().join("rocksdb")).unwrap().map(|file| file.unwrap().path());
    let matters = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        !name.starts_with("LOG")
            && !name.starts_with("OPTIONS")
            && path.metadata().unwrap().len() > 0
    };
    let mut files: Vec<PathBuf> =
        files.chain([node.store().join("committed")]).filter(matters).collect();
    files.sort();
    files
}
