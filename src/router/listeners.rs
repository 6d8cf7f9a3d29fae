//! Binds the listeners that the configuration declares, and accepts their connections.

use std::net::SocketAddr;

use crate::admin::Settings;
use crate::config::Service;
use crate::tasks::Tasks;
use crate::transport::listen::{Alpn, Audience, BindError, Incoming, Socket};

/// Small enough to tell a slow MQTT subscriber from a frozen one.
const MQTT_UNSENT_BYTES: u32 = 128 << 10;

/// A listener that is up.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub protocol: String,
    pub address: SocketAddr,
}

/// Binds every listener before any accepts, so nothing is served unless all can be bound.
pub async fn listen(
    settings: &Settings,
    tasks: &Tasks,
) -> Result<(Vec<(Service, Incoming)>, Vec<Endpoint>), BindError> {
    let (config, mut sockets) = (settings.config(), Vec::new());
    for (service, listener) in Service::all(&config) {
        let audience = match service {
            Service::Routing(_) => Audience::Peers,
            Service::Admin(_) => Audience::Administrators,
            _ => Audience::Clients,
        };
        let socket = Socket::bind(listener).await?.for_audience(audience);
        if matches!(service, Service::Mqtt(_)) {
            socket.limit_unsent_bytes(MQTT_UNSENT_BYTES);
        }
        settings.note_listener(service, socket.occupancy());
        sockets.push((service, socket));
    }
    let accept = |(service, socket): (Service, Socket)| {
        let endpoint = Endpoint { protocol: service.name(&config), address: socket.address() };
        let alpn = match service {
            Service::Grpc(_) | Service::Routing(_) => Alpn::Http2,
            _ => Alpn::None,
        };
        let incoming = socket.accept(
            settings.subscribe(),
            move |config| service.listener(config),
            alpn,
            tasks,
        );
        ((service, incoming), endpoint)
    };
    Ok(sockets.into_iter().map(accept).unzip())
}
