//! Runs a [`Node`]: its ticks on tokio, and threads for its disk, for the leader's journal, and
//! for reclaiming and verifying the store. Whoever has something for the node locks it, and posts
//! what it has to say before letting go.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::MissedTickBehavior;

use super::node::{End, Node, Refusal, Role, Settings, TICK, View};
use super::post::Post;
use super::tunnel::{Passed, Way};
use super::volume::Volume;
use super::{folder, found, verify};
use crate::config::Config;
use crate::message::Millis;
use crate::proto::replica::Seat;
use crate::store::{Engine, RocksEngine, RocksOptions, Store, StoreError};
use crate::tasks::Tasks;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const VERIFY_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// How often the reason for waiting is looked at, and logged if it has lasted.
const REPORT_TICKS: u32 = 40;

#[derive(Default)]
struct State {
    /// `None` between two openings of the store.
    node: Option<Node>,
    is_stopping: bool,
}

pub struct Instance {
    pub(super) name: String,
    pub(super) config: watch::Receiver<Arc<Config>>,
    pub(super) tasks: Tasks,
    pub(super) post: Post,
    pub(super) way: Way,
    pub(super) passed: mpsc::Sender<Passed>,
    /// Held from a snapshot's first page until it is installed.
    pub(super) staging: tokio::sync::Mutex<()>,
    /// The leader has asked for the file to be read again.
    pub reload: Notify,
    state: Mutex<State>,
    for_disk: Condvar,
    for_journal: Condvar,
    role: watch::Sender<Role>,
    /// Once the disk's thread has ended, with what.
    outcome: watch::Sender<Option<Result<(), StoreError>>>,
    runtime: Handle,
}

