//! Tests the codec against itself, against garbage, and against `rmqtt-codec`.

use std::num::{NonZeroU16, NonZeroU32};

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use rmqtt_codec::types::QoS;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::{Decoder, Encoder};

use super::*;
use crate::testing::seeded;

const TEXT: &str = "[a-zé/ ]{0,12}";

fn ours(bytes: &[u8], version: Version) -> Result<Packet<'_>, Fault> {
    let whole = frame(bytes, usize::MAX)?.expect("a whole packet");
    assert_eq!(whole.size, bytes.len());
    decode(whole, version)
}

fn written_by_them<P>(mut codec: impl Encoder<P, Error: std::fmt::Debug>, packet: P) -> BytesMut {
    let mut bytes = BytesMut::new();
    codec.encode(packet, &mut bytes).unwrap();
    bytes
}

fn read_by_them<P>(
    mut codec: impl Decoder<Item = (P, u32), Error: std::fmt::Debug>,
    write: impl FnOnce(&mut Vec<u8>),
) -> P {
    let mut bytes = Vec::new();
    write(&mut bytes);
    let mut bytes = BytesMut::from(&bytes[..]);
    let packet = codec.decode(&mut bytes).unwrap().unwrap().0;
    assert!(bytes.is_empty());
    packet
}

fn their_qos(qos: u8) -> QoS {
    qos.try_into().unwrap()
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_publish_reads_back_and_agrees_with_rmqtt_both_ways(
        (qos, dup, retain, id) in (0..3u8, any::<bool>(), any::<bool>(), 1..=u16::MAX),
        (topic, size) in ("[a-zé/]{1,20}", prop_oneof![0..300usize, 16_300..16_400usize]),
        (expiry, content_type, correlation) in (option::of(1..=u32::MAX), option::of(TEXT), option::of(vec(any::<u8>(), 0..5))),
        user in vec((TEXT, TEXT), 0..3),
    ) {
        let mut writer = PropertyWriter::default();
        expiry.iter().for_each(|seconds| writer.fixed(property::MESSAGE_EXPIRY, &seconds.to_be_bytes()));
        content_type.iter().for_each(|text| writer.text(property::CONTENT_TYPE, text));
        correlation.iter().for_each(|bytes| writer.binary(property::CORRELATION_DATA, bytes));
        user.iter().for_each(|(name, value)| writer.user(name, value));
        let (payload, id, dup) = (vec![7; size], if qos == 0 { 0 } else { id }, dup && qos > 0);
        let publish = Publish { dup, qos, retain, topic: topic.as_bytes(), id, properties: &writer.0, payload: &payload };
        let properties = v5::PublishProperties {
            message_expiry_interval: expiry.and_then(NonZeroU32::new),
            content_type: content_type.clone().map(Into::into),
            correlation_data: correlation.clone().map(Into::into),
            user_properties: user.iter().map(|(name, value)| (name.as_str().into(), value.as_str().into())).collect(),
            ..Default::default()
        };
        let bare = rmqtt_codec::types::Publish {
            dup, retain, qos: their_qos(qos), topic: topic.as_str().into(), packet_id: NonZeroU16::new(id), payload: payload.clone().into(), properties: None,
        };
        let full = v5::Packet::Publish(Box::new(rmqtt_codec::types::Publish { properties: Some(properties), ..bare.clone() }));
        let write = |version| move |out: &mut Vec<u8>| assert!(write_publish(out, version, &publish, usize::MAX));

        let mut encoded = Vec::new();
        write(Version::V5)(&mut encoded);
        prop_assert!(matches!(ours(&encoded, Version::V5), Ok(Packet::Publish(read)) if read == publish));
        prop_assert!(!write_publish(&mut Vec::new(), Version::V5, &publish, encoded.len() - 1));
        prop_assert_eq!(read_by_them(v5::Codec::default(), write(Version::V5)), full.clone());
        let theirs = written_by_them(v5::Codec::default(), full);
        let Ok(Packet::Publish(read)) = ours(&theirs, Version::V5) else { panic!("not read") };
        prop_assert_eq!(Publish { properties: &writer.0, ..read }, publish);
        prop_assert_eq!(Properties::of_publish(read.properties), Properties::of_publish(&writer.0));
        encoded.clear();
        write(Version::V3_1_1)(&mut encoded);
        prop_assert_eq!(&written_by_them(v3::Codec::default(), v3::Packet::Publish(Box::new(bare)))[..], &encoded[..]);
    }

    #[test]
    fn a_connect_that_rmqtt_writes_is_read_as_it_was_meant(
        (clean, keep_alive, id, user) in (any::<bool>(), any::<u16>(), "[a-z]{1,9}", option::of(TEXT)),
        (expiry, receive_max, will) in (1..=u32::MAX, any::<u16>(), option::of((0..3u8, any::<bool>(), any::<u32>()))),
    ) {
        let five = v5::Connect {
            clean_start: clean, keep_alive, client_id: id.as_str().into(), username: user.clone().map(Into::into),
            session_expiry_interval_secs: expiry, receive_max: NonZeroU16::new(receive_max),
            last_will: will.map(|(qos, retain, delay)| v5::LastWill {
                qos: their_qos(qos), retain, topic: "w".into(), message: "gone".into(), will_delay_interval_sec: Some(delay), correlation_data: None,
                message_expiry_interval: None, content_type: None, user_properties: Vec::new(), is_utf8_payload: None, response_topic: None,
            }),
            ..Default::default()
        };
        let three = v3::Connect { clean_session: clean, keep_alive, client_id: id.as_str().into(), username: user.clone().map(Into::into),
            last_will: will.map(|(qos, retain, _)| v3::LastWill { qos: their_qos(qos), retain, topic: "w".into(), message: "gone".into() }),
            ..Default::default()
        };
        for (version, bytes) in [

            (Version::V3_1_1, written_by_them(v3::Codec::default(), v3::Packet::Connect(Box::new(three)))),
            (Version::V5, written_by_them(v5::Codec::default(), v5::Packet::Connect(Box::new(five)))),
        ] {
            let Ok(Packet::Connect(read)) = ours(&bytes, Version::V3_1_1) else { panic!("not read") };
            prop_assert_eq!((read.version, read.clean_start, read.keep_alive_seconds, read.client_id, read.user), (version, clean, keep_alive, &*id, user.as_deref()));
            prop_assert_eq!(read.will.as_ref().map(|(will, _)| (will.qos, will.retain, will.payload)), will.map(|(qos, retain, _)| (qos, retain, &b"gone"[..])));
            if version == Version::V5 {
                prop_assert_eq!((read.properties.session_expiry, read.properties.receive_maximum.unwrap_or(0)), (Some(expiry), receive_max));
                prop_assert_eq!(read.will.and_then(|(_, properties)| properties.will_delay), will.map(|will| will.2));
            }
        }
    }

    #[test]
    fn subscriptions_and_acknowledgements_agree_with_rmqtt(
        (id, subscription_id) in (1..=u16::MAX, 0..(1u32 << 28)),
        wanted in vec((TEXT, 0..3u8, any::<bool>(), any::<bool>(), 0..3u8), 1..4),
    ) {
        let packet_id = NonZeroU16::new(id).unwrap();
        let expected: Vec<Filter> = wanted.iter().map(|(text, qos, no_local, retain_as_published, retain_handling)| {
            Filter { text, qos: *qos, no_local: *no_local, retain_as_published: *retain_as_published, retain_handling: *retain_handling }
        }).collect();
        let topic_filters = expected.iter().map(|filter| (filter.text.into(), v5::SubscriptionOptions {
            qos: their_qos(filter.qos), no_local: filter.no_local, retain_as_published: filter.retain_as_published, retain_handling: filter.retain_handling.try_into().unwrap(),
        }));
        let subscribe = v5::Subscribe { packet_id, id: NonZeroU32::new(subscription_id), user_properties: Vec::new(), topic_filters: topic_filters.collect() };
        let bytes = written_by_them(v5::Codec::default(), v5::Packet::Subscribe(subscribe));
        let Ok(Packet::Subscribe { id: read_id, subscription_id: read_number, filters }) = ours(&bytes, Version::V5) else { panic!("not read") };
        prop_assert_eq!((read_id, read_number, &filters), (id, subscription_id, &expected));

        let codes: Vec<u8> = expected.iter().map(|filter| filter.qos).chain([code::TOPIC_FILTER_INVALID]).collect();
        let v5::Packet::SubscribeAck(suback) = read_by_them(v5::Codec::default(), |out| write_suback(out, Version::V5, id, &codes)) else { panic!("not read") };
        prop_assert_eq!((suback.packet_id, suback.status.into_iter().map(|status| status as u8).collect::<Vec<_>>()), (packet_id, codes));
        let refused = v5::Packet::PublishReceived(v5::PublishAck { packet_id, reason_code: v5::PublishAckReason::QuotaExceeded, properties: Vec::new(), reason_string: None });
        prop_assert_eq!(read_by_them(v5::Codec::default(), |out| write_ack(out, Version::V5, Ack::Pubrec, id, code::QUOTA_EXCEEDED)), refused.clone());
        let bytes = written_by_them(v5::Codec::default(), refused);
        let is_the_same = matches!(ours(&bytes, Version::V5), Ok(Packet::Ack { kind: Ack::Pubrec, id: read, code: code::QUOTA_EXCEEDED }) if read == id);
        prop_assert!(is_the_same);
        prop_assert_eq!(read_by_them(v3::Codec::default(), |out| write_ack(out, Version::V3_1_1, Ack::Pubrel, id, 0)), v3::Packet::PublishRelease { packet_id });
    }
}

proptest! {
    #![proptest_config(seeded(20_000))]
    #[test]
    fn garbage_is_read_or_refused_with_an_error_code(first_byte: u8, body in vec(prop_oneof![0..4u8, 0..0x2bu8, any::<u8>()], 0..24)) {
        let bytes = [&[first_byte, body.len() as u8], &body[..]].concat();
        prop_assert!(matches!(frame(&bytes[..bytes.len() - 1], usize::MAX), Ok(None)));
        for version in [Version::V3_1, Version::V3_1_1, Version::V5] {
            let fault = match ours(&bytes, version) {
                Ok(Packet::Publish(publish)) => Properties::of_publish(publish.properties).err(),
                other => other.err(),
            };
            prop_assert!(fault.is_none_or(|fault| fault.code > code::UNSPECIFIED));
        }
    }
}

#[test]
fn a_packet_that_is_too_large_is_refused_on_its_header() {
    assert_eq!(
        frame(&[0x30, 0xff, 0xff, 0xff, 0x7f], 1 << 20).unwrap_err().code,
        code::PACKET_TOO_LARGE
    );
    assert_eq!(
        frame(&[0x30, 0xff, 0xff, 0xff, 0xff], usize::MAX).unwrap_err().code,
        code::MALFORMED
    );
}
