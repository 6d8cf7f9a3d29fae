//! Messages and acknowledgements, in whichever protocol a client speaks.

use super::client::{ClientSpec, Protocol};
use super::{amqp, grpc, mqtt, nats, smqp};

/// The bytes around a payload.
pub struct Envelope {
    pub prefix: Vec<u8>,
    pub suffix: &'static [u8],
}

impl ClientSpec<'_> {
    /// Returns the envelope for a payload of `size` bytes.
    pub fn envelope(self, size: usize) -> Envelope {
        let (prefix, suffix): (Vec<u8>, &[u8]) = match self.protocol {
            Protocol::Mqtt | Protocol::Relay => (mqtt::envelope(self, size), b""),
            Protocol::Nats(mode) => (nats::envelope(self, mode, size), b"\r\n"),
            Protocol::Amqp(_) => (amqp::envelope(self, size), b""),
            Protocol::Smqp => (smqp::envelope(self, size), smqp::ENVELOPE_SUFFIX),
            Protocol::Grpc => (grpc::envelope(self, size), b""),
        };
        Envelope { prefix, suffix }
    }
}

impl Protocol {
    /// Writes a message's number into its envelope's prefix, if the protocol needs one there.
    #[inline]
    pub fn number(self, prefix: &mut [u8], number: u64, durable: bool) {
        match self {
            Self::Mqtt if durable => prefix
                .rchunks_mut(2)
                .take(1)
                .for_each(|id| id.copy_from_slice(&((number % 65_535) as u16 + 1).to_be_bytes())),
            Self::Nats(mode) if durable && mode.is_batched => nats::number(prefix, number),
            Self::Amqp(_) => amqp::number(prefix, number),
            Self::Smqp if durable => smqp::number(prefix, number),
            _ => {}
        }
    }

    /// Adds one message's acknowledgement. MQTT and SMQP need one for each message, and for NATS the last
    /// covers all before it.
    #[inline]
    pub fn acknowledge_one(self, token: &[u8], acks: &mut Vec<u8>) {
        match self {
            Self::Mqtt => acks.extend_from_slice(&[0x40, 2, token[0], token[1]]),
            Self::Nats(_) => {
                acks.clear();
                [b"PUB ", token, b" 0\r\n\r\n"]
                    .iter()
                    .for_each(|part| acks.extend_from_slice(part));
            }
            Self::Smqp => smqp::acknowledge(token, acks),
            Self::Amqp(_) | Self::Grpc | Self::Relay => {}
        }
    }

    /// Adds one acknowledgement for all the messages of a read, in AMQP and gRPC. Messages are
    /// numbered from 0.
    pub fn acknowledge_all(self, numbers: std::ops::Range<u64>, acks: &mut Vec<u8>) {
        match self {
            Self::Amqp(_) if !numbers.is_empty() => amqp::accept(numbers, acks),
            Self::Grpc if !numbers.is_empty() => grpc::acknowledge(numbers, acks),
            _ => {}
        }
    }
}
