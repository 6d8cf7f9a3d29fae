//! Starts, reloads and stops the parts of one router, or of one instance of a replicated one.
//!
//! | Module | Job |
//! |---|---|
//! | This one | [`Router`], which the command line runs |
//! | `replicated` | An instance: it serves while it leads, and otherwise passes connections on |
//! | `serving` | The broker, links, protocols and admin API on one opening of the store |
//! | `listeners` | Binds the sockets, which stay open whichever instance leads |
//! | `error` | Why a router cannot start |

mod error;
mod listeners;
mod replicated;
mod serving;

use std::pin::Pin;
use std::sync::Arc;

use tracing::Instrument;

pub use error::RouterError;
pub use listeners::Endpoint;

use crate::admin::Settings;
use crate::broker::Broker;
use crate::config::{Config, Source};
use crate::message::Millis;
use crate::store::{Engine, Incarnation, RocksEngine, RocksOptions, Store, Writer};
use crate::tasks::Tasks;
use crate::transport::listen::StoreReserve;
use error::store_error;
use listeners::listen;
use replicated::Replicated;
use serving::Serving;

enum Kind {
    Single { serving: Arc<Serving>, writer: Writer },
    Replicated(Arc<Replicated>),
}

/// A running router, or one instance of a replicated router. Dropping it cancels its tasks, and
/// [`Self::stop`] ends it in good order.
pub struct Router {
    kind: Kind,
    settings: Arc<Settings>,
    tasks: Tasks,
    /// The tasks among `tasks` that accept connections. They are stopped first.
    accepting: Tasks,
    endpoints: Vec<Endpoint>,
    /// Keeps file descriptors back from clients, for the store.
    _descriptors: StoreReserve,
}

impl Router {
    /// Opens the store, recovers, and only then serves. A reload reads `source` again.
    /// `instance` says which instance of a replicated router this process is.
    pub async fn start(
        config: Config,
        source: Source,
        instance: Option<&str>,
    ) -> Result<Self, RouterError> {
        let names = config
            .replica
            .as_ref()
            .map(|replica| Vec::from_iter(replica.instances.keys().map(String::as_str)));
        match (names, instance) {
            (None, None) => {
                let store = &config.store;
                let options = RocksOptions {
                    sync: store.force_sync,
                    min_free_bytes: store.min_free_bytes,
                    may_accept_loss: true,
                };
                let engine =
                    RocksEngine::open(&store.path, options).map_err(store_error(&config))?;
                Self::start_on(Arc::new(engine), config, source).await
            }
            (Some(names), Some(name)) if names.contains(&name) => {
                let span = tracing::error_span!("router", name = %config.name, instance = %name);
                Self::start_instance(name, Settings::new(config, source), Tasks::new(span.clone()))
                    .instrument(span)
                    .await
            }
            (Some(names), _) => Err(RouterError::InstanceRequired {
                router: config.name.clone(),
                instances: names.into_iter().map(Into::into).collect(),
            }),
            (None, Some(_)) => Err(RouterError::NotReplicated(config.name.clone())),
        }
    }

    /// Starts a single router on a given storage engine.
    pub async fn start_on(
        engine: Arc<dyn Engine>,
        config: Config,
        source: Source,
    ) -> Result<Self, RouterError> {
        let span = tracing::error_span!("router", name = %config.name);
        Self::start_single(engine, Settings::new(config, source), Tasks::new(span.clone()))
            .instrument(span)
            .await
    }

    async fn start_single(
        engine: Arc<dyn Engine>,
        settings: Arc<Settings>,
        tasks: Tasks,
    ) -> Result<Self, RouterError> {
        let config = settings.config();
        let store_error = store_error(&config);
        let store =
            Store::open(engine, config.name.as_str(), Incarnation(rand::random()), Millis::now());
        let store = Arc::new(store.map_err(&store_error)?);
        let writer = Writer::start(&store).map_err(&store_error)?;
        let broker = Broker::open(store, config).map_err(&store_error)?;
        let (accepting, _descriptors) = (tasks.child(), StoreReserve::take());
        tasks.spawn(crate::memory::trim_heap_periodically());
        let (listeners, endpoints) = listen(&settings, &accepting).await?;
        let serving = Arc::new(
            Serving::start(broker, &settings, None, tasks.separate()).map_err(&store_error)?,
        );
        for (service, mut incoming) in listeners {
            let serving = serving.clone();
            accepting.spawn(async move {
                while let Some(accepted) = incoming.recv().await
                    && serving.serve(service, accepted).await.is_ok()
                {}
            });
        }
        Ok(Self {
            kind: Kind::Single { serving, writer },
            settings,
            tasks,
            accepting,
            endpoints,
            _descriptors,
        })
    }

    async fn start_instance(
        name: &str,
        settings: Arc<Settings>,
        tasks: Tasks,
    ) -> Result<Self, RouterError> {
        let (accepting, _descriptors) = (tasks.child(), StoreReserve::take());
        tasks.spawn(crate::memory::trim_heap_periodically());
        let started = async {
            let (listeners, mut endpoints) = listen(&settings, &accepting).await?;
            let (replicated, address) = Replicated::start(name, &settings, &tasks).await?;
            endpoints.push(Endpoint { protocol: format!("instance {name}"), address });
            listeners.into_iter().for_each(|(service, incoming)| {
                accepting.spawn(replicated.clone().dispatch_all(service, incoming))
            });
            Ok::<_, RouterError>((replicated, endpoints))
        };
        let (replicated, endpoints) = started.await.inspect_err(|_| tasks.cancel())?;
        Ok(Self {
            kind: Kind::Replicated(replicated),
            settings,
            tasks,
            accepting,
            endpoints,
            _descriptors,
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.config()
    }

    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Applies the file again. The log says how that went.
    pub async fn reload(&self) {
        match &self.kind {
            Kind::Single { serving, .. } => serving.admin.reload().await,
            Kind::Replicated(replicated) => {
                replicated.reload().instrument(self.tasks.span().clone()).await
            }
        }
    }

    /// Resolves if the store fails. The router acknowledges nothing from then on, and must be
    /// stopped, since only recovery can tell what is on disk.
    pub fn failed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        match &self.kind {
            Kind::Single { serving, .. } => {
                let store = serving.broker.store().clone();
                Box::pin(async move { _ = store.journal().failed().await })
            }
            Kind::Replicated(replicated) => {
                let instance = replicated.instance.clone();
                Box::pin(async move { _ = instance.ended().await })
            }
        }
    }

    /// Disconnects the clients, and commits all that was accepted. A leader then transfers its
    /// leadership.
    pub async fn stop(mut self) -> Result<(), RouterError> {
        self.accepting.cancel();
        let stopped = match &mut self.kind {
            Kind::Single { serving, writer } => {
                serving.stop().await;
                writer.stop()
            }
            Kind::Replicated(replicated) => {
                replicated.stop().instrument(self.tasks.span().clone()).await
            }
        };
        stopped.map_err(store_error(&self.config()))
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.tasks.cancel();
        if let Kind::Replicated(replicated) = &self.kind {
            replicated.instance.stop();
        }
    }
}
