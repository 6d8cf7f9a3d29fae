//! Each gets a clear error, and nothing stored is lost.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use martlet::client::Message;
use martlet::store::{Engine, Key, RocksEngine, RocksOptions, Space};

use crate::harness::*;

#[test]
fn a_missing_file_a_busy_port_and_a_locked_store_stop_the_start() {
    martlet(&["run", "no-such-file.xml"])
        .fails_with("no-such-file.xml: error: cannot read the file");
    let mut node = Node::new("r").with_durables(&["t"]);
    let squatter = TcpListener::bind(node.server()).unwrap();
    martlet(&["run", &node.file()])
        .fails_with(&format!("cannot listen on {}: Address already in use", node.server()));
    drop(squatter);
    node.start();
    node.publish("t", "kept");
    martlet(&["run", &Node::new("r").file(), "--data", node.store().to_str().unwrap()])
        .fails_with("locked by another router");
    assert_eq!(node.read("t", 1), "kept\n");
}

#[test]
fn a_damaged_store_is_reported_and_left_as_it_is() {
    let mut node = Node::new("r").with_durables(&["t"]).started();
    node.publish("t", &numbered_lines(0..5000));
    node.kill();
    // This process writes the last commit, since a router would soon have it in its database too.
    let options = RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: false };
    let engine = RocksEngine::open(&node.store(), options).unwrap();
    let record = martlet::store::Write::new(Key::new(Space::Staged), Some(vec![1; 1 << 20].into()));
    engine.write(vec![record]).unwrap();
    drop(engine);
    let log = node.store().join("rocksdb/commit-log-0");
    let whole = fs::read(&log).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 0x10;
    fs::write(&log, flipped).unwrap();
    martlet(&["run", &node.file()]).fails_with("the store is damaged");
    fs::write(&log, whole).unwrap();
    node.start();
    assert!(node.read("t", 5000) == numbered_lines(0..5000));
}

#[test]
fn below_the_disk_floor_persistent_publishing_is_refused_and_consuming_goes_on() {
    let mut node = Node::new("r").with_durables(&["t"]).started();
    node.publish("t", "kept");
    node.stop();
    node.swiftlets = swiftlet("store", "", "<database min-free-disk-mb='999999999999'/>");
    node.start();
    node.run(&["pub", "t", "refused"]).fails_with("below its free-space floor");
    assert_eq!(node.read("t", 1), "kept\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_the_disk_refuses_stops_the_router_with_all_that_it_acknowledged_intact() {
    let mut node = Node::new("r").with_durables(&["t"]);
    // With the signal ignored, a write past the limit on file size fails as on a full disk.
    let limited = "trap '' XFSZ; ulimit -f 2000; exec \"$0\" run \"$1\"";
    node.start_with(Command::new("sh").args(["-c", limited, BINARY, &node.file()]));
    let mut publisher = node.client().reconnect_for(Duration::ZERO).publisher().await.unwrap();
    let line = |number: u64| format!("{number:9999}");
    while publisher.publish(Message::new("t", line(publisher.settled()))).await.is_ok() {
        assert!(publisher.settled() < 1000);
    }
    node.finish().fails_with("the disk failed or is full");
    node.start();
    let acknowledged = publisher.settled();
    assert!(acknowledged > 0);
    assert!(node.read("t", acknowledged as u32).lines().eq((0..acknowledged).map(line)));
}

#[test]
fn bad_requests_are_refused_with_their_cause_and_the_durable_is_untouched() {
    let mut node = Node::new("r");
    node.topics.0 = "max-message-size='1000'".into();
    node.start();
    node.read("t", 0);
    node.publish("t", &"k".repeat(1000));
    node.run(&["pub", "t", &"x".repeat(1001)]).fails_with("1001 bytes; the limit is 1000");
    node.spawn(&["pub", "t"], &"x".repeat(5_000_000)).finish().fails_with("line 1 is too large");
    node.run(&["pub", &".".repeat(200), "x"]).fails_with("more than 128 levels");
    node.run(&["pub", "", "x"]).fails_with("the topic name is empty");
    node.run(&["pub", "$SYS.x", "x"]).fails_with("cannot publish under $SYS");
    node.run(&["sub", "t", "--durable", "t", "--selector", "a = = 1"])
        .fails_with("bad selector at position 5");
    node.run(&["sub", "t", "--durable", "a$mqtt"]).fails_with("reserved");
    node.run(&["sub", "t", "--durable", "mqtt"]).fails_with("reserved");
    node.run(&["pub", "t", "x", "--server", &format!("{}:14100", node.host)])
        .fails_with("not a Martlet gRPC listener");
    for port in [14100, 14300] {
        let _ = TcpStream::connect((node.host.as_str(), port)).unwrap().write_all(&[0xff; 100_000]);
    }
    node.publish("t", "end");
    assert_eq!(node.read("t", 2), "k".repeat(1000) + "\nend\n");
}
