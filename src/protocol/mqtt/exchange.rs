//! The stored state of a session's unfinished QoS 1 and 2 exchanges.
//!
//! At QoS 2, each step is on disk before the packet that depends on it is sent, so exactly once
//! holds through a crash. The exchanges at QoS 1 are stored in one record, and only when the
//! connection ends or a filter changes.

use crate::broker::client::{RecordChange, SessionRecords, StorageError};
use crate::message::Seq;

/// How far a QoS 2 exchange has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Step {
    /// The router has accepted the client's PUBLISH, and awaits its PUBREL.
    Received = 0,
    /// The router has sent the message `seq` under this identifier, and awaits its PUBREC.
    Sent = 1,
    /// The router has had the PUBREC, and awaits the PUBCOMP.
    Released = 2,
}

/// The record of one QoS 2 exchange.
#[derive(Clone, prost::Message)]
pub struct Exchange {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(enumeration = "Step", tag = "2")]
    pub step: i32,
    #[prost(uint64, tag = "3")]
    pub seq: u64,
}

/// The records of a session's exchanges at QoS 2. A session that is not stored has none.
#[derive(Clone)]
pub struct Exchanges(pub SessionRecords);

/// Each direction has its own packet identifiers.
fn record_number(step: Step, id: u16) -> u64 {
    u64::from(step != Step::Received) << 16 | u64::from(id)
}

impl Exchanges {
    pub fn load(&self) -> Result<Vec<Exchange>, StorageError> {
        self.0.load_numbered()
    }

    pub fn put(&self, step: Step, id: u16, seq: u64) -> Option<RecordChange> {
        let exchange = Exchange { id: id.into(), step: step.into(), seq };
        self.0.put_numbered(record_number(step, id), &exchange)
    }

    pub fn delete(&self, step: Step, id: u16) -> Option<RecordChange> {
        self.0.delete_numbered(record_number(step, id))
    }
}

/// The exchanges of messages that have been purged are never finished, so only the newest are
/// stored.
const MAX_STORED_AT_QOS_1: usize = 16_384;

#[derive(Clone, prost::Message)]
struct Qos1Record {
    #[prost(uint64, repeated, tag = "1")]
    seqs: Vec<u64>,
    /// The packet identifier of each message in `seqs`.
    #[prost(uint32, repeated, tag = "2")]
    ids: Vec<u32>,
}

/// The record of the messages that a client has been sent at QoS 1 and has not acknowledged.
#[derive(Default)]
pub struct Qos1Exchanges {
    is_stored: bool,
}

impl Qos1Exchanges {
    pub fn load(&mut self, records: &SessionRecords) -> Result<Vec<(Seq, u16)>, StorageError> {
        let record = records.load_deliveries::<Qos1Record>()?;
        self.is_stored = record.is_some();
        let Qos1Record { seqs, ids } = record.unwrap_or_default();
        Ok(seqs.into_iter().map(Seq).zip(ids.into_iter().map(|id| id as u16)).collect())
    }

    /// Returns the change that makes the record list `sent`, which is in the order of the messages.
    pub fn replace(
        &mut self,
        sent: &[(Seq, u16)],
        records: &SessionRecords,
    ) -> Option<RecordChange> {
        let was_stored = std::mem::replace(&mut self.is_stored, !sent.is_empty());
        if sent.is_empty() {
            return records.delete_deliveries().filter(|_| was_stored);
        }
        let newest = &sent[sent.len().saturating_sub(MAX_STORED_AT_QOS_1)..];
        let (seqs, ids) = newest.iter().map(|(seq, id)| (seq.0, u32::from(*id))).unzip();
        records.put_deliveries(&Qos1Record { seqs, ids })
    }
}
