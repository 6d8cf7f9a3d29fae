//! What all the sessions of one connection share.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::codec::{Answer, Fault};
use super::identity::ClientIdentity;
use crate::access::Identity;
use crate::broker::client::{ClientApi, Publisher, SendClaim, Temporary, Ticket};
use crate::config::JmsOptions;
use crate::message::Now;
use crate::protocol::output::OvertakingOutput;
use crate::protocol::publishing::HeldBytes;

/// The most sessions, consumers, browsers and temporary destinations of one connection, together.
const MAX_RESOURCES: usize = 65_536;
/// The most requests of one connection that are remembered in case they come again.
const MAX_UNCONFIRMED: usize = 65_536;

/// What has become of a request, unless it has failed.
pub enum Outcome {
    /// It is answered with these fields once the ticket is committed.
    Done(Ticket, Vec<u8>),
    /// It has been answered, or will be when its work is over.
    Taken,
    /// It cannot be handled yet, and is to be tried again before any later request of its session.
    Later,
}

impl Outcome {
    pub fn done() -> Self {
        Self::after(Ticket::default())
    }

    pub fn after(ticket: Ticket) -> Self {
        Self::Done(ticket, Vec::new())
    }

    pub fn with(fields: impl Into<Vec<u8>>) -> Self {
        Self::Done(Ticket::default(), fields.into())
    }
}

/// The state of an open connection that its sessions work with.
pub struct Context {
    pub broker: Arc<ClientApi>,
    pub options: JmsOptions,
    pub identity: ClientIdentity,
    pub publisher: Publisher,
    pub out: OvertakingOutput,
    pub now: Now,
    /// The temporary queues and topics, by their names without the router.
    pub temporaries: BTreeMap<Arc<str>, Temporary>,
    pub held_bytes: HeldBytes,
    /// Once this is committed, all of the client's acknowledgements so far are on disk.
    pub acknowledged: Ticket,
    /// Is added to a delivery's tag in its index, so that an index from an earlier connection
    /// matches no delivery of this one.
    pub index_offset: u64,
    /// The id of all its producers. Another connection almost surely has another.
    pub producer_id: i32,
    /// Some open transaction may hold messages that have an `ack-timeout`.
    pub may_have_deadline: bool,
    /// A connection consumer has hidden a message, and the log has said so.
    pub has_hidden_a_message: bool,
    /// Each of the connection's resources holds a clone.
    resources: Arc<()>,
    /// By request number, the accepted sends whose replies the client may not have had.
    unconfirmed: HashMap<i32, SendClaim>,
}

impl Context {
    pub fn new(
        broker: Arc<ClientApi>,
        options: JmsOptions,
        identity: ClientIdentity,
        out: OvertakingOutput,
        now: Now,
    ) -> Self {
        let (temporaries, held_bytes, acknowledged, resources, unconfirmed) = Default::default();
        Self {
            publisher: broker.publisher(identity.registration.identity().clone()),
            broker,
            options,
            identity,
            out,
            now,
            temporaries,
            held_bytes,
            acknowledged,
            index_offset: rand::random::<u64>() >> 2,
            producer_id: rand::random_range(0..=i32::MAX),
            may_have_deadline: false,
            has_hidden_a_message: false,
            resources,
            unconfirmed,
        }
    }

    pub fn who(&self) -> &Arc<Identity> {
        self.identity.registration.identity()
    }

    /// Counts one more resource, until the result is dropped.
    pub fn count_resource(&self) -> Result<Arc<()>, Fault> {
        if Arc::strong_count(&self.resources) + self.temporaries.len() > MAX_RESOURCES {
            return Err(Fault::limit(format!(
                "a connection has at most {MAX_RESOURCES} sessions, consumers, browsers and \
                 temporary destinations together"
            )));
        }
        Ok(self.resources.clone())
    }

    pub fn succeed(&mut self, answer: Answer, ticket: Ticket, fields: &[u8]) {
        let mut reply = Vec::new();
        answer.succeed(fields, &mut reply);
        self.out.after(ticket, reply);
    }

    pub fn fail(&mut self, answer: Answer, ticket: Ticket, fault: &Fault) {
        let mut reply = Vec::new();
        answer.fail(fault, &mut reply);
        self.out.after(ticket, reply);
    }

    /// Keeps accepted sends in the broker's memory until the client shows that it has had the reply.
    pub fn await_confirmation(&mut self, answer: Answer, claim: SendClaim) {
        if self.unconfirmed.len() >= MAX_UNCONFIRMED {
            self.confirm_all();
        }
        self.unconfirmed.insert(answer.number, claim).into_iter().for_each(SendClaim::confirm);
    }

    /// A client uses a request number again only when it has had the reply with that number.
    #[inline]
    pub fn note_request(&mut self, answer: Answer) {
        if answer.is_wanted && !self.unconfirmed.is_empty() {
            self.unconfirmed.remove(&answer.number).into_iter().for_each(SendClaim::confirm);
        }
    }

    pub fn confirm_all(&mut self) {
        self.unconfirmed.drain().for_each(|(_, claim)| claim.confirm());
    }
}
