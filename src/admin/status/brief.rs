//! Cuts the long lists of a status short, and keeps the entries that an operator most needs.

use std::cmp::Reverse;

use crate::admin::api;
use crate::broker::Fullness;

/// Whether a queue is paused, is within a tenth of its limit, or holds dead letters.
fn needs_attention(queue: &api::Queue) -> bool {
    queue.paused
        || Fullness::of(queue.depth, queue.max_messages) > Fullness::HasRoom
        || (queue.depth > 0 && queue.kind == "dead-letters")
}

/// Leaves at most `max_entries` in each list. The limits of the router as a whole all stay, and do
/// not count towards that.
pub fn shorten(status: &mut api::Status, max_entries: usize) {
    status.queues.sort_by_key(|queue| Reverse((needs_attention(queue), queue.depth)));
    status.queues.truncate(max_entries);
    status.roots.sort_by_key(|root| Reverse(root.published));
    status.roots.truncate(max_entries);
    status.held_back.truncate(max_entries);
    status.stuck_consumers.truncate(max_entries);
    for depths in [&mut status.dead_letters, &mut status.paused] {
        *depths = std::mem::take(depths).into_iter().take(max_entries).collect();
    }
    status.limits.sort_by_key(|limit| (limit.of.is_some(), !limit.is_reached));
    let router_wide = status.limits.iter().filter(|limit| limit.of.is_none()).count();
    status.limits.truncate(router_wide.saturating_add(max_entries));
    for router in &mut status.routers {
        router.subscriptions.truncate(max_entries);
        router.topics.truncate(max_entries);
    }
}
