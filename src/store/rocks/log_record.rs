//! One record of the commit log: a header, the writes of one commit, and a checksum of both. All
//! numbers are little-endian.

use bytes::{Buf, BufMut, Bytes};

use crate::store::engine::Write;
use crate::store::key::Key;

/// A record starts at a multiple of this.
pub const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = 36;
const CHECKSUM_BYTES: usize = 4;
/// Stands in for the length of a value, to delete the key.
const DELETION: u32 = u32::MAX;

/// It has a checksum of its own, so that it can be found and trusted beyond a damaged record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Drawn at random each time the store is opened. So neither a message's body nor a record from
    /// an earlier run can pass for a record.
    pub salt: u64,
    pub number: u64,
    /// The last record that had been synced when this one was written.
    pub last_synced: u64,
    /// The size of the whole record.
    pub bytes: u64,
}

impl Header {
    /// `None` unless `sector` starts with an intact header that has this salt.
    pub fn decode(sector: &[u8], salt: u64) -> Option<Self> {
        let header = sector.get(..HEADER_BYTES).filter(|_| sector.starts_with(&salt.to_le_bytes()));
        let mut fields = without_checksum(header?)?;
        let [salt, number, last_synced, bytes] = std::array::from_fn(|_| fields.get_u64_le());
        Some(Self { salt, number, last_synced, bytes })
    }
}

fn without_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    (crc32fast::hash(content) == u32::from_le_bytes(*checksum)).then_some(content)
}

pub fn size(writes: &[Write]) -> usize {
    let size = |write: &Write| 8 + write.key.0.len() + write.value.as_ref().map_or(0, Bytes::len);
    HEADER_BYTES + writes.iter().map(size).sum::<usize>() + CHECKSUM_BYTES
}

/// Appends a record to `buffer`. Each write is the lengths of its key and its value, and then both.
pub fn encode(header: Header, writes: &[Write], buffer: &mut Vec<u8>) {
    let start = buffer.len();
    let Header { salt, number, last_synced, bytes } = header;
    [salt, number, last_synced, bytes].into_iter().for_each(|field| buffer.put_u64_le(field));
    buffer.put_u32_le(crc32fast::hash(&buffer[start..]));
    for Write { key, value, .. } in writes {
        buffer.put_u32_le(key.0.len() as u32);
        buffer.put_u32_le(value.as_ref().map_or(DELETION, |value| value.len() as u32));
        buffer.extend_from_slice(&key.0);
        buffer.extend_from_slice(value.as_deref().unwrap_or_default());
    }
    buffer.put_u32_le(crc32fast::hash(&buffer[start..]));
}

/// `None` if the record is not intact.
pub fn decode(record: &[u8]) -> Option<Vec<Write>> {
    let (mut rest, mut writes) = (without_checksum(record)?.get(HEADER_BYTES..)?, Vec::new());
    while !rest.is_empty() {
        let (key_bytes, value_bytes) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
        let key = Key(rest.split_off(..key_bytes as usize)?.into());
        let value = match value_bytes {
            DELETION => None,
            _ => Some(Bytes::copy_from_slice(rest.split_off(..value_bytes as usize)?)),
        };
        writes.push(Write::new(key, value));
    }
    Some(writes)
}
