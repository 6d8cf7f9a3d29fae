//! One simulated instance of a replicated router: the real node, with its disk's work done by hand.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use martlet::message::Millis;
use martlet::replica::{End, Node, Role, Settings, Volume, Work, found};
use martlet::store::Engine;
use martlet::store::StoreError;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::disk::Disk;

pub struct Instance {
    settings: Settings,
    pub disk: Arc<Disk>,
    pub node: Option<Node>,
    /// Applied, and not persisted yet.
    begun: Option<Work>,
    has_set_aside: bool,
    pub paused_steps: u32,
}

impl Instance {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            disk: Arc::default(),
            node: None,
            begun: None,
            has_set_aside: false,
            paused_steps: 0,
        }
    }

    fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn awake(&mut self) -> Option<&mut Node> {
        self.node.as_mut().filter(|_| self.paused_steps == 0)
    }

    pub fn start(&mut self, now: Millis, random: &mut StdRng) {
        match Node::open(
            Volume::new(self.disk.clone()),
            self.settings.clone(),
            self.has_set_aside,
            random.random(),
            now,
        ) {
            Ok(node) => self.node = Some(node),
            Err(error) => self.fail(error, random),
        }
    }

    /// It loses that many of its unsynced writes.
    pub fn crash(&mut self, lost_writes: usize) {
        (self.node, self.begun, self.paused_steps) = (None, None, 0);
        self.disk.fuse.store(0, Ordering::Relaxed);
        self.disk.memory.lose_power(lost_writes);
    }

    pub fn wipe(&mut self) {
        self.crash(0);
        self.disk = Arc::default();
    }

    fn fail(&mut self, error: StoreError, random: &mut StdRng) {
        assert_eq!(error, Disk::power_failure(), "{}", self.name());
        self.crash(random.random_range(0..20));
    }

    /// Of all that is replicated, unless the instance is down or the power fails meanwhile.
    pub fn digest(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        let read = self.node.as_ref()?.volume().export(&mut |key, value| {
            (key.as_bytes(), value).hash(&mut hasher);
            true
        });
        read.ok().map(|()| hasher.finish())
    }

    /// Does half a piece of work. Returns the index that the store is at, if that has moved.
    pub fn use_disk(&mut self, random: &mut StdRng) -> Option<u64> {
        let node = self.node.as_mut()?;
        let volume = node.volume().clone();
        let done = match (node.end(), self.begun.take()) {
            (Some(End::Failed(error)), _) => Err(error),
            (Some(End::Found), _) => {
                self.crash(0);
                found(&*volume, &self.settings, random.random()).map(|()| None)
            }
            (Some(End::SetAside(reason)), _) => {
                assert!(reason.contains("gone on without it"), "{}: {reason}", self.name());
                self.wipe();
                self.has_set_aside = true;
                Ok(None)
            }
            (None, Some(work)) => work.persist(&volume).map(|ready| {
                ready.into_iter().for_each(|ready| node.note_persisted(ready));
                None
            }),
            (None, None) if node.has_work() => {
                let applied = self.begun.insert(node.take_work()).apply(&volume);
                applied.inspect(|index| index.iter().for_each(|index| node.note_applied(*index)))
            }
            (None, None) => Ok(None),
        };
        done.map_err(|error| self.fail(error, random)).ok().flatten()
    }

    /// As the leader, gives Raft what its journal has.
    pub fn propose(&mut self) {
        if let Some(node) = self.awake().filter(|node| node.wants_group())
            && let Role::Leading(store) = node.role()
            && let Some(mut group) = store.journal().take_group()
        {
            node.propose(&store, group.encode(), group);
        }
    }
}
