//! Operates a running router: the REST API, the console, metrics, backups, reloading, the name
//! directory and the scheduler.
//!
//! Each part is a type that holds only the pieces of the router that it needs, and its routes are
//! in the same file. [`Admin`] only puts the parts together.
//!
//! | Module | Routes under `/api/v1` |
//! |---|---|
//! | `status`, `history`, `clients` | `/status`, `/summary`; `/history`; `/clients` |
//! | `fleet`, `audit` | `/fleet`, `/scrape-targets`; `/audit`, `/whoami` |
//! | `reload`, `tls_files`, `export`, `backup` | `/reload`, `/tls`, `/config`, `/backup` |
//! | `topics`, `directory` | `/topics`, `/tree`; `/names`, `/jndi` |
//! | `trace`, `messages` | `/trace`; `/messages`, `/watch` |
//! | `scheduled`, `xa` | `/scheduled`, `/xa` |
//! | `durables`, `scheduler`, `queues` | `/durables`, `/sessions`; `/jobs`; `/queues`, `/operations` |
//! | `routers`, `cluster`, `instances` | `/routers`; `/drain`; `/instances`, `/leader` |
//! | `compat::ibm` | `/mqsc`, `/racf` |
//! | `access` | `/authorities`, `/denials`, `/explain` |
//!
//! | Module | Job |
//! |---|---|
//! | `metrics`, `health`, `console`, `compat::amlen` | `/metrics`, the probes, `/`, and `/ima` |
//! | `remote` | `/routers/NAME/...`: requests to and from other routers |
//! | `guard` | Checks the origin, the login and the role of every request but a probe |
//! | `settings` | The configuration file, which outlasts a broker |
//! | `handles` | Narrow views of the broker that many parts hold |
//! | [`api`] | The JSON types, and the HTTP machinery that all routes share |
//!
//! # Adding a route
//!
//! 1. Put the types of its request and its answer in `api/json/`.
//! 2. Add a method to the part that it belongs to. A method that changes stored state waits for
//!    its ticket with `CommitWaiter` before it returns.
//! 3. Add a `routes.add(...)` to the function `routes` at the end of that part's file. That also
//!    puts the route behind the login and into the OpenAPI document. `topics/mod.rs` is a short
//!    example.
//! 4. Give it a row in `api/roles.rs`, which says who may use it and whether it is audited.
//! 5. Only for a new part: build it in [`Admin::start`], and mount it in `Admin::routes`.

mod access;
pub mod api;
mod audit;
mod backup;
mod clients;
mod cluster;
mod compat;
mod console;
mod directory;
mod durables;
mod export;
mod fleet;
mod guard;
mod handles;
mod health;
mod history;
mod instances;
mod messages;
mod metrics;
mod queues;
mod reload;
mod remote;
mod routers;
mod scheduled;
mod scheduler;
mod settings;
mod status;
mod tls_files;
mod topics;
mod trace;
mod xa;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::{Router, middleware};

pub use backup::BACKUP_BYTES;
pub use compat::ibm::mqsc;
pub use health::{is_probe, serve_as_instance};
pub use queues::files::EXPORT_MESSAGES;
pub use settings::Settings;

use crate::broker::Broker;
use crate::network::Links;
use crate::replica::Instance;
use crate::store::StoreError;
use crate::tasks::Tasks;
use crate::transport::listen::Incoming;
use access::AccessAdmin;
use access::explain::Explainer;
use api::{AdminError, RestApi};
use audit::{AuditAdmin, AuditTrail, Record};
use backup::Backups;
use clients::ClientList;
use cluster::ClusterAdmin;
use compat::amlen::{self, TopicPolicies};
use compat::ibm::mqsc::Mqsc;
use compat::ibm::racf::{self, RacfImporter};
use directory::NameDirectory;
use durables::DurableAdmin;
use export::ConfigExporter;
use fleet::Fleet;
use guard::{Caller, Guard, HttpListener};
use handles::{CatalogEditor, CommitWaiter, Current, QueueDeleter};
use history::History;
use instances::InstanceAdmin;
use messages::MessageAdmin;
use metrics::Metrics;
use queues::backlog::BacklogAdmin;
use queues::files::FileAdmin;
use queues::operations::Operations;
use queues::{QueueAdmin, QueueList};
use reload::Reloader;
use remote::{RemoteClient, RemoteServer};
use routers::RouterAdmin;
use scheduled::ScheduledAdmin;
use scheduler::Scheduler;
use status::{Limits, StatusReporter, Warnings};
use tls_files::TlsInstaller;
use topics::TopicAdmin;
use topics::tree::TreeBrowser;
use trace::Tracer;
use xa::XaAdmin;

