//! Keeps file descriptors back, so that no number of clients can leave the store, the links or
//! Raft without one.
//!
//! The system always gives out the lowest number that is free. So a connection is kept only if its
//! number is below a ceiling, and the numbers above that stay free for the others. Nothing has to
//! be counted, and it holds across all the routers of a process. From the top:
//!
//! | Numbers | Are for |
//! |---|---|
//! | The highest | Each store's files, and connections that this process dials |
//! | Below those | Routers and instances that dial this one |
//! | Below those | The admin API, so that `status` can say what is wrong |
//! | Below those | Clients that are being told of their refusal |
//! | The rest | Clients |

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

/// The files that a store needs beside its tables: its logs, a compaction's output, a backup, and
/// certificates that are being read.
const OTHER_FILES_PER_STORE: u64 = 32;
const FOR_ADMINISTRATORS: u64 = 16;
const FOR_REFUSALS: u64 = 16;

/// How many [`StoreReserve`]s the process holds.
static STORES: AtomicU64 = AtomicU64::new(0);

/// Keeps descriptors back for one store while it is held.
pub struct StoreReserve(());

impl StoreReserve {
    pub fn take() -> Self {
        STORES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for StoreReserve {
    fn drop(&mut self) {
        STORES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Whom a listener is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Clients,
    Administrators,
    /// Other routers, and other instances of this one.
    Peers,
}

/// Whether there are descriptors to spare for a new connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Enough,
    /// The connection may stay only until its protocol has told it of the refusal.
    OnlyToRefuse,
    /// The connection is closed at once.
    None,
}

/// For each kind of connection, the lowest descriptor number that it may not have.
#[derive(Debug, PartialEq, Eq)]
struct Ceilings {
    clients: u64,
    refusals: u64,
    administrators: u64,
    peers: u64,
}

impl Ceilings {
    fn new(limit: u64, store_files: u64) -> Self {
        // The reserve has this many for peers that dial in, and as many again for dialling out.
        let for_peers = (limit / 32).clamp(16, 1024);
        let reserve = store_files + 2 * for_peers + FOR_ADMINISTRATORS + FOR_REFUSALS;
        // A limit too low for all of that still serves some clients.
        let clients = limit.saturating_sub(reserve).max(limit / 4);
        let refusals = clients + FOR_REFUSALS;
        let administrators = refusals + FOR_ADMINISTRATORS;
        Self { clients, refusals, administrators, peers: administrators + for_peers }
    }

    fn now() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(i32::MAX as u64);
        let per_store = crate::store::max_open_tables() + OTHER_FILES_PER_STORE;
        Self::new(limit, STORES.load(Ordering::Relaxed) * per_store)
    }

    fn room(&self, audience: Audience, number: u64) -> Room {
        match audience {
            _ if number < self.clients => Room::Enough,
            Audience::Clients if number < self.refusals => Room::OnlyToRefuse,
            Audience::Administrators if number < self.administrators => Room::Enough,
            Audience::Peers if number < self.peers => Room::Enough,
            _ => Room::None,
        }
    }
}

pub(super) fn room_for(audience: Audience, socket: &impl AsRawFd) -> Room {
    Ceilings::now().room(audience, socket.as_raw_fd() as u64)
}

/// The descriptors of the whole process.
pub struct Descriptors {
    /// `None` where the system does not list them.
    pub open: Option<u64>,
    /// With this many open, clients are refused.
    pub ceiling: u64,
    /// Whether clients are being refused now.
    pub is_reached: bool,
}

impl Descriptors {
    pub fn now() -> Self {
        let ceiling = Ceilings::now().clients;
        let lowest_free =
            std::io::stderr().as_fd().try_clone_to_owned().map(|copy| copy.as_raw_fd());
        let open = std::fs::read_dir("/dev/fd").ok().map(|entries| entries.count() as u64);
        // Clients are refused when no number below the ceiling is free. The connection that asks
        // for this status may have taken the last one, which comes to the same.
        let is_reached = lowest_free.ok().is_none_or(|number| number as u64 >= ceiling);
        Self { open, ceiling, is_reached }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_refused_first_and_the_store_keeps_its_share_from_everybody() {
        let ceilings = Ceilings::new(1024, 160);
        assert_eq!(
            ceilings,
            Ceilings { clients: 768, refusals: 784, administrators: 800, peers: 832 }
        );
        let all = [Audience::Clients, Audience::Administrators, Audience::Peers];
        for (number, rooms) in [
            (767, [Room::Enough; 3]),
            (768, [Room::OnlyToRefuse, Room::Enough, Room::Enough]),
            (784, [Room::None, Room::Enough, Room::Enough]),
            (800, [Room::None, Room::None, Room::Enough]),
            (832, [Room::None; 3]),
        ] {
            assert_eq!(all.map(|audience| ceilings.room(audience, number)), rooms, "{number}");
        }
        assert_eq!(Ceilings::new(256, 3 * 96).clients, 64);
    }
}
