//! The field by which a router notes when a scheduled message fell due. The message keeps the time
//! at which it was published, but it has been waiting for a consumer only since then.

use super::field::Field;
use super::record::Message;
use super::time::Millis;

/// The mark's number in [`Field::Native`]. Stored messages have it, so it may not change.
const NATIVE: u8 = 14;

/// A due time, as a message's field has it.
#[derive(Clone, Copy, Debug)]
pub struct DueMark([u8; 8]);

impl DueMark {
    pub fn new(due: Millis) -> Self {
        Self(due.0.to_le_bytes())
    }

    /// `None` for any other field.
    pub fn read(field: Field<'_>) -> Option<Self> {
        if let Field::Native(NATIVE, bytes) = field {
            bytes.try_into().ok().map(Self)
        } else {
            None
        }
    }

    pub fn field(&self) -> Field<'_> {
        Field::Native(NATIVE, &self.0)
    }
}

impl Message<'_> {
    /// The time from which the message's age counts: when it was published or, if it was
    /// scheduled, when it fell due.
    pub fn waiting_since(&self) -> Millis {
        let due = self.fields().find_map(DueMark::read);
        due.map_or(self.time, |DueMark(bytes)| Millis(u64::from_le_bytes(bytes)))
    }
}
