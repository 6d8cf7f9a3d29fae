//! Reads big-endian numbers and counted bytes in place.

/// Why bytes cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    /// More bytes may mend this.
    #[error("a value ends too early")]
    CutShort,
    #[error("{0}")]
    Malformed(&'static str),
}

/// The bytes that are not read yet.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Undecodable> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Undecodable::CutShort)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Undecodable> {
        self.0.split_off(..count).ok_or(Undecodable::CutShort)
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool, Undecodable> {
        Ok(self.array()? != [0])
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, Undecodable> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64, Undecodable> {
        self.array().map(i64::from_be_bytes)
    }

    /// A number of bytes or of items.
    #[inline]
    pub fn count(&mut self) -> Result<u32, Undecodable> {
        self.i32()?.try_into().or(Err(Undecodable::Malformed("a count is negative")))
    }

    /// A count, and that many bytes.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Undecodable> {
        let count = self.count()?;
        self.take(count as usize)
    }

    /// A flag, and a value if the flag is set.
    #[inline(always)]
    pub fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Undecodable>,
    ) -> Result<Option<T>, Undecodable> {
        if self.bool()? { read(self).map(Some) } else { Ok(None) }
    }

    /// A count of bytes, and one value that fills them.
    #[inline(always)]
    pub fn sized<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Undecodable>,
    ) -> Result<T, Undecodable> {
        let mut inner = Self(self.bytes()?);
        match read(&mut inner) {
            Ok(value) if inner.0.is_empty() => Ok(value),
            Ok(_) | Err(Undecodable::CutShort) => {
                Err(Undecodable::Malformed("a value does not have the size that it states"))
            }
            Err(error) => Err(error),
        }
    }

    /// A value, and the bytes that it was read from.
    #[inline(always)]
    pub fn with_encoding<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Undecodable>,
    ) -> Result<(T, &'a [u8]), Undecodable> {
        let start = self.0;
        let value = read(self)?;
        Ok((value, &start[..start.len() - self.0.len()]))
    }

    /// Checks a count and that many items. Returns the count, and a reader of the items.
    #[inline]
    pub fn list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Undecodable>,
    ) -> Result<(u32, Self), Undecodable> {
        let count = self.count()?;
        let items = self.with_encoding(|items| (0..count).try_for_each(|_| read(items).map(drop)));
        Ok((count, Self(items?.1)))
    }
}
