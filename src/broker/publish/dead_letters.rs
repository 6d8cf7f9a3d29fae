//! Moves messages to their queue's `dead-letter-queue`, or else to `routerdlq`, each with its
//! [`DeadLetterReason`] in a property.
//!
//! | Reason | Starts in | Function here |
//! |---|---|---|
//! | `rejected`, over gRPC | `protocol/grpc/subscription.rs` | [`DeadLetters::reject`] |
//! | `rejected` or `undeliverable-here`, over AMQP | `protocol/amqp/delivery_state.rs`, called from `disposition.rs`, or from `discharge.rs` when a transaction ends | [`DeadLetters::reject`] |
//! | `hidden-by-client` | `protocol/smqp/worker.rs` | [`DeadLetters::reject`] |
//! | `too-large` | `protocol/amqp/outbound.rs` | [`DeadLetters::reject`] |
//! | `max-deliveries` | `queue/failures.rs`, which sets the message aside for upkeep | [`DeadLetters::move_set_aside`] |
//! | `expired` | `queue/expiry.rs`, which does the same | [`DeadLetters::move_set_aside`] |
//! | `no-such-queue` | `admission.rs` | [`DeadLetters::divert`] |
//! | `queue-full` | `admission.rs`, where `Copies::excess` says so | [`DeadLetters::divert`] |
//!
//! A message leaves its queue and enters the other in one commit, so after a crash it is in one
//! of the two. That commit is separate from a transaction's own. If a crash comes before it, a
//! rejected message is delivered again, and one that has reached `max-deliveries` is still moved,
//! since its failures are stored. A diverted message never enters its queue: its dead letter is
//! part of the commit that accepts it from the other router.

use std::sync::Arc;

use super::admission::Diversion;
use super::enqueue::Enqueue;
use super::publication::{DeadLetterReason, PublicationWriter};
use crate::broker::drops::DropReason;
use crate::broker::queue::{
    HeldDeliveries, NamedQueues, Queue, Queues, ReturnCause, SetAsideCause,
};
use crate::message::{
    Batch, DeadLetterMark, Field, Message, MessageDraft, Millis, Value, is_transit_note,
};
use crate::store::Ticket;

/// The property that says why a message is a dead letter. It is every dead letter's first.
pub const DEAD_LETTER_REASON: &str = "DeadLetterReason";
/// The property that names the queue that a dead letter came from. It is every dead letter's second.
pub const DEAD_LETTER_SOURCE: &str = "DeadLetterQueue";
/// A dead letter does not expire. This property says when it would have, if it had an expiry.
pub const DEAD_LETTER_EXPIRY: &str = "DeadLetterExpiry";
/// The property that says how many deliveries of a dead letter had failed.
pub const DEAD_LETTER_FAILURES: &str = "DeadLetterFailures";
/// The property that says when a message became a dead letter. It is the last that is added.
pub const DEAD_LETTER_TIME: &str = "DeadLetterTime";
/// How many queues one step of upkeep moves messages from.
const STEP_QUEUES: usize = 8;

/// What a dead letter says about itself.
struct Notes<'a> {
    reason: DeadLetterReason,
    queue_name: &'a str,
    failures: u32,
    time: Millis,
}

fn write_dead_letter(writer: &mut PublicationWriter, message: &Message<'_>, notes: &Notes<'_>) {
    let texts =
        [(DEAD_LETTER_REASON, notes.reason.as_str()), (DEAD_LETTER_SOURCE, notes.queue_name)]
            .map(|(name, text)| Field::Property(name, Value::Text(text)));
    let numbers = [
        (DEAD_LETTER_EXPIRY, message.expiry.as_finite()),
        (DEAD_LETTER_FAILURES, Some(notes.failures.into())),
        (DEAD_LETTER_TIME, Some(notes.time.max(message.time).0)),
    ];
    let numbers = numbers.into_iter().filter_map(|(name, number)| {
        Some(Field::Property(name, Value::Int(number?.try_into().unwrap_or(i64::MAX))))
    });
    let mut fields: Vec<Field> = texts.into_iter().chain(numbers).collect();
    let mark = DeadLetterMark::new(fields.len() as u8);
    fields.push(mark.field());
    fields.extend(message.fields().filter(|field| !is_transit_note(field)));
    let draft = MessageDraft { expiry: Millis::NEVER, ..message.draft_with_fields(&fields) };
    writer.push(message.topic().root(), &draft);
}

