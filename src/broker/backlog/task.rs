//! The steps of a purge, a move, a copy and a redrive.
//!
//! A step reads a page, gives each selected message room in its target, takes those messages out of
//! their queue, and commits both sides together. It takes out nothing that has no room, so no message
//! ever has to go back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::Target;
use super::error::{BacklogError, Obstacle};
use super::placement::{Placement, Promised, Slot};
use super::reader::{Backlog, BacklogReader, Page, Read, Selected, Selection};
use super::redrive::{self, Origins};
use crate::broker::publish::Pipeline;
use crate::broker::queue::{Found, HeldDeliveries, NotYet, Queue, QueueKind};
use crate::message::{Millis, Ranges};
use crate::store::Ticket;

/// How many different reasons for leaving messages are reported.
const MAX_REASONS: usize = 100;

/// What a move does with the messages of a lane that were sent and have not been confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unconfirmed {
    /// They stay, since the other router may have them.
    Leave,
    /// They move, and may then be in two places.
    Move,
}

/// What a task has done. It is stored once the last step's ticket is committed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The messages that were dealt with, or in a dry run would be.
    pub count: u64,
    /// The selected messages that stay, by reason.
    pub left: BTreeMap<Obstacle, u64>,
}

impl Progress {
    fn leave(&mut self, obstacle: Obstacle, count: u64) {
        let has_room = self.left.len() < MAX_REASONS || self.left.contains_key(&obstacle);
        if count > 0 {
            *self.left.entry(if has_room { obstacle } else { Obstacle::Other }).or_default() +=
                count;
        }
    }
}

/// Where a task puts the messages.
pub(super) enum Transfer {
    Move(Arc<Target>, Unconfirmed),
    Copy(Arc<Target>),
    Redrive(Box<Origins>),
}

impl Transfer {
    fn target_of(
        &mut self,
        selected: &Selected<'_>,
        source: &Queue,
    ) -> Result<Arc<Target>, Obstacle> {
        let takes_unconfirmed = matches!(self, Self::Move(_, Unconfirmed::Move) | Self::Copy(_));
        match (self, source.kind()) {
            (_, QueueKind::Lane { router, .. })
                if selected.deliveries > 0 && !takes_unconfirmed =>
            {
                Err(Obstacle::Unconfirmed(router.to_string()))
            }
            (Self::Move(target, _) | Self::Copy(target), _) => Ok(target.clone()),
            (Self::Redrive(origins), _) => origins.of(&selected.message, source),
        }
    }
}

/// The part of a task that a purge lacks.
struct Carrier {
    pipeline: Arc<Pipeline>,
    transfer: Transfer,
    promised: Promised,
    /// For a redrive: the targets that have turned a message down for want of room. They get no later
    /// one, which would overtake it.
    blocked: BTreeMap<String, Obstacle>,
}

/// A first pass, for a target that takes no persistent message. If it finds one, nothing moves.
struct PersistenceCheck {
    reader: BacklogReader,
    unchecked: u64,
    target: String,
}

/// What one step has decided about its page.
#[derive(Default)]
struct Choice {
    picks: Vec<(Found, Ranges)>,
    /// For a transfer, the slot of each picked message, in order.
    slots: Vec<Arc<Slot>>,
    left: Progress,
    /// Set if the task ends with this page.
    end: Option<Result<(), BacklogError>>,
}

/// A purge, a move, a copy or a redrive that is under way. It can be dropped after any step.
pub struct BacklogTask {
    reader: BacklogReader,
    carrier: Option<Carrier>,
    check: Option<PersistenceCheck>,
    is_dry_run: bool,
    progress: Progress,
    end: Option<Result<(), BacklogError>>,
}

impl BacklogTask {
    /// Starts to discard the selected messages.
    pub fn purge(backlog: Backlog, selection: Selection) -> Self {
        let reader = BacklogReader::new(backlog, selection, None);
        let (carrier, check, is_dry_run, progress, end) = Default::default();
        Self { reader, carrier, check, is_dry_run, progress, end }
    }

