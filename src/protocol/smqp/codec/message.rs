//! A message as SMQP encodes it: a type, a head, and a body of that type.

use bytes::BufMut;

use super::put::Put;
use crate::protocol::jms::{JavaText, Pairs, Reader, Undecodable, Values};

/// The number in front of a message.
pub mod message_type {
    pub const NO_BODY: i32 = 0;
    pub const BYTES: i32 = 1;
    pub const MAP: i32 = 2;
    pub const OBJECT: i32 = 3;
    pub const STREAM: i32 = 4;
    pub const TEXT: i32 = 5;
}

const NON_PERSISTENT: i32 = 1;
const PERSISTENT: i32 = 2;
/// The size of a message's type and of the numbers that start its head.
const NUMBERS_BYTES: usize = 33;
/// The three names by which SwiftMQ's routers route lie between the head and the body.
const NO_ROUTING_NAMES: [u8; 3] = [0; 3];

/// The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DestinationKind {
    Queue = 0,
    Topic = 1,
    TemporaryTopic = 2,
    TemporaryQueue = 3,
}

/// A queue or a topic. Any but a plain topic is named `name` or `name@router`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination<'a> {
    pub kind: DestinationKind,
    pub name: JavaText<'a>,
}

impl<'a> Destination<'a> {
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        let kind = match reader.array()? {
            [0] => DestinationKind::Queue,
            [1] => DestinationKind::Topic,
            [2] => DestinationKind::TemporaryTopic,
            [3] => DestinationKind::TemporaryQueue,
            _ => return Err(Undecodable::Malformed("a destination is of an unknown kind")),
        };
        if matches!(kind, DestinationKind::Topic | DestinationKind::TemporaryTopic) {
            // The queue behind the topic, which means something only inside SwiftMQ's router.
            reader.optional(JavaText::read)?;
        }
        Ok(Self { kind, name: JavaText::read(reader)? })
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        match self.kind {
            DestinationKind::Topic => out.put_bool(false),
            DestinationKind::TemporaryTopic => out.put_optional(Some(&self.name), JavaText::write),
            DestinationKind::Queue | DestinationKind::TemporaryQueue => {}
        }
        self.name.write(out);
    }
}

/// A message's headers and properties.
#[derive(Clone, Debug)]
pub struct Head<'a> {
    /// From a client the time to live, and to a client the time of expiry. 0 is never.
    pub expiration_ms: i64,
    pub priority: i32,
    pub timestamp_ms: i64,
    /// 1 at the first delivery. A client shows it only for a browsed message.
    pub delivery_count: i32,
    pub is_persistent: bool,
    pub id: Option<JavaText<'a>>,
    pub user: Option<JavaText<'a>>,
    pub client_id: Option<JavaText<'a>>,
    pub correlation_id: Option<JavaText<'a>>,
    pub jms_type: Option<JavaText<'a>>,
    pub reply_to: Option<Destination<'a>>,
    pub destination: Option<Destination<'a>>,
    pub properties: Pairs<'a>,
}

impl<'a> Head<'a> {
    pub const EMPTY: Self = Self {
        expiration_ms: 0,
        priority: 0,
        timestamp_ms: 0,
        delivery_count: 0,
        is_persistent: false,
        id: None,
        user: None,
        client_id: None,
        correlation_id: None,
        jms_type: None,
        reply_to: None,
        destination: None,
        properties: Pairs::EMPTY,
    };

