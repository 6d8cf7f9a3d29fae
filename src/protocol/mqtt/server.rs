//! Serves an MQTT listener.

use std::sync::Arc;

use tokio::time::timeout;

use super::connection::{CONNECT_TIMEOUT, Connection};
use super::handshake::ConnectionLimits;
use super::websocket;
use crate::broker::client::ClientApi;
use crate::config::{MqttListener, Protocol};
use crate::message::Uptime;
use crate::protocol::driver::drive;
use crate::protocol::listener;
use crate::tasks::Tasks;
use crate::transport::listen::{Accepted, Incoming};

pub fn serve(incoming: Incoming, settings: &MqttListener, broker: &Arc<ClientApi>, tasks: &Tasks) {
    let max_packet_bytes = broker
        .config()
        .topics
        .max_message_bytes
        .min(settings.max_packet_bytes.unwrap_or(usize::MAX));
    let max_keep_alive_seconds = settings.max_keep_alive_seconds;
    let (is_websocket, broker) = (settings.websocket, broker.clone());
    listener::accept_all(incoming, tasks, move |accepted, tasks| {
        let Accepted { peer, slot, .. } = &accepted;
        let limits = ConnectionLimits {
            max_packet_bytes,
            max_keep_alive_seconds,
            listener_is_full: slot.is_none(),
        };
        let caller = peer.identity(Some(Protocol::Mqtt));
        let connection = Connection::new(broker.clone(), caller, limits, Uptime::now());
        if is_websocket {
            spawn_on_websocket(accepted, connection, max_packet_bytes, tasks);
        } else {
            listener::spawn(accepted, connection, tasks);
        }
    });
}

fn spawn_on_websocket(
    accepted: Accepted,
    connection: Connection,
    max_packet_bytes: usize,
    tasks: &Tasks,
) {
    let Accepted { stream, peer, slot } = accepted;
    let (address, stopping) = (peer.address, listener::stop_signal(tasks));
    tasks.spawn_graceful(async move {
        match timeout(CONNECT_TIMEOUT, websocket::accept(stream, max_packet_bytes)).await {
            Ok(Ok(stream)) => drive(stream, connection, address, slot, stopping).await,
            _ => tracing::info!(%address, "an MQTT connection made no WebSocket handshake"),
        }
    });
}
