//! The requests of SMQP version 750 that a JMS client sends.

use super::message::{Destination, Index, Message};
use super::reply::Answer;
use crate::broker::client::Xid;
use crate::protocol::jms::{JavaText, Reader, Undecodable};

pub const BULK: i32 = 100;
/// The size of a class id and a request header.
pub const HEADER_BYTES: usize = 25;

/// One request, with the fields that the router uses.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// The id of the session that it is for, unless it is for the connection.
    pub session: i32,
    pub answer: Answer,
    pub call: Call<'a>,
}

/// What a consumer reads.
#[derive(Clone, Debug)]
pub enum Source<'a> {
    Queue,
    /// `acks_on_send` is the client's `autoCommit`: it may not acknowledge the messages.
    Topic {
        no_local: bool,
        acks_on_send: bool,
    },
    Durable {
        no_local: bool,
        name: JavaText<'a>,
    },
}

/// What a request asks for.
#[derive(Clone, Debug)]
pub enum Call<'a> {
    Version(i32),
    GetAuthChallenge {
        user: JavaText<'a>,
    },
    AuthResponse(&'a [u8]),
    GetMetaData,
    GetClientId,
    SetClientId(JavaText<'a>),
    KeepAlive,
    Disconnect,
    CreateTemporary,
    DeleteTemporary(JavaText<'a>),
    CreateSession {
        is_transacted: bool,
        ack_mode: i32,
        epoch: i32,
    },
    CloseSession,
    /// CreateProducer or CreatePublisher.
    CreateProducer(Destination<'a>),
    CloseProducer,
    Produce(Message<'a>),
    /// CreateConsumer, CreateSubscriber or CreateDurable.
    CreateConsumer {
        destination: Destination<'a>,
        selector: Option<JavaText<'a>>,
        source: Source<'a>,
    },
    CreateShadowConsumer,
    StartConsumer {
        consumer: i32,
        dispatch_id: i32,
        listener_id: i32,
        cache_size: i32,
        cache_kib: i32,
    },
    CloseConsumer {
        consumer: i32,
        has_failed: bool,
    },
    DeleteDurable(JavaText<'a>),
    Acknowledge(Option<Index>),
    MessageDelivered(Index),
    Associate {
        index: Index,
        is_duplicate: bool,
    },
    DeleteMessage(Index),
    Commit(Sends<'a>),
    /// Recover or Rollback.
    Recover {
        epoch: i32,
    },
    CreateBrowser {
        queue: Destination<'a>,
        selector: Option<JavaText<'a>>,
    },
    Fetch {
        browser: i32,
        is_reset: bool,
        last: Option<Index>,
    },
    CloseBrowser(i32),
    Xa(XaRequest<'a>),
    XaRecover,
    XaGetTimeout,
    XaSetTimeout {
        millis: i64,
    },
}

/// A request about one branch.
#[derive(Clone, Debug)]
pub struct XaRequest<'a> {
    pub xid: Xid,
    pub call: XaCall<'a>,
    /// The client has sent it before, on a connection that was lost.
    pub is_retry: bool,
    /// The client has sent along the requests by which it started the branch.
    pub has_replay: bool,
}

#[derive(Clone, Debug)]
pub enum XaCall<'a> {
    Start { flags: i32 },
    End { flags: i32, sends: Sends<'a> },
    Prepare,
    Commit { is_one_phase: bool },
    Rollback { epoch: i32 },
    Forget,
}

/// The checked messages of a transaction.
#[derive(Clone, Copy, Debug)]
pub struct Sends<'a> {
    pub count: u32,
    items: Reader<'a>,
}

/// A message always names its destination, so the producer's id in front of it is skipped.
fn read_send<'a>(reader: &mut Reader<'a>) -> Result<Message<'a>, Undecodable> {
    reader.sized(|send| send.i32().and_then(|_producer| Message::read(send)))
}

impl<'a> Sends<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        let (count, items) =
            reader.optional(|list| list.list(read_send))?.unwrap_or((0, Reader(&[])));
        Ok(Self { count, items })
    }

    /// The id of each message's producer.
    pub fn producers(mut self) -> impl Iterator<Item = i32> {
        std::iter::from_fn(move || Reader(self.items.bytes().ok()?).i32().ok())
    }

    pub fn iter(mut self) -> impl Iterator<Item = Message<'a>> {
        std::iter::from_fn(move || read_send(&mut self.items).ok())
    }
}

