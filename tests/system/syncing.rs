//! Nothing is acknowledged or delivered before the sync returns, or after one fails. These routers
//! run in the test's process, on a disk that it can stop and break.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use martlet::client::{Error, Message, Publisher, Subscriber, Subscription};
use martlet::config::Source;
use martlet::router::Router;
use martlet::store::{Engine, Key, MemoryEngine, Space, StoreError, Write};
use parking_lot::{Condvar, Mutex};

use crate::harness::*;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Working,
    /// The next write of a message stops, with its data written and its sync outstanding.
    Stopping,
    Stopped,
    Failing,
}

#[derive(Default)]
struct Disk {
    memory: MemoryEngine,
    mode: Mutex<Mode>,
    changed: Condvar,
}

impl Disk {
    fn set(&self, mode: Mode) {
        *self.mode.lock() = mode;
        self.changed.notify_all();
    }

    fn wait_until_stopped(&self) {
        eventually("a sync was outstanding", || *self.mode.lock() == Mode::Stopped);
    }
}

impl Engine for Disk {
    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let has_message = writes
            .iter()
            .any(|Write { key, value, .. }| key.is_in(Space::Block) && value.is_some());
        self.memory.write(writes)?;
        let mut mode = self.mode.lock();
        if *mode == Mode::Stopping && has_message {
            *mode = Mode::Stopped;
            self.changed.wait_while_for(&mut mode, |mode| *mode == Mode::Stopped, PATIENCE);
        }
        // It fails once only, as a real sync does before it goes on to report success.
        match *mode {
            Mode::Failing => {
                *mode = Mode::Working;
                Err(StoreError::Io("the sync failed".into()))
            }
            _ => Ok(()),
        }
    }

    fn get(&self, key: &Key) -> Result<Option<Bytes>, StoreError> {
        self.memory.get(key)
    }

    fn page(
        &self,
        keys: Range<Key>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.memory.page(keys, limit, max_bytes)
    }

    fn export(&self, each: &mut dyn FnMut(Key, Bytes) -> bool) -> Result<(), StoreError> {
        self.memory.export(each)
    }

    fn write_unsynced(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.memory.write_unsynced(writes)
    }

    fn has_room(&self) -> bool {
        true
    }

    fn maintain(&self, _live_bytes: u64) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

async fn start(node: &Node) -> (Arc<Disk>, Router) {
    let source = Source { file: Some(node.file().into()), ..Source::default() };
    let (config, _) = source.load().unwrap();
    let disk = Arc::new(Disk::default());
    (disk.clone(), Router::start_on(disk, config, source).await.unwrap())
}

/// Shows that the router is serving, by messages that need no disk. Had it sent an acknowledgement
/// or a delivery already, these round trips would have given that ample time to arrive.
async fn bystanders_are_served(publishing: &Node, subscribing: &Node) {
    let mut subscriber = subscribing.client().subscribe(Subscription::new("aside")).await.unwrap();
    let mut publisher = publishing.client().publisher().await.unwrap();
    let mut served = 0;
    while served < 20 {
        publisher
            .publish(
                Message::new("aside", "")
                    .with_persistence(martlet::client::Persistence::NonPersistent),
            )
            .await
            .unwrap();
        served += subscriber.next_within(Duration::from_millis(50)).await.unwrap().iter().count();
    }
}

async fn is_quiet(subscriber: &mut Subscriber) -> bool {
    !matches!(subscriber.next_within(Duration::from_millis(50)).await, Ok(Some(_)))
}

async fn stuck_in_the_sync() -> (Node, Arc<Disk>, Router, Publisher, Subscriber) {
    let node = Node::new("r");
    let (disk, router) = start(&node).await;
    let client = node.client().reconnect_for(Duration::from_millis(300));
    let mut subscriber = client.subscribe(durable("t")).await.unwrap();
    let mut publisher = client.publisher().await.unwrap();
    disk.set(Mode::Stopping);
    publisher.send(Message::new("t", "1")).await.unwrap();
    disk.wait_until_stopped();
    publisher.send(Message::new("t", "2")).await.unwrap();
    bystanders_are_served(&node, &node).await;
    assert_eq!(publisher.settled(), 0);
    assert!(is_quiet(&mut subscriber).await);
    (node, disk, router, publisher, subscriber)
}

#[tokio::test(flavor = "multi_thread")]
async fn no_acknowledgement_or_delivery_leaves_before_the_sync_returns() {
    let (_node, disk, _router, mut publisher, mut subscriber) = stuck_in_the_sync().await;
    disk.set(Mode::Working);
    publisher.flush().await.unwrap();
    assert_eq!(number_in(&next(&mut subscriber).await.message), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_acknowledged_after_a_failed_write_even_if_the_disk_recovers() {
    let (node, disk, router, mut publisher, mut subscriber) = stuck_in_the_sync().await;
    disk.set(Mode::Failing);
    assert!(
        matches!(publisher.flush().await, Err(Error::Unreachable { cause, .. }) if cause.contains("the sync failed"))
    );
    assert_eq!(publisher.settled(), 0);
    let mut newcomer = node.client().reconnect_for(Duration::ZERO).publisher().await.unwrap();
    assert!(newcomer.publish(Message::new("t", "3")).await.is_err());
    assert!(is_quiet(&mut subscriber).await);
    router.failed().await;
    assert!(router.stop().await.unwrap_err().to_string().contains("the sync failed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lane_keeps_a_message_until_the_other_router_has_synced_it() {
    let b = Node::new("b").with_durables(&["t"]);
    let a = Node::new("a").dialling(&b);
    let ((disk, _b), (_, _a)) = (start(&b).await, start(&a).await);
    bystanders_are_served(&a, &b).await;
    disk.set(Mode::Stopping);
    a.client().publisher().await.unwrap().publish(Message::new("t", "1")).await.unwrap();
    disk.wait_until_stopped();
    bystanders_are_served(&a, &b).await;
    let stored_bytes = || a.ask("status")["stored_bytes"].as_u64().unwrap();
    assert!(stored_bytes() > 0);
    disk.set(Mode::Working);
    eventually("the lane let go", || stored_bytes() == 0);
}
