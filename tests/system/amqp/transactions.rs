//! Local transactions, with `fe2o3-amqp`.

use std::time::Duration;

use fe2o3_amqp::transaction::{
    Controller, Transaction, TransactionDischarge, TransactionPosting, TransactionRetirement,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::harness::numbered_lines;

#[tokio::test(flavor = "multi_thread")]
async fn sends_and_acknowledgements_take_effect_with_the_commit_and_not_without() {
    let node = Node::new("r")
        .with_amqp("")
        .with_queues(&["in", "out", "small max-messages='2'"])
        .started();
    node.put("in", "work").success();
    let mut client = Client::of(&node, "c").await;
    let (mut receiver, mut sender, mut small) = (
        client.receiver("r", "in").await,
        client.sender("out").await,
        client.sender("small").await,
    );
    let mut controllers = Vec::new();
    // One each, since the library answers a failed commit with a rollback whose outcome it then misplaces.
    for name in ["0", "1", "2"] {
        controllers.push(Controller::attach(&mut client.session, name).await.unwrap());
    }
    for (controller, (count, overfills, commits)) in
        controllers.iter().zip([(0, false, false), (1, true, true), (2, false, true)])
    {
        let (transaction, delivery) =
            (Transaction::declare(controller, None).await.unwrap(), next(&mut receiver).await);
        assert_eq!(count_of(&delivery), count);
        transaction.accept(&mut receiver, &delivery).await.unwrap();
        transaction.post(&mut sender, durable(count)).await.unwrap();
        for _ in 0..if overfills { 3 } else { 2 } {
            transaction.post(&mut small, durable("x")).await.unwrap();
        }
        assert_eq!(["in", "out", "small"].map(|queue| node.depth(queue)), [1, 0, 0]);
        let outcome =
            if commits { transaction.commit().await } else { transaction.rollback().await };
        assert_eq!(format!("{outcome:?}").contains("is full"), overfills, "{outcome:?}");
    }
    assert_eq!(
        (["in", "out", "small"].map(|queue| node.depth(queue)), node.get("out", 1)),
        ([0, 1, 2], "2\n".into())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_is_too_large_for_one_write_commits_too() {
    let node = Node::new("r").with_amqp("").with_queues(&["q"]).started();
    let mut client = Client::of(&node, "c").await;
    let (mut sender, controller) = (
        client.sender("q").await,
        Controller::attach(&mut client.session, "controller").await.unwrap(),
    );
    let transaction = Transaction::declare(&controller, None).await.unwrap();
    for _ in 0..4 {
        transaction.post(&mut sender, durable("x".repeat(6 << 20))).await.unwrap();
    }
    assert_eq!(node.depth("q"), 0);
    transaction.commit().await.unwrap();
    assert_eq!(node.depth("q"), 4);
}

const BATCH: u32 = 5;

/// Moves messages from one queue to two others, a batch in each transaction, until the router is gone.
async fn relay(mut client: Client, commits: tokio::sync::watch::Sender<u32>) -> Option<()> {
    let (mut receiver, mut senders) = (
        client.receiver("r", "in").await,
        [client.sender("left").await, client.sender("right").await],
    );
    let controller = Controller::attach(&mut client.session, "controller").await.ok()?;
    loop {
        let transaction = Transaction::declare(&controller, None).await.ok()?;
        for _ in 0..BATCH {
            let delivery: Received = receiver.recv().await.ok()?;
            transaction.accept(&mut receiver, &delivery).await.ok()?;
            for sender in &mut senders {
                transaction.post(sender, durable(text_of(&delivery))).await.ok()?;
            }
        }
        commits.send_modify(|begun| *begun += 1);
        transaction.commit().await.ok()?;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_around_a_commit_leaves_all_of_it_or_none() {
    const MESSAGES: u32 = 20_000;
    let mut node = Node::new("r").with_amqp("").with_queues(&["in", "left", "right"]).started();
    node.put("in", &numbered_lines(0..MESSAGES)).success();
    let (mut random, mut moved) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..20 {
        let (commits, mut begun) = tokio::sync::watch::channel(0);
        let relay = tokio::spawn(relay(Client::of(&node, "c").await, commits));
        begun.wait_for(|count| *count >= 3).await.unwrap();
        std::thread::sleep(Duration::from_micros(random.random_range(0..3000)));
        node.kill();
        relay.abort();
        let _ = relay.await;
        node.start();
        let ([waiting, left, right], confirmed) =
            (["in", "left", "right"].map(|queue| node.depth(queue) as u32), *begun.borrow() - 1);
        assert_eq!((waiting + left, left, left % BATCH), (MESSAGES, right, 0));
        assert!(left >= moved + confirmed * BATCH);
        moved = left;
    }
    assert!(node.get("left", moved) == numbered_lines(0..moved));
}
