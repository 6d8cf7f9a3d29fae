//! All that serves from one opening of a store: the broker, its links, protocols and admin API.
//! A single router has one for as long as it runs, and an instance one each time that it leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::admin::{Admin, Settings};
use crate::broker::{Broker, Queues};
use crate::config::Service;
use crate::message::Now;
use crate::network::{Links, Network};
use crate::protocol::{amqp, grpc, mqtt, smqp};
use crate::replica::Instance;
use crate::store::StoreError;
use crate::tasks::Tasks;
use crate::transport::listen::{Accepted, Incoming};

const UPKEEP_PAUSE: Duration = Duration::from_millis(250);
/// The shortest pause, which is the one while the broker has more background work to do.
const BUSY_UPKEEP_PAUSE: Duration = Duration::from_millis(5);
/// How long clients get to take their last acknowledgements.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// How many backlogs can wait for the disk at once.
const PAGE_READERS: usize = 8;

/// A broker, with the tasks that bring it clients, other routers and administrators.
pub struct Serving {
    pub broker: Arc<Broker>,
    pub admin: Admin,
    /// Where each listener's connections go.
    handlers: BTreeMap<Service, mpsc::Sender<Accepted>>,
    tasks: Tasks,
}

impl Serving {
    pub fn start(
        broker: Arc<Broker>,
        settings: &Arc<Settings>,
        instance: Option<Arc<Instance>>,
        tasks: Tasks,
    ) -> Result<Self, StoreError> {
        let config = broker.config();
        let links = Links::start(Network::new(broker.clone(), rand::random())?, &tasks);
        links.set_connectors(&config.routing.connectors);
        let admin =
            Admin::start(broker.clone(), links.clone(), settings.clone(), instance, &tasks)?;
        let serve = |(service, _)| {
            let (handler, incoming): (_, Incoming) = mpsc::channel(64);
            match service {
                Service::Grpc(_) => grpc::serve(incoming, &broker.clients, &tasks),
                Service::Mqtt(index) => {
                    mqtt::serve(incoming, &config.mqtt.listeners[index], &broker.clients, &tasks)
                }
                Service::Amqp(index) => {
                    amqp::serve(incoming, &config.amqp.listeners[index], &broker.clients, &tasks)
                }
                Service::Smqp(index) => {
                    smqp::serve(incoming, &config.jms.listeners[index], &broker.clients, &tasks)
                }
                Service::Admin(_) => admin.serve(incoming, &tasks),
                Service::Routing(index) => links.listen(incoming, &config.routing.listeners[index]),
            }
            (service, handler)
        };
        let handlers = Service::all(&config).map(serve).collect();
        tasks.spawn(run_upkeep(broker.clone()));
        for _ in 0..PAGE_READERS {
            tasks.spawn_graceful(read_pages(broker.queues.clone(), tasks.clone()));
        }
        Ok(Self { broker, admin, handlers, tasks })
    }

    /// Hands a connection to its protocol. If serving has stopped, the connection is returned.
    pub async fn serve(&self, service: Service, accepted: Accepted) -> Result<(), Accepted> {
        match self.handlers.get(&service).filter(|_| !self.tasks.is_stopping()) {
            Some(handler) => handler.send(accepted).await.map_err(|unsent| unsent.0),
            None => Err(accepted),
        }
    }

    /// Disconnects the clients in good order.
    pub async fn stop(&self) {
        self.tasks.stop(STOP_GRACE).await;
    }

    /// Tells every task to stop, and does not wait.
    pub fn cancel(&self) {
        self.tasks.cancel();
    }
}

/// Drives the broker's background work, on a thread that may block.
async fn run_upkeep(broker: Arc<Broker>) {
    loop {
        let (shared, span) = (broker.clone(), tracing::Span::current());
        let step =
            tokio::task::spawn_blocking(move || span.in_scope(|| shared.upkeep(Now::read()))).await;
        if let Ok(Err(error)) = &step
            && *error != StoreError::NotLeader
        {
            tracing::error!("cannot reclaim messages: {error}");
        }
        let pause = broker.alarm().take_pause().min(UPKEEP_PAUSE);
        tokio::time::sleep(BUSY_UPKEEP_PAUSE).await;
        if !matches!(step, Ok(Ok(true))) {
            let rung = std::future::poll_fn(|context| broker.alarm().poll_rung(context.waker()));
            let _ = tokio::time::timeout(pause.saturating_sub(BUSY_UPKEEP_PAUSE), rung).await;
        }
    }
}

/// Reads the pages of long backlogs. It finishes a page before it stops, so that the store can then close.
async fn read_pages(queues: Arc<Queues>, tasks: Tasks) {
    loop {
        let request = tokio::select! {
            request = std::future::poll_fn(|context| queues.poll_page_request(context.waker())) => request,
            () = tasks.stopping() => return,
        };
        let queues = queues.clone();
        let _ = tokio::task::spawn_blocking(move || queues.read_page(request)).await;
    }
}
