//! The lock around an instance's node.

use parking_lot::{Mutex, MutexGuard};

use super::node::Node;

#[derive(Default)]
pub struct NodeState {
    /// `None` between two openings of the store.
    pub node: Option<Node>,
    pub is_stopping: bool,
}

/// Shares the node between the driver, which changes it, and the network's tasks, which only read
/// it.
#[derive(Default)]
pub struct NodeCell(Mutex<NodeState>);

impl NodeCell {
    /// Only for the driver, which must act on the node's output before it unlocks.
    pub fn lock(&self) -> MutexGuard<'_, NodeState> {
        self.0.lock()
    }

    /// Returns `None` between two openings of the store.
    pub fn read<T>(&self, read: impl FnOnce(&Node) -> T) -> Option<T> {
        self.0.lock().node.as_ref().map(read)
    }
}
