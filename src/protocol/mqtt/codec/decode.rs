//! Decodes the packets that a client sends.

use super::primitives::{Reader, varint};
use super::properties::allowed;
use super::{Ack, Connect, Fault, Filter, Packet, Properties, Publish, Version, code};

/// The reason codes of PUBACK and PUBREC, of PUBREL and PUBCOMP, and of DISCONNECT.
const PUBLISH_ANSWER_CODES: &[u8] = &[0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99];
const RELEASE_CODES: &[u8] = &[0x00, 0x92];
const DISCONNECT_CODES: &[u8] = &[
    0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x87, 0x89, 0x8b, 0x8c, 0x8d, 0x8e, 0x8f, 0x90, 0x93, 0x94,
    0x95, 0x96, 0x97, 0x98, 0x99, 0x9a, 0x9b, 0x9c, 0x9d, 0x9e, 0x9f, 0xa0, 0xa1, 0xa2,
];

/// One whole packet, of which only the fixed header has been decoded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    first_byte: u8,
    body: &'a [u8],
    /// The packet's size, including the fixed header.
    pub size: usize,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn is_publish(self) -> bool {
        self.first_byte >> 4 == 3
    }

    /// Decodes a PUBLISH. This and [`Self::plain_puback`] read nearly all packets, and are faster
    /// than [`decode`] because they move no [`Packet`].
    #[inline(always)]
    pub fn publish(self, version: Version) -> Result<Publish<'a>, Fault> {
        publish(self.first_byte, Reader(self.body), version)
    }

    /// The packet identifier, if this is a PUBACK with no reason code or properties.
    #[inline]
    pub fn plain_puback(self) -> Option<u16> {
        self.body
            .try_into()
            .ok()
            .map(u16::from_be_bytes)
            .filter(|id| self.first_byte == 0x40 && *id != 0)
    }

    /// The version that a CONNECT asks for, if that can be read. A refusal is written in this
    /// version.
    pub fn version_asked_for(&self) -> Option<Version> {
        let mut reader = Reader(self.body);
        match (self.first_byte, reader.binary().ok()?, reader.u8().ok()?) {
            (0x10, b"MQIsdp", 3 | 0x83) => Some(Version::V3_1),
            (0x10, b"MQTT", 4 | 0x84) => Some(Version::V3_1_1),
            (0x10, b"MQTT", 5) => Some(Version::V5),
            _ => None,
        }
    }

    /// The start of a packet whose rest may not have come.
    pub fn start_of(bytes: &[u8]) -> Option<Frame<'_>> {
        let (_, length_size) = varint(bytes.get(1..)?).ok()??;
        Some(Frame { first_byte: bytes[0], body: &bytes[1 + length_size..], size: bytes.len() })
    }
}

/// The packet at the front, once all of it has come. One that is too large is refused on its header.
#[inline(always)]
pub fn frame(bytes: &[u8], max_size: usize) -> Result<Option<Frame<'_>>, Fault> {
    let Some((&first_byte, rest)) = bytes.split_first() else { return Ok(None) };
    let Some((length, length_size)) = varint(rest)? else { return Ok(None) };
    let size = 1 + length_size + length as usize;
    if size > max_size {
        return Err(Fault::new(
            code::PACKET_TOO_LARGE,
            format!("a packet has {size} bytes; the limit is {max_size}"),
        ));
    }
    Ok(bytes.get(1 + length_size..size).map(|body| Frame { first_byte, body, size }))
}

pub fn decode(frame: Frame<'_>, version: Version) -> Result<Packet<'_>, Fault> {
    if frame.is_publish() {
        frame.publish(version).map(Packet::Publish)
    } else {
        control(frame, version)
    }
}

fn control(frame: Frame<'_>, version: Version) -> Result<Packet<'_>, Fault> {
    let (kind, mut reader) = (frame.first_byte >> 4, Reader(frame.body));
    // MQTT 3.1 also sets DUP on these when it repeats them.
    let flags = frame.first_byte & if version == Version::V3_1 { 0x06 } else { 0x0f };
    if flags != if matches!(kind, 6 | 8 | 10) { 2 } else { 0 } {
        return Err(Fault::malformed("the fixed header has the wrong flags"));
    }
    let reader = &mut reader;
    let packet = match kind {
        1 => Packet::Connect(Box::new(connect(frame, reader)?)),
        4..=7 => {
            let (kind, id) = (
                [Ack::Puback, Ack::Pubrec, Ack::Pubrel, Ack::Pubcomp][usize::from(kind - 4)],
                reader.packet_id()?,
            );
            let codes = match kind {
                Ack::Puback | Ack::Pubrec => PUBLISH_ANSWER_CODES,
                Ack::Pubrel | Ack::Pubcomp => RELEASE_CODES,
            };
            Packet::Ack { kind, id, code: optional_ending(reader, version, codes, allowed::ACK)?.0 }
        }
        8 => {
            let id = reader.packet_id()?;
            let subscription_id =
                properties(reader, version, allowed::SUBSCRIBE)?.subscription_id.unwrap_or(0);
            Packet::Subscribe {
                id,
                subscription_id,
                filters: filters(reader, |reader| options(reader, version))?,
            }
        }
        10 => {
            let id = reader.packet_id()?;
            properties(reader, version, &[])?;
            Packet::Unsubscribe { id, filters: filters(reader, |_| Ok(Filter::default()))? }
        }
        12 => Packet::Ping,
        14 => {
            let (code, properties) =
                optional_ending(reader, version, DISCONNECT_CODES, allowed::DISCONNECT)?;
            Packet::Disconnect { code, session_expiry: properties.session_expiry }
        }
        0 => return Err(Fault::malformed("the packet type is 0")),
        15 => return Err(Fault::protocol("AUTH was sent with no authentication method agreed")),
        _ => return Err(Fault::protocol("only a server sends this type of packet")),
    };
    reader.end().map(|()| packet)
}

#[inline]
fn property_bytes<'a>(reader: &mut Reader<'a>, version: Version) -> Result<&'a [u8], Fault> {
    let length = if version == Version::V5 { reader.varint()? } else { 0 };
    reader.take(length as usize)
}

