//! What a router notes on a message that it sends on by itself: a composite queue's copy, or a
//! message that an administrator has moved.
//!
//! The note is a [`Field::Native`], which a router that does not know it passes on unread:
//!
//! ```text
//! flags u8 | a u64 for each composite queue of another router that the message has come through
//! ```

use super::field::Field;
use super::record::Message;

/// The number in `Field::Native`. Stored messages have it, so it may not change.
const NATIVE: u8 = 11;
const HAS_NEW_ID: u8 = 1;
const HAS_NEW_DESTINATION: u8 = 2;
const IS_MOVED: u8 = 4;

/// All the notes on one message together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Relay<'a> {
    /// `Field::Id` takes the place of the id in a protocol's own encoding of the message.
    pub has_new_id: bool,
    /// The topic takes the place of the destination in a protocol's own encoding.
    pub has_new_destination: bool,
    /// It was accepted once already, so it is never taken for a duplicate.
    pub is_moved: bool,
    /// The encoded marks of the composite queues that it has come through.
    pub trail: &'a [u8],
}

impl<'a> Relay<'a> {
    /// The field that marks a message as moved.
    pub const MOVED: Field<'static> = Field::Native(NATIVE, &[IS_MOVED]);

    pub fn of(message: &Message<'a>) -> Self {
        let mut relay = Self::default();
        message.fields().for_each(|field| relay.read(field));
        relay
    }

    /// Takes in the field if it is a note.
    #[inline]
    pub fn read(&mut self, field: Field<'a>) {
        if let Field::Native(NATIVE, [flags, trail @ ..]) = field {
            self.has_new_id |= flags & HAS_NEW_ID != 0;
            self.has_new_destination |= flags & HAS_NEW_DESTINATION != 0;
            self.is_moved |= flags & IS_MOVED != 0;
            self.trail = if trail.is_empty() { self.trail } else { trail };
        }
    }

    pub fn is_note(field: &Field<'_>) -> bool {
        matches!(field, Field::Native(NATIVE, _))
    }

    pub fn has_come_through(&self, mark: u64) -> bool {
        self.trail.as_chunks().0.contains(&mark.to_le_bytes())
    }

    /// The note as a field, with `mark` added to its trail. It must come before a protocol's own
    /// native field.
    pub fn to_field(self, mark: Option<u64>, buffer: &mut Vec<u8>) -> Field<'_> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        buffer.clear();
        buffer.push(
            flag(self.has_new_id, HAS_NEW_ID)
                | flag(self.has_new_destination, HAS_NEW_DESTINATION)
                | flag(self.is_moved, IS_MOVED),
        );
        buffer.extend_from_slice(self.trail);
        buffer.extend(mark.into_iter().flat_map(u64::to_le_bytes));
        Field::Native(NATIVE, buffer)
    }
}
