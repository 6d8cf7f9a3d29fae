//! Links and clients on slow lines with deep buffers. A wait is measured in the bytes that the line
//! has carried meanwhile, which a busy machine does not change much.

use std::io::Write;
use std::net::TcpStream;

use crate::harness::*;
use crate::line::{Line, Shape};

fn lines_of(bytes: usize, count: usize) -> String {
    ("x".repeat(bytes) + "\n").repeat(count)
}

/// `a` sends a backlog towards `b`, whose side of `line` is the target's.
fn nothing_waits_behind(backlog: &str, a: &Node, line: &Line, b: &Node) {
    a.traces("bulk", "b", "forwarded");
    let _publisher = a.spawn(&["pub", "bulk"], backlog);
    eventually("the backlog was crossing", || line.carried_bytes()[0] > 200_000);

    let subscriber = a.sub(&["news", "--count", "100"]);
    b.traces("news", "a", "forwarded");
    b.publish("news", &numbered_lines(0..100));
    assert_eq!(subscriber.finish().success(), numbered_lines(0..100));
    a.publish("urgent", "!");
    assert_eq!(b.read("urgent", 1), "!\n");
    let carried = line.carried_bytes()[0];
    assert!(carried < 2_000_000, "they waited for {carried} bytes");
    assert_eq!(line.connections(), 1);
}

fn linked_by(shape: Shape) -> (Node, Line, Node) {
    let b = Node::new("b").with_durables(&["bulk", "urgent"]).started();
    let line = Line::to_router(&b, shape);
    (line.dialled_by(Node::new("a")).started(), line, b)
}

#[test]
fn interest_and_other_roots_pass_a_backlog() {
    let (a, line, b) = linked_by(Shape::kbit(1000));
    nothing_waits_behind(&lines_of(10_000, 400), &a, &line, &b);
}

#[test]
fn interest_and_other_roots_pass_one_large_message() {
    let (a, line, b) = linked_by(Shape::kbit(1000));
    let message = lines_of(10_000_000, 1);
    nothing_waits_behind(&message, &a, &line, &b);
    line.reshape(Shape::kbit(1_000_000));
    assert!(b.read("bulk", 1) == message);
}

#[test]
fn interest_and_other_roots_pass_a_backlog_and_a_large_message_at_a_relay() {
    for backlog in [lines_of(10_000, 400), lines_of(10_000_000, 1)] {
        let b = Node::new("b").with_durables(&["bulk", "urgent"]).started();
        let line = Line::to_router(&b, Shape::kbit(1000));
        let relay = line.dialled_by(Node::new("relay")).started();
        nothing_waits_behind(&backlog, &Node::new("a").dialling(&relay).started(), &line, &b);
    }
}

#[test]
fn a_backlog_arrives_over_16_kbit_with_little_waste() {
    let (a, line, b) = linked_by(Shape::kbit(16));
    a.traces("bulk", "b", "forwarded");
    let _publisher = a.spawn(&["pub", "bulk"], &lines_of(500, 1000));
    assert_eq!(b.read("bulk", 25), lines_of(500, 25));
    let (carried, arrived) = (line.carried_bytes()[0], b.ask("status")["published"].as_u64());
    assert!(carried < 4000 + 700 * arrived.unwrap(), "{carried} bytes for {arrived:?} messages");
    assert_eq!(line.connections(), 1);
}

#[test]
fn a_link_outlasts_a_chunk_that_takes_longer_than_the_limit_on_silence() {
    let (a, line, b) = linked_by(Shape::kbit(1_000_000));
    a.traces("bulk", "b", "forwarded");
    // This opens the window, so the next message goes as one chunk.
    a.publish("bulk", &lines_of(2_000_000, 1));
    b.read("bulk", 1);
    line.reshape(Shape::kbit(16));
    a.publish("bulk", &lines_of(15_000, 1));
    assert_eq!(b.read("bulk", 1), lines_of(15_000, 1));
    assert_eq!(line.connections(), 1);
}

