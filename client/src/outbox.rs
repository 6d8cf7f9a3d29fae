//! A publisher's unacknowledged messages, and how far the current connection has got with them.

use std::collections::VecDeque;
use std::task::Waker;

use prost::Message as _;

use crate::error::Error;
use crate::proto::v1::{
    Message, Persistence, PublishAck, PublishBatch, PublisherOpened, Refusal, RefusalCode,
};

const MAX_BYTES: usize = 32 << 20;
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;
/// How far a message may exceed the router's limit and still be sent. The router reads requests of
/// up to 1 MiB over that limit, and the batch's own fields need some of the difference.
const SLACK_BYTES: usize = 512 << 10;
const CANNOT_SCHEDULE: &str =
    "this router's version cannot schedule a message, and would deliver it at once";

/// The place of one sequence number in the outbox.
struct Slot {
    /// `None` if the client itself has refused the message, which is then never sent.
    message: Option<Message>,
    bytes: usize,
}

/// The state that a publisher shares with its request stream and its background task. A message
/// stays here until it is settled, which means accepted or refused.
#[derive(Default)]
pub struct Outbox {
    slots: VecDeque<Slot>,
    bytes: usize,
    /// Every message up to this sequence is settled. The first slot holds the next one.
    settled: u64,
    /// The last sequence sent on the current connection.
    sent: u64,
    /// The last sequence sent on any connection.
    ever_sent: u64,
    /// The router's latest answer to `open`.
    opened: Option<PublisherOpened>,
    /// Counts connections, so that an old one's request stream takes nothing more.
    pub connection: u64,
    /// The router has answered the current connection's `open`.
    connected: bool,
    /// The router has said that the messages up to here need not be waited for.
    pub taken: u64,
    /// The refusals that have not yet been reported to the program.
    pub refusals: VecDeque<Refusal>,
    /// Why the publisher has ended for good.
    pub failure: Option<Error>,
    /// The publisher is closing or dropped, so the end of the stream is expected.
    pub finishing: bool,
    /// Wakes the request stream.
    pub waker: Option<Waker>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn has_room(&self, max_in_flight: usize) -> bool {
        self.slots.len() < max_in_flight && self.bytes < MAX_BYTES
    }

    pub fn settled(&self) -> u64 {
        self.settled
    }

    pub fn max_message_bytes(&self) -> usize {
        self.opened.map_or(0, |opened| opened.max_message_bytes as usize)
    }

    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Ends the current request stream, and returns the number of the next connection.
    pub fn disconnect(&mut self) -> u64 {
        self.connection += 1;
        self.connected = false;
        self.wake();
        self.connection
    }

    /// Queues a message, and returns its sequence.
    pub fn push(&mut self, message: Message) -> u64 {
        let sequence = self.settled + self.slots.len() as u64 + 1;
        let (bytes, limit) = (message.encoded_len(), self.max_message_bytes());
        // The router refuses a message that is a little too large, but would end the stream over
        // this one.
        let refusal = if bytes > limit + SLACK_BYTES {
            let reason = format!("the message has {bytes} bytes; the limit is {limit}");
            Some((RefusalCode::TooLarge, reason))
        } else if message.is_scheduled()
            && self.opened.is_some_and(|opened| !opened.supports_scheduling)
        {
            Some((RefusalCode::Invalid, CANNOT_SCHEDULE.into()))
        } else {
            None
        };
        if let Some((code, reason)) = refusal {
            self.refuse(sequence, code, reason);
            self.slots.push_back(Slot { message: None, bytes: 0 });
            self.settle(0);
        } else {
            self.bytes += bytes;
            self.slots.push_back(Slot { message: Some(message), bytes });
            self.wake();
        }
        sequence
    }

    fn refuse(&mut self, sequence: u64, code: RefusalCode, reason: String) {
        match self.refusals.back_mut() {
            Some(last) if last.first_sequence + last.count == sequence && last.reason == reason => {
                last.count += 1
            }
            _ => self.refusals.push_back(Refusal {
                first_sequence: sequence,
                count: 1,
                code: code.into(),
                reason,
            }),
        }
    }

