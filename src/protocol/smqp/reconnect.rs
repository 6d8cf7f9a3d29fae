//! Recognises a local transaction that has begun on an earlier connection.
//!
//! The messages that such a transaction had received went back to their queues when that connection
//! was lost, and its client commits its sends all the same. A client does not say that it has
//! reconnected, so the router goes by what a session's first commit looks like.

use super::codec::{Fault, Sends, class};
use super::context::Context;
use super::session::Session;
use crate::broker::client::QueueKind;

impl Session {
    /// Fails if a first commit would store sends without the acknowledgements that belong to them.
    pub fn check_began_here(&self, sends: Sends<'_>, context: &Context) -> Result<(), Fault> {
        // Only these queues deliver again what a lost session had received.
        let queues = self.consumers.values().map(|consumer| consumer.subscriber.queue());
        let mut queues = queues
            .filter(|queue| {
                matches!(
                    queue.kind(),
                    QueueKind::Named(_) | QueueKind::Durable(_) | QueueKind::DeadLetters
                )
            })
            .peekable();
        // A send has the id that its producer had at the time, or -1.
        let has_earlier_sends = sends.producers().any(|id| id >= 0 && id != context.producer_id);
        let lacks_receives = self.received.is_none();
        let has_begun_earlier = match queues.peek() {
            Some(_) => {
                has_earlier_sends
                    || (lacks_receives && queues.any(|queue| queue.has_lately_lost_a_consumer()))
            }
            None => self.is_worker && lacks_receives,
        };
        match has_begun_earlier && sends.count > 0 && context.options.rolls_back_on_reconnect {
            true => Err(Fault::new(
                class::ROLLED_BACK,
                "the connection was lost during the transaction, and the messages that it had \
                 received have gone back to their queues; roll back, and receive them again",
            )),
            false => Ok(()),
        }
    }

    /// For a transacted session whose client has not closed it, and so may come back.
    pub fn note_loss(&self) {
        let is_at_work = self.received.is_some() || self.operation.is_some();
        for consumer in self.consumers.values() {
            // The report that the application has received a message can be lost with the connection.
            if is_at_work || consumer.has_prefetched() {
                consumer.subscriber.queue().note_lost_consumer();
            }
        }
    }
}
