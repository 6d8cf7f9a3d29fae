//! Three routers carry persistent messages between every pair, over slow lines that a backlog keeps
//! full, while they are killed at random. `SLOW_LINES_SECONDS` sets the length, and `SEED` the kills.
//!
//! ```text
//! a --- 64 kbit/s, 150 ms --- b --- 1 Mbit/s, 150 ms --- c
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use martlet::client::{Client, Message};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Semaphore;

use crate::harness::*;
use crate::line::{Line, Shape};

const NAMES: [&str; 3] = ["a", "b", "c"];
const PAIRS: [(usize, usize); 6] = [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)];

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

fn topic((from, to): (usize, usize)) -> String {
    format!("{}-to-{}", NAMES[from], NAMES[to])
}

/// Its number, and enough blanks to make 200 bytes or, now and then, 10,000.
fn body(number: u64) -> String {
    format!("{number:<0$}", if number % 200 == 199 { 10_000 } else { 200 })
}

/// Publishes until `end`, staying `backlog` messages ahead of the consumer, which must get each
/// once and in order. Returns their number.
async fn stream(from: Client, to: Client, topic: String, backlog: usize, end: Instant) -> u64 {
    let room = Arc::new(Semaphore::new(backlog));
    let mut publisher = from.publisher().await.unwrap();
    let mut subscriber = to.subscribe(durable(&topic)).await.unwrap();
    let publishing = async {
        let mut count = 0;
        while count < backlog as u64 || Instant::now() < end {
            room.acquire().await.unwrap().forget();
            publisher.send(Message::new(&topic, body(count))).await.unwrap();
            count += 1;
        }
        publisher.send(Message::new(&topic, "end")).await.unwrap();
        publisher.close().await.unwrap();
        count
    };
    let consuming = async {
        for number in 0.. {
            let delivery = next(&mut subscriber).await;
            subscriber.ack(&delivery);
            if delivery.message.body == "end" {
                subscriber.close().await.unwrap();
                return number;
            }
            let arrived = String::from_utf8_lossy(&delivery.message.body);
            assert!(arrived == body(number), "{topic}: {} came for {number}", arrived.trim());
            room.add_permits(1);
        }
        unreachable!()
    };
    let (published, received) = tokio::join!(publishing, consuming);
    assert_eq!(published, received, "{topic}");
    received
}

#[test]
fn three_routers_on_slow_lines_lose_and_repeat_nothing_through_kills() {
    let seconds = number_from("SLOW_LINES_SECONDS", 6);
    let mut random = StdRng::seed_from_u64(number_from("SEED", 1));
    let [a, b, c] = [0, 1, 2].map(|index| {
        let topics = PAIRS.iter().filter(|(_, to)| *to == index).map(|pair| topic(*pair));
        let topics: Vec<String> = topics.collect();
        Node::new(NAMES[index])
            .with_durables(&topics.iter().map(String::as_str).collect::<Vec<_>>())
    });
    let lines = [64, 1000].map(|kbit| Line::to_router(&b, Shape::kbit(kbit).delayed_ms(150)));
    let mut nodes = [lines[0].dialled_by(a), b, lines[1].dialled_by(c)].map(Node::started);
    for pair @ (from, to) in PAIRS {
        nodes[from].traces(&topic(pair), NAMES[to], "forwarded");
    }

    // Each line has a backlog for about a third of the run, or for 40 seconds at most.
    let backlog_seconds = (seconds / 3).clamp(1, 40) as usize;
    let end = Instant::now() + Duration::from_secs(seconds);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let streams = PAIRS.map(|pair @ (from, to)| {
        let backlog = backlog_seconds * if from == 0 || to == 0 { 15 } else { 450 };
        runtime.spawn(stream(nodes[from].client(), nodes[to].client(), topic(pair), backlog, end))
    });
    eventually("every stream had begun", || {
        PAIRS.iter().all(|pair| {
            named(&nodes[pair.1].ask("queue list"), &format!("c${}", topic(*pair)))["consumers"]
                == 1
        })
    });

    let (mut kills, longest_gap_ms) = (0, (seconds * 1000 / 2).min(30_000));
    while kills < NAMES.len() || Instant::now() < end {
        std::thread::sleep(Duration::from_millis(random.random_range(0..longest_gap_ms)));
        let victim =
            &mut nodes[if kills < NAMES.len() { kills } else { random.random_range(0..3) }];
        victim.kill();
        victim.start();
        kills += 1;
    }
    for (pair, stream) in PAIRS.into_iter().zip(streams) {
        let count = runtime.block_on(stream).unwrap();
        println!("{}: {count} messages, each once and in order", topic(pair));
    }
    println!("{kills} kills; bytes carried: {:?}", lines.each_ref().map(Line::carried_bytes));

    // A repeat that came after the last message would stay in its durable.
    eventually("every queue was empty", || {
        let is_empty = |queue: &serde_json::Value| queue["depth"] == 0;
        nodes.iter().all(|node| node.ask("queue list").as_array().unwrap().iter().all(is_empty))
    });
}
