//! Decides whether a follower has caught up with its leader.
//!
//! Under load a follower is always a little behind. So it takes the leader's commit index as a
//! goal, again and again, and counts as caught up when it reaches a goal quickly.

/// A follower that reaches a goal within this time, one second, has caught up.
const QUICK_TICKS: usize = 20;
/// A follower that does not reach a goal within this time, five seconds, has fallen behind.
const SLOW_TICKS: usize = 100;
/// A leader of version 0.1.0 does not state its commit index in its presence, the message by which
/// instances say that they are alive. A follower then learns the index from Raft's own messages,
/// which are certain to have arrived after this many presences.
const PRESENCES_WITHOUT_COMMIT: usize = 3;

/// An index that the follower is to apply.
struct Goal {
    index: u64,
    age_ticks: usize,
}

/// A follower's progress towards its leader's commit index.
#[derive(Default)]
pub struct CatchUp {
    leader_commit: u64,
    /// Counts the leader's presences. There is no goal until the commit index is certain to be
    /// known.
    presences: usize,
    goal: Option<Goal>,
    pub has_caught_up: bool,
}

impl CatchUp {
    pub fn note_committed(&mut self, index: u64) {
        self.leader_commit = self.leader_commit.max(index);
    }

    pub fn note_leaders_presence(&mut self, commit: Option<u64>) {
        self.note_committed(commit.unwrap_or(0));
        self.presences += if commit.is_some() { PRESENCES_WITHOUT_COMMIT } else { 1 };
    }

    pub fn tick(&mut self, applied: u64) {
        if self.presences < PRESENCES_WITHOUT_COMMIT {
            return;
        }
        let Goal { index, age_ticks } =
            self.goal.take().unwrap_or(Goal { index: self.leader_commit, age_ticks: 0 });
        if applied >= index {
            self.has_caught_up |= age_ticks <= QUICK_TICKS;
        } else {
            self.has_caught_up &= age_ticks < SLOW_TICKS;
            self.goal = Some(Goal { index, age_ticks: age_ticks + 1 });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_that_trails_closely_has_caught_up_and_one_that_trails_far_has_not() {
        let (mut catch_up, mut commit) = (CatchUp::default(), 1000);
        for (ticks_behind, has_caught_up) in
            [(50, false), (5, true), (50, true), (500, false), (0, true)]
        {
            for _ in 0..3 * SLOW_TICKS {
                commit += 1;
                catch_up.note_leaders_presence(Some(commit));
                catch_up.tick(commit - ticks_behind);
            }
            assert_eq!(catch_up.has_caught_up, has_caught_up, "{ticks_behind} ticks behind");
        }
    }

    #[test]
    fn a_leader_that_states_no_commit_index_gets_time_to_show_it() {
        let mut catch_up = CatchUp::default();
        for presence in 0..2 * PRESENCES_WITHOUT_COMMIT {
            catch_up.note_leaders_presence(None);
            catch_up.note_committed(if presence == 1 { 9 } else { 0 });
            catch_up.tick(1);
            assert!(!catch_up.has_caught_up);
        }
        catch_up.tick(9);
        assert!(catch_up.has_caught_up);
    }
}
