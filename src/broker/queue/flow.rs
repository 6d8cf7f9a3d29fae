//! What happens when a subscriber falls behind: which [`OverflowRule`] covers a copy, how much room
//! that rule leaves, and when publishers have to wait.

use std::task::{Poll, Waker};

use super::Queue;
use super::kind::QueueKind;
use super::limits::{
    CATCH_UP_SHARE, HardLimit, Limits, NEVER_TRIMMED, OverflowRule, Room, RootPolicy,
};
use super::state::State;
use crate::config::SubscriptionType;
use crate::message::{Class, Tally};

impl State {
    fn backlog(&self) -> Tally {
        let mut backlog = self.waiting;
        backlog += self.reserved;
        backlog
    }

    pub(super) fn prefetch(&self) -> u64 {
        self.readers
            .iter()
            .filter(|reader| reader.cursor.is_none())
            .map(|reader| reader.prefetch())
            .sum()
    }

    /// How many messages wait beyond those that the consumers have credit for. Limits apply to
    /// this.
    fn depth(&self) -> u64 {
        self.backlog().count.saturating_sub(self.prefetch())
    }
}

impl Queue {
    pub(in crate::broker) fn set_limits(&self, limits: Limits) {
        let mut state = self.lock_to_change();
        state.limits = limits.for_kind(&self.kind);
        self.apply_delivery_settings(&mut state);
        // Everybody who waits looks again: another rule may cover the publishers now, and the
        // consumers may have lost a right.
        state.pacing.held.drain(..).for_each(Waker::wake);
        let cursors = state.readers.iter_mut().filter_map(|reader| reader.cursor.as_mut());
        cursors.for_each(|cursor| cursor.start_again());
        state.readers.iter_mut().filter_map(|reader| reader.waker.take()).for_each(Waker::wake);
    }

    /// Notes that one subscription's trim limit has changed. 0 stands for a subscription that is
    /// not there.
    pub(in crate::broker) fn change_trim(&self, old: u64, new: u64) {
        let trims = &mut self.lock_to_change().trims;
        match trims.iter_mut().find(|(limit, _)| *limit == new) {
            Some((_, count)) => *count += 1,
            None if new == 0 => {}
            None => {
                trims.reserve_exact(1);
                trims.push((new, 1));
            }
        }
        trims.iter_mut().filter(|(limit, _)| *limit == old).for_each(|(_, count)| *count -= 1);
        trims.retain(|(_, count)| *count > 0);
    }

    fn rule_for(
        &self,
        state: &State,
        class: Class,
        policy: &RootPolicy,
        hard_limit: HardLimit,
    ) -> OverflowRule {
        let subscription =
            if self.is_lane() { SubscriptionType::Remote } else { SubscriptionType::Local };
        let condition = policy.condition.filter(|condition| condition.covers(class, subscription));
        match (condition, hard_limit.max_messages(state.limits.max_messages)) {
            (Some(condition), _) => OverflowRule::Condition(condition),
            // A trim discards the messages of all the queue's subscriptions, so it goes no further
            // than each of them allows.
            (None, Some(limit)) if matches!(hard_limit, HardLimit::Trim(_)) => {
                match state.trims.iter().map(|(limit, _)| *limit).max() {
                    Some(NEVER_TRIMMED) => OverflowRule::Limit(limit),
                    widest => OverflowRule::Trim(widest.unwrap_or(limit)),
                }
            }
            (None, Some(limit)) => OverflowRule::Limit(limit),
            _ if matches!(self.kind, QueueKind::Temporary { .. }) && !self.has_consumers() => {
                OverflowRule::Overflow
            }
            // A queue whose consumers want none of its messages holds no publisher back. This one
            // cannot spool either, so it overflows.
            _ if state.is_blocking && !self.is_stored() => OverflowRule::Overflow,
            _ if policy.flow_control && !state.limits.flow_control_off => OverflowRule::Paced,
            _ if self.is_stored() => OverflowRule::Spool,
            _ => OverflowRule::Overflow,
        }
    }

    /// The rule for a copy, and whether that rule would hold its publisher back now.
    pub(in crate::broker) fn rule(
        &self,
        class: Class,
        policy: &RootPolicy,
        hard_limit: HardLimit,
    ) -> (OverflowRule, bool) {
        let state = self.state.lock();
        let rule = self.rule_for(&state, class, policy, hard_limit);
        (rule, rule == OverflowRule::Paced && self.is_behind(&state))
    }

