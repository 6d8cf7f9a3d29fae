//! Reads AMQP's types in place.

use super::code;

/// How deeply values may be nested.
pub const MAX_DEPTH: usize = 32;
/// Elements of no width take no bytes, so an array's size alone does not bound the work.
const MAX_EMPTY_ELEMENTS: usize = 16;

/// Why bytes are not a valid encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

const CUT_SHORT: Malformed = Malformed("a value ends too early");
const TOO_DEEP: Malformed = Malformed("values are nested more than 32 deep");
const WRONG_TYPE: Malformed = Malformed("a field has the wrong type, or is missing");

/// One value, which borrows its bytes. Numbers of all widths are widened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Char(char),
    Timestamp(i64),
    Uuid(&'a [u8]),
    Decimal(&'a [u8]),
    Binary(&'a [u8]),
    Text(&'a str),
    Symbol(&'a str),
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Array(Items<'a>),
    /// The descriptor's number, or `u64::MAX` for an unknown symbol, and the encoded value.
    Described(u64, &'a [u8]),
}

/// The elements of a compound value, not read yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Items<'a> {
    pub count: u32,
    /// The constructor that all the elements share, if this is an array.
    constructor: Option<u8>,
    pub bytes: &'a [u8],
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Value<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let value = match self.constructor {
            Some(constructor) => read_as(constructor, &mut self.bytes),
            None => Value::read(&mut self.bytes),
        };
        Some(value.inspect_err(|_| self.count = 0))
    }
}

impl<'a> Items<'a> {
    /// The keys and values of a map that has passed [`Value::check`].
    pub fn pairs(mut self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        std::iter::from_fn(move || self.next()?.ok().zip(self.next()?.ok()))
    }
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..count).ok_or(CUT_SHORT)
}

#[inline]
fn array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (array, rest) = bytes.split_first_chunk().ok_or(CUT_SHORT)?;
    *bytes = rest;
    Ok(*array)
}

/// A size or a count, of the width that the constructor says.
#[inline]
fn number(constructor: u8, bytes: &mut &[u8]) -> Result<u32, Malformed> {
    if constructor & 0x10 == 0 {
        array::<1>(bytes).map(|[byte]| byte.into())
    } else {
        array(bytes).map(u32::from_be_bytes)
    }
}

#[inline]
fn sized<'a>(constructor: u8, bytes: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let size = number(constructor, bytes)?;
    take(bytes, size as usize)
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    str::from_utf8(bytes).map_err(|_| Malformed("a string is not UTF-8"))
}

#[inline]
fn items(constructor: u8, mut bytes: &[u8]) -> Result<Items<'_>, Malformed> {
    let count = number(constructor, &mut bytes)?;
    Ok(Items { count, constructor: None, bytes })
}

/// Reads an array's header, skipping any descriptors of its elements.
fn array_items(constructor: u8, bytes: &[u8]) -> Result<Items<'_>, Malformed> {
    let mut items = items(constructor, bytes)?;
    while items.bytes.first() == Some(&0) {
        items.bytes = &items.bytes[1..];
        descriptor(&mut items.bytes)?;
    }
    items.constructor = items.bytes.split_off_first().copied();
    (items.count as usize <= items.bytes.len().max(MAX_EMPTY_ELEMENTS))
        .then_some(items)
        .ok_or(Malformed("an array has too many elements"))
}

#[inline]
fn descriptor(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    if let [0x53, code, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok((*code).into());
    }
    match array(bytes)? {
        [0xc0..=0xff] => Err(Malformed("a descriptor is a compound value")),
        [constructor] => Ok(match read_as(constructor, bytes)? {
            Value::Unsigned(code) => code,
            other => other.as_text().and_then(code::of_symbol).unwrap_or(u64::MAX),
        }),
    }
}

#[inline]
fn read_as<'a>(constructor: u8, bytes: &mut &'a [u8]) -> Result<Value<'a>, Malformed> {
    Ok(match constructor {
        0x40 => Value::Null,
        0x41 | 0x42 => Value::Bool(constructor == 0x41),
        0x43 | 0x44 => Value::Unsigned(0),
        0x45 => Value::List(Items::default()),
        0x56 => Value::Bool(array(bytes)? != [0]),
        0x50 | 0x52 | 0x53 => Value::Unsigned(u8::from_be_bytes(array(bytes)?).into()),
        0x60 => Value::Unsigned(u16::from_be_bytes(array(bytes)?).into()),
        0x70 => Value::Unsigned(u32::from_be_bytes(array(bytes)?).into()),
        0x80 => Value::Unsigned(u64::from_be_bytes(array(bytes)?)),
        0x51 | 0x54 | 0x55 => Value::Signed(i8::from_be_bytes(array(bytes)?).into()),
        0x61 => Value::Signed(i16::from_be_bytes(array(bytes)?).into()),
        0x71 => Value::Signed(i32::from_be_bytes(array(bytes)?).into()),
        0x81 => Value::Signed(i64::from_be_bytes(array(bytes)?)),
        0x72 => Value::Float(f32::from_be_bytes(array(bytes)?).into()),
        0x82 => Value::Float(f64::from_be_bytes(array(bytes)?)),
        0x73 => Value::Char(
            char::from_u32(u32::from_be_bytes(array(bytes)?))
                .unwrap_or(char::REPLACEMENT_CHARACTER),
        ),
        0x83 => Value::Timestamp(i64::from_be_bytes(array(bytes)?)),
        0x74 | 0x84 | 0x94 => Value::Decimal(take(bytes, 4 << ((constructor >> 4) - 7))?),
        0x98 => Value::Uuid(take(bytes, 16)?),
        0xa0 | 0xb0 => Value::Binary(sized(constructor, bytes)?),
        0xa1 | 0xb1 => Value::Text(text(sized(constructor, bytes)?)?),
        0xa3 | 0xb3 => Value::Symbol(text(sized(constructor, bytes)?)?),
        0xc0 | 0xd0 => Value::List(items(constructor, sized(constructor, bytes)?)?),
        0xc1 | 0xd1 => Value::Map(items(constructor, sized(constructor, bytes)?)?),
        0xe0 | 0xf0 => Value::Array(array_items(constructor, sized(constructor, bytes)?)?),
        _ => return Err(Malformed("a value has no known type")),
    })
}

