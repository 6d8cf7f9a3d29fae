//! Operating a running router: the REST API, reloading, the name directory and the scheduler.

pub mod api;
mod changes;
mod error;
mod guard;
mod names;
mod reload;
mod routes;
mod scheduler;
mod status;
mod trace;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use tokio::net::TcpStream;

use crate::broker::Broker;
use crate::config::Source;
use crate::listen::Socket;
use crate::network::Links;
use crate::store::Ticket;
use crate::tasks::Tasks;
use error::AdminError;

pub struct Admin {
    broker: Arc<Broker>,
    links: Arc<Links>,
    /// Locked for the whole of a reload.
    source: tokio::sync::Mutex<Source>,
    needs_restart: parking_lot::Mutex<Vec<String>>,
    started: Instant,
    span: tracing::Span,
}

impl Admin {
    pub fn start(
        broker: Arc<Broker>,
        links: Arc<Links>,
        source: Source,
        sockets: Vec<Socket>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let admin = Arc::new(Self {
            broker,
            links,
            source: source.into(),
            needs_restart: Default::default(),
            started: Instant::now(),
            span: tasks.span().clone(),
        });
        for socket in sockets {
            let server = axum::serve(socket, routes::routes(admin.clone()))
                .with_graceful_shutdown(tasks.stopping());
            tasks.spawn_graceful(async { _ = server.await });
        }
        tasks.spawn(admin.clone().keep_schedules());
        admin
    }

    async fn committed(&self, ticket: Ticket) -> Result<(), AdminError> {
        Ok(self.broker.store().journal().committed(ticket).await?)
    }
}

impl axum::serve::Listener for Socket {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        std::future::poll_fn(|context| self.poll_accept(context)).await
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.address())
    }
}
