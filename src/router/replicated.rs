//! One instance of a replicated router. While it leads it serves; otherwise it passes each
//! connection to the leader, and holds it for a while if there is none.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::error::{RouterError, store_error};
use super::serving::Serving;
use crate::admin::{self, Settings};
use crate::broker::Broker;
use crate::config::{Config, Listener, Service};
use crate::replica::{ForwardedConnection, Instance, Role};
use crate::store::{Store, StoreError, Urgency};
use crate::tasks::Tasks;
use crate::transport::listen::{Accepted, Alpn, Incoming, LOGIN_TIME, Socket, Stream};

/// How long a connection waits for a leader. It is longer than an election, and shorter than a
/// client's timeout.
const LEADER_TIMEOUT: Duration = Duration::from_millis(2500);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How long a leader that is stopping waits for another instance to take over.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);

/// Why the leader does not serve a connection that another instance has passed to it. The other
/// instance logs the text.
#[derive(Debug, thiserror::Error)]
enum NotServed {
    #[error("its file has no such listener: {0}")]
    NoSuchListener(String),
    #[error("it is not serving")]
    NotServing,
    #[error("the address is not in its host access list")]
    HostRefused,
    #[error("its listener requires a certificate")]
    NoCertificate,
}

/// An instance, with the broker that it runs while it leads.
pub struct Replicated {
    pub instance: Arc<Instance>,
    settings: Arc<Settings>,
    /// `None` unless this instance leads and has opened its broker.
    serving: watch::Sender<Option<Arc<Serving>>>,
    /// Held while a broker opens and during a reload, so that neither misses the other.
    changing: tokio::sync::Mutex<()>,
    /// Answers probes, and any admin request while there is no leader.
    local_admin: mpsc::Sender<Accepted>,
    tasks: Tasks,
}

/// The listener on which the instance `name` takes connections from the other instances.
fn instance_listener<'a>(config: &'a Config, name: &str) -> Option<&'a Listener> {
    Some(&config.replica.as_ref()?.instances.get(name)?.listener)
}

impl Replicated {
    /// Starts the instance `name`. It also returns the address at which the other instances reach
    /// it.
    pub async fn start(
        name: &str,
        settings: &Arc<Settings>,
        tasks: &Tasks,
    ) -> Result<(Arc<Self>, SocketAddr), RouterError> {
        let config = settings.config();
        let listener =
            instance_listener(&config, name).ok_or(RouterError::NoSuchInstance(name.into()))?;
        let (socket, instance_name) = (Socket::bind(listener).await?, name.to_owned());
        let ((passing, mut passed), (local_admin, local_requests), address) =
            (mpsc::channel(64), mpsc::channel(64), socket.address());
        let instance = Instance::start(name, settings.subscribe(), passing, &tasks.child())
            .map_err(store_error(&config))?;
        instance.listen(socket.accept(
            settings.subscribe(),
            move |config| instance_listener(config, &instance_name),
            Alpn::Http2,
            tasks,
        ));
        admin::serve_as_instance(local_requests, instance.clone(), tasks);
        let (serving, changing) = Default::default();
        let replicated = Arc::new(Self {
            instance,
            settings: settings.clone(),
            serving,
            changing,
            local_admin,
            tasks: tasks.clone(),
        });
        tasks.spawn(replicated.clone().follow_role());
        let this = replicated.clone();
        tasks.spawn(async move {
            loop {
                tokio::select! {
                    Some(passed) = passed.recv() => this.tasks.spawn(this.clone().take_passed(passed)),
                    () = this.instance.reload.notified() => this.reload().await,
                }
            }
        });
        Ok((replicated, address))
    }

    /// Opens a broker each time that this instance becomes the leader, and cancels it afterwards.
    async fn follow_role(self: Arc<Self>) {
        let mut roles = self.instance.role();
        while let Ok(Role::Leading(store)) =
            roles.wait_for(|role| matches!(role, Role::Leading(_))).await.map(|role| role.clone())
        {
            match self.start_serving(&store).await {
                Ok(()) | Err(StoreError::NotLeader) => {}
                Err(error) => self.instance.fail(error),
            }
            let _ = roles.wait_for(|role| *role != Role::Leading(store.clone())).await;
            self.serving.send_replace(None).inspect(|serving| serving.cancel());
        }
    }