fn read_xid(reader: &mut Reader<'_>) -> Result<Xid, Undecodable> {
    let (_is_between_routers, format) = (reader.bool()?, reader.i32()?);
    let mut part = || Ok(reader.optional(Reader::bytes)?.unwrap_or_default().to_vec());
    Ok(Xid { format, qualifier: part()?, global: part()? })
}

/// A Produce has its message either in place, or as a counted copy.
#[inline(always)]
fn read_produced<'a>(reader: &mut Reader<'a>) -> Result<Message<'a>, Undecodable> {
    const NOT_ONE: Undecodable = Undecodable::Malformed("a send has no message, or two");
    if !reader.bool()? {
        return reader.optional(|copy| copy.sized(Message::read))?.ok_or(NOT_ONE);
    }
    let message = Message::read(reader)?;
    if reader.bool()? { Err(NOT_ONE) } else { Ok(message) }
}

/// How deep a request lies in the replays of others.
#[derive(Clone, Copy)]
struct Depth(u8);

impl Depth {
    /// A client replays a start that it has repeated, and that has a replay too.
    const MOST: u8 = 16;

    /// Skips a replay, and returns whether it has any request.
    fn read_replay(self, reader: &mut Reader<'_>) -> Result<bool, Undecodable> {
        let read = |reader: &mut Reader<'_>| match self.0 < Self::MOST {
            true => Request::read_at(reader, Self(self.0 + 1)).map(drop),
            false => Err(Undecodable::Malformed("replays are nested too deeply")),
        };
        Ok(reader.optional(|list| list.list(read))?.is_some_and(|(count, _)| count > 0))
    }
}

/// Reads the class id and the header.
#[inline]
pub fn read_header(reader: &mut Reader<'_>) -> Result<Answer, Undecodable> {
    let (class, session, number) = (reader.i32()?, reader.i32()?, reader.i32()?);
    let _correlation_and_deadline = reader.take(12)?;
    Ok(Answer { class, session, number, is_wanted: reader.bool()? })
}

impl<'a> Request<'a> {
    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Undecodable> {
        Self::read_at(reader, Depth(0))
    }

