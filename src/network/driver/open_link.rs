//! Takes a connection through the handshake, and then carries its chunks to and from the
//! [`Network`] until the link fails.

use std::future::poll_fn;
use std::time::Duration;

use tokio::time::timeout;

use super::compression::is_agreed;
use super::connection::Connection;
use super::handshake::{Handshake, hello};
use crate::config::Secret;
use crate::contention::CountedMutex;
use crate::message::{Now, Uptime};
use crate::names::RouterName;
use crate::network::{LinkError, LinkId, Network, Reassembly, TICK};
use crate::proto::link::frame;
use crate::transport::challenge::Role;
use crate::transport::listen::LOGIN_TIME;

/// How long a refused router is given to read the reason and hang up.
const REFUSAL_TIME: Duration = Duration::from_secs(3);

/// A link that is up. Dropping it takes the link down, so cancelling its task does too.
pub struct OpenLink<'a> {
    network: &'a CountedMutex<Network>,
    id: LinkId,
    pub router: RouterName,
}

impl Drop for OpenLink<'_> {
    fn drop(&mut self) {
        self.network.lock().link_down(self.id);
    }
}

impl<'a> OpenLink<'a> {
    /// Runs the handshake and adds the link to the network. If this router refuses the link, it
    /// tells the other router why.
    pub async fn open(
        network: &'a CountedMutex<Network>,
        connection: &mut Connection,
        role: Role,
        password: Option<&Secret>,
    ) -> Result<Self, LinkError> {
        let opened =
            timeout(LOGIN_TIME, Self::shake_hands(network, connection, role, password)).await;
        let opened = opened.unwrap_or_else(|_| {
            Err(LinkError::Transport("the handshake took more than 10 seconds".into()))
        });
        if let Err(
            error @ (LinkError::NameInUse(_)
            | LinkError::Password
            | LinkError::Certificate(..)
            | LinkError::Version(..)),
        ) = &opened
        {
            let _ = timeout(REFUSAL_TIME, async {
                connection
                    .writer
                    .send_handshake_frame(frame::Kind::Refusal(error.to_string()))
                    .await?;
                // Hanging up at once could discard the refusal on its way.
                while connection.reader.next_handshake_frame().await.is_ok() {}
                Ok::<(), LinkError>(())
            })
            .await;
        }
        opened
    }

    async fn shake_hands(
        network: &'a CountedMutex<Network>,
        connection: &mut Connection,
        role: Role,
        password: Option<&Secret>,
    ) -> Result<Self, LinkError> {
        let Connection { reader, writer, address, names, .. } = connection;
        let unexpected = || LinkError::Malformed("a frame out of order");
        let local_hello = hello(network.lock().me(), rand::random());
        writer.send_handshake_frame(frame::Kind::Hello(local_hello.clone())).await?;
        let (frame::Kind::Hello(remote_hello), offers) = reader.next_handshake_frame().await?
        else {
            return Err(unexpected());
        };
        let handshake = Handshake::new(role, password, &local_hello, &remote_hello)?;
        names.iter().try_for_each(|names| handshake.check_certificate(names))?;
        if role == Role::Dialler {
            writer.send_handshake_frame(frame::Kind::Proof(handshake.proof())).await?;
        }
        let (frame::Kind::Proof(proof), _) = reader.next_handshake_frame().await? else {
            return Err(unexpected());
        };
        let peer = handshake.verify(&proof)?;
        let router = peer.name.clone();
        let id = network.lock().link_up(peer, address.clone(), offers.framing)?;
        let link = Self { network, id, router };
        if role == Role::Listener {
            writer.send_handshake_frame(frame::Kind::Proof(handshake.proof())).await?;
        }
        if is_agreed(writer.compression, offers.compression) {
            connection.start_compression();
        }
        Ok(link)
    }

    /// Carries frames until the link fails.
    pub async fn carry(self, connection: Connection) -> LinkError {
        let Connection { mut reader, mut writer, activity, address, .. } = connection;
        let (network, id) = (self.network, self.id);
        tracing::info!(router = %self.router, %address, compressed = writer.is_compressing().then_some(true), "link up");
        let reading = async {
            let mut reassembly = Reassembly::default();
            loop {
                let arrival = reassembly.push(reader.next().await?)?;
                network.lock().receive(id, arrival, Uptime::now())?;
            }
        };
        let writing = async {
            loop {
                let chunk = poll_fn(|context| {
                    network.lock().poll_transmit(id, Now::read(), context.waker())
                })
                .await?;
                if writer.send(chunk).await.is_err() {
                    // Let the reading half report the failure, since it learns the cause.
                    std::future::pending::<()>().await;
                }
            }
        };
        // Neither half notices silence while it waits for a dead connection.
        let watching = async {
            while network.lock().is_up(id) {
                let count = activity.count();
                tokio::time::sleep(TICK).await;
                if activity.count() != count {
                    network.lock().note_activity(id);
                }
            }
            LinkError::Silent
        };
        let outcome: Result<std::convert::Infallible, LinkError> = tokio::select! {
            outcome = reading => outcome,
            outcome = writing => outcome,
            error = watching => Err(error),
        };
        let Err(error) = outcome;
        tracing::warn!(router = %self.router, %address, "link down: {error}");
        error
    }
}
