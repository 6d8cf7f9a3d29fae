//! Writing a [`Batch`], and noting on the way where its stretches begin.

use std::ops::Range;

use super::batch::{Batch, Malformed, Stretch, records};
use super::record::{Draft, LENGTH_BYTES, Message};
use super::time::Millis;

#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    breaks: Vec<u32>,
    /// What lies between the last record's length and its body.
    headers: Range<usize>,
    earliest_expiry: Millis,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            ends: Vec::new(),
            breaks: Vec::new(),
            headers: 0..0,
            earliest_expiry: Millis::NEVER,
        }
    }
}

impl From<&Draft<'_>> for Batch {
    fn from(draft: &Draft<'_>) -> Self {
        let mut builder = BatchBuilder::default();
        builder.push(draft);
        builder.finish()
    }
}

impl BatchBuilder {
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    pub fn push(&mut self, draft: &Draft<'_>) {
        let start = self.bytes.len();
        draft.encode(&mut self.bytes);
        self.end_record(start, draft.body.len(), draft.expiry);
    }

    /// Adds a message that differs from the last in its body only. There must be a last.
    #[inline]
    pub fn push_alike(&mut self, body: &[u8]) {
        self.bytes.extend_from_slice(&((self.headers.len() + body.len()) as u32).to_le_bytes());
        self.bytes.extend_from_within(self.headers.clone());
        self.bytes.extend_from_slice(body);
        self.ends.push(self.bytes.len() as u32);
    }

    /// Checks and appends each record of `encoded` that `wanted` says yes to. That is given the
    /// message, unless it differs in its body only from the last that it was given.
    pub fn extend(
        &mut self,
        encoded: &[u8],
        mut wanted: impl FnMut(Option<&Message<'_>>) -> Result<bool, Malformed>,
    ) -> Result<(), Malformed> {
        self.bytes.reserve(encoded.len());
        let mut is_last_kept = false;
        for record in records(encoded) {
            let record = record?;
            let message = if is_last_kept { self.check(record)? } else { Some(checked(record)?) };
            is_last_kept = wanted(message.as_ref())?;
            if is_last_kept {
                self.append(record, message.as_ref());
            }
        }
        Ok(())
    }

    /// Checks and appends one record.
    #[inline]
    pub(super) fn push_record(&mut self, record: &[u8]) -> Result<(), Malformed> {
        self.check(record).map(|message| self.append(record, message.as_ref()))
    }

    /// Appends the records of a stretch, which were checked on their way into its batch.
    pub(super) fn push_stretch(&mut self, stretch: &Stretch<'_>) {
        let mut first = Some(&stretch.first);
        stretch.records().for_each(|record| self.append(record, first.take()));
    }

    /// A record's message, unless it is like the last.
    #[inline]
    fn check<'a>(&self, record: &'a [u8]) -> Result<Option<Message<'a>>, Malformed> {
        if self.is_alike(record) { Ok(None) } else { checked(record).map(Some) }
    }

    /// Headers say where they end, so a record that starts with the last one's has no others.
    #[inline]
    fn is_alike(&self, record: &[u8]) -> bool {
        !self.is_empty() && record[LENGTH_BYTES..].starts_with(&self.bytes[self.headers.clone()])
    }

    /// With no message, it is like the last.
    #[inline]
    fn append(&mut self, record: &[u8], message: Option<&Message<'_>>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(record);
        match message {
            Some(message) => self.end_record(start, message.body.len(), message.expiry),
            None => self.ends.push(self.bytes.len() as u32),
        }
    }

    fn end_record(&mut self, start: usize, body_bytes: usize, expiry: Millis) {
        if !self.is_alike(&self.bytes[start..]) {
            self.breaks.extend(Some(self.len()).filter(|position| *position > 0));
            self.headers = start + LENGTH_BYTES..self.bytes.len() - body_bytes;
            self.earliest_expiry = self.earliest_expiry.min(expiry);
        }
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Batch {
        Batch {
            bytes: self.bytes.into_boxed_slice().into(),
            ends: self.ends.into(),
            starts: Box::default(),
            breaks: self.breaks.into(),
            earliest_expiry: self.earliest_expiry,
        }
    }
}

fn checked(record: &[u8]) -> Result<Message<'_>, Malformed> {
    Message::decode(&record[LENGTH_BYTES..]).filter(Message::is_well_formed).ok_or(Malformed)
}
