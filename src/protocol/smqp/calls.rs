//! What each of a session's requests does.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use bytes::BufMut;

use super::address;
use super::browser::Browser;
use super::codec::{Answer, Call, Destination, Fault, Put, Source};
use super::consumer::{Consumer, EndCause};
use super::context::{Context, Outcome};
use super::session::{AckMode, Session, Work};
use super::subscribe::{check_producer, durable_name, parse_selector, subscribe};
use super::xa;
use crate::broker::client::QueueKind;
use crate::protocol::jms::JavaText;

/// Returns the next of a series of ids.
fn next_id(series: &mut i32) -> Result<i32, Fault> {
    let next =
        series.checked_add(1).ok_or_else(|| Fault::limit("the session has used up its ids"))?;
    Ok(std::mem::replace(series, next))
}

impl Session {
    /// Handles any request that needs no other session and is not part of a batch.
    pub fn call(
        &mut self,
        call: &Call<'_>,
        answer: Answer,
        waker: &Waker,
        context: &mut Context,
    ) -> Result<Outcome, Fault> {
        Ok(match call {
            Call::CreateProducer(destination) => {
                check_producer(destination, context)?;
                // A message names its destination, so the id is never looked up.
                Outcome::with(context.producer_id.to_be_bytes())
            }
            Call::CloseProducer => Outcome::done(),
            Call::CreateShadowConsumer => {
                self.is_worker = true;
                Outcome::done()
            }
            Call::CreateConsumer { destination, selector, source } => {
                self.create_consumer(destination, selector.as_ref(), source, context)?
            }
            &Call::StartConsumer { consumer, dispatch_id, listener_id, cache_size, cache_kib } => {
                if let Some(consumer) = self.consumers.get_mut(&consumer) {
                    consumer.start((dispatch_id, listener_id), cache_size, cache_kib);
                }
                Outcome::done()
            }
            Call::CloseConsumer { consumer, has_failed } => {
                if let Some(mut consumer) = self.consumers.remove(consumer) {
                    if *has_failed && self.mode == AckMode::Auto {
                        consumer.fail_oldest();
                    }
                    consumer.end(EndCause::Closed);
                }
                Outcome::after(context.acknowledged)
            }
            Call::Acknowledge(_) if self.mode == AckMode::Transacted => {
                return Err(Fault::illegal("a transacted session acknowledges by committing"));
            }
            Call::Acknowledge(_) => {
                let work = Work::Local(self.take_received());
                self.start(work, answer, None, context);
                Outcome::Taken
            }
            Call::DeleteMessage(index) => self.delete_message(*index, context),
            Call::Commit(_) if self.mode != AckMode::Transacted => {
                return Err(Fault::illegal("the session is not transacted"));
            }
            Call::Commit(sends) => self.commit(*sends, answer, context)?,
            Call::Recover { epoch } => {
                Outcome::Done(self.recover(*epoch), epoch.to_be_bytes().into())
            }
            Call::CreateBrowser { queue, selector } => {
                let (Ok(queue) | Err(queue)) = address::topic_or_queue(queue);
                let browser = Browser::open(queue, parse_selector(selector.as_ref())?, context)?;
                let id = next_id(&mut self.next_browser)?;
                self.browsers.insert(id, browser);
                Outcome::with(id.to_be_bytes())
            }
            Call::Fetch { browser, is_reset, last } => {
                let browser = self.browsers.get_mut(browser);
                let browser = browser.ok_or_else(|| Fault::illegal("the browser is closed"))?;
                if *is_reset {
                    browser.reset(context)?;
                }
                browser.fetch(answer, last.filter(|_| !is_reset), waker, context)?
            }
            Call::CloseBrowser(id) => {
                self.browsers.remove(id);
                Outcome::done()
            }
            Call::Xa(_) if self.mode != AckMode::Transacted => {
                return Err(Fault::illegal("the session is not an XA session"));
            }
            Call::Xa(request) => self.xa(request, answer, context)?,
            Call::XaRecover => xa::recover(context),
            Call::XaGetTimeout => {
                let timeout = context.broker.branches().timeout().unwrap_or_default();
                Outcome::with((timeout.as_millis() as u64).to_be_bytes())
            }
            Call::XaSetTimeout { millis } => {
                let timeout =
                    u64::try_from(*millis).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
                context.broker.branches().set_timeout(timeout);
                Outcome::done()
            }
            _ => return Err(Fault::illegal("the request is out of order")),
        })
    }

    fn create_consumer(
        &mut self,
        destination: &Destination<'_>,
        selector: Option<&JavaText<'_>>,
        source: &Source<'_>,
        context: &Context,
    ) -> Result<Outcome, Fault> {
        let resource = context.count_resource()?;
        let subscriber = subscribe(destination, parse_selector(selector)?, source, context)?;
        let (id, ticket, mut fields) =
            (next_id(&mut self.next_consumer)?, subscriber.ticket, Vec::new());
        if !matches!(source, Source::Queue) {
            fields.put_optional_text(Some(&format!(
                "{}@{}",
                subscriber.queue().name(),
                context.broker.config().name
            )));
        }
        fields.put_i32(id);
        let acks_on_send = matches!(source, Source::Topic { acks_on_send: true, .. })
            && self.mode == AckMode::Auto;
        self.consumers.insert(id, Consumer::new(subscriber, acks_on_send, resource));
        Ok(Outcome::Done(ticket, fields))
    }
}

/// SwiftMQ deletes a durable that is in use, and applications rely on that for their own consumers.
/// Those just get no more messages. Another connection's consumer could not be told, so it is an error.
pub fn delete_durable(
    name: &JavaText<'_>,
    sessions: &mut BTreeMap<i32, Session>,
    context: &Context,
) -> Result<Outcome, Fault> {
    let name = durable_name(name, context)?;
    let reads_it = |consumer: &Consumer| matches!(consumer.subscriber.queue().kind(), QueueKind::Durable(own) if *own == name);
    let consumers = sessions.values().flat_map(|session| session.consumers.values());
    let own = consumers.filter(|consumer| reads_it(consumer)).count();
    let ticket = context.broker.unsubscribe_if_unused(context.who(), &name, own)?;
    for session in sessions.values_mut() {
        let ended = session.consumers.extract_if(.., |_, consumer| reads_it(consumer));
        ended.for_each(|(_, consumer)| consumer.end(EndCause::Closed));
    }
    Ok(Outcome::after(ticket))
}
