//! One TLS connection to an LDAP directory, with the two operations that a login needs (RFC 4511).
//!
//! The crate `ldap3` parses the filters and encodes the requests. Its client is not used, because
//! it panics on a malformed answer and puts no limit on an answer's size or depth.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use ldap3::asn1::{ASNTag, Boolean, Enumerated, Integer, OctetString, Sequence, Tag, TagClass};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use x509_parser::asn1_rs::{Any, FromBer};

use crate::config::{LdapSearch, LdapUrl};
use crate::text::shortened;
use crate::transport::dial;
use crate::transport::listen::Stream;

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const START_TLS: &str = "1.3.6.1.4.1.1466.20037";
const WHOLE_SUBTREE: i64 = 2;

/// The tags of the operations.
mod operation {
    pub const BIND: u32 = 0;
    pub const BIND_RESPONSE: u32 = 1;
    pub const SEARCH: u32 = 3;
    pub const ENTRY: u32 = 4;
    pub const SEARCH_DONE: u32 = 5;
    pub const REFERENCE: u32 = 19;
    pub const EXTENDED: u32 = 23;
    pub const EXTENDED_RESPONSE: u32 = 24;
}

#[derive(Debug, thiserror::Error)]
pub enum LdapError {
    #[error("the directory answers with the code {code}: {text:?}")]
    Refused { code: u32, text: String },
    #[error("the directory's answer is malformed, or is larger than 64 KiB")]
    Malformed,
    #[error("the filter is malformed once the name is in it")]
    BadFilter,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// An entry that a search has found, with the values of the one attribute that was asked for.
pub struct Entry {
    pub dn: String,
    pub values: Vec<String>,
}

/// The elements of a sequence or a set, one level deep.
fn elements(mut encoded: &[u8]) -> Result<Vec<Any<'_>>, LdapError> {
    let mut elements = Vec::new();
    while !encoded.is_empty() {
        let (rest, element) = Any::from_ber(encoded).map_err(|_| LdapError::Malformed)?;
        elements.push(element);
        encoded = rest;
    }
    Ok(elements)
}

fn text(element: &Any<'_>) -> Result<String, LdapError> {
    str::from_utf8(element.data).map(Into::into).map_err(|_| LdapError::Malformed)
}

fn read_entry(encoded: &[u8]) -> Result<Entry, LdapError> {
    let [dn, attributes] = &elements(encoded)?[..] else { return Err(LdapError::Malformed) };
    let mut values = Vec::new();
    for attribute in elements(attributes.data)? {
        let [_name, set] = &elements(attribute.data)?[..] else { return Err(LdapError::Malformed) };
        for value in elements(set.data)? {
            values.push(text(&value)?);
        }
    }
    Ok(Entry { dn: text(dn)?, values })
}

/// Only the code 0, in one byte, is a success.
fn read_result(encoded: &[u8]) -> Result<(), LdapError> {
    match &elements(encoded)?[..] {
        [code, _, _, ..] if code.data == [0] => Ok(()),
        [code, _, message, ..] => Err(LdapError::Refused {
            code: code.data.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)),
            text: shortened(&String::from_utf8_lossy(message.data), 200).into(),
        }),
        _ => Err(LdapError::Malformed),
    }
}

fn string(text: &str) -> Tag {
    Tag::OctetString(OctetString { inner: text.into(), ..OctetString::default() })
}

/// A string that has the tag `[0]` of the request that it is in.
fn first_choice(text: &str) -> Tag {
    Tag::OctetString(OctetString { id: 0, class: TagClass::Context, inner: text.into() })
}

fn integer(inner: i64) -> Tag {
    Tag::Integer(Integer { inner, ..Integer::default() })
}

fn enumerated(inner: i64) -> Tag {
    Tag::Enumerated(Enumerated { inner, ..Enumerated::default() })
}

fn sequence(inner: Vec<Tag>) -> Tag {
    Tag::Sequence(Sequence { inner, ..Sequence::default() })
}

/// It has one request under way at a time.
pub struct Session {
    stream: Stream,
    last_id: u8,
}

