//! A shared subscription as the members of a cluster tell each other of it.

use std::sync::Arc;

use prost::Message;

use super::subscription::{Subscription, SubscriptionSpec};
use super::usage::{Sharing, Usage};
use crate::access::{Identity, IdentityRecord};
use crate::broker::lineage::Opening;
use crate::broker::queue::Queue;
use crate::names::{ClientId, DurableName};
use crate::proto::link::{Share, share::Kind};
use crate::selector::Selector;
use crate::topic::Pattern;

/// This router's part of a subscription that its cluster shares.
pub struct LocalShare {
    pub share: Share,
    pub queue: Arc<Queue>,
    /// Only the clients of other members keep it alive.
    pub is_replica: bool,
}

impl LocalShare {
    /// `None` if the subscription is not one that the cluster shares.
    pub(super) fn new(
        kind: Kind,
        (client, name): (&str, &str),
        subscription: &Subscription,
        is_replica: bool,
    ) -> Option<Self> {
        let Subscription { spec, queue, usage, .. } = subscription;
        let owner = (kind != Kind::Mqtt).then(|| IdentityRecord::from(&*queue.owner()));
        let share = Share {
            kind: kind.into(),
            client: client.into(),
            name: name.into(),
            pattern: spec.pattern.encode(),
            selector: spec.selector.as_ref().map_or("", Selector::text).into(),
            no_local: spec.no_local,
            owner: owner.map(|owner| owner.encode_to_vec()).unwrap_or_default().into(),
            time: usage.opening().time,
        };
        subscription.is_cluster_share.then(|| Self { share, queue: queue.clone(), is_replica })
    }
}

/// A JMS shared subscription that another member keeps alive.
pub struct RemoteShare {
    pub name: DurableName,
    pub spec: SubscriptionSpec,
    pub owner: Arc<Identity>,
    pub time: u64,
}

impl RemoteShare {
    /// `None` if it is malformed.
    pub fn read(share: &Share) -> Option<Self> {
        let name = DurableName::new(ClientId::whole(&share.client).ok()?, &share.name).ok()?;
        Some(Self {
            spec: SubscriptionSpec {
                pattern: Pattern::decode(&share.pattern)?,
                selector: Selector::parse(&share.selector).ok()?,
                no_local: share.no_local,
            },
            owner: IdentityRecord::decode(&share.owner[..]).ok()?.of_client(name.client()),
            time: share.time,
            name,
        })
    }

    pub fn usage(&self) -> Usage {
        Usage {
            sharing: Some(Sharing::Shared),
            opening: Some(Opening { time: self.time, ..Opening::default() }.into()),
            is_replica: true,
            ..Usage::default()
        }
    }
}
