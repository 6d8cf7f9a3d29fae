//! The `disposition` performative: a client's outcomes for the messages that it has been sent.

use std::ops::Range;

use super::codec::{Fault, Value};
use super::context::Context;
use super::delivery_state::{Outcome, TransactionId, read_transactional};
use super::session::Session;
use super::transactions::Retirement;

impl Session {
    pub fn disposition(
        &mut self,
        disposition: Value<'_>,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let [is_receiver, first, last, is_settled, state] = disposition.fields()?;
        // As a sender, the client only settles deliveries of which the router keeps no state.
        if !is_receiver.is_true() {
            return Ok(());
        }
        let (first, is_settled) = (first.required()?, is_settled.is_true());
        let ids = self.unsettled.widen(first, last.optional()?.unwrap_or(first));
        if let Some((id, outcome)) = read_transactional(state)? {
            return self.retire(id, ids, Outcome::read(outcome)?, is_settled, context);
        }
        let outcome = Outcome::read(state)?;
        if outcome.is_none() && !is_settled {
            return Ok(());
        }
        for sent in self.unsettled.take(ids) {
            let Some(link) = self.outbound(sent.handle) else { continue };
            let outcome = outcome.unwrap_or(link.options.default_outcome);
            let ticket = match outcome {
                // An error means that the queue has closed the consumer, which the link's next
                // `take` reports.
                Outcome::Accepted => link.subscriber.ack(sent.tags()).unwrap_or_default(),
                other => other.apply(link.subscriber.hold(sent.tags()), &context.broker),
            };
            context.acknowledged = context.acknowledged.max(ticket);
            if !is_settled {
                self.endpoint
                    .defer_disposition(ticket, sent.settlement(), |state| outcome.write(state));
            }
        }
        Ok(())
    }

    /// Handles a disposition within a transaction. A delivery that the client settles in it is
    /// delivered again if the transaction is rolled back.
    fn retire(
        &mut self,
        id: TransactionId,
        ids: Range<u64>,
        outcome: Option<Outcome>,
        is_settled: bool,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let open = context.transactions.for_outcome(id)?;
        if !is_settled {
            if let Some(outcome) = outcome {
                let channel = self.endpoint.channel;
                open.add_unsettled(Retirement { channel, deliveries: ids, outcome });
            }
            return Ok(());
        }
        for sent in open.take_deliveries(&mut self.unsettled, ids) {
            let Some(link) = self.outbound(sent.handle) else { continue };
            let outcome = outcome.unwrap_or(link.options.default_outcome);
            open.add(link.subscriber.hold(sent.tags()), outcome);
        }
        Ok(())
    }
}
