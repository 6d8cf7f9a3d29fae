//! Lists the connected clients with their consumers, and disconnects one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use tokio::task::block_in_place;
use tracing::Span;

use super::api::paging::{Page, page, text_search};
use super::api::{self, AdminError, Administrator, JsonBody, Operation, Part, QueryString, Routes};
use crate::access::Identity;
use crate::broker::{
    BrokerError, ConnectedClient, ConnectedClients, ConsumerStats, Disconnected, Queues,
};
use crate::message::Millis;
use crate::text::excerpt;

/// A consumer that has had a message for this long, and acknowledges nothing, counts as stuck.
const STUCK_AFTER_MS: u64 = 60_000;
/// With the words before it, a reason still fits into the smallest AMQP frame.
const MAX_REASON_BYTES: usize = 200;
/// How long the answer to a disconnect waits for the connections to end.
const DISCONNECT_WAIT: Duration = Duration::from_secs(10);

fn describe_consumer(queue: String, stats: &ConsumerStats, now: Millis) -> api::Consumer {
    let oldest_ms = stats.oldest_delivery.map(|sent| now.0.saturating_sub(sent.0));
    let rate = (stats.rate * 100.0).round() / 100.0;
    api::Consumer {
        queue,
        unacknowledged: stats.unacknowledged,
        oldest_unacknowledged_ms: oldest_ms,
        rate,
        is_standby: stats.is_standby,
        is_stuck: oldest_ms >= Some(STUCK_AFTER_MS) && rate == 0.0,
    }
}

fn describe(client: &ConnectedClient, consumers: Vec<api::Consumer>) -> Option<api::Client> {
    let who = &client.identity;
    let (protocol, listener) = who.listener.as_ref()?;
    Some(api::Client {
        connection: client.number(),
        client_id: who.client.as_str().into(),
        user: who.user.to_string(),
        protocol: protocol.name().into(),
        listener: listener.to_string(),
        address: who.address.map(|address| address.to_string()).unwrap_or_default(),
        since_ms: client.since.0,
        consumers,
    })
}

/// Says which connections a request means, as it would follow "there is no".
fn name_connections(request: &api::Disconnecting) -> Result<String, AdminError> {
    match (request.client_id.as_deref().map(excerpt), request.connection) {
        (Some(id), None) if !id.is_empty() => Ok(format!("connected client with the id {id:?}")),
        (Some(id), Some(number)) => Ok(format!("connection {number} with the client id {id:?}")),
        (None, Some(number)) => Ok(format!("connection {number}")),
        _ => Err(AdminError::invalid("give a client id, or the number of a connection")),
    }
}

fn check_reason(reason: Option<&str>) -> Result<Disconnected, AdminError> {
    let reason = reason.map(str::trim).filter(|reason| !reason.is_empty());
    if reason.is_some_and(|text| text.len() > MAX_REASON_BYTES || text.contains(char::is_control)) {
        return Err(AdminError::invalid(format!(
            "a reason has at most {MAX_REASON_BYTES} bytes, and no control characters"
        )));
    }
    Ok(Disconnected::ByAdministrator(reason.map(Into::into)))
}

/// The part behind `/clients`.
pub struct ClientList {
    pub connections: Arc<ConnectedClients>,
    pub queues: Arc<Queues>,
    pub span: Span,
}

impl ClientList {
    /// The consumers of clients, by the number of their connection.
    fn consumers(&self) -> BTreeMap<u64, Vec<api::Consumer>> {
        let mut consumers: BTreeMap<u64, Vec<api::Consumer>> = BTreeMap::new();
        let now = Millis::now();
        for queue in self.queues.active().iter().filter(|queue| queue.has_consumers()) {
            for stats in queue.consumer_stats() {
                let Some(who) = &stats.identity else { continue };
                let consumer = describe_consumer(queue.name(), &stats, now);
                consumers.entry(who.connection.0).or_default().push(consumer);
            }
        }
        consumers
    }

