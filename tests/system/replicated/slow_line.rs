//! Instances that reach each other over slow lines with deep buffers.
//!
//! Each transfer lasts several election timeouts and outlasts a ping's. `SLOW_LINE_BYTES=2000000`
//! makes the messages that large.

use rand::RngExt;

use super::*;
use crate::access::tls::Authority;
use crate::line::{Line, Shape};

const FAST: u64 = 1_000_000;
const SLOW: u64 = 512;

/// One message that does not compress, as a line of text.
fn large_message() -> String {
    let bytes = std::env::var("SLOW_LINE_BYTES").map_or(400_000, |text| text.parse().unwrap());
    let characters = rand::rng().sample_iter(rand::distr::Alphanumeric).map(char::from);
    characters.take(bytes).chain(['\n']).collect()
}

/// Three instances, of which 0 leads. Each is reached through a line of its own.
struct Distant {
    group: Group,
    lines: Vec<Line>,
}

impl Distant {
    fn start(attributes: &str, inside: &str) -> Self {
        let mut nodes = Vec::from([0; 3].map(|_| Node::new("r").with_durables(&["t"])));
        let hosts = Vec::from_iter(nodes.iter().map(|node| node.host.clone()));
        let to = |host: &String| Line::to(&format!("{host}:{PORT}"), Shape::kbit(FAST));
        let lines = Vec::from_iter(hosts.iter().map(to));
        for (own, node) in nodes.iter_mut().enumerate() {
            node.instance = Some(own.to_string());
            node.swiftlets += &controller(3, attributes, inside, |index| {
                let port = if index == own { PORT } else { lines[index].address.port() };
                (hosts[index].clone(), port)
            });
        }
        let group = Group { nodes }.started();
        group.lead(0);
        Self { group, lines }
    }

    fn slow_down(&self) {
        self.lines.iter().for_each(|line| line.reshape(Shape::kbit(SLOW).delayed_ms(20)));
    }

    fn speed_up(&self) {
        self.lines.iter().for_each(|line| line.reshape(Shape::kbit(FAST)));
    }

    /// An election or a new connection would change one of these.
    fn term_and_connections(&self) -> (Value, usize) {
        (self.group.listing(0)["term"].clone(), self.lines.iter().map(Line::connections).sum())
    }
}

#[test]
fn a_large_entry_is_sent_once_and_causes_no_election_even_with_tls() {
    let authority = Authority::new();
    let distant = Distant::start("", &authority.issue("r", "unused", ""));
    let (before, message) = (distant.term_and_connections(), large_message());
    distant.slow_down();
    let carried = distant.lines[1].carried_bytes()[0];
    distant.group.nodes[0].publish("t", &message);
    distant.group.nodes[0].publish("t", "next");
    let carried = (distant.lines[1].carried_bytes()[0] - carried) as usize;
    assert!(carried < 2 * message.len(), "{carried}");
    assert_eq!(distant.term_and_connections(), before);
    distant.speed_up();
    assert!(distant.group.lead(1).read("t", 1) == message);
}

#[test]
fn a_follower_that_comes_back_is_sent_a_large_entry_once_and_is_then_ready() {
    let (mut distant, message) = (Distant::start("", ""), large_message());
    distant.group.nodes[1].kill();
    distant.group.nodes[0].publish("t", &message);
    distant.slow_down();
    let carried = distant.lines[1].carried_bytes()[0];
    distant.group.nodes[1].start();
    distant.group.nodes[1].sh("ready --wait 60s").success();
    assert!((distant.lines[1].carried_bytes()[0] - carried) as usize > message.len());
    distant.group.nodes[2].kill();
    distant.group.nodes[0].publish("t", "next");
    let carried = (distant.lines[1].carried_bytes()[0] - carried) as usize;
    assert!(carried < 2 * message.len(), "{carried}");
}

#[test]
fn an_instance_is_not_ready_until_its_snapshot_has_come_and_the_lag_counts_that() {
    let (mut distant, message) = (Distant::start("max-log-mb='0'", ""), large_message());
    distant.group.nodes[1].kill();
    distant.group.nodes[0].publish("t", &message);
    eventually("the log was compacted", || distant.group.listing(0)["log_bytes"] == 0);
    let lag_bytes = |group: &Group| {
        named(&group.listing(0)["instances"], "1")["lag_bytes"].as_u64().unwrap() as usize
    };
    assert!(lag_bytes(&distant.group) >= message.len());

    distant.slow_down();
    let carried = distant.lines[1].carried_bytes()[0];
    distant.group.nodes[1].start();
    let (leader, follower) = (&distant.group.nodes[0], &distant.group.nodes[1]);
    eventually("it said why it was not ready", || follower.sh("ready").err.contains("caught up"));
    assert!(lag_bytes(&distant.group) >= message.len());
    follower.sh("ready --wait 60s").success();
    assert!((distant.lines[1].carried_bytes()[0] - carried) as usize > message.len());
    assert!(!leader.process().err().contains("did not take a snapshot"));
    eventually("the lag was gone", || lag_bytes(&distant.group) == 0);
    distant.speed_up();
    assert!(distant.group.lead(1).read("t", 1) == message);
}

#[test]
fn a_follower_passes_a_large_message_to_the_leader_and_back() {
    let (distant, message) = (Distant::start("", ""), large_message());
    let (leader, follower) = (&distant.group.nodes[0], &distant.group.nodes[1]);
    let subscriber = follower.sub(&["passed", "--count", "1"]);
    let before = distant.term_and_connections();
    distant.slow_down();
    let published = follower.spawn(&["pub", "passed", "--persistence", "no"], &message).finish();
    assert!(published.status.success() && !published.err.contains("lost"), "{published:?}");
    assert!(subscriber.finish().success() == message);
    assert_eq!(distant.term_and_connections(), before, "{}", leader.process().err());
}

#[test]
fn a_line_that_falls_silent_is_given_up_and_dialled_again() {
    let distant = Distant::start("", "");
    distant.lines[1].cut();
    distant.group.nodes[0].process().wait_for_log("nothing has come for 5 seconds");
    distant.lines[1].mend();
    distant.group.nodes[1].sh("ready --wait 60s").success();
}