impl<'a> Value<'a> {
    /// Takes one value off the front, without looking inside a compound one.
    #[inline]
    pub fn read(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        match array(bytes)? {
            [0] => Self::read_after_zero(bytes),
            [constructor] => read_as(constructor, bytes),
        }
    }

    fn read_after_zero(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (code, start) = (descriptor(bytes)?, *bytes);
        for _ in 0..MAX_DEPTH {
            match array(bytes)? {
                [0] => descriptor(bytes)?,
                [constructor] => {
                    return read_as(constructor, bytes)
                        .map(|_| Self::Described(code, &start[..start.len() - bytes.len()]));
                }
            };
        }
        Err(TOO_DEEP)
    }

    /// Takes a value that must be described off the front: a performative, or a message's section.
    #[inline]
    pub fn read_described(bytes: &mut &'a [u8]) -> Result<(u64, Self), Malformed> {
        match array(bytes)? {
            [0] => Ok((descriptor(bytes)?, Self::read(bytes)?)),
            _ => Err(Malformed("a performative or a section has no descriptor")),
        }
    }

    /// Checks the whole value, with everything that is nested in it.
    #[inline]
    pub fn check(self) -> Result<(), Malformed> {
        if let Self::Binary(_) = self { Ok(()) } else { self.check_within(MAX_DEPTH) }
    }

    fn check_within(self, depth: usize) -> Result<(), Malformed> {
        match self {
            Self::Described(..) | Self::List(_) | Self::Map(_) | Self::Array(_) if depth == 0 => {
                Err(TOO_DEEP)
            }
            Self::Described(_, mut bytes) => Self::read(&mut bytes)?.check_within(depth - 1),
            Self::Map(items) if items.count % 2 == 1 => {
                Err(Malformed("a map has a key with no value"))
            }
            Self::List(mut items) | Self::Map(mut items) | Self::Array(mut items) => {
                items.try_for_each(|item| item?.check_within(depth - 1))?;
                items
                    .bytes
                    .is_empty()
                    .then_some(())
                    .ok_or(Malformed("a compound value has bytes left over"))
            }
            _ => Ok(()),
        }
    }

    /// The descriptor and the value of a described type, or `None` for null.
    pub fn described(self) -> Result<Option<(u64, Self)>, Malformed> {
        match self {
            Self::Null => Ok(None),
            Self::Described(code, mut bytes) => Ok(Some((code, Self::read(&mut bytes)?))),
            _ => Err(WRONG_TYPE),
        }
    }

    /// The first `N` fields of a list. Fields that the list leaves off are null.
    #[inline]
    pub fn fields<const N: usize>(self) -> Result<[Self; N], Malformed> {
        let (Self::List(items), mut fields) = (self, [Self::Null; N]) else {
            return Err(WRONG_TYPE);
        };
        for (field, item) in fields.iter_mut().zip(items) {
            *field = item?;
        }
        Ok(fields)
    }

    #[inline]
    pub fn is_true(self) -> bool {
        matches!(self, Self::Bool(true))
    }

    /// An unsigned number, or `None` for null.
    #[inline]
    pub fn optional<T: TryFrom<u64>>(self) -> Result<Option<T>, Malformed> {
        match self {
            Self::Null => Ok(None),
            Self::Unsigned(number) => number.try_into().map(Some).map_err(|_| WRONG_TYPE),
            _ => Err(WRONG_TYPE),
        }
    }

    #[inline]
    pub fn required<T: TryFrom<u64>>(self) -> Result<T, Malformed> {
        self.optional()?.ok_or(WRONG_TYPE)
    }

    /// A string or a symbol.
    pub fn as_text(self) -> Option<&'a str> {
        if let Self::Text(text) | Self::Symbol(text) = self { Some(text) } else { None }
    }

    pub fn required_text(self) -> Result<&'a str, Malformed> {
        self.as_text().ok_or(WRONG_TYPE)
    }

    /// Whether a field that is one symbol, or an array of symbols, has this one.
    pub fn has(self, symbol: &str) -> bool {
        match self {
            Self::Array(mut items) | Self::List(mut items) => {
                items.any(|item| item.is_ok_and(|item| item.as_text() == Some(symbol)))
            }
            one => one.as_text() == Some(symbol),
        }
    }

    /// The keys and values of a map. Any other value has none.
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        if let Self::Map(items) = self { items } else { Items::default() }.pairs()
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.pairs().find(|(name, _)| name.as_text() == Some(key)).map(|(_, value)| value)
    }
}
