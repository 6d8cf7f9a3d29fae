//! SIGKILL during a move or a redrive. `BACKLOG_MESSAGES` sets the size, and `SEED` chooses the kills.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use martlet::client::{Message, Subscription};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::depth;
use crate::harness::*;

/// About how many messages one step moves.
const STEP: u64 = 4096;

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The router, and the count of the messages that another client has had acknowledged.
struct Run {
    node: Node,
    acknowledged: Arc<AtomicU32>,
    random: StdRng,
    messages: u64,
}

impl Run {
    /// Runs the command again and again, and kills the router each time that it has come a random way.
    /// Returns how many messages the other client had acknowledged while the command was under way.
    fn kill_during(&mut self, command: &[&str], from: &str, to: &str) -> u32 {
        let (kills, mut meanwhile) = ((self.messages / STEP / 4).clamp(1, 10), 0);
        for _ in 0..kills {
            let start = depth(&self.node, from);
            let moment = start.saturating_sub(
                self.random.random_range(2 * STEP..=(self.messages / kills).max(3 * STEP) * 3 / 4),
            );
            let (process, mut first) = (self.node.spawn(command, ""), None);
            let mut last = 0;
            eventually("the command had come far enough", || {
                let (before, rest) =
                    (self.acknowledged.load(Ordering::Relaxed), depth(&self.node, from));
                if (1..start).contains(&rest) {
                    first.get_or_insert(self.acknowledged.load(Ordering::Relaxed));
                    last = before;
                }
                rest <= moment
            });
            self.node.kill();
            drop(process);
            meanwhile += first.map_or(0, |first| last.saturating_sub(first));
            self.node.start();
            assert_eq!(depth(&self.node, from) + depth(&self.node, to), self.messages);
            let before = self.acknowledged.load(Ordering::Relaxed);
            eventually("the other client was back", || {
                self.acknowledged.load(Ordering::Relaxed) > before
            });
        }
        self.node.run(command).success();
        assert_eq!([depth(&self.node, from), depth(&self.node, to)], [0, self.messages]);
        meanwhile
    }
}

#[test]
fn a_move_and_a_redrive_that_are_killed_leave_each_message_in_one_place_and_stall_nobody() {
    let (messages, seed) = (setting("BACKLOG_MESSAGES", 40_000), setting("SEED", 1));
    let node = Node::new("r").with_queues(&["a", "b", "live max-messages='1000000000'"]).started();
    node.put("a", &numbered_lines(0..messages)).success();
    let (runtime, client) = (tokio::runtime::Runtime::new().unwrap(), node.client());
    let (acknowledged, is_over) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)));
    let mut publisher = runtime.block_on(client.publisher()).unwrap();
    let (count, stop) = (acknowledged.clone(), is_over.clone());
    let publishing = runtime.spawn(async move {
        while !stop.load(Ordering::Relaxed) {
            let number = count.load(Ordering::Relaxed);
            publisher.publish(Message::to_queue("live", number.to_string())).await.unwrap();
            count.store(number + 1, Ordering::Relaxed);
        }
    });
    let random = StdRng::seed_from_u64(seed.into());
    let mut run = Run { node, acknowledged, random, messages: messages.into() };

    let during_move = run.kill_during(&["queue", "move", "a", "b"], "a", "b");
    runtime.block_on(async {
        let mut subscriber = client.subscribe(Subscription::to_queue("b")).await.unwrap();
        for number in 0..messages {
            let delivery = next(&mut subscriber).await;
            assert_eq!(number_in(&delivery.message), number);
            subscriber.reject(&delivery);
        }
        subscriber.close().await.unwrap();
    });
    eventually("all were dead letters", || depth(&run.node, "routerdlq") == run.messages);
    let during_redrive = run.kill_during(&["queue", "redrive"], "routerdlq", "b");

    is_over.store(true, Ordering::Relaxed);
    runtime.block_on(publishing).unwrap();
    let live = run.acknowledged.load(Ordering::Relaxed);
    println!("acknowledged during the move: {during_move}; during the redrive: {during_redrive}");
    assert!(during_move + during_redrive > 0);
    assert!(run.node.get("b", messages) == numbered_lines(0..messages));
    assert!(run.node.get("live", live) == numbered_lines(0..live));
    assert_eq!(["a", "b", "routerdlq", "live"].map(|name| depth(&run.node, name)), [0; 4]);
}