impl Instance {
    /// Opens the store, setting it aside if it is damaged. `passed` gets the connections that
    /// other instances pass to this one.
    pub(crate) fn start(
        name: &str,
        config: watch::Receiver<Arc<Config>>,
        passed: mpsc::Sender<Passed>,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, StoreError> {
        let (post, way, staging, reload, state, for_disk, for_journal, role, outcome) =
            Default::default();
        let (name, tasks, runtime) = (name.into(), tasks.clone(), Handle::current());
        let instance = Arc::new(Self {
            name,
            config,
            tasks,
            post,
            way,
            passed,
            staging,
            reload,
            state,
            for_disk,
            for_journal,
            role,
            outcome,
            runtime,
        });
        let node = instance.open()?;
        instance.spawn("replica", |own| _ = own.outcome.send_replace(Some(own.run(node))))?;
        instance.tasks.spawn(instance.clone().keep_ticking());
        Ok(instance)
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        let own = self.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            let _context = (own.runtime.enter(), own.tasks.span().enter());
            body(&own)
        })
    }

    fn settings(&self) -> Settings {
        let config = self.config.borrow().clone();
        let instances = config.replica.iter().flat_map(|replica| &replica.instances);
        let listed = instances.map(|(name, own)| Seat {
            name: name.clone(),
            host: own.host.clone(),
            port: own.listener.port.into(),
            ..Seat::default()
        });
        Settings {
            router: config.name.to_string(),
            name: self.name.clone(),
            listed: listed.collect(),
            max_log_bytes: config.replica.as_ref().map_or(0, |replica| replica.max_log_bytes),
            fingerprints: config.fingerprints(),
        }
    }

    fn open(&self) -> Result<Node, StoreError> {
        let store = self.config.borrow().store.clone();
        let open = || {
            let options = RocksOptions {
                sync: store.force_sync,
                min_free_bytes: store.min_free_bytes,
                may_accept_loss: false,
            };
            let volume = Volume::new(Arc::new(RocksEngine::open(&store.path, options)?));
            let has_set_aside = !folder::set_aside_before(&store.path).is_empty();
            Node::open(volume, self.settings(), has_set_aside, rand::random(), Millis::now())
        };
        open().or_else(|error| self.deal_with(error.into()).and_then(|()| open()))
    }

    /// The store is closed.
    fn deal_with(&self, end: End) -> Result<(), StoreError> {
        match end {
            End::Found => tracing::info!("this instance has founded the group"),
            End::SetAside(reason) => {
                let place = folder::set_aside(&self.config.borrow().store.path)?;
                tracing::error!(
                    "the store is set aside in {}, and will be filled from the other instances: {reason}",
                    place.display()
                );
            }
            End::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn run(self: &Arc<Self>, mut node: Node) -> Result<(), StoreError> {
        loop {
            let volume = node.volume().clone();
            self.state.lock().node = Some(node);
            let (reclaimed, verified) = (volume.clone(), volume.clone());
            let helpers = [
                self.spawn("reclaim", move |_| reclaim(&reclaimed))?,
                self.spawn("verify", move |own| own.verify(&verified))?,
            ];
            let end = self.work(&volume);
            self.state.lock().node = None;
            self.role.send_replace(Role::Waiting);
            self.for_journal.notify_all();
            let founded = if end == Some(End::Found) {
                found(&*volume, &self.settings(), rand::random())
            } else {
                Ok(())
            };
            let closed = volume.close();
            for helper in helpers {
                helper.thread().unpark();
                let _ = helper.join();
            }
            let Some(end) = end else { return closed };
            founded.and_then(|()| self.deal_with(end))?;
            node = self.open()?;
        }
    }

    /// Until the node ends, or with `None` the instance.
    fn work(self: &Arc<Self>, volume: &Volume) -> Option<End> {
        loop {
            let mut state = self.state.lock();
            let is_idle = |state: &mut State| {
                !state.is_stopping
                    && state.node.as_ref().is_some_and(|own| !own.has_work() && own.end().is_none())
            };
            self.for_disk.wait_while(&mut state, is_idle);
            let is_stopping = state.is_stopping;
            let node = state.node.as_mut().filter(|_| !is_stopping)?;
            if let Some(end) = node.end() {
                return Some(end);
            }
            let mut work = node.take_work();
            drop(state);
            let done = work.apply(volume).and_then(|applied| {
                applied.and_then(|index| self.with_node(|node| node.note_applied(index)));
                work.persist(volume)
            });
            match done {
                Ok(ready) => {
                    _ = ready.and_then(|ready| self.with_node(|node| node.note_persisted(ready)))
                }
                Err(error) => {
                    return Some(volume.failure().cloned().map_or(End::Failed(error), End::from));
                }
            }
        }
    }

    /// `None` between two openings of the store.
    pub(super) fn with_node<T>(self: &Arc<Self>, action: impl FnOnce(&mut Node) -> T) -> Option<T> {
        let mut state = self.state.lock();
        let node = state.node.as_mut()?;
        let outcome = action(node);
        let output = node.take_output();
        for (name, letter) in output.letters {
            if !self.post_to(&name, letter) {
                node.note_unreachable(&name);
            }
        }
        output.transfers.into_iter().for_each(|(name, first)| {
            self.tasks.spawn(self.clone().transfer(name, first, node.volume().clone()))
        });
        if node.has_work() || node.end().is_some() {
            self.for_disk.notify_one();
        }
        let role = node.role();
        if *self.role.borrow() != role {
            self.take_role(role, node);
        } else if node.wants_group() {
            self.for_journal.notify_all();
        }
        Some(outcome)
    }

    fn take_role(self: &Arc<Self>, role: Role, node: &Node) {
        let term = node.term();
        match &role {
            Role::Waiting => tracing::info!(term, "there is no leader"),
            Role::Following(leader) => tracing::info!(term, "the instance {leader} leads"),
            Role::Leading(store) => {
                tracing::info!(term, "this instance leads");
                let store = store.clone();
                if let Err(error) = self.spawn("journal", move |own| own.feed(&store)) {
                    node.volume().fail(error.into());
                }
            }
        }
        self.role.send_replace(role);
        self.for_journal.notify_all();
    }

    /// Gives a leader's groups to Raft. A group goes on growing for as long as it is not wanted.
    fn feed(self: &Arc<Self>, store: &Arc<Store>) {
        loop {
            let must_wait = |state: &mut State| {
                store.journal().failure().is_none()
                    && !state.node.as_ref().is_some_and(Node::wants_group)
            };
            self.for_journal.wait_while(&mut self.state.lock(), must_wait);
            let Some(mut group) = store.journal().next_group() else { return };
            let encoded = group.encode();
            self.with_node(|node| node.propose(store, encoded, group));
        }
    }

    /// Reads the whole store, so that damage is found while the others still have their copies.
    fn verify(self: &Arc<Self>, volume: &Volume) {
        while !volume.is_closing() {
            let read = verify::read_all(volume);
            self.with_node(|node| node.verified = read.is_ok());
            let next = Instant::now() + VERIFY_INTERVAL;
            while !volume.is_closing() && Instant::now() < next {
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
            let seen = self.with_node(|node| {
                settings.into_iter().for_each(|settings| node.settings = settings);
                node.tick(Millis::now());
                (tick == 0).then(|| (node.view().waits_for, node.is_voter()))
            });
            let Some((now, is_voter)) = seen.flatten() else { continue };
            if std::mem::replace(&mut waits_for, now) == waits_for && reported != waits_for {
                waits_for.iter().for_each(|reason| tracing::warn!("this instance waits: {reason}"));
                reported.clone_from(&waits_for);
            }
            if !std::mem::replace(&mut was_voter, is_voter) && is_voter {
                let path = config.borrow().store.path.clone();
                tokio::task::spawn_blocking(move || folder::forget_older(&path));
            }
        }
    }

    pub fn role(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    pub fn view(self: &Arc<Self>) -> Option<View> {
        self.with_node(|node| node.view())
    }

    /// Why the group could not count on this instance if another were stopped.
    pub fn lacks(self: &Arc<Self>) -> Option<&'static str> {
        match self.with_node(|node| (node.role(), node.is_voter())) {
            None | Some((Role::Waiting, _)) => Some("this instance has no leader"),
            Some((_, is_voter)) => (!is_voter).then_some("this instance does not vote yet"),
        }
    }

    /// For what only a leader can do.
    pub fn as_leader<T>(
        self: &Arc<Self>,
        action: impl FnOnce(&mut Node) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.with_node(action).unwrap_or(Err(Refusal::NotLeader))
    }

    /// For what the leader's broker cannot use.
    pub(crate) fn fail(self: &Arc<Self>, error: StoreError) {
        self.with_node(|node| node.fail(error));
    }

    /// Resolves when the disk has failed in a way that filling it anew would not mend.
    pub(crate) async fn ended(&self) -> Result<(), StoreError> {
        let outcome =
            self.outcome.subscribe().wait_for(Option::is_some).await.map(|own| own.clone());
        outcome.ok().flatten().unwrap_or(Ok(()))
    }

    pub(crate) fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.for_disk.notify_one();
        self.tasks.cancel();
    }
}

/// The volume keeps any failure.
fn reclaim(volume: &Volume) {
    while !volume.is_closing() && <dyn Engine>::reclaim(volume).is_ok() {
        thread::park_timeout(MAINTENANCE_INTERVAL);
    }
}
