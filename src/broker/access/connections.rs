//! The list of connected clients that `martlet clients` and the console show, and the way to tell
//! one of them to end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};

use futures_util::task::AtomicWaker;
use tokio::sync::oneshot;

use super::login::LoginError;
use crate::access::{ConnectionNumber, Identity};
use crate::broker::lock::{Mutex, rank};
use crate::message::Millis;
use crate::names::ClientId;

/// How many events may wait for upkeep, which takes them several times a second.
const MAX_EVENTS: usize = 65_536;

/// Why the router has ended a connection. The client is shown this text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disconnected {
    #[error("disconnected by an administrator{}", .0.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default())]
    ByAdministrator(Option<Arc<str>>),
    #[error("{}", LoginError::Draining)]
    Draining,
    #[error("the token has expired")]
    TokenExpired,
}

/// Tells a connection that an administrator has ended it.
#[derive(Default)]
struct DisconnectSignal {
    why: OnceLock<Disconnected>,
    waker: AtomicWaker,
}

/// One MQTT, AMQP or SMQP connection, or one gRPC stream.
pub struct ConnectedClient {
    pub identity: Arc<Identity>,
    pub since: Millis,
    /// Stays the same when the connection gets another client id.
    signal: Arc<DisconnectSignal>,
}

impl ConnectedClient {
    pub fn number(&self) -> u64 {
        self.identity.connection.0
    }

    /// Its entry in `by_expiry`, if it has a token.
    fn expiry(&self) -> Option<(Millis, u64)> {
        self.identity.expiry().as_finite().map(|expiry| (Millis(expiry), self.number()))
    }
}

/// A client has come or gone.
pub struct ConnectionEvent {
    pub client: Arc<ConnectedClient>,
    pub is_connected: bool,
}

struct Entry {
    client: Arc<ConnectedClient>,
    /// Nothing is ever sent. Dropping these wakes those who wait for the connection to end.
    watchers: Vec<oneshot::Sender<()>>,
}

/// The clients, numbered in the order of their arrival. No number is used twice.
#[derive(Default)]
pub struct ConnectedClients {
    last_number: AtomicU64,
    /// Changes only under the lock of `by_number`.
    is_draining: AtomicBool,
    by_number: Mutex<BTreeMap<u64, Entry>, { rank::LEAF }>,
    /// The numbers of the connections that have a token, by its expiry.
    by_expiry: Mutex<BTreeSet<(Millis, u64)>, { rank::LEAF }>,
    /// The events that have not been taken yet, and how many more there was no room for.
    events: Mutex<(Vec<ConnectionEvent>, u64), { rank::LEAF }>,
}

/// Keeps a client in the list until it is dropped.
pub struct ClientRegistration {
    clients: Arc<ConnectedClients>,
    client: Arc<ConnectedClient>,
    is_announced: bool,
}

impl ClientRegistration {
    /// Notes the event that the client has connected, unless that has been done.
    pub fn announce(&mut self) {
        if !std::mem::replace(&mut self.is_announced, true) {
            self.clients.note_event(&self.client, true);
        }
    }

    /// Lists the connection under another client id. It keeps its number and its time.
    pub fn rename(&mut self, client: ClientId) {
        let identity = Arc::new(Identity { client, ..(**self.identity()).clone() });
        let (since, signal) = (self.client.since, self.client.signal.clone());
        self.client = Arc::new(ConnectedClient { identity, since, signal });
        if let Some(entry) = self.clients.by_number.lock().get_mut(&self.client.number()) {
            entry.client = self.client.clone();
        }
    }

    /// The client's identity, with the number of its connection. A consumer that is opened with it
    /// is listed under this connection.
    pub fn identity(&self) -> &Arc<Identity> {
        &self.client.identity
    }

    /// Ready once an administrator has told the connection to end. The protocol must then return
    /// the client's unacknowledged messages with no failure counted, and tell the client why.
    pub fn poll_disconnected(&self, waker: &Waker) -> Poll<Disconnected> {
        self.client.signal.waker.register(waker);
        self.client.signal.why.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }

    /// As [`Self::poll_disconnected`], for a task.
    pub async fn disconnected(&self) -> Disconnected {
        std::future::poll_fn(|context| self.poll_disconnected(context.waker())).await
    }
}

impl Drop for ClientRegistration {
    fn drop(&mut self) {
        self.announce();
        let entry = self.clients.by_number.lock().remove(&self.client.number());
        if let Some(expiry) = self.client.expiry() {
            self.clients.by_expiry.lock().remove(&expiry);
        }
        self.clients.note_event(&self.client, false);
        // The watchers are woken outside the lock.
        drop(entry);
    }
}

