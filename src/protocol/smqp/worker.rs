//! A session that works for a connection consumer, and takes over that consumer's messages one by one.
//!
//! The client hides from a worker each message whose id the connection consumer has had before, and
//! asks the router to delete it. It does so even if the application has rolled the message back. The
//! router cannot tell that from a true duplicate, so a hidden message becomes a dead letter.

use super::codec::{Fault, Index};
use super::context::{Context, Outcome};
use super::session::{AckMode, Session};
use crate::broker::client::{DeadLetterReason, HeldDeliveries, ReturnCause, RollbackCause};

impl Session {
    /// Takes over a message that a connection consumer had prefetched.
    pub fn associate(
        &mut self,
        (index, is_duplicate): (Index, bool),
        held: Option<HeldDeliveries>,
        context: &mut Context,
    ) -> Result<Outcome, Fault> {
        if self.mode == AckMode::Auto {
            // The last message has had no acknowledgement, so its listener has thrown.
            self.received.take().map(|work| work.roll_back(ReturnCause::Failed));
        }
        match held.filter(|held| held.count() > 0) {
            Some(held) if is_duplicate => return Ok(dead_letter(held, context)),
            Some(held) => {
                context.may_have_deadline |= held.has_deadline();
                self.in_hand = (Some(index), Some(held));
            }
            // An XA session asks again each time that it starts or resumes a branch.
            None if self.in_hand.0 == Some(index) => {}
            None => {
                let text = "the message has gone back to its queue";
                // The client cannot handle a failure here, so the branch fails instead.
                let Some(association) = &self.association else { return Err(Fault::illegal(text)) };
                association.set_rollback_only(RollbackCause::Protocol(text.into()));
            }
        }
        Ok(Outcome::done())
    }

    /// The client has hidden the message that it has just associated.
    pub fn delete_message(&mut self, index: Index, context: &mut Context) -> Outcome {
        let held = self.in_hand.1.take_if(|_| self.in_hand.0 == Some(index));
        held.map_or_else(Outcome::done, |held| dead_letter(held, context))
    }
}

fn dead_letter(held: HeldDeliveries, context: &mut Context) -> Outcome {
    if !std::mem::replace(&mut context.has_hidden_a_message, true) {
        tracing::warn!(
            queue = ?held.queue().name(),
            "the connection consumer of {} has hidden a redelivered message from its application, so \
             the message is treated as rejected; set duplicate-message-detection=\"false\" on its factory",
            context.who()
        );
    }
    let ticket = context.broker.reject(held, DeadLetterReason::HiddenByClient);
    context.acknowledged = context.acknowledged.max(ticket);
    Outcome::after(ticket)
}
