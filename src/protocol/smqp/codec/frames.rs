//! Finds the requests in a client's bytes.
//!
//! A client packs whatever it has to write into one Bulk, whose size it does not limit. So the limit
//! applies to each request, and those of a Bulk are handed on as they come.

use super::fault::Fault;
use super::reply::Answer;
use super::request::{BULK, HEADER_BYTES, Request, read_header};
use crate::protocol::jms::{Reader, Undecodable};

const MISMATCH: Undecodable =
    Undecodable::Malformed("a frame does not have the size that it states");

/// What comes next in the input.
pub enum Item<'a> {
    /// A request, and its encoding.
    Request(Request<'a>, &'a [u8]),
    /// A frame of this size is past the limit. Its bytes will be discarded as they come.
    TooLarge(Answer, usize),
}

/// Where a connection is in its client's frames.
#[derive(Default)]
pub struct Frames {
    /// How many bytes of a frame that is too large have still to be discarded.
    discarding: usize,
    /// The requests and the bytes that are left of a Bulk.
    bulk_items: u32,
    bulk_bytes: usize,
    /// A request in a Bulk states no size. One that was cut short is tried again only when this many
    /// bytes are there, twice as many as before, so that the attempts take linear time together.
    wanted_bytes: usize,
}

impl Frames {
    /// Takes the next item off the front of `input`. `None` if more bytes are needed.
    #[inline]
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        max_bytes: usize,
    ) -> Result<Option<Item<'a>>, Fault> {
        let discarded = self.discarding.min(input.len());
        (*input, self.discarding) = (&input[discarded..], self.discarding - discarded);
        while self.bulk_items == 0 {
            if self.bulk_bytes > 0 {
                return Err(MISMATCH.into());
            }
            let mut reader = Reader(input);
            let (size, answer) = match Self::read_start(&mut reader) {
                Err(Undecodable::CutShort) => return Ok(None),
                start => start?,
            };
            if answer.class == BULK {
                let bulk_bytes = size.checked_sub(HEADER_BYTES + 4).ok_or(MISMATCH)?;
                self.bulk_items = match reader.count() {
                    Err(Undecodable::CutShort) => return Ok(None),
                    count => count?,
                };
                (*input, self.bulk_bytes) = (reader.0, bulk_bytes);
            } else if size > max_bytes {
                self.discarding = 4 + size;
                return Ok(Some(Item::TooLarge(answer, size)));
            } else {
                let mut reader = Reader(input);
                let (request, encoded) =
                    match reader.sized(|frame| frame.with_encoding(Request::read)) {
                        Err(Undecodable::CutShort) => return Ok(None),
                        request => request?,
                    };
                *input = reader.0;
                return Ok(Some(Item::Request(request, encoded)));
            }
        }
        self.next_in_bulk(input, max_bytes)
    }

    #[inline]
    fn read_start(reader: &mut Reader<'_>) -> Result<(usize, Answer), Undecodable> {
        match reader.count()? as usize {
            ..HEADER_BYTES => Err(MISMATCH),
            size => Ok((size, read_header(reader)?)),
        }
    }

    #[inline]
    fn next_in_bulk<'a>(
        &mut self,
        input: &mut &'a [u8],
        max_bytes: usize,
    ) -> Result<Option<Item<'a>>, Fault> {
        let most = self.bulk_bytes.min(max_bytes);
        let available = input.len().min(most);
        if available < self.wanted_bytes {
            return Ok(None);
        }
        match Reader(&input[..available]).with_encoding(Request::read) {
            Ok((request, encoded)) => {
                *input = &input[encoded.len()..];
                self.bulk_bytes -= encoded.len();
                (self.bulk_items, self.wanted_bytes) = (self.bulk_items - 1, 0);
                Ok(Some(Item::Request(request, encoded)))
            }
            Err(Undecodable::CutShort) if available == self.bulk_bytes => Err(MISMATCH.into()),
            Err(Undecodable::CutShort) if available == max_bytes => {
                Err(Fault::limit(format!("a request has more than {max_bytes} bytes")))
            }
            Err(Undecodable::CutShort) => {
                self.wanted_bytes = most.min(2 * available);
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}