const MAX_REQUEST_BYTES: usize = 1 << 20;

/// The parts that administer one broker. They last as long as that broker serves.
pub struct Admin {
    guard: Arc<Guard>,
    audit: Arc<AuditAdmin>,
    remote: Arc<RemoteClient>,
    fleet: Arc<Fleet>,
    history: Arc<History>,
    installer: Arc<TlsInstaller>,
    metrics: Arc<Metrics>,
    reloader: Arc<Reloader>,
    exporter: Arc<ConfigExporter>,
    backups: Arc<Backups>,
    topics: Arc<TopicAdmin>,
    tree: Arc<TreeBrowser>,
    tracer: Arc<Tracer>,
    messages: Arc<MessageAdmin>,
    scheduled: Arc<ScheduledAdmin>,
    xa: Arc<XaAdmin>,
    durables: Arc<DurableAdmin>,
    queues: Arc<QueueAdmin>,
    backlog: Arc<BacklogAdmin>,
    files: Arc<FileAdmin>,
    mqsc: Arc<Mqsc>,
    racf: Arc<RacfImporter>,
    amlen: Arc<TopicPolicies>,
    access: Arc<AccessAdmin>,
    explainer: Arc<Explainer>,
    status: Arc<StatusReporter>,
    clients: Arc<ClientList>,
    directory: Arc<NameDirectory>,
    routers: Arc<RouterAdmin>,
    cluster: Arc<ClusterAdmin>,
    instances: Arc<InstanceAdmin>,
    scheduler: Arc<Scheduler>,
    probes: Router,
}

