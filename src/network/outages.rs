//! Since when each other router has been reachable, or not. Outages are stored, so that a restart
//! of this router does not make one of a week look like one of a minute.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::message::Millis;
use crate::names::RouterName;
use crate::store::{Key, Mutation, Space, Store, Urgency};

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct OutageRecord {
    #[prost(string, tag = "1")]
    router: String,
    #[prost(uint64, tag = "2")]
    since_ms: u64,
    #[prost(string, repeated, tag = "3")]
    last_route: Vec<String>,
}

fn key(router: &RouterName) -> Key {
    Key::new(Space::Outage).text(router.as_str())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub since: Millis,
    /// Empty if there has never been a route.
    pub last_route: Vec<String>,
}

/// Routes are found and lost where the time is not at hand. So a change is first noted, and gets
/// its time from the next call of [`Self::date`].
pub struct Outages {
    store: Arc<Store>,
    current: BTreeMap<RouterName, Outage>,
    /// With the last route.
    undated: BTreeMap<RouterName, Vec<String>>,
    reachable_since: BTreeMap<RouterName, Millis>,
    found: BTreeSet<RouterName>,
}

impl Outages {
    pub fn recover(store: Arc<Store>) -> Self {
        let records = store
            .records::<OutageRecord>(Key::new(Space::Outage).prefix_range(), usize::MAX)
            .inspect_err(|error| {
                tracing::warn!("cannot read since when routers have been unreachable: {error}")
            });
        let current = records.into_iter().flatten().filter_map(|(_, record)| {
            let outage = Outage { since: Millis(record.since_ms), last_route: record.last_route };
            Some((RouterName::new(&record.router).ok()?, outage))
        });
        let (undated, reachable_since, found) = Default::default();
        Self { current: current.collect(), undated, reachable_since, found, store }
    }

    /// Notes that there is no route to a router. An outage that has begun already stays as it is.
    pub fn begin(&mut self, router: &RouterName, last_route: &[RouterName]) {
        self.found.remove(router);
        self.reachable_since.remove(router);
        if !self.current.contains_key(router) {
            let names = || last_route.iter().map(RouterName::to_string).collect();
            self.undated.entry(router.clone()).or_insert_with(names);
        }
    }

    /// Notes that there is a route to a router.
    pub fn end(&mut self, router: &RouterName) {
        self.forget(router);
        self.found.insert(router.clone());
    }

    pub fn forget(&mut self, router: &RouterName) {
        self.undated.remove(router);
        if self.current.remove(router).is_some() {
            self.store.journal().submit([Mutation::Delete(key(router))], Urgency::Lazy);
        }
    }

    /// Gives the latest changes `now` as their time, and returns every outage.
    pub fn date(&mut self, now: Millis) -> &BTreeMap<RouterName, Outage> {
        for (router, last_route) in std::mem::take(&mut self.undated) {
            let record = OutageRecord { router: router.to_string(), since_ms: now.0, last_route };
            self.store.journal().submit([Mutation::put(key(&router), &record)], Urgency::Lazy);
            self.current.insert(router, Outage { since: now, last_route: record.last_route });
        }
        for router in std::mem::take(&mut self.found) {
            self.reachable_since.entry(router).or_insert(now);
        }
        &self.current
    }

    pub fn reachable_since(&self) -> &BTreeMap<RouterName, Millis> {
        &self.reachable_since
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::testing::TestBroker;

    #[test]
    fn an_outage_keeps_its_start_through_a_crash_until_the_router_is_reached() {
        let mut test = TestBroker::new("");
        let [away, back] = ["away", "back"].map(|name| RouterName::new(name).unwrap());
        let mut outages = Outages::recover(test.broker.store().clone());
        outages.begin(&away, std::slice::from_ref(&away));
        outages.begin(&back, &[]);
        outages.date(Millis(10));
        outages.end(&back);
        test.commit();
        test.crash();

        let mut outages = Outages::recover(test.broker.store().clone());
        outages.begin(&away, &[]);
        outages.begin(&back, &[]);
        let expected = BTreeMap::from([
            (away, Outage { since: Millis(10), last_route: vec!["away".into()] }),
            (back, Outage { since: Millis(20), last_route: Vec::new() }),
        ]);
        assert_eq!(*outages.date(Millis(20)), expected);
    }
}
