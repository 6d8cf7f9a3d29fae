//! Runs the [`Network`] on tokio. All of the network's sockets and timers are in this folder.
//!
//! | File | Job |
//! |---|---|
//! | `listener`, `connectors` | Accept and dial connections |
//! | `open_link` | Takes a connection through the handshake, and then carries its chunks |
//! | `handshake` | Checks the other router's version, certificate and password |
//! | `tunnel` | A stream of bytes to any router, for remote administration |
//! | `connection`, `compression` | The two directions of the gRPC stream, and their compression |

mod compression;
mod connection;
mod connectors;
mod handshake;
mod listener;
mod open_link;
mod tunnel;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::{Mutex, MutexGuard};
use tokio::time::MissedTickBehavior;

pub use connectors::{ConnectorProblem, ConnectorStatus};
pub use tunnel::TunnelStream;

use super::{Network, TICK, TunnelError};
use crate::config::{Connector, RoutingListener};
use crate::contention::{self, CountedMutex};
use crate::message::Millis;
use crate::names::RouterName;
use crate::tasks::Tasks;
use crate::transport::listen::Incoming;
use connectors::Connectors;
use listener::RoutingService;

/// A running [`Network`], with the listeners and connectors that give it links.
pub struct Links {
    network: Arc<CountedMutex<Network>>,
    connectors: Mutex<Connectors>,
    tasks: Tasks,
}

impl Links {
    /// Starts the task that ticks the network and passes it the broker's events.
    pub fn start(network: Network, tasks: &Tasks) -> Arc<Self> {
        let network = Arc::new(CountedMutex::new(network, &contention::NETWORK));
        tasks.spawn(drive(network.clone()));
        Arc::new(Self { network, connectors: Mutex::default(), tasks: tasks.clone() })
    }

    /// Locks the network. Every link waits while the guard is held.
    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock()
    }

    /// Accepts links from the routers that connect to a listener and prove its password.
    pub fn listen(&self, incoming: Incoming, settings: &RoutingListener) {
        let (password, uses_compression) = (settings.password.clone(), settings.uses_compression);
        let (network, tasks) = (self.network.clone(), self.tasks.clone());
        RoutingService { network, tasks, password, uses_compression }.serve(incoming);
    }

    /// Starts and stops connectors to match the settings. An unchanged connector keeps its link.
    pub fn set_connectors(&self, connectors: &[Connector]) {
        self.connectors.lock().set(connectors, &self.network, &self.tasks);
    }

    pub fn open_tunnel(&self, router: &RouterName) -> Result<TunnelStream, TunnelError> {
        TunnelStream::open(&self.network, router)
    }

    /// Waits for another router to open a tunnel to this one.
    pub async fn accept_tunnel(&self) -> TunnelStream {
        TunnelStream::accept(&self.network).await
    }

    pub fn connectors(&self) -> Vec<ConnectorStatus> {
        self.connectors.lock().statuses()
    }
}

/// Gives the network its ticks, and runs it whenever the broker wakes it. It never returns.
async fn drive(network: Arc<CountedMutex<Network>>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    poll_fn(|context| {
        let mut network = network.lock();
        while ticks.poll_tick(context).is_ready() {
            network.tick();
            network.outages(Millis::now());
        }
        network.run(context.waker());
        Poll::Pending
    })
    .await
}
