//! The `transfer` performative: a client's messages, from their frames into batches for their links.

use std::task::Waker;

use super::codec::{Fault, Value, condition};
use super::context::Context;
use super::delivery_state::read_transactional;
use super::inbound::{Destination, TransferBatch};
use super::message::Sections;
use super::session::{LinkState, Session, no_link};
use super::transactions::{ControlRequest, Coordinator};
use crate::broker::client::ClientApi;
use crate::protocol::publishing::IncomingBatch;

impl Session {
    /// Handles one `transfer`, and adds its message to `batch` if this is the last frame.
    /// `unread_bytes` is how much input follows, which sizes a new batch.
    #[inline]
    pub fn transfer<'a>(
        &mut self,
        transfer: Value<'_>,
        payload: &[u8],
        unread_bytes: usize,
        broker: &'a ClientApi,
        batch: &mut Option<TransferBatch<'a>>,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let fields = transfer.fields()?;
        let handle = fields[0].required()?;
        let named_transaction =
            || read_transactional(fields[7]).map(|state| state.map(|(id, _)| id));
        self.endpoint.note_transfer_received();
        if batch
            .as_ref()
            .is_some_and(|open| open.handle != handle || open.messages.builder.is_full())
        {
            self.finish_batch(batch, context);
        }
        let link = match &mut self.links.get_mut(&handle).ok_or_else(no_link)?.state {
            LinkState::Inbound(link) => link,
            LinkState::Outbound(_) => return Err(Fault::illegal("a receiver has sent a transfer")),
            LinkState::Detached => {
                context.transactions.set_rollback_only(
                    named_transaction()?,
                    "a message in it was sent on a link that had ended",
                );
                return Ok(());
            }
        };
        let before = link.unfinished_transaction();
        let assembled = link.assemble(&fields, payload, context);
        context.transactions.note_unfinished(before, link.unfinished_transaction());
        let (header, parts) = match assembled {
            Ok(Some(whole)) => whole,
            Ok(None) => return Ok(()),
            Err(fault) if fault.condition == condition::DECODE_ERROR => return Err(fault),
            Err(fault) => {
                self.finish_batch(batch, context);
                context
                    .transactions
                    .set_rollback_only(before.or(named_transaction()?), &fault.text);
                self.fail_link(handle, &fault, context);
                return Ok(());
            }
        };
        let payload = parts.as_deref().unwrap_or(payload);
        let sections = Sections::read(payload)?;
        if let Some(open) = batch.take_if(|open| open.transaction != header.transaction) {
            link.hold(open, &mut self.endpoint, context);
        }
        let topic = match &link.destination {
            Destination::Topic(topic) => Some(topic.as_topic()),
            Destination::Anywhere => None,
            Destination::Coordinator => {
                let body = sections.value();
                if header.is_settled {
                    // A malformed body is the error to report, if there is one.
                    body.described()?;
                    return Err(Fault::illegal("a message to the coordinator is presettled"));
                }
                let request = ControlRequest {
                    coordinator: Coordinator { channel: self.endpoint.channel, handle },
                    delivery_id: header.id,
                    settles_first: link.settles_first,
                };
                let held = &mut context.held_bytes;
                return context.transactions.control(body, request, &mut self.endpoint, held);
            }
        };
        let open = batch.get_or_insert_with(|| {
            let mut builder = broker.publication_by(&context.publisher);
            // `assemble` has checked the message's size as it was sent, so its translation may be
            // larger.
            builder.allow_translations();
            builder.expect(payload.len() + unread_bytes);
            TransferBatch {
                channel: self.endpoint.channel,
                handle,
                transaction: header.transaction,
                messages: IncomingBatch::new(builder),
                scratch: Vec::new(),
            }
        });
        sections.push(topic, broker, context.now, &mut open.scratch, &mut open.messages.builder)?;
        open.messages.acks.push((!header.is_settled).then_some(header.id));
        open.messages.bytes += payload.len();
        Ok(())
    }

    /// Passes the open batch, if there is one, to its link.
    pub fn finish_batch(&mut self, batch: &mut Option<TransferBatch<'_>>, context: &mut Context) {
        if let Some(open) = batch.take()
            && let Some(LinkState::Inbound(link)) =
                self.links.get_mut(&open.handle).map(|link| &mut link.state)
        {
            link.hold(open, &mut self.endpoint, context);
        }
    }

    /// Publishes the links' held batches, and gives credit to the links that then hold nothing.
    pub fn publish(&mut self, waker: Option<&Waker>, context: &mut Context) {
        for link in self.links.values_mut() {
            let LinkState::Inbound(link) = &mut link.state else { continue };
            link.publish(waker, &mut self.endpoint, context);
            link.renew_credit(&mut self.endpoint, context);
        }
    }
}
