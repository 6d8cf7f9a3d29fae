//! One `Subscribe` stream as a state machine: requests and the time go in, responses come out.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use prost::Message;
use tonic::Status;

use super::convert::{self, invalid};
use super::outbound;
use crate::access::Identity;
use crate::broker::client::{
    ClientApi, DeadLetterReason, Delivery, ReadMode, ReturnCause, Sharing, Subscriber,
    SubscriptionSpec, Tag, Ticket,
};
use crate::message::{Millis, Tally};
use crate::names::GLOBAL_CLIENT;
use crate::proto::v1::{self, subscribe_response::Kind};
use crate::protocol::buffer::SendBuffer;
use crate::protocol::output::CommitQueue;
use crate::selector::Selector;
use crate::topic::Pattern;

/// How much is taken from the queue for one response.
const MAX_BATCH: Tally = Tally { count: 1024, bytes: 256 << 10 };

/// A [`v1::SubscribeResponse`] that is not encoded yet.
pub enum Response {
    Batch(Vec<Delivery>, Millis),
    Other(Kind),
}

impl Response {
    /// Encodes the response with gRPC's prefix, which says that it is not compressed and how long
    /// it is.
    pub fn encode(self) -> SendBuffer {
        let prefix = |size: usize| [&[0][..], &(size as u32).to_be_bytes()].concat();
        match self {
            Self::Batch(deliveries, now) => {
                let pieces = outbound::batch(&deliveries, now);
                let mut out = prefix(pieces.size).into();
                pieces.write(&mut out);
                out
            }
            Self::Other(kind) => {
                let response = v1::SubscribeResponse { kind: Some(kind) }.encode_to_vec();
                [prefix(response.len()), response].concat().into()
            }
        }
    }
}

/// Why a stream's requests end.
pub enum EndCause {
    /// The client has half-closed or cancelled the stream.
    Closed,
    /// The router is stopping, or an administrator has ended the stream.
    Forced(Status),
    /// The connection has broken, or a request was wrong.
    Lost(Status),
}

/// The state of one `Subscribe` stream, which the requests' task and the response body share.
pub struct Subscription {
    broker: Arc<ClientApi>,
    /// The consumer while the stream lasts. After that, the status to end the stream with, if not
    /// OK.
    subscriber: Result<Subscriber, Option<Status>>,
    /// The first response, until it has been sent.
    subscribed: Option<v1::Subscribed>,
    auto_ack: bool,
    /// Once this is committed, the subscription and every acknowledgement so far are on disk.
    pub acknowledged: Ticket,
    /// The numbers of the oldest and the newest requests for a confirmation.
    confirmations: CommitQueue<u64>,
    waker: Option<Waker>,
}

fn subscribe(
    broker: &Arc<ClientApi>,
    who: Arc<Identity>,
    open: &v1::OpenSubscription,
) -> Result<Subscriber, Status> {
    let has_other_name = !(open.queue.is_empty() && open.durable_name.is_empty());
    if open.share.is_empty() && open.durable_share {
        return Err(invalid("durable_share needs the name of a share"));
    } else if !open.share.is_empty() && (has_other_name || open.no_local) {
        return Err(invalid("a share is read with no queue, durable name or no_local"));
    } else if !open.queue.is_empty() {
        if open.no_local || !open.topic.is_empty() || !open.durable_name.is_empty() {
            return Err(invalid("a queue is read with no topic, durable name or no_local"));
        }
        return Ok(broker.consume_queue(
            who,
            &open.queue,
            Selector::parse(&open.selector).map_err(invalid)?,
            if open.browse { ReadMode::Browse } else { ReadMode::Consume },
        )?);
    } else if open.browse {
        return Err(invalid("only a queue can be browsed"));
    }
    let spec = || {
        Ok::<_, Status>(SubscriptionSpec {
            pattern: Pattern::dotted(&open.topic).map_err(invalid)?,
            selector: Selector::parse(&open.selector).map_err(invalid)?,
            no_local: open.no_local,
        })
    };
    if !open.share.is_empty() {
        let name = convert::durable_name(GLOBAL_CLIENT, &open.share)?;
        let who = Arc::new(Identity { client: name.client().clone(), ..(*who).clone() });
        return Ok(match open.durable_share {
            true => broker.subscribe_durable(who, name, Some(spec()?), Sharing::Shared)?,
            false => broker.subscribe_shared(who, name, spec()?)?,
        });
    } else if open.durable_name.is_empty() {
        return Ok(broker.subscribe(who, spec()?)?);
    }
    let only_resumes = open.topic.is_empty() && open.selector.is_empty() && !open.no_local;
    let name = convert::durable_name(&open.client_id, &open.durable_name)?;
    Ok(broker.subscribe_durable(
        who,
        name,
        (!only_resumes).then(spec).transpose()?,
        Sharing::Exclusive,
    )?)
}

