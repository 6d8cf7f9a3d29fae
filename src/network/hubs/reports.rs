//! What a hub tells the routers that store at it.

use std::collections::BTreeMap;

use prost::Message;

use crate::broker::{Broker, RemoteView};
use crate::names::RouterName;
use crate::network::error::LinkError;
use crate::network::ids::Route;
use crate::network::wire::{self, ReturnPath};
use crate::proto::link::{HeardInterest, Holding, HubQuery, HubReport};
use crate::topic::Like;

/// A report takes no further router's interest once it is this large.
const REPORT_BYTES: usize = 32 << 10;

/// Whether this router's route filters let the origin of a frame reach `destination`.
pub fn stores_for(
    origin: &ReturnPath,
    destination: &RouterName,
    routes: &BTreeMap<RouterName, Route>,
    broker: &Broker,
) -> bool {
    let hop = routes.get(destination).map_or(destination, |route| &route.path[0]);
    let config = broker.config();
    let filter = config.routing.filter_for(&origin.path[0]);
    *destination != origin.peer.name
        && *destination != config.name
        && filter.is_none_or(|filter| filter.passes(hop, destination))
}

fn heard_interest(router: &RouterName, view: &RemoteView) -> HeardInterest {
    let durable = view.interest.iter().filter(|(_, is_durable)| **is_durable);
    HeardInterest {
        router: router.to_string(),
        clock: view.clock,
        filter: Some(wire::filter_to_wire(&view.filter)),
        patterns: durable.map(|(pattern, _)| pattern.encode()).collect(),
    }
}

/// Answers a query. `holdings` counts the origin's messages that wait here, by destination.
pub fn report(
    origin: &ReturnPath,
    query: HubQuery,
    holdings: BTreeMap<RouterName, u64>,
    routes: &BTreeMap<RouterName, Route>,
    broker: &Broker,
) -> Result<HubReport, LinkError> {
    let HubQuery { id, routers, after } = query;
    let patterns: Result<Vec<Like>, _> = routers.iter().map(|name| Like::new(name)).collect();
    let patterns = patterns.map_err(|_| LinkError::Malformed("a bad pattern for routers"))?;
    let mut changed = broker.remote.collect(|router, view| {
        let is_news = view.changed_at > after && view.takes_held_messages();
        is_news.then(|| (view.changed_at, router.clone()))
    });
    changed.sort();
    let holdings = holdings
        .into_iter()
        .map(|(router, messages)| Holding { router: router.to_string(), messages });
    let mut report =
        HubReport { id, after, routers: Vec::new(), through: after, holdings: holdings.collect() };
    let mut bytes = 0;
    for (changed_at, router) in changed {
        if bytes >= REPORT_BYTES {
            break;
        }
        report.through = changed_at;
        if patterns.iter().any(|pattern| pattern.matches(router.as_str()))
            && stores_for(origin, &router, routes, broker)
            && let Some(heard) =
                broker.remote.with_view(&router, |view| heard_interest(&router, view))
        {
            bytes += heard.encoded_len();
            report.routers.push(heard);
        }
    }
    Ok(report)
}
