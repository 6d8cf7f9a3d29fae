//! Takes the sockets that a listener has accepted, and runs a connection on each.

use tokio_util::either::Either;

use super::driver::{StateMachine, drive};
use crate::tasks::Tasks;
use crate::transport::listen::{Accepted, Incoming};

/// Calls `start` with each socket, until the listener or the router stops.
pub fn accept_all(
    mut incoming: Incoming,
    tasks: &Tasks,
    start: impl Fn(Accepted, &Tasks) + Send + 'static,
) {
    let connection_tasks = tasks.clone();
    tasks.spawn(async move {
        while let Some(accepted) = incoming.recv().await {
            start(accepted, &connection_tasks);
        }
    });
}

/// Runs `connection` on the socket, in a task of its own.
pub fn spawn(accepted: Accepted, connection: impl StateMachine + 'static, tasks: &Tasks) {
    let Accepted { stream, peer, slot } = accepted;
    let (address, stopping) = (peer.address, stop_signal(tasks));
    // Plain TCP gets its own copy of the driver, so that it makes no dynamic calls.
    match stream {
        Either::Left(plain) => {
            tasks.spawn_graceful(drive(plain, connection, address, slot, stopping))
        }
        Either::Right(other) => {
            tasks.spawn_graceful(drive(other, connection, address, slot, stopping))
        }
    }
}

/// Completes when the router stops. Each connection has its own, so that they do not contend for one.
pub fn stop_signal(tasks: &Tasks) -> impl Future<Output = ()> + Send + use<> {
    tasks.child().stopping()
}
