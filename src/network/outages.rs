//! Since when each unreachable router has been so. The times are stored, so that a restart of this
//! router does not make an outage of a week look like one of a minute.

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
}

fn key(router: &RouterName) -> Key {
    Key::new(Space::Outage).text(router.as_str())
}

/// Routes are lost where the time is not at hand. So an outage is first noted, and gets its time
/// from the next call of [`Self::date`].
pub struct Outages {
    store: Arc<Store>,
    since: BTreeMap<RouterName, Millis>,
    undated: BTreeSet<RouterName>,
}

impl Outages {
    pub fn recover(store: Arc<Store>) -> Self {
        let records = store
            .records::<OutageRecord>(Key::new(Space::Outage).prefix_range(), usize::MAX)
            .inspect_err(|error| {
                tracing::warn!("cannot read since when routers have been unreachable: {error}")
            });
        let since = records.into_iter().flatten().filter_map(|(_, record)| {
            Some((RouterName::new(&record.router).ok()?, Millis(record.since_ms)))
        });
        Self { since: since.collect(), undated: BTreeSet::new(), store }
    }

    /// Notes that there is no route to a router. An outage that has begun already keeps its time.
    pub fn begin(&mut self, router: &RouterName) {
        if !self.since.contains_key(router) {
            self.undated.insert(router.clone());
        }
    }

    /// For a router that is reachable again, or is forgotten.
    pub fn end(&mut self, router: &RouterName) {
        self.undated.remove(router);
        if self.since.remove(router).is_some() {
            self.store.journal().submit([Mutation::Delete(key(router))], Urgency::Lazy);
        }
    }

    /// Gives the new outages `now` as their start, and returns the start of every outage.
    pub fn date(&mut self, now: Millis) -> &BTreeMap<RouterName, Millis> {
        for router in std::mem::take(&mut self.undated) {
            let record = OutageRecord { router: router.to_string(), since_ms: now.0 };
            self.store.journal().submit([Mutation::put(key(&router), &record)], Urgency::Lazy);
            self.since.insert(router, now);
        }
        &self.since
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
        outages.begin(&away);
        outages.begin(&back);
        outages.date(Millis(10));
        outages.end(&back);
        test.commit();
        test.crash();

        let mut outages = Outages::recover(test.broker.store().clone());
        outages.begin(&away);
        outages.begin(&back);
        let expected = BTreeMap::from([(away, Millis(10)), (back, Millis(20))]);
        assert_eq!(*outages.date(Millis(20)), expected);
    }
}
