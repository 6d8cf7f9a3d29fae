//! Runs a [`Node`]. Its ticks run on tokio, and these threads do the work that blocks:
//!
//! | Thread | Job |
//! |---|---|
//! | `replica` | Does the node's disk work, and opens a new node when one exits |
//! | `journal` | On the leader, proposes the journal's groups |
//! | `reclaim`, `verify` | Free disk space; read the whole store each day |
//!
//! Whoever has input for the node calls `Instance::with_node`, which locks the node, and sends the
//! node's output before it unlocks.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Condvar;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::MissedTickBehavior;

use super::bootstrap::bootstrap;
use super::handshake::{Connector, PeerError};
use super::node::{Exit, GroupChangeError, GroupView, Node, NodeSettings, Role, TICK};
use super::node_cell::{NodeCell, NodeState};
use super::outbox::SendError;
use super::peer_transport::PeerTransport;
use super::shared_engine::SharedEngine;
use super::traffic::Traffic;
use super::tunnel::{ForwardedConnection, Tunnels};
use super::{set_aside, snapshot_sender, verify};
use crate::config::Config;
use crate::message::Millis;
use crate::proto::replica::{InstanceSlot, SnapshotChunk};
use crate::store::{Engine, RocksEngine, RocksOptions, Store, StoreError, Timings};
use crate::tasks::Tasks;
use crate::transport::listen::Accepted;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const VERIFY_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// How often the instance checks why it is waiting. A reason that is seen twice in a row is logged.
const REPORT_TICKS: u32 = 40;
/// How often traffic may stand in for a heartbeat. It equals the interval between heartbeats.
const TRAFFIC_TICKS: u32 = 2;

/// One running instance of a replicated router. The router watches [`Self::role`] to know whether
/// to serve its clients or to forward them.
pub struct Instance {
    name: String,
    config: watch::Receiver<Arc<Config>>,
    pub(super) tasks: Tasks,
    pub(super) connector: Arc<Connector>,
    pub(super) tunnels: Tunnels,
    transport: Arc<PeerTransport>,
    /// Notified when the leader asks for the configuration file to be read again.
    pub reload: Notify,
    /// Each synced write of the log.
    pub sync_times: Timings,
    node: Arc<NodeCell>,
    /// Wakes the disk's thread: there is work, or the node has exited, or the instance is stopping.
    wake_disk: Condvar,
    /// Wakes the journal's thread: the node wants a group, or its role has changed.
    wake_journal: Condvar,
    role: watch::Sender<Role>,
    /// The result of the disk's thread, once that has ended.
    outcome: watch::Sender<Option<Result<(), StoreError>>>,
    runtime: Handle,
}