    fn read_at(reader: &mut Reader<'a>, depth: Depth) -> Result<Self, Undecodable> {
        let answer = read_header(reader)?;
        let mut session = answer.session;
        let call = match answer.class {
            0 => Call::Version(reader.i32()?),
            101 => Call::Acknowledge(skip_id(reader)?.optional(Index::read)?),
            103 => Call::Associate { index: Index::read(reader)?, is_duplicate: reader.bool()? },
            107 => Call::AuthResponse(reader.bytes()?),
            109 => Call::CloseBrowser(reader.i32()?),
            111 => Call::CloseConsumer {
                consumer: skip_id(reader)?.i32()?,
                has_failed: reader.optional(JavaText::read)?.is_some(),
            },
            113 => skip_id(reader).and(Ok(Call::CloseProducer))?,
            115 => {
                session = reader.i32()?;
                Call::CloseSession
            }
            117 => Call::Commit(Sends::read(reader)?),
            119 => Call::CreateBrowser {
                queue: Destination::read(reader)?,
                selector: reader.optional(JavaText::read)?,
            },
            121 | 123 | 133 => Call::CreateConsumer {
                destination: Destination::read(reader)?,
                selector: reader.optional(JavaText::read)?,
                source: match answer.class {
                    121 => Source::Queue,
                    123 => {
                        Source::Durable { no_local: reader.bool()?, name: JavaText::read(reader)? }
                    }
                    _ => Source::Topic { no_local: reader.bool()?, acks_on_send: reader.bool()? },
                },
            },
            125 | 127 => Call::CreateProducer(Destination::read(reader)?),
            129 => Call::CreateSession {
                is_transacted: reader.bool()?,
                ack_mode: reader.i32()?,
                epoch: skip_id(reader)?.i32()?,
            },
            131 => JavaText::read(reader).and(Ok(Call::CreateShadowConsumer))?,
            135 => Call::CreateTemporary,
            137 => Call::DeleteDurable(JavaText::read(reader)?),
            139 => Call::DeleteMessage((Index::read(reader)?, reader.bool()?).0),
            140 => Call::DeleteTemporary(JavaText::read(reader)?),
            142 => Call::Disconnect,
            144 => Call::Fetch {
                browser: reader.i32()?,
                is_reset: reader.bool()?,
                last: reader.optional(Index::read)?,
            },
            146 => Call::GetAuthChallenge { user: JavaText::read(reader)? },
            148 => Call::GetClientId,
            150 => Call::GetMetaData,
            152 => Call::KeepAlive,
            153 => Call::MessageDelivered((Index::read(skip_id(reader)?)?, reader.bool()?).0),
            154 => Call::Produce(read_produced(skip_id(reader)?)?),
            156 | 158 => Call::Recover { epoch: reader.i32()? },
            162 => Call::SetClientId(JavaText::read(reader)?),
            164 => Call::StartConsumer {
                consumer: reader.i32()?,
                dispatch_id: reader.i32()?,
                listener_id: reader.i32()?,
                cache_size: reader.i32()?,
                cache_kib: reader.i32()?,
            },
            171 => Call::XaGetTimeout,
            175 => skip_id(reader).and(Ok(Call::XaRecover))?,
            179 => Call::XaSetTimeout { millis: reader.i64()? },
            165 | 167 | 169 | 173 | 177 | 181 => {
                Call::Xa(XaRequest::read(answer.class, reader, depth)?)
            }
            _ => return Err(Undecodable::Malformed("a request is of an unknown class")),
        };
        Ok(Self { session, answer, call })
    }
}

/// Skips a number that the router has no use for.
#[inline]
fn skip_id<'r, 'a>(reader: &'r mut Reader<'a>) -> Result<&'r mut Reader<'a>, Undecodable> {
    reader.i32()?;
    Ok(reader)
}

impl<'a> XaRequest<'a> {
    fn read(class: i32, reader: &mut Reader<'a>, depth: Depth) -> Result<Self, Undecodable> {
        let xid = read_xid(reader)?;
        let (call, is_retry, has_replay);
        match class {
            165 => {
                (call, is_retry) =
                    (XaCall::Commit { is_one_phase: reader.bool()? }, reader.bool()?);
                has_replay = depth.read_replay(reader)?;
            }
            167 => {
                let flags = reader.i32()?;
                (is_retry, call) =
                    (reader.bool()?, XaCall::End { flags, sends: Sends::read(reader)? });
                has_replay = depth.read_replay(reader)?;
            }
            169 => (call, is_retry, has_replay) = (XaCall::Forget, reader.bool()?, false),
            173 => {
                (call, is_retry, has_replay) =
                    (XaCall::Prepare, reader.bool()?, depth.read_replay(reader)?)
            }
            177 => {
                (is_retry, has_replay) = (reader.bool()?, depth.read_replay(reader)?);
                call = XaCall::Rollback { epoch: reader.i32()? };
            }
            _ => {
                (call, is_retry) = (XaCall::Start { flags: reader.i32()? }, reader.bool()?);
                has_replay = depth.read_replay(reader)?;
            }
        }
        Ok(Self { xid, call, is_retry, has_replay })
    }
}
