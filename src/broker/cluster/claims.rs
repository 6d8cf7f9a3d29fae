//! The claims of other members that this router has still to answer.
//!
//! It gives up a session in steps: the connection ends, its will is published, its last changes are
//! committed, and the other members get what it has published. A claim that has to wait is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Poll, ready};

use super::context::{Context, Task};
use super::departures::Departures;
use super::lookups::Lookups;
use super::messages::{Answer, Claim, Content, Outcome};
use crate::access::Action;
use crate::broker::lineage::ClusterRecord;
use crate::broker::queue::QueueKind;
use crate::broker::subscriptions::{Residence, Resumable};
use crate::message::Seq;
use crate::names::RouterName;
use crate::store::{Key, Store, StoreError, Ticket, Urgency};
use crate::topic::LaneRoot;

/// How long an answer waits for the other members to get what the old connection has published.
const MAX_FLUSH_TICKS: u64 = 3;

/// The tags are part of the store's format.
#[derive(Clone, prost::Message)]
struct Record {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    from: String,
    #[prost(message, required, tag = "3")]
    claim: Claim,
}

fn key(id: u64) -> Key {
    ClusterRecord::Claim.key().number(id)
}

/// What has been noted when the old connection had ended.
#[derive(Clone, Copy)]
struct Vacated {
    /// The time of the session's or the durable's opening. `None` if it has ended.
    opened: Option<u64>,
    /// Covers the connection's last changes, and its will.
    ticket: Ticket,
    /// All that the connection has published has a lower number.
    seq: Seq,
    tick: u64,
}

struct Incoming {
    from: RouterName,
    /// `None` if nobody has asked: this router is draining, and gives it to `from`.
    claim: Option<Claim>,
    /// The id of its record, once it is stored.
    stored_as: Option<u64>,
    /// This router had it when the claim came.
    was_here: bool,
    vacated: Option<Vacated>,
}

/// The parts that answering a claim involves.
pub struct Parts<'a> {
    pub lookups: &'a Lookups,
    pub departures: &'a mut Departures,
    pub context: &'a mut Context,
}

#[derive(Default)]
pub struct Claims {
    by_name: BTreeMap<Resumable, VecDeque<Incoming>>,
    /// The names whose first claims wait for lanes.
    flushing: BTreeSet<Resumable>,
    /// The ids of the stored claims, which rise in the order of their arrival.
    stored: BTreeSet<u64>,
}

impl Claims {
    pub fn recover(store: &Store) -> Result<Self, StoreError> {
        let (mut all, damaged) =
            (Self::default(), || StoreError::Damaged("a claim cannot be read".into()));
        for (_, record) in
            store.records::<Record>(ClusterRecord::Claim.key().prefix_range(), usize::MAX)?
        {
            let (name, from) = (record.claim.name.read(), RouterName::new(&record.from).ok());
            let (name, from) = name.zip(from).ok_or_else(damaged)?;
            all.push(name, from, Some(record.claim)).stored_as = Some(record.id);
            all.stored.insert(record.id);
        }
        Ok(all)
    }

    fn push(&mut self, name: Resumable, from: RouterName, claim: Option<Claim>) -> &mut Incoming {
        let incoming = Incoming { from, claim, stored_as: None, was_here: false, vacated: None };
        self.by_name.entry(name).or_default().push_back_mut(incoming)
    }

    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    /// Whether a claim is unanswered that came before `id` was given out.
    pub fn has_any_before(&self, id: u64) -> bool {
        self.stored.first().is_some_and(|first| *first < id)
    }

    pub fn receive(
        &mut self,
        name: Resumable,
        from: &RouterName,
        claim: Claim,
        mut parts: Parts<'_>,
    ) {
        self.push(name.clone(), from.clone(), Some(claim.clone()));
        self.advance(&name, &mut parts);
        if let Some(waiting) = self.by_name.get_mut(&name).and_then(VecDeque::back_mut) {
            let id = *waiting.stored_as.insert(parts.context.new_id());
            self.stored.insert(id);
            parts.context.put(key(id), &Record { id, from: from.to_string(), claim });
        }
    }

    /// Gives it to a member that has not asked for it, unless another has.
    pub fn hand_over(&mut self, name: Resumable, to: RouterName, context: &Context) {
        if !self.by_name.contains_key(&name) {
            context.signals.raise(Task::Claims(name.clone()));
            self.push(name, to, None);
        }
    }

    pub fn wake_flushing(&mut self, context: &Context) {
        std::mem::take(&mut self.flushing)
            .into_iter()
            .for_each(|name| context.signals.raise(Task::Claims(name)));
    }

    pub fn wake_all(&self, context: &Context) {
        self.by_name.keys().for_each(|name| context.signals.raise(Task::Claims(name.clone())));
    }

