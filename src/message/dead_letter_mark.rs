//! The field by which a router vouches for a dead letter's properties.
//!
//! Any client can send a message with properties that are named like a dead letter's, but none can
//! write this field.

use super::field::Field;

/// The mark's number in [`Field::Native`]. Stored messages have it, so it may not change.
const NATIVE: u8 = 12;

/// Says how many of a message's first properties the router has added to make it a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeadLetterMark([u8; 1]);

impl DeadLetterMark {
    /// Marks a former dead letter that was sent back without its expiry, since that had passed.
    pub const EXPIRY_LIFTED: Self = Self([0]);

    pub fn new(properties: u8) -> Self {
        Self([properties])
    }

    /// `None` for any other field.
    #[inline]
    pub fn read(field: Field<'_>) -> Option<Self> {
        if let Field::Native(NATIVE, &[properties]) = field {
            Some(Self([properties]))
        } else {
            None
        }
    }

    pub fn properties(self) -> usize {
        self.0[0].into()
    }

    pub fn field(&self) -> Field<'_> {
        Field::Native(NATIVE, &self.0)
    }
}
