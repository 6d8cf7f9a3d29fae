//! What survives the loss of a leader, and of a majority.

use rustix::process::Signal;

use super::*;
use crate::mqtt::raw::{LASTING, PUBLISH, Raw};

#[test]
fn the_next_leader_has_messages_acknowledgements_sessions_retained_values_and_definitions() {
    let mut group = Group::three(|| Node::new("r").with_mqtt("").with_durables(&["t"]));
    let (leader, other) = (group.leader(), group.follower());
    let node = &group.nodes[leader];
    drop(Raw::connect(node, "s", LASTING).subscribed("t", 1));
    Raw::connect(node, "p", &[]).publish("kept", "value", true);
    node.spawn(&["mqsc"], "DEFINE TOPIC(SALES) TOPICSTR('sales')").finish().success();
    node.publish("t", &numbered_lines(0..100));
    assert_eq!(node.read("t", 40), numbered_lines(0..40));
    group.nodes[leader].kill();

    let node = &group.nodes[other];
    assert_eq!(node.read("t", 60), numbered_lines(40..100));
    assert_eq!(Raw::connect(node, "s", LASTING).expect(PUBLISH).payload(), "0");
    assert_eq!(
        Raw::connect(node, "n", &[]).subscribed("kept", 0).expect(PUBLISH).payload(),
        "value"
    );
    assert!(node.sh("dmpmqcfg").success().contains("SALES"));
    let status = node.sh("status").success();
    assert!(
        status.contains(&format!("the instance {leader}: it is unreachable"))
            && status.contains(", term "),
        "{status}"
    );
}

#[test]
fn pub_and_sub_ride_through_a_rolling_restart() {
    const MESSAGES: u32 = 60_000;
    let mut group = Group::three(|| Node::new("r").with_durables(&["t"]));
    let (servers, count) = (group.servers().join(","), MESSAGES.to_string());
    let subscriber = group.nodes[0].sub(&["t", "--durable", "t", "--server", &servers]);
    let mut publisher = std::process::Command::new(BINARY);
    let mut publisher = publisher
        .args(["pub", "t", "--server", &servers])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = publisher.stdin.take().unwrap();
    for round in 0..6 {
        let lines = numbered_lines(round * MESSAGES / 6..(round + 1) * MESSAGES / 6);
        std::io::Write::write_all(&mut input, lines.as_bytes()).unwrap();
        let victim = if round < 3 { round as usize } else { group.leader() };
        group.nodes[victim].process().signal(Signal::TERM);
        let finished = group.nodes[victim].finish();
        assert!(
            finished.status.success()
                && (round < 3 || finished.err.contains("handing the leadership")),
            "{finished:?}"
        );
        group.nodes[victim].start();
        group.settle(victim, 3);
    }
    drop(input);
    assert!(publisher.wait().unwrap().success());
    group.nodes[0].publish("t", &count);
    eventually("the last line came", || subscriber.out().ends_with(&format!("{count}\n")));
    let mut seen = std::collections::BTreeSet::new();
    let firsts = subscriber
        .out()
        .lines()
        .map(|line| line.parse::<u32>().unwrap())
        .filter(|own| seen.insert(*own))
        .collect::<Vec<_>>();
    assert!(firsts.into_iter().eq(0..=MESSAGES));
}

#[test]
fn without_a_majority_it_acknowledges_nothing_says_why_and_waits() {
    let mut group = Group::three(|| Node::new("r").with_durables(&["t"]));
    let leader = group.leader();
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    group.nodes[leader].publish("t", "before");
    others.iter().for_each(|index| group.nodes[*index].kill());
    let mut publisher = group.nodes[leader].spawn(&["pub", "t", "during"], "");
    group.nodes[leader].process().wait_for_log("a leader needs 2 of the 3 voters");
    group.nodes[leader].sh("status").fails_with("a leader needs 2 of the 3 voters");
    assert!(publisher.is_running() || !publisher.finish().status.success());
    group.nodes[others[0]].start();
    group.settle(leader, 2);
    assert_eq!(group.nodes[leader].read("t", 1), "before\n");
}

