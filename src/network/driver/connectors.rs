//! Connectors. Each dials another router's listener, and dials again after any failure: quickly at
//! first, and then ever more slowly, up to its `retry-time`.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;

use super::connection::{
    ChunkReader, ChunkWriter, Connection, HTTP2_FRAME_BYTES, HTTP2_WINDOW_BYTES,
    MAX_ENCODED_CHUNK_BYTES, SILENCE_LIMIT,
};
use super::open_link::OpenLink;
use crate::cause;
use crate::config::Connector;
use crate::contention::CountedMutex;
use crate::names::RouterName;
use crate::network::{LinkError, Network};
use crate::proto::link::routing_client::RoutingClient;
use crate::tasks::Tasks;
use crate::tls::{self, Chain};
use crate::transport::challenge::Role;
use crate::transport::dial;
use crate::transport::silence::Watched;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// After a link that has lasted this long, the pauses between attempts start short again.
const STABLE_LINK: Duration = Duration::from_millis(200);
/// How long a link stays beside its replacement, over which the routes are advertised meanwhile.
const OVERLAP: Duration = Duration::from_secs(5);

/// A connector, as the admin API shows it.
#[derive(Clone, Debug)]
pub struct ConnectorStatus {
    pub name: String,
    pub address: String,
    /// The router that the connector is linked to, or why there is no link.
    pub state: Result<RouterName, ConnectorProblem>,
}

/// Why a connector has no link.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectorProblem {
    #[error("disabled")]
    Disabled,
    /// The first attempt has not ended yet.
    #[error("dialling")]
    Dialling,
    #[error(transparent)]
    Failed(LinkError),
}

/// One connector, shared by its task and by whoever asks for its status.
struct Dialler {
    connector: Connector,
    state: Mutex<Result<RouterName, ConnectorProblem>>,
    reloaded: Notify,
}

/// A dialler, and the means to stop its task.
struct Running {
    dialler: Arc<Dialler>,
    tasks: Tasks,
}

/// The connectors that are in force, by name.
#[derive(Default)]
pub struct Connectors(BTreeMap<String, Running>);

impl Connectors {
    /// Starts and stops diallers to match `connectors`. An unchanged connector keeps its link,
    /// unless the certificates call for a new one.
    pub fn set(
        &mut self,
        connectors: &[Connector],
        network: &Arc<CountedMutex<Network>>,
        tasks: &Tasks,
    ) {
        for (_, stale) in
            self.0.extract_if(.., |_, running| !connectors.contains(&running.dialler.connector))
        {
            stale.tasks.cancel();
        }
        self.0.values().for_each(|running| running.dialler.reloaded.notify_one());
        for connector in connectors {
            self.0.entry(connector.name.clone()).or_insert_with(|| {
                let (dialler, tasks) = (Arc::new(Dialler::new(connector)), tasks.child());
                if connector.enabled {
                    tasks.spawn(dialler.clone().keep_dialling(network.clone()));
                }
                Running { dialler, tasks }
            });
        }
    }

    pub fn statuses(&self) -> Vec<ConnectorStatus> {
        self.0.values().map(|running| running.dialler.status()).collect()
    }
}

/// The certificates that the two ends of a link have shown.
struct Chains {
    own: Option<Chain>,
    peers: Chain,
}

/// A link that has just come up.
struct Dialled<'a> {
    link: OpenLink<'a>,
    connection: Connection,
    chains: Chains,
}

/// A link that was up, and has gone down.
struct EndedLink {
    lasted: Duration,
    error: LinkError,
}

impl Dialler {
    fn new(connector: &Connector) -> Self {
        let problem =
            if connector.enabled { ConnectorProblem::Dialling } else { ConnectorProblem::Disabled };
        Self {
            connector: connector.clone(),
            state: Mutex::new(Err(problem)),
            reloaded: Notify::new(),
        }
    }

    fn status(&self) -> ConnectorStatus {
        ConnectorStatus {
            name: self.connector.name.clone(),
            address: self.connector.address(),
            state: self.state.lock().clone(),
        }
    }

    async fn keep_dialling(self: Arc<Self>, network: Arc<CountedMutex<Network>>) {
        let connector = &self.connector;
        let mut failing_since = Instant::now();
        loop {
            let error = match self.dial(&network).await {
                Ok(EndedLink { lasted, error }) => {
                    if lasted >= STABLE_LINK {
                        failing_since = Instant::now();
                    }
                    error
                }
                Err(error) => {
                    let last_problem = self.state.lock().as_ref().err().map(ToString::to_string);
                    if last_problem != Some(error.to_string()) {
                        tracing::warn!(connector = ?connector.name, address = %connector.address(), "cannot link, and will keep trying: {error}");
                    }
                    error
                }
            };
            *self.state.lock() = Err(ConnectorProblem::Failed(error));
            // With this pause, a router that comes back is found within a quarter of the time that
            // it was away.
            tokio::time::sleep(
                (failing_since.elapsed() / 4).clamp(FIRST_PAUSE, connector.retry_time),
            )
            .await;
        }
    }