    fn describe_all(&self, clients: &[Arc<ConnectedClient>]) -> Vec<api::Client> {
        let mut consumers = self.consumers();
        let describe = |client: &Arc<ConnectedClient>| {
            describe(client, consumers.remove(&client.number()).unwrap_or_default())
        };
        clients.iter().filter_map(describe).collect()
    }

    /// How many connections each protocol has.
    pub fn count_by_protocol(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::new();
        for protocol in self.connections.all().iter().filter_map(|own| own.identity.protocol()) {
            *counts.entry(protocol.name()).or_default() += 1;
        }
        counts
    }

    /// The one that has had a message for longest comes first.
    pub fn stuck_consumers(&self) -> Vec<api::StuckConsumer> {
        let (mut consumers, mut stuck) = (self.consumers(), Vec::new());
        for client in self.connections.all() {
            let own = consumers.remove(&client.number()).into_iter().flatten();
            stuck.extend(own.filter(|own| own.is_stuck).map(|consumer| api::StuckConsumer {
                connection: client.number(),
                client_id: client.identity.client.as_str().into(),
                queue: consumer.queue,
                unacknowledged: consumer.unacknowledged,
                oldest_unacknowledged_ms: consumer.oldest_unacknowledged_ms.unwrap_or_default(),
            }));
        }
        stuck.sort_by_key(|consumer| Reverse(consumer.oldest_unacknowledged_ms));
        stuck
    }

    fn search(&self, search: &api::ClientSearch) -> Page<api::Client> {
        let mut clients = self.describe_all(&self.connections.all());
        let is_found = text_search(search.contains.as_deref());
        clients.retain(|client| {
            is_found(&[&client.client_id, &client.user, &client.address])
                || client.consumers.iter().any(|consumer| is_found(&[&consumer.queue]))
        });
        clients.sort_by_key(|client| !client.consumers.iter().any(|consumer| consumer.is_stuck));
        page(clients, search.offset, search.limit)
    }

    /// Returns the connections as they were, once they have ended and their messages are back.
    async fn disconnect(
        &self,
        request: &api::Disconnecting,
        by: &Identity,
    ) -> Result<Vec<api::Client>, AdminError> {
        let (sought, why) = (name_connections(request)?, check_reason(request.reason.as_deref())?);
        let mut clients = self.connections.all();
        clients.retain(|client| {
            request.connection.is_none_or(|number| number == client.number())
                && request.client_id.as_ref().is_none_or(|id| id == client.identity.client.as_str())
        });
        if clients.is_empty() {
            return Err(BrokerError::NotFound(sought).into());
        }
        let described = block_in_place(|| self.describe_all(&clients));
        let endings = Vec::from_iter(clients.iter().map(|client| {
            tracing::info!(parent: &self.span, by = ?by.user, connection = client.number(), "{} is {why}", client.identity);
            self.connections.disconnect(client, why.clone())
        }));
        let all_ended = async {
            for ended in endings {
                ended.await;
            }
        };
        // A connection that waits for a stalled disk ends later, without being asked again.
        let _ = tokio::time::timeout(DISCONNECT_WAIT, all_ended).await;
        Ok(described)
    }
}

pub fn routes(routes: &mut Routes<ClientList>) {
    routes.add(
        Operation::get("/clients", "The connected clients, and their consumers")
            .query::<api::ClientSearch>()
            .gives::<Vec<api::Client>>(),
        async |clients: Part<ClientList>, query: QueryString<api::ClientSearch>| {
            let search = query?.0;
            Ok::<_, AdminError>(block_in_place(|| clients.search(&search)))
        },
    );
    routes.add(
        Operation::post("/clients/disconnect", "End a client's connections, and list them")
            .takes::<api::Disconnecting>()
            .gives::<Vec<api::Client>>(),
        async |clients: Part<ClientList>,
               caller: Administrator,
               body: JsonBody<api::Disconnecting>| {
            clients.disconnect(&body?.0, &caller).await.map(Json)
        },
    );
}
