//! The unfinished QoS 2 exchanges of a stored session. Each step is on disk before the packet that
//! depends on it is sent, so exactly once holds through a crash.

use crate::store::{Key, Mutation, Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Step {
    /// The client's PUBLISH is taken, and its PUBREL has not come.
    Received = 0,
    /// The client may have the message `seq` under this identifier.
    Sent = 1,
    /// The client has it, and its PUBCOMP has not come.
    Released = 2,
}

#[derive(Clone, prost::Message)]
pub struct Exchange {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(enumeration = "Step", tag = "2")]
    pub step: i32,
    #[prost(uint64, tag = "3")]
    pub seq: u64,
}

/// With no key, the session is not stored and there is nothing to write.
#[derive(Clone)]
pub struct Exchanges(pub Option<Key>);

impl Exchanges {
    pub fn load(&self, store: &Store) -> Result<Vec<Exchange>, StoreError> {
        let Some(key) = self.0.clone() else { return Ok(Vec::new()) };
        Ok(store
            .records(key.all_below(), usize::MAX)?
            .into_iter()
            .map(|(_, exchange)| exchange)
            .collect())
    }

    /// Each direction has its own identifiers.
    fn key(&self, step: Step, id: u16) -> Option<Key> {
        Some(self.0.clone()?.number(u64::from(step != Step::Received) << 16 | u64::from(id)))
    }

    pub fn put(&self, step: Step, id: u16, seq: u64) -> Option<Mutation> {
        Some(Mutation::put(
            self.key(step, id)?,
            &Exchange { id: id.into(), step: step.into(), seq },
        ))
    }

    pub fn delete(&self, step: Step, id: u16) -> Option<Mutation> {
        self.key(step, id).map(Mutation::Delete)
    }
}