#[test]
fn a_page_of_retained_values_crosses_once_though_it_is_asked_for_again() {
    let a = Node::new("a").with_mqtt("").started();
    // An MQTT 3.1.1 CONNECT, and a retained PUBLISH to `t` with 131,072 bytes after its length.
    let mut client = TcpStream::connect((a.host.as_str(), 11883)).unwrap();
    client.write_all(b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01c\x31\x80\x80\x08\0\x01t").unwrap();
    client.write_all(&[b'x'; 131_069]).unwrap();
    let relay = Node::new("relay").dialling(&a).started();
    let line = Line::to_router(&relay, Shape::kbit(200));
    let _b = line.dialled_by(Node::new("b")).started();
    eventually("the value had crossed", || line.carried_bytes()[1] > 131_072);
    eventually("the line had come to rest", || {
        let before = line.carried_bytes()[1];
        std::thread::sleep(std::time::Duration::from_millis(300));
        line.carried_bytes()[1] - before < 1000
    });
    assert!(line.carried_bytes()[1] < 200_000, "{:?}", line.carried_bytes());
}

#[test]
fn a_clients_upload_and_download_may_outlast_its_pings() {
    let node = Node::new("r").with_durables(&["up", "down"]).started();
    // It takes 12.5 seconds, and a ping is given 10.
    let message = lines_of(100_000, 1);
    node.publish("down", &message);
    let line = Line::to(&node.server(), Shape::kbit(64));
    let server = line.address.to_string();
    let upload = node.spawn(&["pub", "up", "--server", &server], &message);
    let arguments = ["sub", "down", "--durable", "down", "--count", "1", "--server", &server];
    assert!(node.run(&arguments).success() == message);
    upload.finish().success();
    assert!(node.read("up", 1) == message);
    assert_eq!(line.connections(), 2);
}

#[test]
fn a_client_leaves_a_line_that_has_gone_silent() {
    let node = Node::new("r").with_durables(&["t"]).started();
    let line = Line::to(&node.server(), Shape::kbit(512));
    let servers = format!("{},{}", line.address, node.server());
    let upload = node.spawn(&["pub", "t", "--server", &servers], &lines_of(2_000_000, 1));
    eventually("the upload had begun", || line.carried_bytes()[0] > 10_000);
    line.cut();
    upload.wait_for_log("nothing has come from the router for 10 seconds");
    line.mend();
    line.reshape(Shape::kbit(1_000_000));
    upload.finish().success();
    assert_eq!(node.depth("c$t"), 1);
}

#[test]
fn a_compressed_link_carries_text_in_a_fraction_of_its_size_and_loses_nothing_when_it_is_cut() {
    let b = Node::new("b").with_durables(&["t"]).started();
    let line = Line::to_router(&b, Shape::kbit(2000).delayed_ms(20));
    let mut a = line.dialled_by(Node::new("a"));
    a.connectors[0] = a.connectors[0].replace("/>", " use-compression='true'/>");
    a.start();
    a.traces("t", "b", "forwarded");
    let sale = |number| {
        format!("{{\"receipt\":{number},\"shop\":\"north\",\"currency\":\"EUR\",\"paid\":true}}\n")
    };
    let sales = String::from_iter((0..60_000).map(sale));
    let publisher = a.spawn(&["pub", "t"], &sales);
    eventually("the sales were crossing", || line.carried_bytes()[0] > 30_000);
    line.hang_up();
    publisher.finish().success();
    assert!(b.read("t", 60_000) == sales);
    assert!(line.carried_bytes()[0] < sales.len() as u64 / 3, "{:?}", line.carried_bytes());
}

#[test]
fn a_lane_that_fills_a_long_fast_line_loses_nothing_when_its_destination_is_killed() {
    let (a, line, mut b) = linked_by(Shape::kbit(4_000_000).delayed_ms(75));
    a.traces("bulk", "b", "forwarded");
    let lines = String::from_iter((0..6000).map(|number| format!("{number:9999}\n")));
    let publisher = a.spawn(&["pub", "bulk"], &lines);
    eventually("half had crossed", || line.carried_bytes()[0] > 30_000_000);
    b.kill();
    b.start();
    publisher.finish().success();
    assert!(b.read("bulk", 6000) == lines);
}