fn properties<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    allowed: &[u8],
) -> Result<Properties<'a>, Fault> {
    Properties::parse(property_bytes(reader, version)?, allowed)
}

/// A reason code and properties, either of which may be left off.
fn optional_ending<'a>(
    reader: &mut Reader<'a>,
    version: Version,
    codes: &[u8],
    allowed: &[u8],
) -> Result<(u8, Properties<'a>), Fault> {
    let code =
        if version == Version::V5 && !reader.0.is_empty() { reader.u8()? } else { code::SUCCESS };
    if !codes.contains(&code) {
        return Err(Fault::protocol("the reason code is not one that this type of packet has"));
    }
    Ok((
        code,
        if reader.0.is_empty() {
            Properties::default()
        } else {
            properties(reader, version, allowed)?
        },
    ))
}

#[inline]
fn qos(bits: u8) -> Result<u8, Fault> {
    Some(bits & 3).filter(|qos| *qos < 3).ok_or_else(|| Fault::malformed("the QoS is 3"))
}

#[inline(always)]
fn publish(first_byte: u8, mut reader: Reader<'_>, version: Version) -> Result<Publish<'_>, Fault> {
    let (dup, qos, retain) = (first_byte & 8 != 0, qos(first_byte >> 1)?, first_byte & 1 != 0);
    if dup && qos == 0 && version != Version::V3_1 {
        return Err(Fault::malformed("DUP is set at QoS 0"));
    }
    let topic = reader.binary()?;
    let id = if qos > 0 { reader.packet_id()? } else { 0 };
    let properties = property_bytes(&mut reader, version)?;
    Ok(Publish { dup, qos, retain, topic, id, properties, payload: reader.0 })
}

fn filters<'a>(
    reader: &mut Reader<'a>,
    options: impl Fn(&mut Reader<'a>) -> Result<Filter<'a>, Fault>,
) -> Result<Vec<Filter<'a>>, Fault> {
    const MAX_FILTERS: usize = 65_536;
    let mut filters = Vec::new();
    while !reader.0.is_empty() {
        if filters.len() == MAX_FILTERS {
            return Err(Fault::new(
                code::QUOTA_EXCEEDED,
                "a packet has more than 65,536 topic filters",
            ));
        }
        filters.push(Filter { text: reader.text()?, ..options(reader)? });
    }
    if filters.is_empty() {
        Err(Fault::protocol("the packet has no topic filter"))
    } else {
        Ok(filters)
    }
}

fn options<'a>(reader: &mut Reader<'a>, version: Version) -> Result<Filter<'a>, Fault> {
    let bits = reader.u8()?;
    if bits & if version == Version::V5 { 0xc0 } else { 0xfc } != 0 {
        return Err(Fault::malformed("reserved bits of the subscription options are set"));
    }
    if bits >> 4 == 3 || bits & 3 == 3 {
        return Err(Fault::protocol("the QoS or the Retain Handling of a subscription is 3"));
    }
    Ok(Filter {
        text: "",
        qos: bits & 3,
        no_local: bits & 4 != 0,
        retain_as_published: bits & 8 != 0,
        retain_handling: bits >> 4,
    })
}

fn connect<'a>(frame: Frame<'a>, reader: &mut Reader<'a>) -> Result<Connect<'a>, Fault> {
    let (name, level) = (reader.binary()?, reader.u8()?);
    let version = frame.version_asked_for().ok_or_else(|| match name {
        b"MQTT" | b"MQIsdp" => {
            let text =
                format!("the protocol level is {level}; only MQTT 3.1, 3.1.1 and 5 are spoken");
            Fault::new(code::UNSUPPORTED_VERSION, text)
        }
        _ => Fault::malformed("the protocol is not MQTT"),
    })?;
    let flags = reader.u8()?;
    let [has_user, has_password, will_retain, has_will] =
        [0x80, 0x40, 0x20, 0x04].map(|bit| flags & bit != 0);
    if flags & 1 != 0
        || (!has_will && flags & 0x38 != 0)
        || (has_password && !has_user && version != Version::V5)
    {
        return Err(Fault::malformed("the connect flags contradict each other"));
    }
    let keep_alive_seconds = reader.u16()?;
    let connect_properties = properties(reader, version, allowed::CONNECT)?;
    let client_id = reader.text()?;
    let mut will = None;
    if has_will {
        let will_properties = properties(reader, version, allowed::WILL)?;
        let (topic, payload) = (reader.binary()?, reader.binary()?);
        will = Some((
            Publish {
                qos: qos(flags >> 3)?,
                retain: will_retain,
                topic,
                payload,
                ..Publish::default()
            },
            will_properties,
        ));
    }
    let user = has_user.then(|| reader.text()).transpose()?;
    let password = has_password.then(|| reader.binary()).transpose()?;
    Ok(Connect {
        version,
        is_bridge: level & 0x80 != 0,
        clean_start: flags & 2 != 0,
        keep_alive_seconds,
        properties: connect_properties,
        client_id,
        will,
        user,
        password,
    })
}