#[test]
fn a_lane_resumes_exactly_once_across_a_failover_at_either_end() {
    const ROUND: u32 = 5000;
    let mut far = Group::three(|| Node::new("far").with_durables(&["t"]));
    let mut near = Group::three(|| far.nodes.iter().fold(Node::new("near"), Node::dialling));
    near.nodes[0].traces("t", "far", "forwarded");
    let servers = near.servers().join(",");
    for round in 0..4 {
        let publisher = near.nodes[0].spawn(
            &["pub", "t", "--server", &servers],
            &numbered_lines(round * ROUND..(round + 1) * ROUND),
        );
        let group = if round % 2 == 0 { &mut far } else { &mut near };
        let leader = group.leader();
        group.nodes[leader].kill();
        publisher.finish().success();
        group.nodes[leader].start();
    }
    near.nodes[0].publish("t", &(4 * ROUND).to_string());
    assert!(far.nodes[0].read("t", 4 * ROUND + 1) == numbered_lines(0..4 * ROUND + 1));
}

#[test]
fn scheduled_jobs_run_on_the_leader_only() {
    let schedule = "<schedules><schedule name='tidy' enabled='true' job-group='Topic Manager' job-name='Delete Durable' \
        time-expression='start 00:00 stop 23:59:59 delay 1s'><parameters><parameter name='Client Id Predicate' value='c'/>\
        <parameter name='Durable Name Predicate' value='old'/></parameters></schedule></schedules>";
    let group = Group::three(|| Node::new("r").with_swiftlet("scheduler", "", schedule));
    let first = group.leader();
    let has_run = |index: usize| group.nodes[index].process().err().contains("tidy");
    for leader in [first, (first + 1) % 3] {
        group.lead(leader).sh("durable create old --client-id c --topic t").success();
        eventually("the job ran", || {
            has_run(leader) && group.nodes[0].ask("durable list") == serde_json::json!([])
        });
    }
    assert!(
        !has_run((first + 2) % 3)
            || group.nodes[(first + 2) % 3].process().err().contains("this instance leads")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_goes_on_from_where_it_was_under_the_next_leader() {
    let mut group = Group::three(|| Node::new("r").with_queues(&["q"]));
    let leader = group.leader();
    group.nodes[leader].put("q", &numbered_lines(50..100)).success();
    let urgent = ["pub", "--queue", "q", "--priority", "9"];
    group.nodes[leader].spawn(&urgent, &numbered_lines(0..50)).finish().success();
    let browsing = martlet::client::Subscription::to_queue("q").browse(true).prefetch(4);
    let mut browser = group.client().subscribe(browsing).await.unwrap();
    for number in 0..100 {
        if [30, 70].contains(&number) {
            let leader = group.leader();
            group.nodes[leader].kill();
            group.nodes[leader].start();
        }
        let delivery = next(&mut browser).await;
        assert_eq!(number_in(&delivery.message), number);
        browser.ack(&delivery);
    }
    browser.close().await.unwrap();
    assert_eq!(group.nodes[0].depth("q"), 100);
}

#[test]
fn an_instance_that_has_lost_a_write_notices_even_without_force_sync() {
    let unsynced = "<transaction-log force-sync='false'/>";
    let mut group =
        Group::three(|| Node::new("r").with_durables(&["t"]).with_swiftlet("store", "", unsynced));
    group.nodes[2].kill();
    group.settle(0, 2);
    // The write is in the commit log, and within a second in RocksDB's log too.
    let mut logs = store_files(&group.nodes[1]);
    logs.retain(|file| {
        file.extension() == Some("log".as_ref()) || file.to_string_lossy().contains("commit-log")
    });
    let before = Vec::from_iter(logs.iter().map(|log| fs::read(log).unwrap()));
    group.nodes[0].publish("t", "confirmed by both");
    (0..2).for_each(|index| group.nodes[index].kill());
    logs.iter().zip(before).for_each(|(log, bytes)| fs::write(log, bytes).unwrap());
    group.nodes[1].start();
    group.nodes[1].process().wait_for_log("it has lost writes that it had confirmed");
    [0, 2].into_iter().for_each(|index| group.nodes[index].start());
    group.leader();
    assert_eq!(group.lead(1).read("t", 1), "confirmed by both\n");
}

#[test]
fn the_log_of_raft_rs_joins_the_routers() {
    let mut node = Group::of([Node::new("r")], "", "").nodes.remove(0);
    let mut command = std::process::Command::new(BINARY);
    command.args(["run", &node.file(), "--instance", "0"]).env("MARTLET_LOG", "info,raft=debug");
    node.start_with(&mut command);
    node.process().wait_for_log("became leader at term");
}
