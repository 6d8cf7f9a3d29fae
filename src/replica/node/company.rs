//! What an instance hears of the others outside Raft, and what follows from that for itself: that
//! it is to found the group, or that it is no longer in it.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::{Body, ELECTION_TICKS, End, Letter, Node};
use crate::proto::replica::{Holding, Presence, Roster, Seat};
use crate::store::Engine;

const PRESENCE_TICKS: usize = 4;
/// A member is replaced only after it has been silent for this long.
const GONE_TICKS: usize = 20;
const MAX_KNOWN: usize = 64;

pub struct Known {
    pub name: String,
    pub presence: Presence,
    silent_ticks: usize,
    has_hung_up: bool,
}

impl Known {
    fn is_heard(&self) -> bool {
        self.silent_ticks <= ELECTION_TICKS && !self.has_hung_up
    }
}

#[derive(Default)]
pub struct Company {
    /// By member.
    known: BTreeMap<u64, Known>,
    /// The newest that another instance of its lineage has shown.
    roster: Option<Roster>,
    ticks: usize,
}

impl Company {
    pub fn note_sign_of_life(&mut self, id: u64) {
        self.known
            .entry(id)
            .and_modify(|known| (known.silent_ticks, known.has_hung_up) = (0, false));
    }

    /// It may come back as a new process, which has not read its store, and be heard through Raft first.
    pub fn note_hung_up(&mut self, name: &str) {
        for known in self.known.values_mut().filter(|known| known.name == name) {
            (known.has_hung_up, known.presence.verified) = (true, false);
        }
    }

    pub fn is_heard(&self, id: u64) -> bool {
        self.known.get(&id).is_some_and(Known::is_heard)
    }

    pub fn is_gone(&self, id: u64) -> bool {
        id == 0 || self.known.get(&id).map_or(self.ticks, |known| known.silent_ticks) > GONE_TICKS
    }

    pub fn name_of(&self, id: u64) -> Option<&String> {
        self.known.get(&id).map(|known| &known.name)
    }

    pub fn presence(&self, id: u64) -> Option<&Presence> {
        self.known.get(&id).map(|known| &known.presence)
    }

    pub fn heard(&self) -> impl Iterator<Item = (u64, &Known)> {
        self.known.iter().filter(|(_, known)| known.is_heard()).map(|(id, known)| (*id, known))
    }

    /// The member that has last spoken under a name.
    pub fn heard_as(&self, name: &str) -> Option<(u64, &Known)> {
        self.heard()
            .filter(|(_, known)| known.name == name)
            .min_by_key(|(_, known)| known.silent_ticks)
    }
}

impl Node {
    /// Every other instance that its file or any roster names. The file's address counts, since
    /// files may differ in how they reach an instance.
    pub fn others(&self) -> impl Iterator<Item = &Seat> {
        let shown = self.company.heard().flat_map(|(_, known)| &known.presence.roster);
        let seats = [&self.roster].into_iter().chain(shown).flat_map(|roster| &roster.seats);
        let mut names = BTreeSet::from([&self.settings.name]);
        self.settings.listed.iter().chain(seats).filter(move |seat| names.insert(&seat.name))
    }

    pub(super) fn presence(&self) -> Presence {
        Presence {
            holding: self.holding.into(),
            roster: (self.holding == Holding::Copy).then(|| self.roster.clone()),
            leads: self.leads(),
            fingerprints: self.settings.fingerprints.clone(),
            has_room: self.volume.has_room(),
            verified: self.verified,
        }
    }

    pub(super) fn hear(&mut self, name: &str, id: u64, presence: Presence) {
        let (newest, company) = (self.newest_roster().clone(), &mut self.company);
        if let Some(roster) = presence
            .roster
            .as_ref()
            .filter(|own| self.holding == Holding::Copy && own.is_later_than(&newest))
        {
            company.roster = Some(roster.clone());
        }
        company
            .known
            .insert(id, Known { name: name.into(), presence, silent_ticks: 0, has_hung_up: false });
        let stalest =
            company.known.iter().max_by_key(|(_, known)| known.silent_ticks).map(|(id, _)| *id);
        stalest
            .filter(|_| company.known.len() > MAX_KNOWN)
            .and_then(|id| company.known.remove(&id));
        self.advance();
    }

    fn newest_roster(&self) -> &Roster {
        self.company
            .roster
            .as_ref()
            .filter(|other| other.is_later_than(&self.roster))
            .unwrap_or(&self.roster)
    }

    /// An id that has left a roster never comes back, so any later roster can tell.
    pub(super) fn is_removed(&self) -> bool {
        self.holding == Holding::Copy && self.newest_roster().seat_of(self.id()).is_none()
    }

    pub(super) fn leader(&self) -> Option<&String> {
        let id = self.raw.raft.leader_id;
        match self.company.known.get(&id) {
            _ if self.leads() => Some(&self.settings.name),
            Some(known) if known.is_heard() && self.takes_part() => Some(&known.name),
            // Raft does not speak to it, and its clients are passed on all the same.
            _ if self.holding != Holding::Copy || self.is_removed() || self.is_installing => self
                .company
                .heard()
                .find(|(_, known)| known.presence.leads)
                .map(|(_, known)| &known.name),
            _ => None,
        }
    }

    /// A group is founded only when every listed instance says that it has never been in one. With
    /// a mere majority, a wiped instance and a late one could outvote the only copy.
    fn is_founder(&self) -> bool {
        let holding = |seat: &Seat| match seat.name == self.settings.name {
            true => Some(self.holding),
            false => Some(self.company.heard_as(&seat.name)?.1.presence.holding()),
        };
        let listed = &self.settings.listed;
        let singles: Vec<&Seat> =
            listed.iter().filter(|seat| holding(seat) == Some(Holding::Single)).collect();
        listed.iter().all(|seat| matches!(holding(seat), Some(Holding::Nothing | Holding::Single)))
            && singles.len() <= 1
// Instances that its file does not list may have been added, and get time to say so.
&& self.company.ticks > GONE_TICKS
&& self.company.heard().all(|(_, known)| known.presence.holding() != Holding::Copy)
            && singles
                .first()
                .copied()
                .or(listed.first())
                .is_some_and(|seat| seat.name == self.settings.name)
    }

    pub(super) fn keep_company(&mut self) {
        self.company.known.values_mut().for_each(|known| known.silent_ticks += 1);
        if self.company.ticks.is_multiple_of(PRESENCE_TICKS) {
            let letter =
                Letter { postmark: self.postmark(), body: Body::Presence(self.presence()) };
            let letters: Vec<_> =
                self.others().map(|seat| (seat.name.clone(), letter.clone())).collect();
            self.output.letters.extend(letters);
        }
        self.company.ticks += 1;
        if self.holding != Holding::Copy && self.is_founder() {
            self.end = Some(End::Found);
        } else if self.is_removed() && self.newest_roster().seat(&self.settings.name).is_some() {
            self.end = Some(End::SetAside(
                "the group has gone on without it, and has a place for this instance".into(),
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_comes_back_is_not_verified_until_it_says_so() {
        let presence = Presence { verified: true, ..Presence::default() };
        let known = Known { name: "a".into(), presence, silent_ticks: 0, has_hung_up: false };
        let mut company = Company { known: [(1, known)].into(), ..Company::default() };
        company.note_hung_up("a");
        company.note_sign_of_life(1);
        assert!(!company.heard_as("a").unwrap().1.presence.verified);
    }
}
