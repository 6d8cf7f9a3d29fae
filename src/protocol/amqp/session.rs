//! A session and its links: `begin`, `flow`, `detach` and `end`, and the order in which links send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::codec::{Fault, Value, code, condition, write_performative};
use super::context::Context;
use super::endpoint::SessionEndpoint;
use super::inbound::Inbound;
use super::outbound::{EndCause, Outbound, PartialDelivery};
use super::unsettled::Unsettled;
use crate::broker::client::Closed;
use crate::protocol::limits::OUTPUT_BYTES;
use crate::protocol::output::OrderedOutput;

/// A connection's sessions, by their channels.
pub type Sessions = BTreeMap<u16, Session>;

/// Which way a link's messages go, while it is attached.
pub enum LinkState {
    /// The client sends.
    Inbound(Box<Inbound>),
    /// The router sends.
    Outbound(Box<Outbound>),
    /// The router has detached the link, and awaits the client's `detach`.
    Detached,
}

/// A handle that the client has in use.
pub struct Link {
    pub state: LinkState,
    /// The temporary queue or topic that was made for this link.
    pub temporary: Option<Arc<str>>,
}

/// One session of a connection. `attach.rs`, `transfer.rs` and `disposition.rs` handle its other
/// performatives.
pub struct Session {
    pub endpoint: SessionEndpoint,
    /// The links by the client's handles, which the router uses too.
    pub links: BTreeMap<u32, Link>,
    pub max_handle: u32,
    pub unsettled: Unsettled,
    /// The outgoing message of which only the first frames have been sent.
    pub partial: Option<PartialDelivery>,
    /// The link that last sent. The next round starts after it.
    pub last_served: u32,
}

pub fn no_link() -> Fault {
    Fault::new(condition::UNATTACHED_HANDLE, "no link is attached with that handle")
}

impl Session {
    pub fn begin(channel: u16, begin: Value<'_>, context: &mut Context) -> Result<Self, Fault> {
        let ([_, next_id, window, _, max_handle], template) = (begin.fields()?, context.template);
        let mut endpoint =
            SessionEndpoint::new(channel, next_id.required()?, template.incoming_window);
        endpoint.remote_window = window.required()?;
        let max_handle = max_handle.optional()?.unwrap_or(u32::MAX).min(template.max_handle);
        write_performative(context.out.bytes(), channel, code::BEGIN, |begin| {
            _ = begin
                .ushort(channel)
                .uint(0)
                .uint(template.incoming_window)
                .uint(i32::MAX as u32)
                .uint(template.max_handle)
        });
        Ok(Self {
            endpoint,
            links: BTreeMap::new(),
            max_handle,
            unsettled: Unsettled::default(),
            partial: None,
            last_served: 0,
        })
    }

    pub fn outbound(&mut self, handle: u32) -> Option<&mut Outbound> {
        if let LinkState::Outbound(link) = &mut self.links.get_mut(&handle)?.state {
            Some(link)
        } else {
            None
        }
    }

    /// Whether some publisher waits for this client to take or acknowledge messages.
    pub fn blocks_a_publisher(&self) -> bool {
        self.links.values().any(|link| match &link.state {
            LinkState::Outbound(outbound) => {
                outbound.subscriber.queue().stats().holds_back.is_some()
            }
            _ => false,
        })
    }

    pub fn flow(&mut self, flow: Value<'_>, context: &mut Context) -> Result<(), Fault> {
        let [next_id, window, _, _, handle, count, credit, _, drain, echo, properties] =
            flow.fields()?;
        self.endpoint.update_remote_window(next_id.optional()?.unwrap_or(0), window.required()?);
        let state = match handle.optional()? {
            None => None,
            Some(handle) => match &mut self.links.get_mut(&handle).ok_or_else(no_link)?.state {
                LinkState::Outbound(_) if properties.get("txn-id").is_some() => {
                    self.fail_link(
                        handle,
                        &Fault::new(
                            condition::NOT_IMPLEMENTED,
                            "there is no transactional acquisition",
                        ),
                        context,
                    );
                    None
                }
                LinkState::Outbound(link) => {
                    Some(link.flow(count.optional()?, credit.optional()?, drain.is_true()))
                }
                LinkState::Inbound(link) => Some(link.state()),
                LinkState::Detached => None,
            },
        };
        if echo.is_true() {
            self.endpoint.flow(state, &mut context.out);
        }
        Ok(())
    }