    pub(super) fn transfer(
        pipeline: Arc<Pipeline>,
        backlog: Backlog,
        selection: Selection,
        transfer: Transfer,
    ) -> Self {
        let mut task = Self::purge(backlog, selection);
        if let Transfer::Move(target, _) | Transfer::Copy(target) = &transfer
            && matches!(&**target, Target::Local(local) if !local.stores_messages())
        {
            let (reader, unchecked) = (task.reader.clone(), task.reader.limit());
            task.check = Some(PersistenceCheck { reader, unchecked, target: target.name() });
        }
        let (promised, blocked) = Default::default();
        Self { carrier: Some(Carrier { pipeline, transfer, promised, blocked }), ..task }
    }

    /// The same task, except that it only counts.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The count that the task can reach at most. It falls as messages are passed over.
    pub fn total(&self) -> u64 {
        (self.progress.count + self.reader.unexamined()).min(self.reader.limit())
    }

    /// Does one step, and returns the ticket to wait for before the next. `None` is the end.
    pub fn step(&mut self, now: Millis) -> Result<Option<Ticket>, BacklogError> {
        if let Some(end) = &self.end {
            return end.clone().map(|()| None);
        } else if self.check.is_some() {
            return self.check_persistence(now).map(Some);
        } else if self.progress.count >= self.reader.limit() {
            return Ok(None);
        }
        let start = self.reader.position.clone();
        // A purge also takes the messages that have expired and are still counted.
        let page = match self.reader.read(if self.carrier.is_some() { now } else { Millis(0) })? {
            Read::Page(page) => page,
            Read::Wait(ticket) => return Ok(Some(ticket)),
            Read::End => {
                self.progress.leave(Obstacle::NotWaiting, self.reader.missing());
                self.end = Some(Ok(()));
                return Ok(None);
            }
        };
        let most = self.reader.limit() - self.progress.count;
        let outcome = match &mut self.carrier {
            _ if page.found.is_empty() => return Ok(Some(Ticket::default())),
            Some(carrier) => carrier.carry(&page, most, self.is_dry_run, now)?,
            None => discard(&page, most, self.is_dry_run)?,
        };
        match outcome {
            Ok((choice, ticket)) => {
                let counts = choice.picks.iter().map(|(_, positions)| u64::from(positions.count()));
                self.progress.count += counts.sum::<u64>();
                for (obstacle, count) in choice.left.left {
                    self.progress.leave(obstacle, count);
                }
                self.end = choice.end;
                Ok(Some(ticket))
            }
            Err(NotYet(ticket)) => {
                self.reader.position = start;
                Ok(Some(ticket))
            }
        }
    }

    fn check_persistence(&mut self, now: Millis) -> Result<Ticket, BacklogError> {
        let Some(check) = &mut self.check else { return Ok(Ticket::default()) };
        match check.reader.read(now)? {
            Read::Wait(ticket) => return Ok(ticket),
            Read::Page(page) if check.unchecked > 0 => {
                for selected in
                    page.selected().take(check.unchecked.try_into().unwrap_or(usize::MAX))
                {
                    if selected.message.class.persistent {
                        let error = BacklogError::from(Obstacle::NotStored(check.target.clone()));
                        self.end = Some(Err(error.clone()));
                        return Err(error);
                    }
                    check.unchecked -= 1;
                }
            }
            Read::Page(_) | Read::End => self.check = None,
        }
        Ok(Ticket::default())
    }
}

/// A step's choice, narrowed to what it could take, and its ticket.
type Outcome = Result<Result<(Choice, Ticket), NotYet>, BacklogError>;

/// What becomes of one selected message.
enum Verdict {
    Take(Option<Arc<Slot>>),
    Leave(Obstacle),
    Stop(Obstacle),
}