impl Subscription {
    /// Subscribes. No response may be sent before `acknowledged` is committed.
    pub fn open(
        broker: &Arc<ClientApi>,
        who: Arc<Identity>,
        open: &v1::OpenSubscription,
    ) -> Result<Self, Status> {
        let subscriber = subscribe(broker, who, open)?;
        subscriber.grant(open.credit.into());
        let (queue, incarnation) = (subscriber.queue(), broker.incarnation());
        let queue_token = queue.id().0 ^ incarnation;
        Ok(Self {
            broker: broker.clone(),
            subscribed: Some(v1::Subscribed { queue: queue.name(), queue_token }),
            auto_ack: open.auto_ack,
            acknowledged: subscriber.ticket,
            subscriber: Ok(subscriber),
            confirmations: CommitQueue::default(),
            waker: None,
        })
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Applies a client's outcomes and credit.
    pub fn apply(&mut self, flow: &v1::Flow) -> Result<(), Status> {
        let Ok(subscriber) = &self.subscriber else { return Ok(()) };
        let single = |tag: &Tag| *tag..tag.saturating_add(1);
        if !flow.release.is_empty() {
            let released = subscriber.hold(flow.release.iter().map(single));
            self.acknowledged = self.acknowledged.max(released.give_back(ReturnCause::Failed));
        }
        if !flow.reject.is_empty() {
            let rejected = subscriber.hold(flow.reject.iter().map(single));
            self.acknowledged =
                self.acknowledged.max(self.broker.reject(rejected, DeadLetterReason::Rejected));
        }
        let ticket = subscriber.ack(
            std::iter::once(0..flow.ack_through.saturating_add(1))
                .chain(flow.ack.iter().map(single)),
        )?;
        subscriber.grant(flow.credit.into());
        self.acknowledged = self.acknowledged.max(ticket);
        if flow.confirm != 0 {
            self.confirmations.truncate(1);
            self.confirmations.push(self.acknowledged, flow.confirm);
            self.wake();
        }
        Ok(())
    }

    pub fn end(&mut self, cause: EndCause) {
        if let (Ok(subscriber), EndCause::Closed | EndCause::Forced(_)) = (&self.subscriber, &cause)
        {
            subscriber.return_all(ReturnCause::Interrupted);
        }
        self.subscriber = Err(match cause {
            EndCause::Closed => None,
            EndCause::Forced(status) | EndCause::Lost(status) => Some(status),
        });
        self.wake();
    }

    /// The next response. `None` ends the stream with OK.
    pub fn poll_response(
        &mut self,
        now: Millis,
        waker: &Waker,
    ) -> Poll<Result<Option<Response>, Status>> {
        if let Some(subscribed) = self.subscribed.take() {
            return Poll::Ready(Ok(Some(Response::Other(Kind::Subscribed(subscribed)))));
        }
        self.waker = Some(waker.clone());
        let commits = self.broker.commits();
        if let Some(number) = self.confirmations.pop_committed(commits, waker)? {
            return Poll::Ready(Ok(Some(Response::Other(Kind::Confirmed(number)))));
        }
        let subscriber = match &self.subscriber {
            Ok(subscriber) => subscriber,
            Err(status) => {
                ready!(commits.poll(self.acknowledged, waker))?;
                if !self.confirmations.is_empty() {
                    waker.wake_by_ref();
                    return Poll::Pending;
                }
                return Poll::Ready(status.clone().map_or(Ok(None), Err));
            }
        };
        let deliveries = ready!(subscriber.poll_take(MAX_BATCH, now, waker))?;
        if self.auto_ack {
            subscriber.ack_and_renew(deliveries.iter().map(|delivery| delivery.tags()))?;
        }
        Poll::Ready(Ok(Some(Response::Batch(deliveries, now))))
    }
}
