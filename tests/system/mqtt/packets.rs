//! What one router answers, packet by packet.

use std::io::Write;

use serde_json::json;

use super::raw::*;
use crate::harness::*;

fn router() -> Node {
    Node::new("r").with_mqtt("").started()
}

#[test]
fn a_bad_packet_closes_its_own_connection_with_the_right_code() {
    let node = router();
    let mut bystander = Raw::connect(&node, "bystander", &[]).subscribed("#", 0);
    let with_properties = |topic: &str, properties: &[u8]| {
        packet(0x30, &[&text(topic), &[properties.len() as u8], properties])
    };
    for (bytes, code) in [
        (vec![0x30, 0xff, 0xff, 0xff, 0x7f], 0x95),
        (vec![0x30, 0xff, 0xff, 0xff, 0xff], 0x81),
        (publish(6, "t", 1, ""), 0x81),
        (packet(0x30, &[&[0, 1, 0xff, 0]]), 0x81),
        (publish(0, "a\0b", 0, ""), 0x81),
        (packet(0x80, &[&[0, 1, 0], &text("t"), &[0]]), 0x81),
        (publish(2, "t", 0, ""), 0x82),
        (publish(0, "", 0, ""), 0x82),
        (publish(0, "a/+", 0, ""), 0x90),
        (publish(0, &"/".repeat(200), 0, ""), 0x90),
        (with_properties("t", &[0x23, 0, 0]), 0x94),
        (with_properties("", &[0x23, 0, 5]), 0x82),
        (with_properties("t", &[0x01, 1, 0x01, 1]), 0x82),
        (packet(0x82, &[&[0, 1, 0], &text("$share/g/t"), &[4]]), 0x82),
        (packet(0xe0, &[&[0, 5], LASTING]), 0x82),
        (connect("again", 0, &[], (0, &[])), 0x82),
    ] {
        let mut client = Raw::connect(&node, "c", &[]);
        client.send(&bytes);
        client.expect_disconnect(code);
    }
    for (bytes, answer) in [
        (packet(0x10, &[&text("MQTT"), &[6, 2, 0, 0], &text("c")]), 1),
        (packet(0x10, &[&text("MQTT"), &[4, 0, 0, 0], &text("")]), 2),
        (connect("c", 0, &[0x15, 0, 1, b'x'], (0, &[])), 0x8c),
        ([&[0x10, 0xff, 0xff, 0x7f][..], &text("MQTT"), &[5]].concat(), 0x95),
    ] {
        let mut client = Raw::dial(&node.host).unwrap();
        client.send(&bytes);
        assert_eq!(client.expect(CONNACK).body[..2], [0, answer]);
    }
    bystander.ping();
}

#[test]
fn silence_and_a_takeover_end_a_connection_and_publish_its_will_and_a_goodbye_does_not() {
    let node = router();
    let mut watcher = Raw::connect(&node, "watcher", &[]).subscribed("wills", 0);
    let testator = |id: &str, keep_alive| {
        Raw::try_connect(
            &node.host,
            &connect(id, keep_alive, &[], (4, &[&[0][..], &text("wills"), &text(id)].concat())),
        )
        .unwrap()
    };
    let mut polite = testator("polite", 0);
    polite.send(&[0xe0, 0]);
    assert!(polite.try_next().is_err());
    testator("silent", 1).expect_disconnect(0x8d);
    let (ousted, _successor) = (testator("ousted", 0), Raw::connect(&node, "ousted", &[]));
    ousted.expect_disconnect(0x8e);
    testator("deliberate", 0).send(&[0xe0, 1, 4]);
    for id in ["silent", "ousted", "deliberate"] {
        assert_eq!(watcher.expect(PUBLISH).payload(), id);
    }
}

#[test]
fn a_will_waits_for_its_delay_or_its_sessions_end_and_a_return_cancels_it() {
    let node = router();
    let mut watcher = Raw::connect(&node, "watcher", &[]).subscribed("wills", 0);
    let leave = |id: &str, expiry: &[u8], delay: u8| {
        let will = [&[5, 0x18, 0, 0, 0, delay][..], &text("wills"), &text(id)].concat();
        drop(Raw::try_connect(&node.host, &connect(id, 0, expiry, (4, &will))).unwrap());
    };
    leave("returns", LASTING, 200);
    let mut returned = Raw::connect(&node, "returns", LASTING);
    assert!(returned.session_present);
    returned.send(&packet(0xe0, &[&[0, 5, 0x11, 0, 0, 0, 0]]));
    leave("expires", &[0x11, 0, 0, 0, 1], 200);
    assert_eq!(watcher.expect(PUBLISH).payload(), "expires");
    leave("delayed", LASTING, 1);
    assert_eq!(watcher.expect(PUBLISH).payload(), "delayed");
    assert_eq!(
        ["returns", "expires", "delayed"].map(|id| Raw::connect(&node, id, &[]).session_present),
        [false, false, true]
    );
}