/// The only writer of dead letters.
pub struct DeadLetters {
    pub queues: Arc<Queues>,
    pub named_queues: Arc<NamedQueues>,
}

impl DeadLetters {
    /// Adds messages of `batch` that never entered their queue to the publication's commit.
    pub(super) fn divert(&self, batch: &Batch, diversion: &Diversion, enqueue: &mut Enqueue) {
        let Diversion { positions, reason, queue_name, queue } = diversion;
        let mut writer = PublicationWriter::default();
        let notes = Notes { reason: *reason, queue_name, failures: 0, time: self.time() };
        positions.positions().for_each(|at| write_dead_letter(&mut writer, &batch.get(at), &notes));
        self.enqueue(writer, queue.as_deref(), enqueue);
    }

    fn time(&self) -> Millis {
        self.queues.context().last_upkeep().unwrap_or_default().wall
    }

    /// The queue for the dead letters of `source`. It is `routerdlq` if the queue that `source`
    /// names does not exist, or is `source` itself.
    fn target(&self, source: Option<&Queue>) -> Arc<Queue> {
        let named = source.and_then(|source| {
            let (target, _) =
                self.named_queues.get(source.delivery()?.dead_letter_queue.as_ref()?).ok()?;
            (target.id() != source.id()).then_some(target)
        });
        named.unwrap_or_else(|| self.named_queues.dead_letters())
    }

    /// A dead letter has nowhere else to go, so the target's limits do not apply.
    fn enqueue(&self, writer: PublicationWriter, source: Option<&Queue>, enqueue: &mut Enqueue) {
        if writer.position() > 0 {
            let publication = writer.finish(&self.queues.context().budget);
            enqueue.add_all(&publication, &self.target(source));
        }
    }

    /// Takes messages out of their queue for good. They become dead letters if the queue has
    /// those, and are dropped otherwise. If the store cannot give their bodies,
    /// they stay in their queue.
    pub fn reject(&self, held: HeldDeliveries, reason: DeadLetterReason) -> Ticket {
        let (mut enqueue, queue) = (Enqueue::default(), held.queue().clone());
        if queue.has_dead_letters() {
            let (mut writer, name) = (PublicationWriter::default(), queue.name());
            let read = held.read(|batch, range, failures| {
                let notes = Notes { reason, queue_name: &name, failures, time: self.time() };
                for message in batch.messages(range) {
                    write_dead_letter(&mut writer, &message, &notes);
                }
            });
            if let Err(error) = read {
                if !queue.is_deleted() {
                    tracing::error!(queue = ?name, "cannot move dead letters: {error}");
                }
                return held.give_back(ReturnCause::Interrupted);
            }
            assert_eq!(u64::from(writer.position()), held.count(), "a dead letter is missing");
            self.enqueue(writer, Some(&queue), &mut enqueue);
            queue.count_drops(DropReason::DeadLettered, held.count());
        } else {
            queue.count_drops(DropReason::Rejected, held.count());
        }
        enqueue.mutations.extend(held.settlement());
        let ticket = enqueue.submit(self.queues.context().store.journal(), Vec::new);
        held.finish(ticket);
        ticket
    }

    /// One step of upkeep: moves some of the messages that queues have set aside. If there
    /// may be more, it returns the ticket that the next step must wait for.
    pub fn move_set_aside(&self) -> Option<Ticket> {
        let mut ticket = Ticket::default();
        for _ in 0..STEP_QUEUES {
            let (held, cause) = self.queues.take_set_aside()?;
            let reason = match cause {
                SetAsideCause::MaxDeliveries => DeadLetterReason::MaxDeliveries,
                SetAsideCause::Expired => DeadLetterReason::Expired,
            };
            ticket = ticket.max(self.reject(held, reason));
        }
        Some(ticket)
    }
}
