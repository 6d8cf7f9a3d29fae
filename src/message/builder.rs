//! Writing a [`Batch`].

use std::ops::Range;

use super::batch::{Batch, HeaderGroup, Malformed, records};
use super::field::Field;
use super::record::{LENGTH_BYTES, Message, MessageDraft};
use super::time::Millis;

/// Appends messages to a buffer, and notes where each [`HeaderGroup`] begins.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    group_starts: Vec<u32>,
    /// Where the last message's headers are in `bytes`: between its length and its body.
    headers: Range<usize>,
    earliest_expiry: Millis,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            ends: Vec::new(),
            group_starts: Vec::new(),
            headers: 0..0,
            earliest_expiry: Millis::NEVER,
        }
    }
}

impl From<&MessageDraft<'_>> for Batch {
    fn from(draft: &MessageDraft<'_>) -> Self {
        let mut builder = BatchBuilder::default();
        builder.push(draft);
        builder.finish()
    }
}

impl BatchBuilder {
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    pub fn push(&mut self, draft: &MessageDraft<'_>) {
        let start = self.bytes.len();
        draft.encode(&mut self.bytes);
        self.end_record(start, draft.body.len(), draft.expiry);
    }

    /// Adds a message with the same headers as the last one. The builder must not be empty.
    #[inline]
    pub fn push_with_same_headers(&mut self, body: &[u8]) {
        self.bytes.extend_from_slice(&((self.headers.len() + body.len()) as u32).to_le_bytes());
        self.bytes.extend_from_within(self.headers.clone());
        self.bytes.extend_from_slice(body);
        self.ends.push(self.bytes.len() as u32);
    }

    /// Adds the messages of a group with `note` as their last field. It takes the place of any
    /// native field that has the same number.
    pub fn push_with_note<'a>(
        &mut self,
        first: &Message<'_>,
        later_bodies: impl Iterator<Item = &'a [u8]>,
        note: Field<'_>,
    ) {
        let is_replaced = |field: &Field<'_>| matches!((field, note), (Field::Native(old, _), Field::Native(new, _)) if *old == new);
        let fields = Vec::from_iter(first.fields().filter(|old| !is_replaced(old)).chain([note]));
        self.push(&first.draft_with_fields(&fields));
        later_bodies.for_each(|body| self.push_with_same_headers(body));
    }

    /// Checks each record of `encoded`, and appends those for which `wanted` returns true. `wanted`
    /// gets `None` in place of a message that has the same headers as the one before it, if that
    /// one was appended.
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

    /// Appends the records of a group without checking them, since they come from a batch.
    pub fn push_group(&mut self, group: &HeaderGroup<'_>) {
        let mut first = Some(&group.first);
        group.records().for_each(|record| self.append(record, first.take()));
    }

    /// Checks and decodes a record. Returns `None` if it has the last message's headers, which need
    /// no second check.
    #[inline]
    fn check<'a>(&self, record: &'a [u8]) -> Result<Option<Message<'a>>, Malformed> {
        if self.has_same_headers(record) { Ok(None) } else { checked(record).map(Some) }
    }

    /// Headers encode their own length, so a record that starts with the last message's headers has
    /// exactly those headers.
    #[inline]
    fn has_same_headers(&self, record: &[u8]) -> bool {
        !self.is_empty() && record[LENGTH_BYTES..].starts_with(&self.bytes[self.headers.clone()])
    }

    /// Appends a checked record. `message` is `None` if it has the last message's headers.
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
        if !self.has_same_headers(&self.bytes[start..]) {
            self.group_starts.extend(Some(self.len()).filter(|position| *position > 0));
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

    /// The encoded size of the messages so far.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Batch {
        Batch {
            bytes: self.bytes.into_boxed_slice().into(),
            ends: self.ends.into(),
            starts: Box::default(),
            group_starts: self.group_starts.into(),
            earliest_expiry: self.earliest_expiry,
        }
    }
}

fn checked(record: &[u8]) -> Result<Message<'_>, Malformed> {
    Message::decode(&record[LENGTH_BYTES..]).filter(Message::is_well_formed).ok_or(Malformed)
}
