//! Keeps Raft's probes small, for lines on which an append takes longer than a heartbeat interval.
//!
//! A probe is an append by which the leader finds out where a follower's log ends. Raft-rs repeats
//! it, entries included, with each heartbeat until the follower answers. That would flood a slow
//! line.

use raft::eraftpb::Message;
use raft::{ProgressState, Raft};

use crate::replica::log::LogStorage;

/// Entries up to this size go with a probe, which saves a new leader a round trip.
const MAX_PROBE_BYTES: usize = 1 << 10;

/// Takes large entries out of an outgoing probe. They are sent once the probe is answered.
pub fn strip_large_entries(raft: &Raft<LogStorage>, message: &mut Message) {
    let progress = raft.prs().get(message.to);
    let bytes = || message.entries.iter().map(|entry| entry.data.len()).sum::<usize>();
    if progress.is_some_and(|progress| progress.state == ProgressState::Probe)
        && bytes() > MAX_PROBE_BYTES
    {
        message.entries.clear();
    }
}

/// Looks at a response to the leader's append, and starts replicating if the follower has accepted
/// a probe without entries.
///
/// Raft-rs itself goes on probing until a response confirms a new entry, which might never happen.
pub fn finish_if_accepted(raft: &mut Raft<LogStorage>, response: &Message) {
    if !response.reject
        && response.term == raft.term
        && let Some(progress) = raft.mut_prs().get_mut(response.from)
        && progress.state == ProgressState::Probe
        && (progress.matched, progress.next_idx - 1) == (response.index, response.index)
    {
        progress.become_replicate();
        raft.send_append(response.from);
    }
}
