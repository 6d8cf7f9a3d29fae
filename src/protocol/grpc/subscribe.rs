//! Runs a `Subscribe` stream. Messages are taken from the queue only when the connection can carry
//! them, while a task of its own reads acknowledgements whatever the state of the other direction.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tonic::{Status, Streaming};

use super::body::BodyOverride;
use super::convert::{durable_name, invalid};
use super::stream::{disconnected, first_request, not_opened, shutting_down};
use super::subscription::{EndCause, Subscription};
use crate::access::Identity;
use crate::broker::client::{ClientApi, Lookup};
use crate::message::Millis;
use crate::names::{ClientId, DurableName};
use crate::proto::v1::{self, subscribe_request};
use crate::tasks::Tasks;

/// Reads the `open` request, starts the task that reads the others, and returns the response's
/// body.
pub async fn open(
    broker: &Arc<ClientApi>,
    tasks: &Tasks,
    identity: Identity,
    mut requests: Streaming<v1::SubscribeRequest>,
) -> Result<BodyOverride, Status> {
    let Some(subscribe_request::Kind::Open(open)) = first_request(&mut requests).await?.kind else {
        return Err(not_opened());
    };
    let client = ClientId::new(&open.client_id).map_err(invalid)?;
    let registration = broker.register(Identity { client, ..identity }, Millis::now());
    let who = registration.identity().clone();
    let durable = durable_name(&open.client_id, &open.durable_name).ok();
    let lookup = OptionFuture::from(durable.as_ref().map(|name| find_durable(broker, &who, name)))
        .await
        .transpose()?;
    let subscription = tasks.span().in_scope(|| Subscription::open(broker, who, &open))?;
    drop(lookup);
    broker.commits().committed(subscription.acknowledged).await?;

    let subscription = Arc::new(Mutex::new(subscription));
    let (alive, gone) = oneshot::channel();
    let (shared, stopping) = (subscription.clone(), tasks.stopping());
    tasks.spawn_graceful(async move {
        let cause = tokio::select! {
            // The requests are polled before `gone`, since they show whether the client left in
            // good order.
            biased;
            () = stopping => EndCause::Forced(shutting_down()),
            outcome = read(requests, &shared, open.auto_ack) => outcome.map_or_else(EndCause::Lost, |()| EndCause::Closed),
            why = registration.disconnected() => EndCause::Forced(disconnected(&why)),
            _ = gone => EndCause::Lost(Status::cancelled("the client has gone")),
        };
        shared.lock().end(cause);
    });
    Ok(BodyOverride::new(subscription, alive))
}

/// Brings a durable to this router from any other member of its cluster.
pub async fn find_durable(
    broker: &ClientApi,
    who: &Identity,
    name: &DurableName,
) -> Result<Option<Lookup>, Status> {
    let mut lookup = None;
    std::future::poll_fn(|context| broker.poll_durable(&mut lookup, who, name, context.waker()))
        .await?;
    Ok(lookup)
}

async fn read(
    mut requests: Streaming<v1::SubscribeRequest>,
    subscription: &Mutex<Subscription>,
    auto_ack: bool,
) -> Result<(), Status> {
    while let Some(request) = requests.message().await? {
        let Some(subscribe_request::Kind::Flow(flow)) = request.kind else {
            return Err(not_opened());
        };
        subscription.lock().apply(&flow)?;
    }
    if auto_ack {
        // Such a client has nothing to send, and tools such as grpcurl half-close at once.
        std::future::pending::<()>().await;
    }
    Ok(())
}