    /// Releases all that a link holds, and leaves it detached. An error says why the durable of a
    /// closed link cannot be deleted.
    fn end_link(
        &mut self,
        handle: u32,
        cause: EndCause,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let Some(link) = self.links.get_mut(&handle) else { return Ok(()) };
        let (state, temporary) =
            (std::mem::replace(&mut link.state, LinkState::Detached), link.temporary.take());
        let outcome = match state {
            LinkState::Inbound(link) => {
                link.end(&mut self.endpoint, context);
                Ok(())
            }
            LinkState::Outbound(link) => {
                self.unsettled.forget(handle);
                self.partial.take_if(|partial| partial.transfer.handle == handle);
                link.end(cause, context)
            }
            LinkState::Detached => Ok(()),
        };
        temporary.and_then(|name| context.temporaries.remove(&name));
        self.endpoint.flush_dispositions(context.acknowledged, &mut context.out);
        outcome
    }

    pub fn write_detach(
        &self,
        handle: u32,
        closed: bool,
        fault: Option<&Fault>,
        out: &mut OrderedOutput,
    ) {
        write_performative(out.bytes(), self.endpoint.channel, code::DETACH, |detach| {
            detach.uint(handle).bool(closed);
            fault.inspect(|fault| fault.write(detach));
        });
    }

    /// Closes a link from the router's side.
    pub fn fail_link(&mut self, handle: u32, fault: &Fault, context: &mut Context) {
        let _ = self.end_link(handle, EndCause::Forced, context);
        self.write_detach(handle, true, Some(fault), &mut context.out);
    }

    pub fn detach(&mut self, detach: Value<'_>, context: &mut Context) -> Result<(), Fault> {
        let [handle, closed] = detach.fields()?;
        let handle = handle.required()?;
        if !matches!(self.links.get(&handle).ok_or_else(no_link)?.state, LinkState::Detached) {
            let cause = if closed.is_true() { EndCause::Closed } else { EndCause::Detached };
            let fault = self.end_link(handle, cause, context).err();
            self.write_detach(handle, closed.is_true(), fault.as_ref(), &mut context.out);
        }
        self.links.remove(&handle);
        context.links -= 1;
        Ok(())
    }

    /// Ends the links on which the client receives.
    pub fn end_consumers(&mut self, cause: EndCause, context: &mut Context) {
        let links =
            self.links.iter().filter(|(_, link)| matches!(link.state, LinkState::Outbound(_)));
        for handle in Vec::from_iter(links.map(|(handle, _)| *handle)) {
            _ = self.end_link(handle, cause, context);
        }
    }

    pub fn end(mut self, cause: EndCause, context: &mut Context) {
        for handle in Vec::from_iter(self.links.keys().copied()) {
            _ = self.end_link(handle, cause, context);
        }
        self.endpoint.flush_dispositions(context.acknowledged, &mut context.out);
        context.links -= self.links.len();
    }

    /// Writes the dispositions that are due, then messages. Returns whether it has sent any
    /// message.
    pub fn send(&mut self, waker: &Waker, context: &mut Context) -> Result<bool, Fault> {
        self.endpoint.release_dispositions(context.broker.commits(), waker, &mut context.out)?;
        self.endpoint.renew_incoming_window(&mut context.out);
        self.deliver(waker, context)
    }

    /// Sends messages, with the links taking turns to be first. Returns whether any link has sent.
    fn deliver(&mut self, waker: &Waker, context: &mut Context) -> Result<bool, Fault> {
        let (before, first, mut failed) = (context.out.backlog(), self.last_served, Vec::new());
        self.partial.take_if(|partial| partial.send(&mut self.endpoint, context));
        let mut has_taken = false;
        for later in [true, false] {
            for (handle, link) in
                self.links.iter_mut().filter(|(handle, _)| (**handle > first) == later)
            {
                let LinkState::Outbound(link) = &mut link.state else { continue };
                if self.partial.is_some()
                    || self.endpoint.remote_window == 0
                    || context.out.backlog() >= OUTPUT_BYTES
                {
                    break;
                }
                let sent = match link.take(waker, &mut self.endpoint, context) {
                    Ok(false) => continue,
                    Ok(true) => link.send(&mut self.endpoint, &mut self.unsettled, context),
                    Err(Closed::Storage(error)) => return Err(error.into()),
                    Err(closed) => Err(closed.into()),
                };
                (self.last_served, has_taken) = (*handle, true);
                match sent {
                    Ok(partial) => self.partial = partial,
                    Err(fault) => failed.push((*handle, fault)),
                }
            }
        }
        failed.iter().for_each(|(handle, fault)| self.fail_link(*handle, fault, context));
        Ok(has_taken || context.out.backlog() > before)
    }
}