    /// Reads up to the end of the properties.
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        Ok(Self {
            expiration_ms: reader.i64()?,
            priority: reader.i32()?,
            timestamp_ms: reader.i64()?,
            delivery_count: reader.i32()?,
            // The redelivered flag follows the delivery mode.
            is_persistent: (reader.i32()?, reader.bool()?).0 != NON_PERSISTENT,
            ..Self::read_names(reader)?
        })
    }

    /// Reads the part of a head that follows its numbers: ids, destinations and properties.
    #[inline(always)]
    pub fn read_names(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        Ok(Self {
            id: reader.optional(JavaText::read)?,
            user: reader.optional(JavaText::read)?,
            client_id: reader.optional(JavaText::read)?,
            correlation_id: reader.optional(JavaText::read)?,
            jms_type: reader.optional(JavaText::read)?,
            reply_to: reader.optional(Destination::read)?,
            destination: reader.optional(Destination::read)?,
            properties: reader.optional(|list| list.sized(Pairs::read))?.unwrap_or(Pairs::EMPTY),
            ..Self::EMPTY
        })
    }

    #[inline(always)]
    fn write_numbers(&self, message_type: i32, out: &mut Vec<u8>) {
        out.put_i32(message_type);
        out.put_i64(self.expiration_ms);
        out.put_i32(self.priority);
        out.put_i64(self.timestamp_ms);
        out.put_i32(self.delivery_count);
        out.put_i32(if self.is_persistent { PERSISTENT } else { NON_PERSISTENT });
        out.put_bool(self.delivery_count > 1);
    }

    /// As [`Self::write`], with the encoding that [`Self::read_names`] has read in place of the names.
    #[inline(always)]
    pub fn write_with_names(&self, message_type: i32, names: &[u8], out: &mut Vec<u8>) {
        self.write_numbers(message_type, out);
        out.extend_from_slice(names);
        out.extend(NO_ROUTING_NAMES);
    }

    /// Writes a message up to its body.
    #[inline]
    pub fn write(&self, message_type: i32, out: &mut Vec<u8>) {
        self.write_numbers(message_type, out);
        for text in [&self.id, &self.user, &self.client_id, &self.correlation_id, &self.jms_type] {
            out.put_optional(text.as_ref(), JavaText::write);
        }
        out.put_optional(self.reply_to.as_ref(), Destination::write);
        out.put_optional(self.destination.as_ref(), Destination::write);
        let properties = Some(self.properties.encoded).filter(|_| self.properties.count > 0);
        out.put_optional(properties, |encoded, out| out.put_counted(encoded));
        out.extend(NO_ROUTING_NAMES);
    }
}

/// A checked body.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Absent,
    Bytes(&'a [u8]),
    Map(Pairs<'a>),
    /// A serialised Java object, which the router never reads.
    Object(Option<&'a [u8]>),
    Stream(Values<'a>),
    /// Strings that are to be joined.
    Text(Option<Reader<'a>>),
}

/// A message from a client. Of its head, only the parts that are needed to dispatch it are decoded.
#[derive(Clone, Debug)]
pub struct Message<'a> {
    pub id: Option<JavaText<'a>>,
    pub destination: Option<Destination<'a>>,
    pub properties: Pairs<'a>,
    pub body: Body<'a>,
    /// The type and the head, up to the end of the properties.
    pub encoded_head: &'a [u8],
    pub encoded_body: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        let (start, kind) = (reader.0, reader.i32()?);
        let Head { id, destination, properties, .. } = Head::read(reader)?;
        let encoded_head = &start[..start.len() - reader.0.len()];
        for _routing_name in 0..3 {
            reader.optional(JavaText::read)?;
        }
        let (body, encoded_body) = reader.with_encoding(|reader| Body::read(kind, reader))?;
        Ok(Self { id, destination, properties, body, encoded_head, encoded_body })
    }

    #[inline(always)]
    pub fn head(&self) -> Head<'a> {
        Head::read(&mut Reader(&self.encoded_head[4..])).unwrap_or(Head::EMPTY)
    }

    /// One of [`message_type`].
    pub fn message_type(&self) -> u8 {
        self.encoded_head[3]
    }

    /// What [`Head::read_names`] reads.
    pub fn encoded_names(&self) -> &'a [u8] {
        &self.encoded_head[NUMBERS_BYTES..]
    }

    pub fn size(&self) -> usize {
        self.encoded_head.len() + self.encoded_body.len()
    }
}

impl<'a> Body<'a> {
    #[inline]
    pub fn read(kind: i32, reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        Ok(match kind {
            message_type::NO_BODY => Self::Absent,
            message_type::BYTES => Self::Bytes(reader.bytes()?),
            message_type::MAP => {
                Self::Map(reader.optional(|map| map.sized(Pairs::read))?.unwrap_or(Pairs::EMPTY))
            }
            message_type::OBJECT => Self::Object(reader.optional(Reader::bytes)?),
            message_type::STREAM => Self::Stream(Values::read(reader)?),
            message_type::TEXT => {
                Self::Text(reader.optional(|text| Ok(text.list(JavaText::read)?.1))?)
            }
            _ => return Err(Undecodable::Malformed("a message is of an unknown type")),
        })
    }
}

/// The handle by which a client refers to a delivered message. The client reads only the delivery
/// count, so the router chooses what the other three numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    /// The consumer's id, or for a browsed message its priority.
    pub consumer: i32,
    pub number: u64,
    pub delivery_count: i32,
    pub session: i32,
}

impl Index {
    #[inline]
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Undecodable> {
        Ok(Self {
            consumer: reader.i32()?,
            number: reader.i64()?.cast_unsigned(),
            delivery_count: reader.i32()?,
            session: reader.i32()?,
        })
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        out.put_i32(self.consumer);
        out.put_u64(self.number);
        out.put_i32(self.delivery_count);
        out.put_i32(self.session);
    }
}