impl Instance {
    /// Opens the store, setting it aside if it is damaged, and starts the node. `forwarded` gets
    /// the clients' connections that other instances forward to this one.
    pub(crate) fn start(
        name: &str,
        config: watch::Receiver<Arc<Config>>,
        forwarded: mpsc::Sender<ForwardedConnection>,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, StoreError> {
        let node = Arc::new(NodeCell::default());
        let connector = Arc::new(Connector {
            name: name.into(),
            config: config.clone(),
            node: node.clone(),
            traffic: Traffic::default(),
            tasks: tasks.clone(),
        });
        let instance = Arc::new(Self {
            name: name.into(),
            config,
            tasks: tasks.clone(),
            tunnels: Tunnels::new(connector.clone(), forwarded),
            transport: PeerTransport::new(connector.clone()),
            connector,
            reload: Notify::new(),
            sync_times: Timings::default(),
            node,
            wake_disk: Condvar::new(),
            wake_journal: Condvar::new(),
            role: watch::Sender::default(),
            outcome: watch::Sender::default(),
            runtime: Handle::current(),
        });
        let node = instance.open_node()?;
        instance.spawn("replica", |instance| {
            instance.outcome.send_replace(Some(instance.run(node)));
        })?;
        instance.tasks.spawn(instance.clone().keep_ticking());
        Ok(instance)
    }

    /// Starts a thread inside the instance's tokio runtime and tracing span.
    fn spawn(
        self: &Arc<Self>,
        name: &str,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        let instance = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            let _context = (instance.runtime.enter(), instance.tasks.span().enter());
            body(&instance)
        })
    }

    fn settings(&self) -> NodeSettings {
        let config = self.config.borrow().clone();
        let instances = config.replica.iter().flat_map(|replica| &replica.instances);
        let configured = instances.map(|(name, instance)| InstanceSlot {
            name: name.clone(),
            host: instance.host.clone(),
            port: instance.listener.port.into(),
            ..InstanceSlot::default()
        });
        NodeSettings {
            router: config.name.to_string(),
            name: self.name.clone(),
            configured: configured.collect(),
            max_log_bytes: config.replica.as_ref().map_or(0, |replica| replica.max_log_bytes),
            fingerprints: config.fingerprints(),
        }
    }

    /// Opens the store and a node on it. A damaged store is set aside, and an empty one is opened.
    fn open_node(&self) -> Result<Node, StoreError> {
        let store = self.config.borrow().store.clone();
        let open = || {
            let options = RocksOptions {
                // Whatever `force-sync` says: an instance that forgot a vote or an entry could
                // elect a second leader, or one that lacks what was committed.
                sync: true,
                min_free_bytes: store.min_free_bytes,
                may_accept_loss: false,
            };
            let engine = SharedEngine::new(Arc::new(RocksEngine::open(&store.path, options)?));
            let has_set_aside = !set_aside::list(&store.path).is_empty();
            Node::open(engine, self.settings(), has_set_aside, rand::random(), Millis::now())
        };
        open().or_else(|error| self.handle_exit(error.into()).and_then(|()| open()))
    }

    /// Acts on the reason for a node's exit. The store must be closed.
    fn handle_exit(&self, exit: Exit) -> Result<(), StoreError> {
        match exit {
            Exit::Bootstrap => tracing::info!("this instance has founded the group"),
            Exit::SetAside(reason) => {
                let place = set_aside::move_store(&self.config.borrow().store.path)?;
                tracing::error!(
                    "the store is set aside in {}, and will be filled from the other instances: {reason}",
                    place.display()
                );
            }
            Exit::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// The disk's thread. It runs one node after another, until the instance stops or fails.
    fn run(self: &Arc<Self>, mut node: Node) -> Result<(), StoreError> {
        loop {
            let engine = node.engine().clone();
            self.node.lock().node = Some(node);
            let (reclaimed, verified) = (engine.clone(), engine.clone());
            let threads = [
                self.spawn("reclaim", move |_| reclaim(&reclaimed))?,
                self.spawn("verify", move |instance| instance.keep_verifying(&verified))?,
            ];
            let exit = self.do_disk_work(&engine);
            self.node.lock().node = None;
            self.role.send_replace(Role::Waiting);
            self.wake_journal.notify_all();
            let bootstrapped = if exit == Some(Exit::Bootstrap) {
                bootstrap(&*engine, &self.settings(), rand::random())
            } else {
                Ok(())
            };
            let closed = engine.close();
            for thread in threads {
                thread.thread().unpark();
                let _ = thread.join();
            }
            let Some(exit) = exit else { return closed };
            bootstrapped.and_then(|()| self.handle_exit(exit))?;
            node = self.open_node()?;
        }
    }

    /// Does the node's disk work until the node exits. Returns `None` if the instance is stopping.
    fn do_disk_work(self: &Arc<Self>, engine: &SharedEngine) -> Option<Exit> {
        loop {
            let mut state = self.node.lock();
            let is_idle = |state: &mut NodeState| {
                !state.is_stopping
                    && state
                        .node
                        .as_ref()
                        .is_some_and(|node| !node.has_work() && node.exit().is_none())
            };
            self.wake_disk.wait_while(&mut state, is_idle);
            let is_stopping = state.is_stopping;
            let node = state.node.as_mut().filter(|_| !is_stopping)?;
            if let Some(exit) = node.exit() {
                return Some(exit);
            }
            let mut work = node.take_work();
            drop(state);
            let done = work.apply(engine).and_then(|applied| {
                applied.and_then(|index| self.with_node(|node| node.note_applied(index)));
                match work.ready {
                    Some(_) => self.sync_times.time(|| work.persist(engine)),
                    None => work.persist(engine),
                }
            });
            match done {
                Ok(ready) => {
                    _ = ready.and_then(|ready| self.with_node(|node| node.note_persisted(ready)))
                }
                Err(error) => {
                    return Some(engine.failure().cloned().map_or(Exit::Failed(error), Exit::from));
                }
            }
        }
    }

    /// Runs `action` on the node. Then it sends the node's output, wakes the threads that have
    /// work, and publishes any new role. Returns `None` between two openings of the store.
    pub(super) fn with_node<T>(self: &Arc<Self>, action: impl FnOnce(&mut Node) -> T) -> Option<T> {
        let mut state = self.node.lock();
        let node = state.node.as_mut()?;
        let outcome = action(node);
        let output = node.take_output();
        for (name, message) in output.messages {
            match self.transport.send(&name, message) {
                Ok(()) => {}
                Err(SendError::NoConnection) => node.note_unreachable(&name),
                Err(SendError::NoRoom { to, index }) => node.note_unsent(to, index),
            }
        }
        output.snapshots.into_iter().for_each(|(name, first)| {
            self.tasks.spawn(self.clone().send_snapshot(name, first, node.engine().clone()))
        });
        if node.has_work() || node.exit().is_some() {
            self.wake_disk.notify_one();
        }
        let role = node.role();
        if *self.role.borrow() != role {
            self.change_role(role, node);
        } else if node.wants_group() {
            self.wake_journal.notify_all();
        }
        Some(outcome)
    }

    async fn send_snapshot(
        self: Arc<Self>,
        name: String,
        first: SnapshotChunk,
        engine: Arc<SharedEngine>,
    ) {
        let to = first.to;
        let succeeded = snapshot_sender::send(&self.connector, &name, first, engine).await;
        self.with_node(|node| node.note_snapshot_sent(to, succeeded));
    }

    fn change_role(self: &Arc<Self>, role: Role, node: &Node) {
        let term = node.term();
        match &role {
            Role::Waiting => tracing::info!(term, "there is no leader"),
            Role::Following(leader) => tracing::info!(term, "the instance {leader} leads"),
            Role::Leading(store) => {
                tracing::info!(term, "this instance leads");
                let store = store.clone();
                if let Err(error) =
                    self.spawn("journal", move |instance| instance.propose_groups(&store))
                {
                    node.engine().fail(error.into());
                }
            }
        }
        self.role.send_replace(role);
        self.wake_journal.notify_all();
    }

    /// The journal's thread, for one term as the leader. A group keeps growing until the node wants
    /// it.
    fn propose_groups(self: &Arc<Self>, store: &Arc<Store>) {
        loop {
            let must_wait = |state: &mut NodeState| {
                store.journal().failure().is_none()
                    && !state.node.as_ref().is_some_and(Node::wants_group)
            };
            self.wake_journal.wait_while(&mut self.node.lock(), must_wait);
            let Some(mut group) = store.journal().next_group() else { return };
            let encoded = group.encode();
            self.with_node(|node| node.propose(store, encoded, group));
        }
    }

    /// Reads the whole store each day, so that damage is found while the other replicas are intact.
    fn keep_verifying(self: &Arc<Self>, engine: &SharedEngine) {
        while !engine.is_closing() {
            let read = verify::read_all(engine);
            self.with_node(|node| node.verified = read.is_ok());
            let next = Instant::now() + VERIFY_INTERVAL;
            while !engine.is_closing() && Instant::now() < next {
                thread::park_timeout(next - Instant::now());
            }
        }
    }

    async fn keep_ticking(self: Arc<Self>) {
        let (mut ticks, mut config) = (tokio::time::interval(TICK), self.config.clone());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut waits_for, mut reported, mut was_voter) = (None, None, false);
        for tick in (0..REPORT_TICKS).cycle() {
            ticks.tick().await;
            let settings = config.has_changed().is_ok_and(|has_changed| has_changed).then(|| {
                config.mark_unchanged();
                self.settings()
            });
            let active = if tick % TRAFFIC_TICKS == 0 {
                self.connector.traffic.active()
            } else {
                Vec::new()
            };
            let seen = self.with_node(|node| {
                active.iter().for_each(|name| node.note_data_from(name));
                settings.into_iter().for_each(|settings| node.settings = settings);
                node.tick(Millis::now());
                (tick == 0).then(|| (node.view().waits_for, node.is_voter()))
            });
            let Some((reason, is_voter)) = seen.flatten() else { continue };
            if std::mem::replace(&mut waits_for, reason) == waits_for && reported != waits_for {
                waits_for.iter().for_each(|reason| tracing::warn!("this instance waits: {reason}"));
                reported.clone_from(&waits_for);
            }
            // A voter has all the data, so the older stores that were set aside can go.
            if !std::mem::replace(&mut was_voter, is_voter) && is_voter {
                let path = config.borrow().store.path.clone();
                tokio::task::spawn_blocking(move || set_aside::remove_older(&path));
            }
        }
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    /// Carries a client's connection to `leader`, until the connection ends or that instance no
    /// longer leads. If the leader does not accept the connection, it is returned untouched.
    pub(crate) async fn forward(
        &self,
        leader: &str,
        listener: &str,
        accepted: Accepted,
    ) -> Result<(), (Accepted, PeerError)> {
        self.tunnels.forward(self.role(), leader, listener, accepted).await
    }

    /// Asks every other instance to read its configuration file again.
    pub fn ask_others_to_reload(&self) {
        self.transport.broadcast_reload();
    }

    pub fn view(self: &Arc<Self>) -> Option<GroupView> {
        self.with_node(|node| node.view())
    }

    /// Why this instance is not ready: why the group could not count on it if another were stopped.
    pub fn unready_reason(self: &Arc<Self>) -> Option<&'static str> {
        self.with_node(|node| node.unready_reason()).unwrap_or(Some("this instance has no leader"))
    }

    /// Runs an action that only a leader can take. It is refused while there is no node.
    pub fn as_leader<T>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Node) -> Result<T, GroupChangeError>,
    ) -> Result<T, GroupChangeError> {
        self.with_node(action).unwrap_or(Err(GroupChangeError::NotLeader))
    }

    /// Ends the instance because the leader's broker cannot use the replicated data.
    pub(crate) fn fail(self: &Arc<Self>, error: StoreError) {
        self.with_node(|node| node.fail(error));
    }

    /// Resolves when the instance has stopped, or has failed in a way that a new store would not
    /// mend.
    pub(crate) async fn ended(&self) -> Result<(), StoreError> {
        let outcome =
            self.outcome.subscribe().wait_for(Option::is_some).await.map(|outcome| outcome.clone());
        outcome.ok().flatten().unwrap_or(Ok(()))
    }

    pub(crate) fn stop(&self) {
        self.node.lock().is_stopping = true;
        self.wake_disk.notify_one();
        self.tasks.cancel();
    }
}

/// Frees disk space until the engine closes or fails. The engine records a failure for the driver.
fn reclaim(engine: &SharedEngine) {
    while !engine.is_closing() && <dyn Engine>::reclaim(engine).is_ok() {
        thread::park_timeout(MAINTENANCE_INTERVAL);
    }
}
