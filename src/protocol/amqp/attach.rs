//! The `attach` performative: makes a link, and answers with the terminus that the router has set up.

use std::task::{Poll, Waker, ready};

use super::codec::{Fault, Value, Writer, code, condition, write_performative};
use super::context::Context;
use super::inbound::{Destination, Inbound};
use super::message::DELAYED_DELIVERY;
use super::outbound::{LinkOptions, Outbound};
use super::session::{Link, LinkState, Session};
use super::terminus::Terminus;

const MAX_LINKS: usize = 16_384;
const TRANSACTION_CAPABILITIES: [&str; 3] =
    ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];

/// Writes the client's terminus back as the client gave it.
fn echo(terminus: Value<'_>, writer: &mut Writer<'_>) {
    match terminus {
        Value::Described(code, bytes) => writer.descriptor(code).encoded(bytes),
        _ => writer.null(),
    };
}

impl Session {
    /// Pending while the link's durable is on another member of the cluster.
    pub fn poll_attach(
        &mut self,
        attach: Value<'_>,
        waker: &Waker,
        context: &mut Context,
    ) -> Poll<Result<(), Fault>> {
        let [name, _, role, _, _, source, _, _, _, _, _, _, desired] = attach.fields()?;
        let mut found = Ok(());
        if role.is_true() {
            let durable = match source.described()? {
                Some((code::SOURCE, fields)) => {
                    Terminus::source(fields)?.unshared_durable(name.required_text()?, context)
                }
                Some(_) => None,
                None => Terminus::absent(desired).subscription(name.required_text()?, context).ok(),
            };
            if let Some((who, name)) = durable {
                found =
                    ready!(context.broker.poll_durable(&mut context.lookup, &who, &name, waker));
            }
        }
        let attached = self.attach(attach, found.map_err(Into::into), context);
        context.lookup = None;
        Poll::Ready(attached)
    }

    /// `found` is the outcome of the search for the link's durable.
    fn attach(
        &mut self,
        attach: Value<'_>,
        found: Result<(), Fault>,
        context: &mut Context,
    ) -> Result<(), Fault> {
        let [
            name,
            handle,
            role,
            send_mode,
            receive_mode,
            source,
            target,
            _,
            _,
            count,
            max_bytes,
            _,
            desired,
        ] = attach.fields()?;
        let (name, handle, router_sends) =
            (name.required_text()?, handle.required()?, role.is_true());
        let (send_mode, receive_mode): (u8, u8) =
            (send_mode.optional()?.unwrap_or(2), receive_mode.optional()?.unwrap_or(0));
        if self.links.contains_key(&handle) {
            return Err(Fault::new(
                condition::HANDLE_IN_USE,
                "a link with that handle is attached already",
            ));
        } else if handle > self.max_handle || context.links >= MAX_LINKS {
            return Err(Fault::new(
                condition::RESOURCE_LIMIT_EXCEEDED,
                "the handle is above handle-max, or the connection has 16,384 links",
            ));
        }
        let asked = if router_sends { source } else { target }.described()?;
        let mut terminus = match asked {
            Some((code::SOURCE, fields)) if router_sends => Terminus::source(fields)?,
            Some((code::TARGET, fields)) if !router_sends => Terminus::target(fields)?,
            _ => Terminus::absent(desired),
        };
        let (temporary, is_coordinator) =
            (terminus.make_temporary(context), matches!(asked, Some((code::COORDINATOR, _))));
        let state = if router_sends {
            let options = LinkOptions {
                handle,
                is_settled: send_mode == 1,
                max_bytes: max_bytes.optional()?.filter(|bytes| *bytes > 0).unwrap_or(usize::MAX),
                default_outcome: terminus.default_outcome,
            };
            let subscribed = found.and_then(|()| match asked {
                None => terminus.resume(name, context),
                Some(_) => terminus.subscribe(name, context),
            });
            subscribed.map(|(subscriber, durable)| {
                context.out.wait_for(subscriber.ticket);
                LinkState::Outbound(Outbound::new(subscriber, durable, options))
            })
        } else {
            let count = count.optional()?.unwrap_or(0);
            let destination = if is_coordinator {
                Ok(Destination::Coordinator)
            } else {
                terminus.destination(context)
            };
            destination.map(|destination| {
                LinkState::Inbound(Inbound::new(handle, destination, count, receive_mode == 0))
            })
        };
        let start = context.out.bytes().len();
        write_performative(context.out.bytes(), self.endpoint.channel, code::ATTACH, |answer| {
            answer
                .text(name)
                .uint(handle)
                .bool(!router_sends)
                .ubyte(send_mode.min(2))
                .ubyte(receive_mode.min(1));
            (!router_sends).then(|| echo(source, answer));
            match state {
                Err(_) => _ = answer.null(),
                Ok(_) if is_coordinator && !router_sends => {
                    _ = answer.list(code::COORDINATOR, |fields| {
                        _ = fields.symbols(TRANSACTION_CAPABILITIES)
                    })
                }
                Ok(_) => {
                    terminus.write(if router_sends { code::SOURCE } else { code::TARGET }, answer)
                }
            }
            router_sends.then(|| echo(target, answer));
            answer
                .null()
                .bool(false)
                .option(router_sends.then_some(0), Writer::uint)
                .option((!router_sends).then_some(context.max_message_bytes as u64), Writer::ulong);
            answer.symbols([if router_sends { "SHARED-SUBS" } else { DELAYED_DELIVERY }]);
        });
        if context.out.bytes().len() - start > context.max_frame_bytes {
            context.out.bytes().truncate(start);
            return Err(Fault::new(
                condition::FRAME_SIZE_TOO_SMALL,
                "the answer to an attach does not fit into a frame",
            ));
        }
        let state = state.unwrap_or_else(|fault| {
            temporary.iter().for_each(|name| _ = context.temporaries.remove(name));
            self.write_detach(handle, true, Some(&fault), &mut context.out);
            LinkState::Detached
        });
        context.links += 1;
        self.links.insert(handle, Link { state, temporary });
        Ok(())
    }
}
