//! Serves an AMQP listener.

use std::sync::Arc;

use super::connection::Connection;
use super::handshake::ConnectionSettings;
use crate::broker::client::ClientApi;
use crate::config::{AmqpListener, Protocol};
use crate::message::Uptime;
use crate::protocol::listener;
use crate::tasks::Tasks;
use crate::transport::listen::{Accepted, Incoming};

pub fn serve(incoming: Incoming, settings: &AmqpListener, broker: &Arc<ClientApi>, tasks: &Tasks) {
    let (sasl, template, broker) = (settings.sasl, settings.template, broker.clone());
    listener::accept_all(incoming, tasks, move |accepted, tasks| {
        let Accepted { peer, slot, .. } = &accepted;
        let caller = peer.identity(Some(Protocol::Amqp));
        let settings =
            ConnectionSettings { caller, sasl, template, listener_is_full: slot.is_none() };
        listener::spawn(accepted, Connection::new(broker.clone(), settings, Uptime::now()), tasks);
    });
}
