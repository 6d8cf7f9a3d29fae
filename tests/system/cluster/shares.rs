//! Shared subscriptions with consumers on several members.

use std::collections::{BTreeMap, BTreeSet};

use super::{Mesh, member};
use crate::harness::*;
use crate::mqtt::raw::*;

fn wait_for_lines(workers: &[Process], count: usize) -> Vec<u32> {
    let lines = || {
        Vec::from_iter(
            workers
                .iter()
                .flat_map(|worker| Vec::from_iter(worker.out().lines().map(str::to_owned))),
        )
    };
    eventually("all the work was done", || lines().len() >= count);
    let mut numbers = Vec::from_iter(lines().iter().map(|line| line.parse().unwrap()));
    numbers.sort();
    numbers
}

#[test]
fn each_job_is_done_once_whether_it_comes_from_a_member_or_from_outside() {
    let mesh = Mesh::of_members();
    let shop = Node::new("shop").dialling(&mesh.nodes[2]).started();
    let workers =
        mesh.nodes.each_ref().map(|node| node.sub(&["jobs", "--share", "w", "--prefetch", "10"]));
    mesh.nodes.iter().for_each(|node| shop.traces("jobs", &node.name, "forwarded"));
    mesh.nodes[0].publish("jobs", &numbered_lines(0..2000));
    shop.publish("jobs", &numbered_lines(2000..4000));
    assert!(wait_for_lines(&workers, 4000) == Vec::from_iter(0..4000));
    assert!(workers.iter().all(|worker| !worker.out().is_empty()));
}

#[test]
fn a_member_with_no_consumer_left_hands_its_backlog_to_one_that_has() {
    let mesh = Mesh::of_members();
    let [a, b, c] = &mesh.nodes;
    drop(Raw::connect(a, "gone", LASTING).subscribed("$share/w/jobs", 1));
    a.publish("jobs", &numbered_lines(0..500));
    b.publish("jobs", &numbered_lines(500..1000));
    let worker = [c.sub(&["--queue", "$share/w/jobs"])];
    assert!(wait_for_lines(&worker, 1000) == Vec::from_iter(0..1000));
}

#[test]
fn each_side_of_a_partition_feeds_its_own_consumers_or_stores() {
    let mesh = Mesh::of_members();
    let [a, b, c] = &mesh.nodes;
    let workers = [b.sub(&["jobs", "--share", "w", "--keep"])];
    mesh.cut_off(0);
    a.publish("jobs", &numbered_lines(100..200));
    c.publish("jobs", &numbered_lines(0..100));
    assert_eq!(wait_for_lines(&workers, 100), Vec::from_iter(0..100));
    mesh.mend();
    assert_eq!(wait_for_lines(&workers, 200), Vec::from_iter(0..200));
}

#[test]
fn a_selector_holds_and_each_group_stays_with_one_worker() {
    let mesh = Mesh::of(["a", "b", "c"].map(member), Default::default());
    let arguments = ["jobs", "--share", "w", "--selector", "wanted = 'yes'"];
    let workers = mesh.nodes.each_ref().map(|node| node.sub(&arguments));
    // Demands are repeated each second, so by now every member knows of every worker.
    mesh.nodes.iter().for_each(|node| mesh.nodes.iter().for_each(|other| node.reaches(other)));
    for (index, node) in mesh.nodes.iter().enumerate() {
        for group in 0..12 {
            let (body, property) =
                ((group * 3 + index).to_string(), format!("JMSXGroupID=g{group}"));
            node.run(&["pub", "jobs", &body, "--property", &property, "--property", "wanted=yes"])
                .success();
        }
        node.run(&["pub", "jobs", "99"]).success();
    }
    assert_eq!(wait_for_lines(&workers, 36), Vec::from_iter(0..36));
    let mut owners = BTreeMap::<u32, BTreeSet<usize>>::new();
    for (index, worker) in workers.iter().enumerate() {
        worker.out().lines().for_each(|line| {
            _ = owners.entry(line.parse::<u32>().unwrap() / 3).or_default().insert(index)
        });
    }
    assert!(owners.values().all(|owners| owners.len() == 1), "{owners:?}");
}

#[test]
fn a_shared_durable_that_is_deleted_on_one_member_ends_on_all() {
    let mesh = Mesh::of_members();
    mesh.nodes[0].sh("sub jobs --share w --keep --count 0").success();
    mesh.nodes[1].publish("jobs", "1");
    mesh.nodes[2].sh("durable delete *$w").success();
    for node in &mesh.nodes {
        eventually("the durable was gone", || node.ask("durable list") == serde_json::json!([]));
    }
}
