//! Serves a `sys$jms` listener.

use std::sync::Arc;

use super::connection::Connection;
use super::handshake::ConnectionSettings;
use crate::broker::client::ClientApi;
use crate::config::{JmsListener, Protocol};
use crate::message::Uptime;
use crate::protocol::listener;
use crate::tasks::Tasks;
use crate::transport::listen::{Accepted, Incoming};

pub fn serve(incoming: Incoming, settings: &JmsListener, broker: &Arc<ClientApi>, tasks: &Tasks) {
    let (options, broker) = (settings.options, broker.clone());
    listener::accept_all(incoming, tasks, move |accepted, tasks| {
        let Accepted { peer, slot, .. } = &accepted;
        let caller = peer.identity(Some(Protocol::Smqp));
        let settings = ConnectionSettings { caller, options, listener_is_full: slot.is_none() };
        listener::spawn(accepted, Connection::new(broker.clone(), settings, Uptime::now()), tasks);
    });
}