impl Admin {
    /// Makes the parts, and starts their tasks. `instance` is `None` for a single router.
    pub fn start(
        broker: Arc<Broker>,
        links: Arc<Links>,
        settings: Arc<Settings>,
        instance: Option<Arc<Instance>>,
        tasks: &Tasks,
    ) -> Result<Self, StoreError> {
        let (store, span) = (broker.store(), tasks.span());
        let current = Current::new(broker.clone());
        let commits = CommitWaiter::new(store.clone());
        let catalog = CatalogEditor::new(broker.clone(), commits.clone(), span.clone());

        // The parts that other parts use.
        let trail = Arc::new(AuditTrail::recover(store.clone(), span.clone())?);
        let remote = Arc::new(RemoteClient {
            current: current.clone(),
            links: links.clone(),
            tasks: tasks.clone(),
        });
        let clients = Arc::new(ClientList {
            connections: broker.connections.clone(),
            queues: broker.queues.clone(),
            span: span.clone(),
        });
        let queue_list = Arc::new(QueueList {
            current: current.clone(),
            queues: broker.queues.clone(),
            subscriptions: broker.subscriptions.clone(),
        });
        let directory = Arc::new(NameDirectory {
            current: current.clone(),
            topics: broker.topics.clone(),
            named_queues: broker.named_queues.clone(),
            remote: broker.remote.clone(),
        });
        let routers = Arc::new(RouterAdmin {
            current: current.clone(),
            links: links.clone(),
            remote: broker.remote.clone(),
            queues: broker.queues.clone(),
            commits: commits.clone(),
            span: span.clone(),
        });
        let instances = Arc::new(InstanceAdmin {
            current: current.clone(),
            instance: instance.clone(),
            span: span.clone(),
        });
        let backups =
            Arc::new(Backups::new(current.clone(), store.clone(), commits.clone(), tasks.clone()));
        let backlog = Arc::new(BacklogAdmin {
            backlogs: broker.backlogs.clone(),
            queues: broker.queues.clone(),
            operations: Arc::new(Operations::new(span.clone())),
            commits: commits.clone(),
            tasks: tasks.clone(),
        });
        let scheduler = Arc::new(Scheduler {
            current: current.clone(),
            queues: broker.queues.clone(),
            subscriptions: broker.subscriptions.clone(),
            backlogs: broker.backlogs.clone(),
            backups: backups.clone(),
            audit: trail.clone(),
            commits: commits.clone(),
            tasks: tasks.clone(),
            failures: Default::default(),
        });
        let branches = broker.clients.branches().clone();
        let xa = Arc::new(XaAdmin { branches, commits: commits.clone(), span: span.clone() });
        let cluster = Arc::new(ClusterAdmin {
            current: current.clone(),
            cluster: broker.cluster.clone(),
            links: links.clone(),
            connections: broker.connections.clone(),
            remote: broker.remote.clone(),
            pipeline: broker.pipeline.clone(),
            store: store.clone(),
            xa: xa.clone(),
            commits: commits.clone(),
            span: span.clone(),
        });
        let warnings = Arc::new(Warnings {
            cluster: cluster.clone(),
            scheduler: scheduler.clone(),
            current: current.clone(),
            settings: settings.clone(),
            links: links.clone(),
            instances: instances.clone(),
        });
        let limits = Limits {
            current: current.clone(),
            settings: settings.clone(),
            store: store.clone(),
            queues: broker.queues.clone(),
            retained: broker.retained.clone(),
            logins: broker.logins.clone(),
        };
        let status = Arc::new(StatusReporter {
            xa: xa.clone(),
            cluster: cluster.clone(),
            current: current.clone(),
            store: store.clone(),
            pipeline: broker.pipeline.clone(),
            queues: broker.queues.clone(),
            named_queues: broker.named_queues.clone(),
            tree: broker.tree.clone(),
            clients: clients.clone(),
            links: links.clone(),
            queue_list: queue_list.clone(),
            routers: routers.clone(),
            instances: instances.clone(),
            scheduler: scheduler.clone(),
            limits,
            warnings: warnings.clone(),
            started: Instant::now(),
        });

        let metrics = Arc::new(Metrics {
            status: status.clone(),
            clients: clients.clone(),
            sync_times: instance
                .as_ref()
                .map_or(&store.journal().sync_times, |own| &own.sync_times)
                .clone(),
            publication_times: store.journal().publication_times.clone(),
        });
        let reloader = Arc::new(Reloader {
            settings,
            broker: broker.clone(),
            links: links.clone(),
            instance,
            warnings,
            commits: commits.clone(),
            span: span.clone(),
        });

        let admin = Self {
            guard: Arc::new(Guard {
                current: current.clone(),
                logins: broker.logins.clone(),
                audit: trail.clone(),
                commits: commits.clone(),
                span: span.clone(),
            }),
            audit: Arc::new(AuditAdmin {
                current: current.clone(),
                trail,
                commits: commits.clone(),
            }),
            fleet: Arc::new(Fleet::new(status.clone(), routers.clone(), remote.clone())),
            remote,
            history: Arc::new(History::of(&broker)),
            installer: Arc::new(TlsInstaller {
                reloader: reloader.clone(),
                turn: Default::default(),
            }),
            metrics,
            reloader,
            exporter: Arc::new(ConfigExporter {
                current: current.clone(),
                topics: broker.topics.clone(),
                named_queues: broker.named_queues.clone(),
                subscriptions: broker.subscriptions.clone(),
            }),
            backups,
            files: Arc::new(FileAdmin { backlog: backlog.clone(), current: current.clone() }),
            backlog,
            topics: Arc::new(TopicAdmin {
                topics: broker.topics.clone(),
                directory: directory.clone(),
                commits: commits.clone(),
                span: span.clone(),
            }),
            tree: Arc::new(TreeBrowser::of(&broker)),
            tracer: Arc::new(Tracer {
                pipeline: broker.pipeline.clone(),
                remote: broker.remote.clone(),
                links,
            }),
            xa,
            scheduled: Arc::new(ScheduledAdmin {
                current: current.clone(),
                pipeline: broker.pipeline.clone(),
                commits: commits.clone(),
                span: span.clone(),
            }),
            messages: Arc::new(MessageAdmin {
                clients: broker.clients.clone(),
                commits: commits.clone(),
                tasks: tasks.clone(),
            }),
            durables: Arc::new(DurableAdmin {
                subscriptions: broker.subscriptions.clone(),
                queue_list: queue_list.clone(),
                commits: commits.clone(),
                span: span.clone(),
            }),
            queues: Arc::new(QueueAdmin {
                list: queue_list,
                named_queues: broker.named_queues.clone(),
                deleter: QueueDeleter::new(broker.clone()),
                commits,
                span: span.clone(),
            }),
            mqsc: Arc::new(Mqsc {
                objects: mqsc::Objects::of(&broker),
                catalog: catalog.clone(),
                span: span.clone(),
            }),
            racf: Arc::new(RacfImporter {
                current: current.clone(),
                catalog: catalog.clone(),
                span: span.clone(),
            }),
            amlen: Arc::new(TopicPolicies {
                current: current.clone(),
                catalog: catalog.clone(),
                span: span.clone(),
            }),
            access: Arc::new(AccessAdmin { current: current.clone(), catalog, span: span.clone() }),
            explainer: Arc::new(Explainer { current }),
            status,
            clients,
            directory,
            routers,
            cluster,
            instances,
            scheduler,
            probes: health::router(store.clone(), broker.logins.clone(), tasks.clone()),
        };
        admin.spawn_tasks(tasks);
        Ok(admin)
    }