impl Session {
    /// Nothing but the request to start TLS is sent before the directory's certificate has passed.
    pub async fn open(url: &LdapUrl, tls: ClientConfig) -> Result<Self, LdapError> {
        let stream = dial::first_working(&url.host, url.port, async |stream| Ok(stream)).await?;
        let mut plain = Self { stream: Either::Left(stream), last_id: 0 };
        if url.needs_start_tls {
            plain.send(operation::EXTENDED, vec![first_choice(START_TLS)]).await?;
            plain.receive_result(operation::EXTENDED_RESPONSE).await?;
        }
        let host = ServerName::try_from(url.host.clone()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(Arc::new(tls)).connect(host, plain.stream).await?;
        Ok(Self { stream: Either::Right(Box::new(stream)), last_id: plain.last_id })
    }

    async fn send(&mut self, operation: u32, inner: Vec<Tag>) -> io::Result<()> {
        self.last_id += 1;
        let request =
            Tag::Sequence(Sequence { id: operation.into(), class: TagClass::Application, inner });
        let (message, mut encoded) =
            (sequence(vec![integer(self.last_id.into()), request]), BytesMut::new());
        ldap3::asn1::write::encode_into(&mut encoded, message.into_structure())?;
        self.stream.write_all(&encoded).await?;
        self.stream.flush().await
    }

    /// The operation and the contents of the next answer. It reads no byte beyond that answer.
    async fn receive(&mut self) -> Result<(u32, Vec<u8>), LdapError> {
        let mut length = [0; size_of::<usize>()];
        match self.stream.read_u16().await?.to_be_bytes() {
            [0x30, short @ ..=0x7f] => length = usize::from(short).to_be_bytes(),
            [0x30, long @ 0x81..=0x84] => {
                _ = self
                    .stream
                    .read_exact(&mut length[size_of::<usize>() - usize::from(long - 0x80)..])
                    .await?
            }
            _ => return Err(LdapError::Malformed),
        }
        let length =
            Some(usize::from_be_bytes(length)).filter(|length| *length <= MAX_MESSAGE_BYTES);
        let mut message = vec![0; length.ok_or(LdapError::Malformed)?];
        self.stream.read_exact(&mut message).await?;
        match &elements(&message)?[..] {
            [id, answer, ..] if id.data == [self.last_id] => {
                Ok((answer.tag().0, answer.data.into()))
            }
            // The directory says why it is closing the connection.
            [_, notice, ..] => Err(read_result(notice.data).err().unwrap_or(LdapError::Malformed)),
            _ => Err(LdapError::Malformed),
        }
    }

    async fn receive_result(&mut self, expected: u32) -> Result<(), LdapError> {
        match self.receive().await? {
            (operation, result) if operation == expected => read_result(&result),
            _ => Err(LdapError::Malformed),
        }
    }

    pub async fn bind(&mut self, dn: &str, password: &str) -> Result<(), LdapError> {
        self.send(operation::BIND, vec![integer(3), string(dn), first_choice(password)]).await?;
        self.receive_result(operation::BIND_RESPONSE).await
    }

    /// Returns up to `limit` entries. If there are more, it returns one more, and the session is of no
    /// further use. References to other directories are not followed.
    pub async fn search(
        &mut self,
        search: &LdapSearch,
        filter: &str,
        limit: usize,
    ) -> Result<Vec<Entry>, LdapError> {
        let (never_follow_aliases, no_time_limit) = (enumerated(0), integer(0));
        let request = vec![
            string(&search.base),
            enumerated(WHOLE_SUBTREE),
            never_follow_aliases,
            integer(limit as i64 + 1),
            no_time_limit,
            Tag::Boolean(Boolean { inner: false, ..Boolean::default() }),
            ldap3::parse_filter(filter).map_err(|()| LdapError::BadFilter)?,
            sequence(vec![string(&search.attribute)]),
        ];
        self.send(operation::SEARCH, request).await?;
        let mut entries = Vec::new();
        while entries.len() <= limit {
            match self.receive().await? {
                (operation::ENTRY, entry) => entries.push(read_entry(&entry)?),
                (operation::REFERENCE, _) => {}
                (operation::SEARCH_DONE, result) => return read_result(&result).map(|()| entries),
                _ => return Err(LdapError::Malformed),
            }
        }
        Ok(entries)
    }
}

#[test]
fn no_damage_to_an_answer_panics() {
    let entry = b"\x04\x03a=b\x30\x0c\x30\x0a\x04\x03uid\x31\x03\x04\x01b";
    assert_eq!(
        read_entry(entry).map(|entry| (entry.dn, entry.values)).unwrap(),
        ("a=b".into(), vec!["b".into()])
    );
    for (index, byte) in (0..entry.len()).flat_map(|index| (0..=255).map(move |byte| (index, byte)))
    {
        let mut damaged = *entry;
        damaged[index] = byte;
        let _ = (read_entry(&damaged), read_result(&damaged), read_entry(&damaged[..index]));
    }
    assert!(read_entry(&b"\x30\x80".repeat(MAX_MESSAGE_BYTES / 2)).is_err());
    assert!(read_result(b"\x0a\x00\x04\x00\x04\x00").is_err());
}