#[test]
fn a_client_gets_no_more_than_its_receive_maximum_and_no_packet_over_its_size() {
    let node = router();
    let mut client =
        Raw::connect(&node, "small", &[0x21, 0, 2, 0x27, 0, 0, 0, 50]).subscribed("t", 1);
    node.publish("t", &format!("1\n{}\n2\n3", "x".repeat(60)));
    let [first, second] = [0; 2].map(|_| client.expect(PUBLISH));
    assert_eq!([first.payload(), second.payload()], ["1", "2"]);
    client.ping();
    client.send(&ack(PUBACK, first.id()));
    assert_eq!(client.expect(PUBLISH).payload(), "3");
    assert_eq!(node.ask("status")["drops"], json!({"undeliverable": 1}));
}

#[test]
fn aliases_work_both_ways_and_overlapping_filters_give_one_copy_with_each_identifier() {
    let node = router();
    let mut client = Raw::connect(&node, "c", &[0x22, 0, 1]);
    for (number, filter) in [(7, "a/#"), (7, "a/+"), (9, "other")] {
        client.send(&packet(0x82, &[&[0, 1, 2, 0x0b, number], &text(filter), &[0]]));
        client.expect(9);
    }
    for topic in ["a/b.c", ""] {
        client.send(&packet(0x30, &[&text(topic), &[3, 0x23, 0, 5], b"x"]));
        assert_eq!(
            client.expect(PUBLISH).body,
            [&text(topic)[..], &[7, 0x0b, 7, 0x0b, 7, 0x23, 0, 1], b"x"].concat()
        );
    }
}

#[test]
fn the_subscription_options_decide_on_retained_and_own_messages() {
    let node = router();
    let mut publisher = Raw::connect(&node, "p", &[]);
    publisher.publish("t", "old", true);
    let [mut as_published, mut if_new, mut never] = [0x08, 0x10, 0x24]
        .map(|options| Raw::connect(&node, &options.to_string(), &[]).subscribed("t", options));
    assert_eq!([&mut as_published, &mut if_new].map(|client| client.expect(PUBLISH).flags), [1, 1]);
    let mut if_new = if_new.subscribed("t", 0x10);
    never.publish("t", "own", true);
    publisher.publish("t", "", true);
    let seen = [&mut as_published, &mut if_new, &mut never].map(|client| client.expect(PUBLISH));
    assert_eq!(
        seen.each_ref().map(|seen| (seen.flags, seen.payload())),
        [(1, "own"), (0, "own"), (0, "")]
    );
    let mut late = Raw::connect(&node, "late", &[]).subscribed("t", 1);
    publisher.publish("t", "live", false);
    assert_eq!(late.expect(PUBLISH).payload(), "live");
}

#[test]
fn thousands_of_retained_values_all_come_and_the_limit_refuses_more() {
    let node = Node::new("r").with_mqtt("max-retained-mb='2'").started();
    let mut publisher = Raw::connect(&node, "p", &[]);
    publisher.send(
        &(0..5000)
            .flat_map(|number| publish(1, &format!("r/{number}"), 0, "v"))
            .collect::<Vec<u8>>(),
    );
    publisher.publish("r", &"x".repeat(1 << 20), true);
    publisher.send(&publish(3, "more", 2, "v"));
    assert_eq!(publisher.expect(PUBACK).body, [0, 2, 0x97]);
    let mut subscriber = Raw::connect(&node, "s", &[]).subscribed("r/+", 0);
    assert!((0..5000).all(|_| subscriber.expect(PUBLISH).flags == 1));
    subscriber.ping();
}

#[test]
fn a_group_shares_its_messages_and_takes_back_those_of_a_member_that_goes() {
    let node = router();
    let [mut stays, mut goes] =
        ["stays", "goes"].map(|id| Raw::connect(&node, id, &[]).subscribed("$share/g/jobs/#", 2));
    node.publish("jobs.x", &numbered_lines(0..10));
    (0..5).for_each(|_| _ = goes.expect(PUBLISH));
    drop(goes);
    let mut numbers: Vec<u32> =
        (0..10).map(|_| stays.expect(PUBLISH).payload().parse().unwrap()).collect();
    numbers.sort();
    assert!(numbers.into_iter().eq(0..10));
    drop(stays);
    eventually("the group ended with its last member", || node.ask("queue list") == json!([]));
}