    /// Returns copies of the next unsent messages, and counts them as sent.
    pub fn next_batch(&mut self) -> Option<PublishBatch> {
        if !self.connected {
            return None;
        }
        let mut unsent =
            (self.sent + 1..).zip(self.slots.range_mut((self.sent - self.settled) as usize..));
        let first = unsent.find(|(_, slot)| slot.message.is_some())?;
        let mut batch = PublishBatch {
            first_sequence: first.0,
            topic: first.1.message.as_ref()?.topic.clone(),
            messages: Vec::new(),
        };
        let mut bytes = 0;
        for (sequence, slot) in std::iter::once(first).chain(unsent).take(BATCH_MESSAGES) {
            bytes += slot.bytes;
            // An empty topic would be taken for the batch's.
            let fits = |message: &&mut Message| {
                batch.messages.is_empty()
                    || (bytes <= BATCH_BYTES
                        && !(message.topic.is_empty() && message.queue.is_empty()))
            };
            let Some(message) = slot.message.as_mut().filter(fits) else { break };
            let topic = std::mem::take(&mut message.topic);
            let topic_override = if topic == batch.topic { String::new() } else { topic.clone() };
            batch.messages.push(Message { topic: topic_override, ..message.clone() });
            message.topic = topic;
            self.sent = sequence;
        }
        self.ever_sent = self.ever_sent.max(self.sent);
        Some(batch)
    }

    pub fn acknowledge(&mut self, ack: PublishAck) {
        self.refusals.extend(ack.refusals);
        self.settle(ack.through_sequence.min(self.sent));
    }

    /// Removes the messages up to `through`, and any refused ones directly behind them.
    fn settle(&mut self, through: u64) {
        while let Some(slot) =
            self.slots.pop_front_if(|slot| self.settled < through || slot.message.is_none())
        {
            self.bytes -= slot.bytes;
            self.settled += 1;
        }
        self.sent = self.sent.max(self.settled);
    }

    /// Starts again from the first unacknowledged message. A router that has restarted may have
    /// delivered non-persistent messages and have no record of it, so those are reported as refused
    /// and not sent again.
    pub fn reopen(&mut self, opened: PublisherOpened) {
        if self.opened.replace(opened).is_some_and(|before| before.run != opened.run) {
            for sequence in
                self.settled.max(opened.last_sequence).saturating_add(1)..=self.ever_sent
            {
                let message = &mut self.slots[(sequence - self.settled - 1) as usize].message;
                if message
                    .take_if(|message| message.persistence() != Persistence::Persistent)
                    .is_some()
                {
                    let reason = "the router restarted before it answered, and a non-persistent message is not sent twice";
                    self.refuse(sequence, RefusalCode::UnknownOutcome, reason.into());
                }
            }
        }
        if !opened.supports_scheduling {
            self.refuse_scheduled_after(opened.last_sequence);
        }
        (self.sent, self.connected) = (0, true);
        self.settle(0);
        self.wake();
    }

    /// For a replicated router whose new leader is of an earlier version. The router has taken the
    /// messages up to `sequence` already, and only acknowledges those again.
    fn refuse_scheduled_after(&mut self, sequence: u64) {
        let last = self.settled + self.slots.len() as u64;
        for sequence in self.settled.max(sequence).saturating_add(1)..=last {
            let message = &mut self.slots[(sequence - self.settled - 1) as usize].message;
            if message.take_if(|message| message.is_scheduled()).is_some() {
                self.refuse(sequence, RefusalCode::Invalid, CANNOT_SCHEDULE.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_scheduled_message_is_never_sent_to_a_router_that_would_deliver_it_at_once() {
        let opened = |last_sequence, supports_scheduling| PublisherOpened {
            last_sequence,
            supports_scheduling,
            ..PublisherOpened::default()
        };
        let later = || Message::new("t", "").with_delay(Duration::from_secs(1));
        let mut outbox = Outbox::default();
        outbox.reopen(opened(0, true));
        for message in [later(), later(), Message::new("t", "")] {
            outbox.push(message);
        }
        assert_eq!(outbox.next_batch().unwrap().messages.len(), 3);

        outbox.reopen(opened(1, false));
        outbox.push(later());
        let sent = std::iter::from_fn(|| outbox.next_batch());
        let sent = sent.map(|batch| (batch.first_sequence, batch.messages.len()));
        assert_eq!(Vec::from_iter(sent), [(1, 1), (3, 1)]);
        let refused = outbox.refusals.iter().map(|refusal| refusal.first_sequence);
        assert_eq!(Vec::from_iter(refused), [2, 4]);
    }
}
