//! Founding a group, changing it, refilling an instance, and recovering from one.

use rand::RngExt;

use super::*;

fn with_durable() -> Node {
    Node::new("r").with_durables(&["t"])
}

#[test]
fn a_router_with_data_becomes_a_group_whose_instances_are_added_and_removed_online() {
    let mut single = with_durable().started();
    single.publish("t", &numbered_lines(0..1000));
    single.stop();
    let mut group = Group::of([with_durable(), single, with_durable()], "", "").started();
    assert_eq!(group.lead(0).read("t", 500), numbered_lines(0..500));

    let mut fourth = with_durable();
    let hosts: Vec<String> =
        group.nodes.iter().chain([&fourth]).map(|node| node.host.clone()).collect();
    fourth.swiftlets += &controller(4, "", "", |index| (hosts[index].clone(), PORT));
    fourth.instance = Some("3".into());
    group.nodes.push(fourth.started());
    group.nodes[0].sh("instance add 3").fails_with("give its HOST:PORT");
    group.nodes[0].sh(&format!("instance add 3 {}:{PORT}", hosts[3])).success();
    group.settle(3, 4);
    group.nodes[0].sh("instance add 1").fails_with("in the group already");
    group.nodes[0].sh("instance remove 9").fails_with("there is no instance");

    group.nodes[1].sh("instance remove 0").success();
    group.nodes[0].process().wait_for_log("it has been removed from the group");
    group.nodes[2].kill();
    group.settle(3, 2);
    assert_eq!(group.lead(3).read("t", 500), numbered_lines(500..1000));
    group.nodes[3].sh("instance remove 1").fails_with("would be no majority");
}

#[test]
fn an_instance_that_was_away_wiped_or_damaged_is_filled_and_has_everything() {
    let mut group = Group::of([0; 3].map(|_| with_durable()), "max-log-mb='0'", "").started();
    let body = || {
        (0..2000)
            .map(|_| rand::rng().sample(rand::distr::Alphanumeric) as char)
            .chain(['\n'])
            .collect::<String>()
    };
    let empty_logs: fn(&Node) = |node| {
        let logs = store_files(node).into_iter().filter(|file| {
            file.extension() == Some("log".as_ref())
                || file.to_string_lossy().contains("commit-log")
        });
        logs.for_each(|file| fs::write(file, "").unwrap())
    };
    // The logs come first: later, reclaiming space may have left nothing in them to lose.
    let harms = [
        (empty_logs, true),
        (|_| {}, false),
        (|node| fs::remove_dir_all(node.store()).unwrap(), false),
        (|node| fs::write(node.store().join("rocksdb/CURRENT"), "?").unwrap(), true),
    ];
    for (harm, is_damage) in harms {
        let (leader, victim, lines) =
            (group.leader(), group.follower(), (0..1500).map(|_| body()).collect::<String>());
        group.nodes[victim].kill();
        harm(&group.nodes[victim]);
        group.nodes[leader].publish("t", &lines);
        eventually("the log was compacted", || group.listing(leader)["log_bytes"] == 0);
        group.nodes[victim].start();
        group.settle(victim, 3);
        assert!(group.lead(victim).read("t", 1500) == lines);
        assert_eq!(
            group.nodes[victim].process().err().contains("the store is set aside"),
            is_damage
        );
    }
}

#[test]
fn a_wiped_instance_and_one_that_lags_do_not_outvote_the_only_copy() {
    let mut group = Group::three(with_durable);
    group.lead(0);
    group.nodes[2].kill();
    group.nodes[0].publish("t", "on two disks");
    (0..2).for_each(|index| group.nodes[index].kill());
    fs::remove_dir_all(group.nodes[1].store()).unwrap();
    (1..3).for_each(|index| group.nodes[index].start());
    group.nodes[1].process().wait_for_log("it does not vote until a leader has filled it");
    group.nodes[2].sh("status").fails_with("a leader needs 2 of the 3 voters");
    group.nodes[0].start();
    group.leader();
    assert_eq!(group.lead(1).read("t", 1), "on two disks\n");
}

#[test]
fn the_last_instance_is_recovered_deliberately_and_a_group_grows_from_it() {
    let mut group = Group::three(with_durable);
    group.lead(2).publish("t", "1\n2");
    let recover = |node: &Node, flags: &str| {
        node.sh(format!("instance recover {} {flags}", node.file()).trim())
    };
    recover(&group.nodes[2], "--accept-loss").fails_with("another");
    group.nodes.iter_mut().for_each(Node::kill);
    recover(&group.nodes[2], "").fails_with("nothing was changed");
    recover(&group.nodes[2], "--accept-loss").success();
    group.nodes[2].start();
    assert_eq!(group.nodes[2].read("t", 1), "1\n");

    // One comes back empty, and one with what it had.
    fs::remove_dir_all(group.nodes[0].store()).unwrap();
    for index in 0..2 {
        group.nodes[index].start();
        group.nodes[2].sh(&format!("instance add {index}")).success();
        group.settle(2, index + 2);
    }
    group.lead(1);
    group.nodes.iter_mut().for_each(Node::kill);
    let mut node = group.nodes.remove(1);
    (node.instance, node.swiftlets) = Default::default();
    node.launch();
    node.finish().fails_with("replicated");
    recover(&node, "--accept-loss --alone").success();
    assert_eq!(node.started().read("t", 1), "2\n");
}

#[test]
fn a_wrong_instance_flag_is_refused_with_the_choices() {
    let mut node = Group::of([0; 3].map(|_| with_durable()), "", "").nodes.remove(0);
    for instance in [None, Some("7".into())] {
        node.instance = instance;
        node.launch();
        node.finish().fails_with("--instance must be one of 0, 1, 2");
    }
}

#[test]
fn a_wiped_instance_whose_file_lists_only_itself_founds_no_second_group() {
    let mut group = Group::of([0; 3].map(|_| with_durable()), "", "");
    let host = group.nodes[0].host.clone();
    group.nodes[0].swiftlets = controller(1, "", "", |_| (host.clone(), PORT));
    group.nodes[0].start();
    for index in 1..3 {
        group.settle(0, index);
        group.nodes[index].start();
        group.nodes[0]
            .sh(&format!("instance add {index} {}:{PORT}", group.nodes[index].host))
            .success();
    }
    group.leader();
    group.nodes[0].publish("t", "kept");
    group.nodes[0].kill();
    fs::remove_dir_all(group.nodes[0].store()).unwrap();
    group.nodes[0].start();
    group.leader();
    assert_eq!(group.lead(0).read("t", 1), "kept\n");
}
