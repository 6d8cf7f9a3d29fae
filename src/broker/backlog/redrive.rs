//! Finds the queue that a dead letter came from, and gives the message back its former self.
//!
//! A dead letter's first properties name its queue. A client could send a message with such
//! properties to a dead-letter queue, to have it put into a queue that the client has no right to. So
//! they are believed only with the router's [`DeadLetterMark`]. Earlier versions wrote no mark, and a
//! dead letter without one goes only to a queue that its own topic leads to.

use std::sync::Arc;

use foldhash::HashMap;

use super::directory::{Directory, Target};
use super::error::Obstacle;
use crate::broker::publish::{
    DEAD_LETTER_EXPIRY, DEAD_LETTER_REASON, DEAD_LETTER_SOURCE, DeadLetterReason,
};
use crate::broker::queue::Queue;
use crate::message::{DeadLetterMark, Field, Message, Millis, Value};
use crate::topic::QueueAddress;

/// Clients can make dead letters with any number of names, so only this many failed lookups are kept.
const MAX_UNKNOWN_NAMES: usize = 1024;
static EXPIRY_LIFTED: DeadLetterMark = DeadLetterMark::EXPIRY_LIFTED;

/// What a dead letter's first properties say.
struct Notes<'a> {
    reason: &'a str,
    queue: &'a str,
    expiry: Option<Millis>,
    /// How many properties they are.
    count: usize,
    mark: Option<DeadLetterMark>,
}

impl<'a> Notes<'a> {
    fn read(message: &Message<'a>) -> Option<Self> {
        let mut properties = message.fields().filter(|field| matches!(field, Field::Property(..)));
        let (
            Field::Property(DEAD_LETTER_REASON, Value::Text(reason)),
            Field::Property(DEAD_LETTER_SOURCE, Value::Text(queue)),
        ) = (properties.next()?, properties.next()?)
        else {
            return None;
        };
        let mut marks = message.fields().filter_map(DeadLetterMark::read);
        let mark = marks.find(|mark| *mark != EXPIRY_LIFTED);
        let expiry = match properties.next() {
            Some(Field::Property(DEAD_LETTER_EXPIRY, Value::Int(ms))) => ms.try_into().ok(),
            _ => None,
        };
        let count = mark.map_or(2 + usize::from(expiry.is_some()), DeadLetterMark::properties);
        Some(Self { reason, queue, expiry: expiry.map(Millis), count, mark })
    }
}

/// Fills `fields` with those that a dead letter had before, and returns its expiry. An expiry that
/// has passed is lifted, since the message is sent back to be delivered.
pub fn restore<'a>(message: &Message<'a>, now: Millis, fields: &mut Vec<Field<'a>>) -> Millis {
    let Some(Notes { expiry, mut count, mut mark, .. }) = Notes::read(message) else {
        fields.extend(message.fields());
        return message.expiry;
    };
    for field in message.fields() {
        match field {
            Field::Property(..) if count > 0 => count -= 1,
            _ if mark.is_some() && DeadLetterMark::read(field) == mark => mark = None,
            _ => fields.push(field),
        }
    }
    if expiry.is_some_and(|expiry| expiry <= now) {
        // The mark goes before a protocol's own field, where that protocol looks for it.
        let at = fields.iter().position(|field| !matches!(field, Field::Property(..)));
        fields.insert(at.unwrap_or(fields.len()), EXPIRY_LIFTED.field());
    }
    expiry.filter(|expiry| *expiry > now).unwrap_or(Millis::NEVER)
}

/// How a dead letter's queue is looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lookup {
    /// The sender chose the name, so it must be one that a client can send to.
    Address,
    /// The message was in the queue. A lane has no consumer that could have turned it down.
    Local,
    /// The message found the queue full.
    Any,
}

/// The queues that one redrive has looked up.
pub struct Origins {
    directory: Directory,
    known: HashMap<(Lookup, String), Result<Arc<Target>, Obstacle>>,
    unknown_names: usize,
}

impl Origins {
    pub fn new(directory: Directory) -> Self {
        directory.prepare();
        Self { directory, known: HashMap::default(), unknown_names: 0 }
    }

    /// The target of a dead letter that is in the queue `source`.
    pub fn of(&mut self, message: &Message<'_>, source: &Queue) -> Result<Arc<Target>, Obstacle> {
        let notes = Notes::read(message).ok_or(Obstacle::NotDeadLetter)?;
        let address = message.queue().filter(|address| address.name == notes.queue);
        let target = self.look_up(Self::key(&notes, address))?;
        let is_on_its_way = || match &*target {
            Target::Local(local) if message.queue().is_none() => {
                local.feeds.iter().any(|feed| feed.spec.pattern.matches(message.topic()))
            }
            Target::Local(local) => {
                let this_router = self.directory.this_router();
                let here = address.map(|address| address.seen_from(this_router.as_str()));
                local.is_addressable() && here.is_some_and(|address| address.router.is_none())
            }
            Target::Remote(..) => address.is_some(),
            Target::Lanes(_) => false,
        };
        if notes.mark.is_none() && !is_on_its_way() {
            Err(Obstacle::Unvouched)
        } else if target.leads_to(source) {
            Err(Obstacle::SameQueue)
        } else {
            Ok(target)
        }
    }

    /// `address` is the message's own, if that names the same queue as the notes.
    fn key(notes: &Notes<'_>, address: Option<QueueAddress<'_>>) -> (Lookup, String) {
        if notes.reason == DeadLetterReason::NoSuchQueue.as_str() {
            (Lookup::Address, address.map_or(notes.queue.into(), |address| address.to_string()))
        } else if notes.reason == DeadLetterReason::QueueFull.as_str() {
            (Lookup::Any, notes.queue.into())
        } else {
            (Lookup::Local, notes.queue.into())
        }
    }

    fn look_up(&mut self, key: (Lookup, String)) -> Result<Arc<Target>, Obstacle> {
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let target = match key.0 {
            Lookup::Address => self.directory.at_address(QueueAddress::parse(&key.1)),
            // A durable's name can have an `@` too, and must not be read as an address.
            Lookup::Any if !key.1.contains('@') => self.directory.target(&key.1),
            Lookup::Any | Lookup::Local => self.directory.local(&key.1),
        };
        let target = target.map(Arc::new).map_err(|error| Obstacle::NoOrigin(error.to_string()));
        self.unknown_names += usize::from(target.is_err());
        if target.is_ok() || self.unknown_names <= MAX_UNKNOWN_NAMES {
            self.known.insert(key, target.clone());
        }
        target
    }
}