    /// The rule for a copy. It is pending while flow control holds the publisher back.
    pub(in crate::broker) fn poll_rule(
        &self,
        root: &str,
        class: Class,
        policy: &RootPolicy,
        hard_limit: HardLimit,
        waker: &Waker,
    ) -> Poll<OverflowRule> {
        let mut state = self.lock_to_change();
        let rule = self.rule_for(&state, class, policy, hard_limit);
        if rule != OverflowRule::Paced || !self.is_behind(&state) {
            return Poll::Ready(rule);
        }
        if state.pacing.held_root.as_deref() != Some(root) {
            state.pacing.held_root = Some(root.into());
        }
        let held = &mut state.pacing.held;
        if held.len() == held.capacity() && held.len() >= 1024 {
            // Publishers that have gone leave their wakers behind. Waking all clears those out, and
            // the other publishers ask again.
            held.drain(..).for_each(Waker::wake);
            held.reserve(held.capacity() + 1);
        }
        if !held.iter().rev().take(8).any(|other| other.will_wake(waker)) {
            held.push(waker.clone());
        }
        Poll::Pending
    }

    /// The rule for a copy whose publisher cannot wait. Flow control then lets the copy through,
    /// unless the queue cannot spool and the memory budget is exhausted.
    pub(in crate::broker) fn rule_without_waiting(
        &self,
        class: Class,
        policy: &RootPolicy,
        hard_limit: HardLimit,
    ) -> OverflowRule {
        match self.rule(class, policy, hard_limit) {
            (_, true) if !self.is_stored() && self.context.budget.is_exhausted() => {
                OverflowRule::Overflow
            }
            (rule, _) => rule,
        }
    }

    /// How many more copies fit under a rule.
    pub(in crate::broker) fn room(&self, rule: OverflowRule) -> Room {
        let state = self.state.lock();
        let below = |limit: u64| {
            limit.saturating_add(state.prefetch()).saturating_sub(state.backlog().count)
        };
        let start = state.limits.flow_start;
        let out_of_memory = !self.is_stored() && self.context.budget.is_exhausted();
        let over_start = state.depth() >= start.messages || state.backlog().bytes >= start.bytes;
        match rule {
            OverflowRule::Overflow if over_start || (out_of_memory && state.depth() > 0) => {
                Room::in_memory(0)
            }
            OverflowRule::Overflow => Room::in_memory(below(start.messages)),
            _ if over_start && out_of_memory => Room::in_memory(0),
            OverflowRule::Condition(condition) => Room::under_limit(below(condition.max_messages)),
            OverflowRule::Limit(limit) => {
                Room::under_limit(below(limit).saturating_sub(state.promised))
            }
            OverflowRule::Trim(_) | OverflowRule::Paced | OverflowRule::Spool => {
                Room::under_limit(u64::MAX)
            }
        }
    }

    /// Whether flow control holds publishers back. It does so only for a queue with a consumer. The
    /// others spool to disk.
    pub(super) fn is_behind(&self, state: &State) -> bool {
        let (start, ceiling) = (state.limits.flow_start, state.pacing.ceiling);
        let depth = state.depth();
        self.has_consumers()
            && !state.is_blocking
            && !(self.is_stored() && (state.is_inheriting() || state.is_paused))
            && (depth >= start.messages.max(ceiling.count / CATCH_UP_SHARE)
                || state.backlog().bytes >= start.bytes.max(ceiling.bytes / CATCH_UP_SHARE)
                || (depth > 0 && !self.is_stored() && self.context.budget.is_exhausted()))
    }

    /// Wakes the publishers that flow control holds back, if the queue has caught up. If its
    /// consumers are frozen, the publishers look again whether they have to wait. It also wakes the
    /// queue's watcher.
    pub(super) fn let_publishers_go(&self, state: &mut State) {
        state.watcher.take().into_iter().for_each(Waker::wake);
        // The ceiling sinks with the backlog, so publishers cannot build it up again.
        let (backlog, start) = (state.backlog(), state.limits.flow_start);
        let ceiling = &mut state.pacing.ceiling;
        ceiling.count = ceiling
            .count
            .min(backlog.count.saturating_add(start.messages / 2).saturating_mul(CATCH_UP_SHARE));
        ceiling.bytes = ceiling
            .bytes
            .min(backlog.bytes.saturating_add(start.bytes / 2).saturating_mul(CATCH_UP_SHARE));
        if !state.pacing.held.is_empty() && (!self.is_behind(state) || state.is_frozen()) {
            std::mem::take(&mut state.pacing.held).into_iter().for_each(Waker::wake);
        }
    }
}