    /// Answers the claims of one name, in their order, as far as it can.
    pub fn advance(&mut self, name: &Resumable, parts: &mut Parts<'_>) {
        let Some(waiting) = self.by_name.get_mut(name) else { return };
        while let Some(incoming) = waiting.front_mut() {
            // A router that has been forgotten meanwhile must not be given anything.
            let outcome = match parts.context.peers.get(&incoming.from) {
                Some(_) => incoming.poll_outcome(name, &mut self.flushing, parts),
                None => Poll::Ready(Ok(None)),
            };
            let outcome = match outcome {
                Poll::Pending => return,
                Poll::Ready(Ok(outcome)) => outcome,
                Poll::Ready(Err(error)) => {
                    return tracing::error!("cannot hand a session over: {error}");
                }
            };
            let (context, request) =
                (&mut *parts.context, incoming.claim.as_ref().map_or(0, |claim| claim.request));
            let is_needed =
                request != 0 || matches!(outcome, Some(Outcome::Offer(_) | Outcome::Newer(_)));
            if is_needed && context.peers.get(&incoming.from).is_some() {
                let retained = &context.pipeline.retained;
                let retain_stamp =
                    if incoming.was_here { retained.next_stamp(context.now()) } else { 0 };
                let answer = Answer { name: name.into(), request, outcome, retain_stamp };
                context.send(&incoming.from, Content::Answer(answer.into()));
            }
            if let Some(id) = incoming.stored_as {
                self.stored.remove(&id);
                context.delete(key(id));
            }
            waiting.pop_front();
        }
        self.by_name.remove(name);
    }
}

impl Incoming {
    fn poll_outcome(
        &mut self,
        name: &Resumable,
        flushing: &mut BTreeSet<Resumable>,
        Parts { lookups, departures, context }: &mut Parts<'_>,
    ) -> Poll<Result<Option<Outcome>, StoreError>> {
        if lookups.is_opening(name) {
            return Poll::Pending;
        }
        let (subscriptions, waker) =
            (context.subscriptions(), context.waker(Task::Claims(name.clone())));
        let is_awaited = self.claim.as_ref().is_some_and(|claim| claim.request != 0);
        let mut opened = None;
        if let Residence::Movable { opening, owner } = subscriptions.residence(name) {
            let claim = self.claim.as_ref();
            if claim.is_some_and(|claim| (opening.time, &context.me) > (claim.time, &self.from)) {
                let newer = Claim::of_existing(name, opening, (&*owner).into());
                return Poll::Ready(Ok(Some(Outcome::Newer(newer))));
            } else if claim.is_none() && !context.is_draining {
                return Poll::Ready(Ok(None));
            }
            let discards = claim.is_some_and(|claim| opening.time < claim.clean_time);
            let action = if discards { Action::Remove } else { Action::Resume };
            let claimant = claim.map(|claim| claim.claimant.clone().of_client(name.client()));
            self.was_here = true;
            if ready!(subscriptions.poll_vacate(name, claimant.as_deref(), action, &waker)).is_err()
            {
                return Poll::Ready(Ok(Some(Outcome::Refused(()))));
            }
            opened = (!discards).then_some(opening.time);
        } else if let Some((id, unaccepted)) =
            departures.last(name).filter(|_| is_awaited && !self.was_here)
        {
            // The claimant is to ask again, and by then the successor must have it.
            return match unaccepted.is_some_and(|successor| context.peers.is_reachable(successor)) {
                true => Poll::Pending,
                false => Poll::Ready(Ok(Some(Outcome::Departed(id.0)))),
            };
        } else if !self.was_here {
            return Poll::Ready(Ok(None));
        }
        self.vacated.take_if(|vacated| vacated.opened != opened);
        let vacated = *self.vacated.get_or_insert_with(|| {
            context.pipeline.publish_due_wills(context.now());
            let (seq, journal) = (context.journal().take_seqs(0), context.journal());
            Vacated {
                opened,
                ticket: journal.submit([], Urgency::Immediate),
                seq,
                tick: context.peers.ticks,
            }
        });
        if ready!(context.journal().poll(vacated.ticket, &waker)).is_err() {
            return Poll::Pending;
        }
        // A claim that comes during a reunion is an old one, and the members take no messages anyway.
        if is_awaited
            && !context.gate.is_closed()
            && context.peers.ticks < vacated.tick + MAX_FLUSH_TICKS
            && !has_flushed(vacated.seq, context)
        {
            flushing.insert(name.clone());
            return Poll::Pending;
        }
        let offer = departures.begin(name, &self.from, context)?;
        Poll::Ready(Ok(Some(offer.map_or(Outcome::Ended(()), Outcome::Offer))))
    }
}

/// Whether the reachable members have every message below `seq`. If not, [`Task::Lanes`] is raised
/// once they may.
fn has_flushed(seq: Seq, context: &Context) -> bool {
    let mut members = context.peers.members().filter(|(_, peer)| peer.live.is_some());
    members.all(|(member, _)| {
        context.pipeline.routes.queues.lanes_to(member).iter().all(|lane| {
            let has_passed = || lane.lowest_seq().is_none_or(|lowest| lowest >= seq);
            matches!(lane.kind(), QueueKind::Lane { root, .. } if LaneRoot::is_of_cluster(root))
                || has_passed()
                || {
                    lane.watch(&context.waker(Task::Lanes(member.clone())));
                    has_passed()
                }
        })
    })
}
