//! The bytes that a client has sent and that its connection has not decoded yet.

/// A connection's input buffer. The driver appends to it, and the protocol reads from its front.
#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    has_ended: bool,
}

impl Input {
    /// The buffer for the driver to append to.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives `decode` the unread bytes, and then discards those that it has moved the slice past.
    #[inline]
    pub fn read<T>(&mut self, decode: impl FnOnce(&mut &[u8]) -> T) -> T {
        let mut unread = &self.bytes[..];
        let outcome = decode(&mut unread);
        self.bytes.drain(..self.bytes.len() - unread.len());
        outcome
    }

    /// Discards the first `count` bytes, and frees all the room that the rest does not need.
    pub fn skip_and_shrink(&mut self, count: usize) {
        self.bytes = self.bytes.split_off(count);
    }

    /// Notes that the client will send nothing more. The bytes that have come can still be read.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }
}