    /// Opens a link and carries it until it goes down. An error means that no link came up.
    async fn dial(&self, network: &CountedMutex<Network>) -> Result<EndedLink, LinkError> {
        let mut current = self.open(network).await?;
        let (started, mut replaced) = (Instant::now(), None);
        loop {
            let Dialled { link, connection, chains } = current;
            *self.state.lock() = Ok(link.router.clone());
            let (mut carrying, old) = (Box::pin(link.carry(connection)), replaced.take());
            let overlap = async {
                OptionFuture::from(old.map(|old| tokio::time::timeout(OVERLAP, old))).await;
                std::future::pending().await
            };
            let next = tokio::select! {
                error = &mut carrying => Err(error),
                next = self.replacement(network, &chains) => next,
                never = overlap => never,
            };
            match next {
                Ok(next) => (current, replaced) = (next, Some(carrying)),
                Err(error) => return Ok(EndedLink { lasted: started.elapsed(), error }),
            }
        }
    }

    /// This router's chain as it is on disk now.
    fn own_chain(&self) -> Option<Chain> {
        tls::certificates(&self.connector.tls.as_ref()?.certificate_and_key.as_ref()?.0).ok()
    }

    async fn open<'a>(&self, network: &'a CountedMutex<Network>) -> Result<Dialled<'a>, LinkError> {
        let connector = &self.connector;
        // The handshake is part of the attempt, so an address at which another program or a router
        // with another password answers does not hide the right one.
        let attempt = |stream| async move {
            let own = self.own_chain();
            let (mut connection, peers) =
                connect(connector, stream).await.map_err(io::Error::other)?;
            let password = connector.password.as_ref();
            let link = OpenLink::open(network, &mut connection, Role::Dialler, password).await;
            Ok(Dialled {
                link: link.map_err(io::Error::other)?,
                connection,
                chains: Chains { own, peers },
            })
        };
        dial::first_working(&connector.host, connector.port, attempt)
            .await
            .map_err(|error| LinkError::Transport(error.to_string()))
    }

    /// Waits for a reload after which a link with these chains should not stay, and opens the link
    /// that takes its place. The old one carries on meanwhile, so that no route is lost. An error
    /// means that the old link must be cut all the same.
    async fn replacement<'a>(
        &self,
        network: &'a CountedMutex<Network>,
        chains: &Chains,
    ) -> Result<Dialled<'a>, LinkError> {
        let Some(files) = &self.connector.tls else { return std::future::pending().await };
        loop {
            self.reloaded.notified().await;
            let refusal = files.crl.as_ref().and_then(|_| files.check_chain(&chains.peers).err());
            if refusal.is_none() && self.own_chain() == chains.own {
                continue;
            }
            match (self.open(network).await, refusal) {
                (Ok(next), _) => return Ok(next),
                (_, Some(refusal)) => {
                    tracing::warn!(connector = ?self.connector.name, "the link is cut: {refusal}");
                    return Err(LinkError::Transport(refusal.to_string()));
                }
                (Err(error), None) => {
                    tracing::warn!(connector = ?self.connector.name, "cannot link with the new certificate, so the old link stays: {error}");
                }
            }
        }
    }
}

/// Sets up TLS and gRPC on a TCP connection, and starts the call that carries the link. It also
/// returns the other router's chain.
async fn connect(
    connector: &Connector,
    stream: TcpStream,
) -> Result<(Connection, Chain), LinkError> {
    let (address, failed) = (connector.address(), |error: tonic::transport::Error| {
        LinkError::Transport(cause::of(&error))
    });
    let dial::Secured { stream, names, chain } =
        dial::secure(stream, &connector.host, connector.tls.as_ref())
            .await
            .map_err(|error| LinkError::Transport(error.to_string()))?;
    let stream = Watched::new(stream, SILENCE_LIMIT);
    let activity = stream.activity().clone();
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(failed)?
        .initial_stream_window_size(HTTP2_WINDOW_BYTES)
        .initial_connection_window_size(HTTP2_WINDOW_BYTES)
        .max_frame_size(HTTP2_FRAME_BYTES);
    let mut client = RoutingClient::new(dial::channel(endpoint, stream).await.map_err(failed)?)
        .max_decoding_message_size(MAX_ENCODED_CHUNK_BYTES);
    let (writer, chunks) = ChunkWriter::channel(connector.uses_compression);
    let response = client.link(ReceiverStream::new(chunks)).await.map_err(|status| {
        LinkError::Transport(match status.code() {
            tonic::Code::Unimplemented => "that port is not a routing listener".into(),
            _ => "the connection was closed at once; is that a routing listener, does its host access list admit this host, and do both ends agree on TLS and trust each other's certificates?".into(),
        })
    })?;
    let reader = ChunkReader::new(response.into_inner());
    Ok((Connection { reader, writer, activity, address, names }, chain))
}
