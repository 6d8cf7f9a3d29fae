//! A durable's subscription and owner as they are stored in its queue's definition.

use std::sync::Arc;

use crate::broker::queue::{DurableRecord, Queue, SuffixList};
use crate::broker::subscriptions::subscription::{Subscription, SubscriptionSpec};
use crate::broker::subscriptions::usage::{Sharing, Suffixes, Usage};
use crate::names::DurableName;
use crate::selector::Selector;
use crate::topic::Pattern;

pub fn encode(name: &DurableName, durable: &Subscription) -> DurableRecord {
    let Subscription { spec, usage, queue, .. } = durable;
    let mut record = DurableRecord::named(name);
    record.pattern = spec.pattern.encode();
    record.selector = spec.selector.as_ref().map_or("", Selector::text).into();
    record.no_local = spec.no_local;
    record.owner = (&*queue.owner()).into();
    record.shared = usage.sharing.map(|sharing| sharing == Sharing::Shared);
    record.suffixes = match &usage.suffixes {
        Suffixes::Any => None,
        Suffixes::Routers(routers) => Some(SuffixList { routers: routers.clone() }),
    };
    record.opening = usage.opening.as_deref().copied();
    record.coverage = usage.coverage.as_deref().cloned();
    record.is_replica = usage.is_replica;
    record
}

/// Also gives the queue its owner. `None` if the record is damaged.
pub fn decode(record: DurableRecord, queue: Arc<Queue>) -> Option<Subscription> {
    queue.set_owner(record.owner.clone().of_client(queue.kind().client()?));
    let (spec, usage) = read(record)?;
    if usage.opening().has_moved {
        queue.mark_as_moved();
    }
    Some(Subscription::new(spec, queue).with_usage(usage))
}

pub fn read(record: DurableRecord) -> Option<(SubscriptionSpec, Usage)> {
    let spec = SubscriptionSpec {
        pattern: Pattern::decode(&record.pattern)?,
        selector: Selector::parse(&record.selector).ok()?,
        no_local: record.no_local,
    };
    let sharing = |is_shared| if is_shared { Sharing::Shared } else { Sharing::Exclusive };
    let usage = Usage {
        sharing: record.shared.map(sharing),
        suffixes: record.suffixes.map_or(Suffixes::Any, |list| Suffixes::Routers(list.routers)),
        opening: record.opening.map(Box::new),
        coverage: record.coverage.map(Arc::new),
        is_replica: record.is_replica,
    };
    Some((spec, usage))
}
