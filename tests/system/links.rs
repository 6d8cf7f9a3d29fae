//! Two routers and the link between them.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn one_connection_carries_both_directions_and_nothing_comes_back() {
    let b = Node::new("b").with_durables(&["t"]).started();
    let a = Node::new("a").with_durables(&["t"]).dialling(&b).started();
    a.reaches(&b);
    b.reaches(&a);
    for (from, body) in [(&a, "from a\n"), (&b, "from b\n"), (&a, "end\n")] {
        from.publish("t", body);
        assert_eq!([a.read("t", 1), b.read("t", 1)], [body, body]);
    }
}

#[test]
fn routers_that_dial_each_other_deliver_one_copy() {
    let b = Node::new("b").with_durables(&["t"]);
    let a = Node::new("a").dialling(&b).started();
    let b = b.dialling(&a).started();
    eventually("both links were up", || a.process().err().matches("link up").count() == 2);
    a.reaches(&b);
    a.publish("t", &numbered_lines(0..500));
    a.publish("t", "end");
    assert_eq!(b.read("t", 501), numbered_lines(0..500) + "end\n");
}

#[test]
fn messages_wait_for_an_absent_router_across_a_kill_of_their_own() {
    let mut b = Node::new("b").with_durables(&["t"]).started();
    let mut a = Node::new("a").dialling(&b).started();
    a.reaches(&b);
    b.stop();
    a.publish("t", "1");
    a.kill();
    a.start();
    a.publish("t", "2");
    b.start();
    assert_eq!(b.read("t", 2), "1\n2\n");
}

#[test]
fn a_wiped_router_is_not_taken_for_its_old_self() {
    let b = Node::new("b").with_durables(&["t"]).started();
    let mut a = Node::new("a").dialling(&b).started();
    for body in ["first life\n", "second life\n"] {
        a.reaches(&b);
        a.publish("t", body);
        assert_eq!(b.read("t", 1), body);
        a.kill();
        std::fs::remove_dir_all(a.store()).unwrap();
        a.start();
    }
}

#[test]
fn a_silent_link_is_noticed_and_dialled_again() {
    let b = Node::new("b").with_durables(&["t"]).started();
    let a = Node::new("a").dialling(&b).started();
    a.reaches(&b);
    b.process().signal(Signal::STOP);
    a.publish("t", &numbered_lines(0..100));
    a.process().wait_for_log("link down: nothing has arrived");
    b.process().signal(Signal::CONT);
    a.publish("t", "end");
    assert_eq!(b.read("t", 101), numbered_lines(0..100) + "end\n");
}

#[test]
fn the_largest_message_crosses_a_link() {
    let mut b = Node::new("b").with_durables(&["t"]);
    b.topics.0 = "max-message-size='100'".into();
    b.start();
    let a = Node::new("a").dialling(&b).started();
    a.reaches(&b);
    let line = "x".repeat(10 << 20) + "\n";
    a.publish("t", &line);
    assert!(b.read("t", 1) == line);
}

#[test]
fn a_wrong_password_is_refused_and_both_routers_say_so() {
    let mut b = Node::new("b");
    b.listener.0 = "password='swordfish'".into();
    b.start();
    let wrong = Node::new("wrong").dialling_with(&b, "password='sardine'").started();
    let none = Node::new("none").dialling(&b).started();
    for node in [&wrong, &none, &b] {
        node.process().wait_for_log("the link passwords differ");
    }
    Node::new("right").dialling_with(&b, "password='swordfish'").started().reaches(&b);
    assert!(
        !b.process().err().contains("swordfish")
            && b.process().err().matches("link up").count() == 1
    );
}

#[test]
fn a_host_that_is_not_listed_is_refused() {
    let listed = |entry: &str| {
        let mut node = Node::new("b");
        node.listener.1 =
            format!("<host-access-list><host-access-entry name='{entry}'/></host-access-list>");
        node.started()
    };
    let closed = listed("192.0.2.%");
    let a = Node::new("a").dialling(&closed).started();
    closed.process().wait_for_log("not in the host access list");
    a.process().wait_for_log("host access list");
    let open = listed("127.0.0.0/8");
    Node::new("a").dialling(&open).started().reaches(&open);
}

#[test]
fn a_second_router_with_a_name_in_use_is_refused_and_both_say_so() {
    let hub = Node::new("hub").started();
    let first = Node::new("twin").dialling(&hub).started();
    first.reaches(&hub);
    for name in ["twin", "hub"] {
        let second = Node::new(name).dialling(&hub).started();
        for node in [&second, &hub] {
            node.process().wait_for_log(&format!("the router name {name} is already in use"));
        }
    }
    hub.reaches(&first);
}

#[test]
fn a_store_put_back_from_a_copy_is_not_taken_for_repeating_itself() {
    let b = Node::new("b").with_durables(&["t"]).started();
    let mut a = Node::new("a").dialling(&b).started();
    a.reaches(&b);
    a.stop();
    let copy = a.folder.path().join("copy");
    assert!(
        std::process::Command::new("cp")
            .arg("-a")
            .args([a.store(), copy.clone()])
            .status()
            .unwrap()
            .success()
    );
    for body in ["one\n", "two\n"] {
        a.start();
        a.publish("t", body);
        assert_eq!(b.read("t", 1), body);
        a.stop();
    }
    std::fs::remove_dir_all(a.store()).unwrap();
    std::fs::rename(copy, a.store()).unwrap();
    a.start();
    a.publish("t", "three");
    assert_eq!(b.read("t", 1), "three\n");
}
