//! Writes AMQP's types.

use bytes::BufMut;

/// Appends values, and counts them for the compound value that they are in.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, count: 0 }
    }

    #[inline]
    fn put(&mut self, constructor: u8, bytes: &[u8]) -> &mut Self {
        self.count += 1;
        self.out.push(constructor);
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn null(&mut self) -> &mut Self {
        self.put(0x40, &[])
    }

    #[inline]
    pub fn bool(&mut self, flag: bool) -> &mut Self {
        self.put(0x42 - u8::from(flag), &[])
    }

    #[inline]
    pub fn ubyte(&mut self, number: u8) -> &mut Self {
        self.put(0x50, &[number])
    }

    pub fn byte(&mut self, number: i8) -> &mut Self {
        self.put(0x51, &number.to_be_bytes())
    }

    pub fn ushort(&mut self, number: u16) -> &mut Self {
        self.put(0x60, &number.to_be_bytes())
    }

    #[inline]
    pub fn uint(&mut self, number: u32) -> &mut Self {
        self.put(0x70, &number.to_be_bytes())
    }

    pub fn ulong(&mut self, number: u64) -> &mut Self {
        self.put(0x80, &number.to_be_bytes())
    }

    pub fn int(&mut self, number: i32) -> &mut Self {
        self.put(0x71, &number.to_be_bytes())
    }

    pub fn long(&mut self, number: i64) -> &mut Self {
        self.put(0x81, &number.to_be_bytes())
    }

    pub fn double(&mut self, number: f64) -> &mut Self {
        self.put(0x82, &number.to_be_bytes())
    }

    pub fn timestamp(&mut self, millis: u64) -> &mut Self {
        self.put(0x83, &millis.min(i64::MAX as u64).to_be_bytes())
    }

    pub fn uuid(&mut self, bytes: [u8; 16]) -> &mut Self {
        self.put(0x98, &bytes)
    }

    /// Writes the constructor and the size of a variable-width value, but not its bytes.
    #[inline]
    fn start_sized(&mut self, short_constructor: u8, size: usize) -> &mut Self {
        match u8::try_from(size) {
            Ok(size) => self.put(short_constructor, &[size]),
            Err(_) => self.put(short_constructor | 0x10, &(size as u32).to_be_bytes()),
        }
    }

    #[inline]
    fn sized(&mut self, short_constructor: u8, bytes: &[u8]) -> &mut Self {
        self.start_sized(short_constructor, bytes.len()).out.extend_from_slice(bytes);
        self
    }

    /// Starts a binary value whose bytes the caller sends separately.
    pub fn start_binary(&mut self, size: usize) {
        self.start_sized(0xa0, size);
    }

    #[inline]
    pub fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        self.sized(0xa0, bytes)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.sized(0xa1, text.as_bytes())
    }

    pub fn symbol(&mut self, symbol: &str) -> &mut Self {
        self.sized(0xa3, symbol.as_bytes())
    }

    /// Writes the value with `write`, or null for `None`.
    #[inline]
    pub fn option<T>(
        &mut self,
        value: Option<T>,
        write: impl FnOnce(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        match value {
            Some(value) => write(self, value),
            None => self.null(),
        }
    }

    /// Writes the descriptor of the value that is written next.
    #[inline]
    pub fn descriptor(&mut self, code: u64) -> &mut Self {
        match u8::try_from(code) {
            Ok(code) => self.out.extend_from_slice(&[0, 0x53, code]),
            Err(_) => {
                self.out.extend_from_slice(&[0, 0x80]);
                self.out.put_u64(code);
            }
        }
        self
    }

    /// One value that is encoded already.
    pub fn encoded(&mut self, bytes: &[u8]) -> &mut Self {
        self.count += 1;
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn compound(&mut self, constructor: u8, fill: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        let start = self.put(constructor, &[0; 8]).out.len() - 8;
        let mut inner = Writer::new(self.out);
        fill(&mut inner);
        let (count, size) = (inner.count, self.out.len() - start - 4);
        self.out[start..start + 8]
            .copy_from_slice(&((size as u64) << 32 | u64::from(count)).to_be_bytes());
        self
    }

    /// A described list.
    #[inline]
    pub fn list(&mut self, code: u64, fill: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.descriptor(code).compound(0xd0, fill)
    }

    pub fn map(&mut self, fill: impl FnOnce(&mut Writer<'_>)) -> &mut Self {
        self.compound(0xd1, fill)
    }

    /// An array of short symbols, or null for none.
    pub fn symbols<'s>(&mut self, symbols: impl IntoIterator<Item = &'s str>) -> &mut Self {
        let mut symbols = symbols.into_iter().peekable();
        if symbols.peek().is_none() {
            return self.null();
        }
        self.compound(0xf0, |array| {
            array.out.push(0xa3);
            symbols.for_each(|symbol| _ = array.put(symbol.len() as u8, symbol.as_bytes()));
        })
    }
}