#[test]
fn a_refusal_has_a_code_in_version_5_and_closes_the_connection_before_it() {
    let mut node = Node::new("r").with_durables(&["t"]).with_mqtt("");
    node.swiftlets += &swiftlet(
        "queuemanager",
        "",
        "<queue-controllers><queue-controller name='1' predicate='c$t' max-messages='1'/></queue-controllers>",
    );
    node.start();
    let mut old =
        Raw::try_connect(&node.host, &packet(0x10, &[&text("MQTT"), &[4, 2, 0, 0], &text("old")]))
            .unwrap();
    old.send(&[1, 2].map(|id| packet(0x32, &[&text("t"), &[0, id], b"x"])).concat());
    assert_eq!(old.expect(PUBACK).id(), 1);
    assert!(old.try_next().is_err());
    let mut new = Raw::connect(&node, "new", &[]);
    new.send(&[publish(4, "t", 1, "x"), publish(2, "$SYS/x", 2, "x")].concat());
    assert_eq!([new.expect(PUBREC).body, new.expect(PUBACK).body], [[0, 1, 0x97], [0, 2, 0x87]]);
}

/// It never waits for a PUBACK, and its own acknowledgements queue up behind its publications.
#[test]
fn a_client_that_floods_a_topic_to_which_it_subscribes_does_not_deadlock() {
    const MESSAGES: u32 = 150_000;
    for qos in [0, 1] {
        let node = router();
        let mut client = Raw::connect(&node, "c", &[]).subscribed("t", qos);
        let (acks, to_send) = std::sync::mpsc::channel::<Vec<u8>>();
        let mut socket = client.writer();
        let writing = std::thread::spawn(move || {
            for number in 0..MESSAGES {
                let next =
                    publish(qos << 1, "t", (number % 65_535) as u16 + 1, &format!("{number:100}"));
                socket
                    .write_all(&to_send.try_iter().chain([next]).flatten().collect::<Vec<u8>>())
                    .unwrap();
            }
            to_send.iter().for_each(|ack| socket.write_all(&ack).unwrap());
        });
        let mut due = 0;
        while due < MESSAGES {
            let received = client.try_next().unwrap();
            if received.kind == PUBLISH {
                assert_eq!(received.payload().trim(), due.to_string());
                due += 1;
                (qos == 1).then(|| acks.send(ack(PUBACK, received.id())));
            }
        }
        drop(acks);
        writing.join().unwrap();
    }
}

#[test]
fn a_goodbye_counts_even_when_the_client_is_back_at_once() {
    let node = router();
    let mut watcher = Raw::connect(&node, "watcher", &[]).subscribed("t", 0);
    for number in 0..100 {
        let will = [&[0][..], &text("t"), &text("will")].concat();
        let mut client = Raw::try_connect(&node.host, &connect("c", 0, &[], (4, &will))).unwrap();
        client.send(&[publish(0, "t", 0, &number.to_string()), vec![0xe0, 0]].concat());
    }
    assert!((0..100).all(|number| watcher.expect(PUBLISH).payload() == number.to_string()));
}

#[test]
fn what_was_begun_is_finished_after_a_restart() {
    let mut node = router();
    let mut publisher = Raw::connect(&node, "p", &[]);
    publisher.send(
        &(0..3000)
            .flat_map(|number| {
                publish(
                    1,
                    &format!("r/{number}"),
                    0,
                    &"v".repeat(20_000 * usize::from(number < 1000) + 1),
                )
            })
            .collect::<Vec<u8>>(),
    );
    let mut client = Raw::connect(&node, "c", LASTING).subscribed("t", 1);
    publisher.publish("t", "sent", false);
    client.expect(PUBLISH);
    client.send(&packet(0xa2, &[&[0, 2, 0], &text("t")]));
    client.expect(11);
    // It reads none of the retained values, which are more than the socket holds.
    let _stalled = client.subscribed("r/+", 0);
    node.stop();
    node.start();
    let mut client = Raw::connect(&node, "c", LASTING);
    assert_eq!(client.expect(PUBLISH).payload(), "sent");
    let topics: std::collections::BTreeSet<_> =
        (0..3000).map(|_| client.expect(PUBLISH).body[..8].to_vec()).collect();
    assert_eq!(topics.len(), 3000);
}