/// Picks up to `most` of the page's selected messages.
fn choose(page: &Page, mut most: u64, mut judge: impl FnMut(&Selected<'_>) -> Verdict) -> Choice {
    let mut choice = Choice::default();
    for found in &page.found {
        let mut positions = Ranges::default();
        for selected in page.selected_of(found) {
            match judge(&selected) {
                Verdict::Take(slot) => {
                    let at = selected.bookmark.position();
                    positions.insert(at..at + 1);
                    choice.slots.extend(slot);
                    most -= 1;
                    choice.end = (most == 0).then_some(Ok(()));
                }
                Verdict::Leave(obstacle) => choice.left.leave(obstacle, 1),
                Verdict::Stop(obstacle) => choice.end = Some(Err(obstacle.into())),
            }
            if choice.end.is_some() {
                break;
            }
        }
        choice.picks.push((found.clone(), positions));
        if choice.end.is_some() {
            break;
        }
    }
    choice
}

fn take(page: &Page, choice: &mut Choice) -> Result<Result<HeldDeliveries, NotYet>, BacklogError> {
    let taken = page.queue.take_found(&mut choice.picks);
    taken.map_err(|closed| BacklogError::of_source(closed, page.queue.name()))
}

fn discard(page: &Page, most: u64, is_dry_run: bool) -> Outcome {
    let mut choice = choose(page, most, |_| Verdict::Take(None));
    if is_dry_run {
        return Ok(Ok((choice, Ticket::default())));
    }
    Ok(take(page, &mut choice)?.map(|held| (choice, page.queue.discard(held))))
}

impl Carrier {
    fn carry(&mut self, page: &Page, most: u64, is_dry_run: bool, now: Millis) -> Outcome {
        let Self { pipeline, transfer, promised, blocked } = self;
        let is_redrive = matches!(transfer, Transfer::Redrive(_));
        let (mut placement, mut newly_blocked) =
            (Placement::new(pipeline, promised, is_dry_run), BTreeMap::<String, Obstacle>::new());
        let mut choice = choose(page, most, |selected| {
            let target = match transfer.target_of(selected, &page.queue) {
                Ok(target) => target,
                Err(obstacle) => return Verdict::Leave(obstacle),
            };
            if !(blocked.is_empty() && newly_blocked.is_empty()) {
                let name = target.name();
                if let Some(obstacle) = blocked.get(&name).or(newly_blocked.get(&name)) {
                    return Verdict::Leave(obstacle.clone());
                }
            }
            match placement.admit(&target, &selected.message) {
                Ok(slot) => Verdict::Take(Some(slot)),
                Err(obstacle @ Obstacle::Full(_)) if is_redrive => {
                    newly_blocked.insert(target.name(), obstacle.clone());
                    Verdict::Leave(obstacle)
                }
                Err(obstacle @ Obstacle::DiskFull) => Verdict::Stop(obstacle),
                Err(obstacle) if obstacle.blocks_target() && !is_redrive => Verdict::Stop(obstacle),
                Err(obstacle) => Verdict::Leave(obstacle),
            }
        });
        if is_dry_run {
            blocked.append(&mut newly_blocked);
            return Ok(Ok((choice, Ticket::default())));
        }
        let chosen = Vec::from_iter(choice.picks.iter().map(|(_, positions)| positions.clone()));
        let held = match transfer {
            Transfer::Copy(_) => None,
            _ => match take(page, &mut choice)? {
                Ok(held) => Some(held),
                Err(not_yet) => return Ok(Err(not_yet)),
            },
        };
        blocked.append(&mut newly_blocked);
        let (mut slots, mut fields) = (choice.slots.iter(), Vec::new());
        for ((found, taken), chosen) in choice.picks.iter().zip(&chosen) {
            let messages = found.messages().filter(|(place, _)| chosen.contains(place.position));
            for ((place, message), slot) in messages.zip(&mut slots) {
                if !taken.contains(place.position) {
                    continue;
                }
                fields.clear();
                let expiry = if is_redrive {
                    redrive::restore(&message, now, &mut fields)
                } else {
                    fields.extend(message.fields());
                    message.expiry
                };
                placement.write(slot, &message, &fields, expiry);
            }
        }
        let ticket = placement.submit(held.iter().flat_map(HeldDeliveries::settlement).collect());
        held.into_iter().for_each(|held| page.queue.finish_removal(held, ticket));
        Ok(Ok((choice, ticket)))
    }
}