impl ConnectedClients {
    /// Gives an identity the number of a new connection.
    pub(in crate::broker) fn numbered(&self, who: Identity) -> Arc<Identity> {
        let connection = ConnectionNumber(self.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        Arc::new(Identity { connection, ..who })
    }

    /// `identity` must come from [`Self::numbered`].
    pub(in crate::broker) fn register(
        self: &Arc<Self>,
        identity: Arc<Identity>,
        since: Millis,
    ) -> ClientRegistration {
        let mut registration = self.register_unannounced(identity, since);
        registration.announce();
        registration
    }

    /// As [`Self::register`], but the event waits for [`ClientRegistration::announce`] or for the
    /// connection's end.
    pub(in crate::broker) fn register_unannounced(
        self: &Arc<Self>,
        identity: Arc<Identity>,
        since: Millis,
    ) -> ClientRegistration {
        let (signal, watchers) = Default::default();
        let client = Arc::new(ConnectedClient { identity, since, signal });
        let entry = Entry { client: client.clone(), watchers };
        let replaced = self.by_number.lock().insert(client.number(), entry);
        debug_assert!(replaced.is_none(), "two connections have one number");
        client.expiry().into_iter().for_each(|expiry| _ = self.by_expiry.lock().insert(expiry));
        // It may have logged in just before the router began to drain.
        if self.is_draining.load(Ordering::Relaxed) {
            let _ = client.signal.why.set(Disconnected::Draining);
        }
        ClientRegistration { clients: self.clone(), client, is_announced: false }
    }

    fn note_event(&self, client: &Arc<ConnectedClient>, is_connected: bool) {
        let (events, missed) = &mut *self.events.lock();
        match events.len() < MAX_EVENTS {
            true => events.push(ConnectionEvent { client: client.clone(), is_connected }),
            false => *missed += 1,
        }
    }

    /// The events since the last call, and how many more there was no room for.
    pub(in crate::broker) fn take_events(&self) -> (Vec<ConnectionEvent>, u64) {
        std::mem::take(&mut self.events.lock())
    }

    pub fn count(&self) -> usize {
        self.by_number.lock().len()
    }

    /// Every client, the earliest first.
    pub fn all(&self) -> Vec<Arc<ConnectedClient>> {
        self.by_number.lock().values().map(|entry| entry.client.clone()).collect()
    }

    /// While the router drains, every connection is told to end.
    pub(in crate::broker) fn set_draining(&self, is_draining: bool) {
        let by_number = self.by_number.lock();
        self.is_draining.store(is_draining, Ordering::Relaxed);
        drop(by_number);
        for client in self.all().iter().filter(|_| is_draining) {
            drop(self.disconnect(client, Disconnected::Draining));
        }
    }

    /// Tells each connection whose token has expired to end.
    pub(in crate::broker) fn disconnect_expired(&self, now: Millis) {
        let expired =
            Vec::from_iter(self.by_expiry.lock().extract_if(..=(now, u64::MAX), |_| true));
        for (_, number) in expired {
            let client = self.by_number.lock().get(&number).map(|entry| entry.client.clone());
            client
                .iter()
                .for_each(|client| drop(self.disconnect(client, Disconnected::TokenExpired)));
        }
    }

    /// Tells a connection to end. The future is ready once it has, and need not be awaited.
    pub fn disconnect(
        &self,
        client: &ConnectedClient,
        why: Disconnected,
    ) -> impl Future<Output = ()> + use<> {
        let (watcher, ended) = oneshot::channel();
        if let Some(entry) = self.by_number.lock().get_mut(&client.number()) {
            entry.watchers.push(watcher);
        }
        // Of two administrators, the first one's reason stands.
        let _ = client.signal.why.set(why);
        client.signal.waker.wake();
        async { _ = ended.await }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::broker::testing::WakeFlag;

    fn connect(clients: &Arc<ConnectedClients>, time: u64) -> ClientRegistration {
        clients.register(clients.numbered(Identity::default()), Millis(time))
    }

    #[test]
    fn a_client_is_listed_until_its_registration_is_dropped_and_its_number_is_not_used_again() {
        let clients = Arc::new(ConnectedClients::default());
        let [_first, second] = [10, 20].map(|time| connect(&clients, time));
        drop(second);
        let _third = connect(&clients, 30);
        let listed = Vec::from_iter(clients.all().iter().map(|own| (own.number(), own.since.0)));
        assert_eq!(listed, [(1, 10), (3, 30)]);
    }

    #[test]
    fn a_renamed_client_keeps_its_number_and_its_time_and_can_be_disconnected_by_its_old_entry() {
        let clients = Arc::new(ConnectedClients::default());
        let mut registration = connect(&clients, 10);
        let old = clients.all().remove(0);
        registration.rename(ClientId::whole("app").unwrap());
        let [new] = &clients.all()[..] else { panic!("it is not listed once") };
        assert_eq!((new.number(), new.since.0, new.identity.client.as_str()), (1, 10, "app"));
        drop(clients.disconnect(&old, Disconnected::ByAdministrator(None)));
        assert!(registration.poll_disconnected(Waker::noop()).is_ready());
    }

    #[test]
    fn only_the_disconnected_client_is_woken_and_the_administrator_learns_when_it_has_gone() {
        let clients = Arc::new(ConnectedClients::default());
        let [first, second] = [1, 2].map(|time| connect(&clients, time));
        let flag = Arc::new(WakeFlag::default());
        assert!(first.poll_disconnected(&flag.clone().into()).is_pending());

        let why = Disconnected::ByAdministrator(Some("stuck".into()));
        assert_eq!(why.to_string(), "disconnected by an administrator: stuck");
        let mut ended = Box::pin(clients.disconnect(&clients.all()[0], why.clone()));
        assert!(flag.has_rung());
        assert_eq!(first.poll_disconnected(Waker::noop()), Poll::Ready(why));
        assert!(second.poll_disconnected(Waker::noop()).is_pending());
        assert_eq!((&mut ended).now_or_never(), None);
        drop(first);
        assert_eq!(ended.now_or_never(), Some(()));
    }
}
