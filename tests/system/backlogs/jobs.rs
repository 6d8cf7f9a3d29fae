//! The scheduler's jobs that purge, move and back up.

use std::fs;

use super::{bodies, depth};
use crate::harness::*;

/// A schedule that runs each second.
fn schedule(group: &str, job: &str, parameters: &[(&str, &str)]) -> String {
    let parameters = parameters
        .iter()
        .map(|(name, value)| format!("<parameter name='{name}' value='{value}'/>"));
    format!(
        "<schedule name='{job}' enabled='true' job-group='{group}' job-name='{job}'
         time-expression='start 00:00 stop 23:59:59 delay 1s'><parameters>{}</parameters></schedule>",
        String::from_iter(parameters)
    )
}

#[test]
fn the_queue_jobs_purge_and_move_what_their_parameters_say() {
    let mut node =
        Node::new("r").with_queues(&["one", "tmp1", "tmp2", "from", "to", "other"]).started();
    for queue in ["one", "tmp1", "tmp2", "from", "other"] {
        let lines = "{\"body\": \"old\", \"properties\": {\"old\": true}}\n{\"body\": \"new\"}";
        node.spawn(&["queue", "import", queue], lines).finish().success();
    }
    let selector = ("Message Selector", "old");
    let schedules = [
        schedule("Queue Manager", "Queue Purger", &[("Queue Name", "one")]),
        schedule(
            "Queue Manager",
            "Multi Queue Purger",
            &[("Queue Name Predicate", "tmp%"), selector],
        ),
        schedule(
            "Queue Manager",
            "Queue Mover",
            &[("Source Queue", "from"), ("Target Queue", "to"), selector],
        ),
        schedule("Queue Manager", "Queue Purger", &[("Queue Name", "typo")]).replacen(
            "name='",
            "name='Second ",
            1,
        ),
    ];
    node.swiftlets +=
        &swiftlet("scheduler", "", &format!("<schedules>{}</schedules>", schedules.concat()));
    node.reload();
    eventually("the jobs had run", || {
        ["one", "tmp1", "tmp2", "from"].map(|name| depth(&node, name)) == [0, 1, 1, 1]
    });
    assert_eq!(
        ["tmp1", "tmp2", "from", "to", "other"].map(|name| bodies(&node, name)),
        ["new", "new", "new", "old", "old new"]
    );
    node.process().wait_for_log("Queue Purger failed: there is no queue \"typo\"");
    eventually("the status showed the failure", || {
        node.ask("status")["warnings"].to_string().contains("Queue Purger failed")
    });
}

#[test]
fn the_backup_job_keeps_its_generations_and_each_restores() {
    let mut node = Node::new("r").with_queues(&["q"]).started();
    node.put("q", "kept").success();
    let folder = node.folder.path().join("backups");
    for name in
        ["r-20010101T000000Z", "r-20010101T000001Z.unfinished", "r-by-hand", "s-20010101T000000Z"]
    {
        fs::create_dir_all(folder.join(name)).unwrap();
    }
    node.swiftlets += &swiftlet("store", "", "<backup path='backups' keep-generations='2'/>");
    node.swiftlets += &swiftlet(
        "scheduler",
        "",
        &format!("<schedules>{}</schedules>", schedule("Store", "Backup", &[])),
    );
    assert_eq!(node.reload(), "reloaded\n");
    eventually("three backups were made", || {
        node.process().err().matches("Backup has run").count() >= 3
    });
    node.stop();
    let mut names = Vec::from_iter(
        fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    assert_eq!(names[2..], ["r-by-hand", "s-20010101T000000Z"]);
    for name in &names[..2] {
        let mut restored = Node::new("r");
        let (backup, store) = (folder.join(name), restored.store());
        martlet(&["restore", backup.to_str().unwrap(), "--data", store.to_str().unwrap()])
            .success();
        restored.start();
        assert_eq!(restored.get("q", 1), "kept\n");
    }
}
