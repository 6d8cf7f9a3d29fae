//! One topic filter of a session, and its record in the store.

use std::sync::Arc;

use super::record::{RecordPart, part_key};
use crate::broker::lineage::Coverage;
use crate::broker::subscriptions::subscription::FilterOptions;
use crate::store::{Key, Mutation, QueueId, StoreError};
use crate::topic::Pattern;

/// What an MQTT SUBSCRIBE asks for.
#[derive(Clone, Debug)]
pub struct SessionFilter {
    /// With a group, each message goes to one of the sessions that have this group and pattern.
    pub group: Option<Arc<str>>,
    pub pattern: Pattern,
    pub no_local: bool,
    pub options: FilterOptions,
    /// Not all its retained values are queued yet, so a new connection starts sending them again.
    pub replaying: bool,
}

/// A filter's group and pattern. A session has at most one filter for each.
pub type FilterKey = (Option<Arc<str>>, Pattern);

#[derive(Clone, prost::Message)]
pub struct Record {
    #[prost(string, optional, tag = "1")]
    group: Option<String>,
    #[prost(string, tag = "2")]
    pattern: String,
    #[prost(bool, tag = "3")]
    no_local: bool,
    #[prost(uint32, tag = "4")]
    qos: u32,
    #[prost(uint32, tag = "5")]
    id: u32,
    #[prost(bool, tag = "6")]
    wants_retained: bool,
    #[prost(bool, tag = "7")]
    keeps_retain_flag: bool,
    #[prost(bool, tag = "8")]
    replaying: bool,
    #[prost(message, optional, tag = "9")]
    coverage: Option<Coverage>,
}

/// A filter with its coverage, which only an unshared filter in a cluster has.
pub type Covered = (SessionFilter, Option<Arc<Coverage>>);

pub fn store_key(queue: QueueId, (group, pattern): &FilterKey) -> Key {
    let group = group.as_deref().unwrap_or_default();
    part_key(queue, RecordPart::Filter).text(group).text(&pattern.encode())
}

impl SessionFilter {
    pub(super) fn key(&self) -> FilterKey {
        (self.group.clone(), self.pattern.clone())
    }

    /// The mutation that stores this filter for the session that has `queue`.
    pub(super) fn put(&self, queue: QueueId, coverage: Option<&Coverage>) -> Mutation {
        Mutation::put(store_key(queue, &self.key()), &self.record(coverage))
    }

    pub(super) fn record(&self, coverage: Option<&Coverage>) -> Record {
        let FilterOptions { qos, id, wants_retained, keeps_retain_flag } = self.options;
        Record {
            group: self.group.as_deref().map(Into::into),
            pattern: self.pattern.encode(),
            no_local: self.no_local,
            qos: qos.into(),
            id,
            wants_retained,
            keeps_retain_flag,
            replaying: self.replaying,
            coverage: coverage.cloned(),
        }
    }

    pub(super) fn read(record: Record) -> Result<Covered, StoreError> {
        let Record { no_local, qos, id, wants_retained, keeps_retain_flag, replaying, .. } = record;
        let filter = Self {
            pattern: Pattern::decode(&record.pattern)
                .ok_or_else(|| StoreError::Damaged("a session's filter cannot be read".into()))?,
            group: record.group.map(Into::into),
            no_local,
            replaying,
            options: FilterOptions { qos: qos as u8, id, wants_retained, keeps_retain_flag },
        };
        Ok((filter, record.coverage.map(Arc::new)))
    }
}
