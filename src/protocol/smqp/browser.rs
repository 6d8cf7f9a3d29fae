//! A queue browser, which fetches one message with each request.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::codec::{Answer, Fault, Index, Put};
use super::consumer::{delivery_count, write_frame};
use super::context::{Context, Outcome};
use super::message;
use super::subscribe::open_queue;
use crate::broker::client::{ReadMode, Subscriber};
use crate::message::Tally;
use crate::protocol::limits::OUTPUT_BYTES;
use crate::selector::Selector;

/// How many messages one attempt passes over to find where an earlier connection stopped.
const MAX_SKIPPED: usize = 1024;

/// The router's end of a `QueueBrowser`.
pub struct Browser {
    queue: String,
    selector: Option<Selector>,
    subscriber: Subscriber,
    /// It has given the client a message since it began at the front.
    has_begun: bool,
    _resource: Arc<()>,
}

/// A browsed message's place in the order of delivery.
fn place(index: Index) -> (Reverse<i32>, u64) {
    (Reverse(index.consumer), index.number)
}

impl Browser {
    pub fn open(
        queue: String,
        selector: Option<Selector>,
        context: &Context,
    ) -> Result<Self, Fault> {
        let subscriber = open_queue(&queue, selector.clone(), ReadMode::Browse, context)?;
        Ok(Self {
            queue,
            selector,
            subscriber,
            has_begun: false,
            _resource: context.count_resource()?,
        })
    }

    /// Goes back to the front of the queue.
    pub fn reset(&mut self, context: &Context) -> Result<(), Fault> {
        if std::mem::take(&mut self.has_begun) {
            self.subscriber =
                open_queue(&self.queue, self.selector.clone(), ReadMode::Browse, context)?;
        }
        Ok(())
    }

    /// Answers with the next message, or with none at the end. A browser that a reconnect has made
    /// anew goes on after `last`.
    pub fn fetch(
        &mut self,
        answer: Answer,
        last: Option<Index>,
        waker: &Waker,
        context: &mut Context,
    ) -> Result<Outcome, Fault> {
        if !answer.is_wanted {
            return Ok(Outcome::Taken);
        } else if context.out.backlog() >= OUTPUT_BYTES {
            return Ok(Outcome::Later);
        }
        for _ in 0..MAX_SKIPPED {
            self.subscriber.set_credit(1);
            let one = Tally { count: 1, bytes: 1 };
            let Poll::Ready(taken) = self.subscriber.poll_take(one, context.now.wall, waker)?
            else {
                let is_at_end = self.subscriber.found_nothing();
                return Ok(if is_at_end { Outcome::done() } else { Outcome::Later });
            };
            self.subscriber.ack(taken.iter().map(|delivery| delivery.tags()))?;
            let Some((delivery, message)) =
                taken.first().and_then(|first| Some((first, first.messages().next()?)))
            else {
                continue;
            };
            let index = Index {
                consumer: delivery.class.priority.get().into(),
                number: delivery.first_seq.0,
                delivery_count: delivery_count(delivery),
                session: -1,
            };
            if self.has_begun || last.is_none_or(|last| place(index) > place(last)) {
                self.has_begun = true;
                let config = context.broker.config();
                write_frame(&mut context.out.ready, |out| {
                    answer.write_header(None, &mut out.bytes);
                    out.bytes.put_optional(Some(index), Index::write);
                    message::write(&message, delivery, config.name.as_str(), out);
                });
                return Ok(Outcome::Taken);
            }
        }
        waker.wake_by_ref();
        Ok(Outcome::Later)
    }
}