    fn spawn_tasks(&self, tasks: &Tasks) {
        tasks.spawn(self.scheduler.clone().run());
        tasks.spawn(self.history.clone().run());
        let server = RemoteServer {
            current: self.guard.current.clone(),
            audit: self.audit.trail.clone(),
            routes: self.behind_roles(self.routes().merge(self.probes.clone())),
        };
        tasks.spawn(Arc::new(server).run(self.remote.links.clone(), tasks.clone()));
    }

    fn behind_roles(&self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(self.guard.clone(), guard::authorize))
    }

    /// The routes that this router serves itself, other than the probes, with no guard yet.
    fn routes(&self) -> Router {
        let rest_api = RestApi::default()
            .mount(&self.status, status::routes)
            .mount(&self.history, history::routes)
            .mount(&self.fleet, fleet::routes)
            .mount(&self.audit, audit::routes)
            .mount(&self.installer, tls_files::routes)
            .mount(&self.clients, clients::routes)
            .mount(&self.reloader, reload::routes)
            .mount(&self.exporter, export::routes)
            .mount(&self.backups, backup::routes)
            .mount(&self.topics, topics::routes)
            .mount(&self.tree, topics::tree::routes)
            .mount(&self.directory, directory::routes)
            .mount(&self.tracer, trace::routes)
            .mount(&self.messages, messages::routes)
            .mount(&self.scheduled, scheduled::routes)
            .mount(&self.xa, xa::routes)
            .mount(&self.durables, durables::routes)
            .mount(&self.scheduler, scheduler::routes)
            .mount(&self.queues, queues::routes)
            .mount(&self.backlog, queues::backlog::routes)
            .mount(&self.files, queues::files::routes)
            .mount(&self.backlog.operations, queues::operations::routes)
            .mount(&self.routers, routers::routes)
            .mount(&self.cluster, cluster::routes)
            .mount(&self.instances, instances::routes)
            .mount(&self.mqsc, mqsc::routes)
            .mount(&self.racf, racf::routes)
            .mount(&self.access, access::routes)
            .mount(&self.explainer, access::explain::routes);
        let no_such_route = async || {
            let message = "there is no such route; /api/v1/openapi.json lists them";
            AdminError::new(StatusCode::NOT_FOUND, message)
        };
        rest_api
            .finish()
            .merge(metrics::router(self.metrics.clone()))
            .merge(amlen::router(self.amlen.clone()))
            .merge(console::router())
            .fallback(no_such_route)
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
    }

    /// Every route of an admin listener. All but the probes are behind the guard.
    fn router(&self) -> Router {
        let routes = self.routes();
        let forwarding =
            remote::router(self.remote.clone(), routes.clone().merge(self.probes.clone()));
        self.behind_roles(routes.merge(forwarding))
            .layer(middleware::from_fn_with_state(self.guard.clone(), guard::authenticate))
            .merge(self.probes.clone())
    }

    /// Serves the connections of one admin listener until `tasks` stop.
    pub fn serve(&self, incoming: Incoming, tasks: &Tasks) {
        let service = self.router().into_make_service_with_connect_info::<Caller>();
        let server =
            axum::serve(HttpListener(incoming), service).with_graceful_shutdown(tasks.stopping());
        tasks.spawn_graceful(async { _ = server.await });
    }

    /// Applies the configuration file again, on this instance only. The log says how that went.
    pub async fn reload(&self) {
        let record = Record::new("signal", "reload".into());
        let _ = self.audit.trail.record(record, self.reloader.reload()).await;
    }
}
