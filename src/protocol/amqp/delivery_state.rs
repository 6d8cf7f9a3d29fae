//! The states of a delivery: its outcome, and the transaction that it belongs to.

use super::codec::{Fault, Malformed, Value, Writer, code};
use crate::broker::client::{ClientApi, DeadLetterReason, HeldDeliveries, ReturnCause, Ticket};

/// Declared transactions count from 1, so 0 stands for an id that the router never gave out.
pub type TransactionId = u64;

/// What a receiving client has decided about a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Rejected,
    /// The client has not processed the message, so the delivery does not count.
    Released,
    /// `modified` with `delivery-failed`.
    #[default]
    Failed,
    /// `modified` with `undeliverable-here`. A queue cannot keep a message from one consumer, so
    /// the message is treated as rejected.
    UndeliverableHere,
}

impl Outcome {
    /// `None` for a state that is no outcome.
    pub fn read(state: Value<'_>) -> Result<Option<Self>, Malformed> {
        Ok(match state.described()? {
            Some((code::ACCEPTED, _)) => Some(Self::Accepted),
            Some((code::REJECTED, _)) => Some(Self::Rejected),
            Some((code::RELEASED, _)) => Some(Self::Released),
            Some((code::MODIFIED, fields)) => Some(match fields.fields()?.map(Value::is_true) {
                [_, true] => Self::UndeliverableHere,
                [true, _] => Self::Failed,
                _ => Self::Released,
            }),
            _ => None,
        })
    }

    pub fn write(self, writer: &mut Writer<'_>) {
        match self {
            Self::Accepted => writer.list(code::ACCEPTED, |_| {}),
            Self::Rejected => writer.list(code::REJECTED, |_| {}),
            Self::Released => writer.list(code::RELEASED, |_| {}),
            Self::Failed | Self::UndeliverableHere => writer.list(code::MODIFIED, |modified| {
                _ = modified.bool(true).bool(self != Self::Failed)
            }),
        };
    }

    /// Gives deliveries this outcome, which must not be `Accepted`.
    pub fn apply(self, held: HeldDeliveries, broker: &ClientApi) -> Ticket {
        match self {
            Self::Rejected => broker.reject(held, DeadLetterReason::Rejected),
            Self::UndeliverableHere => broker.reject(held, DeadLetterReason::UndeliverableHere),
            Self::Released => held.give_back(ReturnCause::Unseen),
            Self::Failed | Self::Accepted => held.give_back(ReturnCause::Failed),
        }
    }
}

/// Writes the router's outcome for an incoming message: `rejected` with a fault, and otherwise
/// `accepted`.
pub fn write_outcome(
    fault: Option<&Fault>,
    transaction: Option<TransactionId>,
    writer: &mut Writer<'_>,
) {
    match (transaction, fault) {
        (Some(id), _) => writer.list(code::TRANSACTIONAL_STATE, |state| {
            write_outcome(fault, None, state.binary(&id.to_be_bytes()))
        }),
        (_, Some(fault)) => writer.list(code::REJECTED, |rejected| fault.write(rejected)),
        (_, None) => writer.list(code::ACCEPTED, |_| {}),
    };
}

pub fn transaction_id(value: Value<'_>) -> TransactionId {
    if let Value::Binary(bytes) = value {
        bytes.try_into().map_or(0, u64::from_be_bytes)
    } else {
        0
    }
}

/// The transaction and the outcome in it, if a delivery's state is transactional.
#[inline]
pub fn read_transactional(
    state: Value<'_>,
) -> Result<Option<(TransactionId, Value<'_>)>, Malformed> {
    match state {
        Value::Described(code::TRANSACTIONAL_STATE, mut bytes) => Value::read(&mut bytes)?
            .fields()
            .map(|[id, outcome]| Some((transaction_id(id), outcome))),
        _ => Ok(None),
    }
}
