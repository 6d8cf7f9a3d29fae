//! One simulated instance of a replicated router: the real node, with the simulation as its driver.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use martlet::message::Millis;
use martlet::replica::{DiskWork, Exit, Node, NodeSettings, Role, SharedEngine, bootstrap};
use martlet::store::Engine;
use martlet::store::StoreError;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::disk::Disk;

pub struct Instance {
    settings: NodeSettings,
    pub disk: Arc<Disk>,
    /// `None` while the instance is down.
    pub node: Option<Node>,
    /// Disk work that has been applied, and not persisted yet.
    unpersisted: Option<DiskWork>,
    has_set_aside: bool,
    pub paused_steps: u32,
}

impl Instance {
    pub fn new(settings: NodeSettings, disk: Disk) -> Self {
        Self {
            settings,
            disk: Arc::new(disk),
            node: None,
            unpersisted: None,
            has_set_aside: false,
            paused_steps: 0,
        }
    }

    fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn unpaused_node(&mut self) -> Option<&mut Node> {
        self.node.as_mut().filter(|_| self.paused_steps == 0)
    }

    pub fn start(&mut self, now: Millis, random: &mut StdRng) {
        match Node::open(
            SharedEngine::new(self.disk.clone()),
            self.settings.clone(),
            self.has_set_aside,
            random.random(),
            now,
        ) {
            Ok(node) => self.node = Some(node),
            Err(error) => self.fail(error, random),
        }
    }

    /// Ends the process. The disk keeps all that was written.
    pub fn kill(&mut self) {
        (self.node, self.unpersisted, self.paused_steps) = (None, None, 0);
        self.disk.restart();
    }

    pub fn lose_power(&mut self, random: &mut StdRng) {
        self.kill();
        self.disk.lose_power(random);
    }

    pub fn wipe(&mut self) {
        self.kill();
        self.disk = Arc::default();
    }

    /// A power cut is the only failure that a run may meet.
    fn fail(&mut self, error: StoreError, random: &mut StdRng) {
        assert_eq!(error, Disk::power_failure(), "{}", self.name());
        self.lose_power(random);
    }

    /// A hash of the replicated data, unless the instance is down or the power fails meanwhile.
    pub fn digest(&self) -> Option<u64> {
        // A sum, since each engine exports in an order of its own.
        let mut sum = 0u64;
        let read = self.node.as_ref()?.engine().export(&mut |key, value| {
            let mut hasher = DefaultHasher::new();
            (key.as_bytes(), value).hash(&mut hasher);
            sum = sum.wrapping_add(hasher.finish());
            true
        });
        read.ok().map(|()| sum)
    }

    /// Does half a batch of disk work, or acts on the node's exit. Returns the applied index, if
    /// that has moved.
    pub fn do_disk_work(&mut self, random: &mut StdRng) -> Option<u64> {
        let node = self.node.as_mut()?;
        let engine = node.engine().clone();
        let done = match (node.exit(), self.unpersisted.take()) {
            (Some(Exit::Failed(error)), _) => Err(error),
            (Some(Exit::Bootstrap), _) => {
                self.kill();
                bootstrap(&*engine, &self.settings, random.random()).map(|()| None)
            }
            (Some(Exit::SetAside(reason)), _) => {
                assert!(
                    reason.to_string().contains("gone on without it"),
                    "{}: {reason}",
                    self.name()
                );
                self.wipe();
                self.has_set_aside = true;
                Ok(None)
            }
            (None, Some(work)) => work.persist(&engine).map(|ready| {
                ready.into_iter().for_each(|ready| node.note_persisted(ready));
                None
            }),
            (None, None) if node.has_work() => {
                let applied = self.unpersisted.insert(node.take_work()).apply(&engine);
                applied.inspect(|index| index.iter().for_each(|index| node.note_applied(*index)))
            }
            (None, None) => Ok(None),
        };
        done.map_err(|error| self.fail(error, random)).ok().flatten()
    }

    /// On the leader, proposes the journal's next group.
    pub fn propose(&mut self) {
        if let Some(node) = self.unpaused_node().filter(|node| node.wants_group())
            && let Role::Leading(store) = node.role()
            && let Some(mut group) = store.journal().take_group()
        {
            node.propose(&store, group.encode(), group);
        }
    }
}