    async fn start_serving(&self, store: &Arc<Store>) -> Result<(), StoreError> {
        let _changing = self.changing.lock().await;
        let broker =
            tokio::task::block_in_place(|| Broker::open(store.clone(), self.settings.config()))?;
        store.journal().committed(store.journal().submit([], Urgency::Immediate)).await?;
        let serving = Serving::start(
            broker,
            &self.settings,
            Some(self.instance.clone()),
            self.tasks.separate(),
        )?;
        self.serving.send_replace(Some(Arc::new(serving)));
        Ok(())
    }

    fn serving(&self) -> Option<Arc<Serving>> {
        self.serving.borrow().clone()
    }

    pub async fn reload(&self) {
        let _changing = self.changing.lock().await;
        match self.serving() {
            Some(serving) => serving.admin.reload().await,
            None => _ = self.settings.reload(|_| ()).await,
        }
    }

    pub async fn dispatch_all(self: Arc<Self>, service: Service, mut incoming: Incoming) {
        while let Some(accepted) = incoming.recv().await {
            self.tasks.spawn(self.clone().dispatch(service, accepted));
        }
    }

    /// Serves a connection here or passes it to the leader, and tries again until `LEADER_TIMEOUT`.
    async fn dispatch(self: Arc<Self>, service: Service, mut accepted: Accepted) {
        if let Service::Admin(_) = service {
            let mut stream = BufReader::new(accepted.stream);
            let Ok(Ok(start)) = timeout(LOGIN_TIME, stream.fill_buf()).await else { return };
            let is_probe = admin::is_probe(start);
            accepted.stream = Stream::Right(Box::new(stream));
            if is_probe {
                return drop(self.local_admin.send(accepted).await);
            }
        }
        let (deadline, label, mut refusal) =
            (Instant::now() + LEADER_TIMEOUT, service.label(&self.settings.config()), None);
        while Instant::now() < deadline {
            let role = self.instance.role().borrow().clone();
            let unserved = match (self.serving(), role) {
                (Some(serving), Role::Leading(_)) => serving.serve(service, accepted).await.err(),
                (_, Role::Following(leader)) => {
                    self.instance.forward(&leader, &label, accepted).await.err().map(
                        |(accepted, problem)| {
                            refusal =
                                Some(format!("the leader {leader} did not take it: {problem}"));
                            accepted
                        },
                    )
                }
                _ => Some(accepted),
            };
            let Some(unserved) = unserved else { return };
            accepted = unserved;
            sleep(RETRY_PAUSE).await;
        }
        refusal.inspect(|refusal| tracing::warn!(address = %accepted.peer.address, "a connection is closed: {refusal}"));
        if let Service::Admin(_) = service {
            let _ = self.local_admin.send(accepted).await;
        }
    }

    /// Serves a connection that another instance has passed on. That instance's listener has
    /// admitted the connection, and this instance's listener of the same name must admit it too.
    async fn take_passed(
        self: Arc<Self>,
        ForwardedConnection { listener, mut accepted, answer }: ForwardedConnection,
    ) {
        let config = self.settings.config();
        let found = Service::all(&config).find(|(service, _)| service.label(&config) == listener);
        let outcome = match (found, self.serving()) {
            (None, _) => Err(NotServed::NoSuchListener(listener)),
            (_, None) => Err(NotServed::NotServing),
            (Some((_, local)), _) if !local.hosts.admits(Some(accepted.peer.address.ip())) => {
                Err(NotServed::HostRefused)
            }
            (Some((_, local)), _)
                if accepted.peer.names.is_none()
                    && local.tls.as_ref().is_some_and(|tls| tls.requires_certificate()) =>
            {
                Err(NotServed::NoCertificate)
            }
            (Some((service, local)), Some(serving)) => {
                accepted.peer.is_local &= local.is_loopback();
                serving.serve(service, accepted).await.map_err(|_| NotServed::NotServing)
            }
        };
        let _ = answer.send(outcome.map_err(|refusal| refusal.to_string()));
    }

    /// Stops the instance. A leader first commits what it has accepted, and transfers its
    /// leadership.
    pub async fn stop(&self) -> Result<(), StoreError> {
        if let Some(serving) = self.serving() {
            serving.stop().await;
            let (journal, mut roles) = (serving.broker.store().journal(), self.instance.role());
            let transfer = async {
                journal.committed(journal.submit([], Urgency::Immediate)).await.ok()?;
                let transferee =
                    self.instance.as_leader(|node| node.transfer_leadership(None)).ok()?;
                tracing::info!("handing the leadership to the instance {transferee}");
                roles.wait_for(|role| matches!(role, Role::Following(_))).await.ok().map(drop)
            };
            let _ = timeout(TRANSFER_TIMEOUT, transfer).await;
        }
        self.instance.stop();
        self.instance.ended().await
    }
}
