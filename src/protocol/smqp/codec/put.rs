//! Appends SMQP's compound values. `BufMut` has the numbers.

use bytes::BufMut;

use crate::protocol::jms::JavaText;

/// What SMQP appends to a buffer.
pub trait Put {
    fn put_bool(&mut self, flag: bool);
    fn put_text(&mut self, text: &str);
    fn put_counted(&mut self, bytes: &[u8]);
    fn put_optional<T>(&mut self, value: Option<T>, put: impl FnOnce(T, &mut Self));
    /// Appends what `fill` writes, with its size in front. A frame is written like this.
    fn put_sized(&mut self, fill: impl FnOnce(&mut Self));

    fn put_optional_text(&mut self, text: Option<&str>) {
        self.put_optional(text, |text, out| out.put_text(text));
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put_bool(&mut self, flag: bool) {
        self.push(flag.into());
    }

    fn put_text(&mut self, text: &str) {
        JavaText::new(text).write(self);
    }

    fn put_counted(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_optional<T>(&mut self, value: Option<T>, put: impl FnOnce(T, &mut Self)) {
        self.put_bool(value.is_some());
        if let Some(value) = value {
            put(value, self);
        }
    }

    #[inline]
    fn put_sized(&mut self, fill: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.put_u32(0);
        fill(self);
        let size = (self.len() - start - 4) as u32;
        self[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}
