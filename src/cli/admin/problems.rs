//! The lines with which `martlet status` starts: what is wrong, the most serious first.

use super::table::age;
use crate::admin::api;
use crate::text::{escape_controls, excerpt};

/// How many problems of one kind are spelt out.
const MAX_OF_A_KIND: usize = 8;
/// How many entries of each list the router is asked for.
pub const MAX_LISTED: usize = 500;

fn lines(label: &str, problems: impl Iterator<Item = String>) -> String {
    let mut problems = Vec::from_iter(problems);
    if problems.len() > MAX_OF_A_KIND + 1 {
        let at_least = if problems.len() == MAX_LISTED { "at least " } else { "" };
        let more = problems.drain(MAX_OF_A_KIND..).count();
        problems.push(format!("... and {at_least}{more} more"));
    }
    problems.iter().map(|problem| format!("{label}: {}\n", escape_controls(problem))).collect()
}

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

fn unreachable(router: &api::Router) -> String {
    let since =
        router.unreachable_since_ms.zip(router.unreachable_for_ms).map(|(since, length)| {
            let since = jiff::Timestamp::from_millisecond(since as i64).unwrap_or_default();
            format!(" for {}, since {since:.0}", age(length))
        });
    let (since, waiting) = (since.unwrap_or_default(), messages(router.depth));
    let at_hub = router.stored_at.as_ref().and_then(|stored| {
        Some(format!(" here and {} at the hub {}", stored.messages?, stored.hub))
    });
    format!(
        "the router {}{since}, with {waiting} waiting{}",
        router.name,
        at_hub.unwrap_or_default()
    )
}

fn stuck(consumer: &api::StuckConsumer) -> String {
    let client = match consumer.client_id.as_str() {
        "" => String::new(),
        id => format!(" (client {})", excerpt(id)),
    };
    format!(
        "connection {}{client} holds {} of {}, the oldest for {}",
        consumer.connection,
        messages(consumer.unacknowledged),
        excerpt(&consumer.queue),
        age(consumer.oldest_unacknowledged_ms)
    )
}

fn in_doubt(xa: &api::XaSummary) -> Option<String> {
    let oldest = age(xa.oldest_age_ms.filter(|_| xa.in_doubt > 0)?);
    Some(format!("XA branches: {}, the oldest for {oldest}; see `martlet xa list`", xa.in_doubt))
}

fn held_back(held: &api::HeldBack) -> String {
    let whose = held.client_id.as_ref().map(|client| format!(" (client {client})"));
    let onward = held.router.as_ref().map(|router| format!(" (see the status of {router})"));
    format!(
        "{} holds back the root {}{}",
        held.queue,
        held.root,
        whose.or(onward).unwrap_or_default()
    )
}

/// A queue that is full has a warning instead.
fn nearly_full(queue: &api::Queue) -> Option<String> {
    let max = queue.max_messages.filter(|max| (max - max / 10..*max).contains(&queue.depth))?;
    Some(format!("{} has {} of {max} messages", excerpt(&queue.name), queue.depth))
}

/// Returns an empty string if nothing is wrong.
pub fn problems(status: &api::Status) -> String {
    let unlinked = status.connectors.iter().filter_map(|connector| {
        let problem = connector.problem.as_ref()?;
        Some(format!("the connector {} to {}: {problem}", connector.name, connector.address))
    });
    let dead_letters = (status.dead_letters.iter())
        .map(|(queue, depth)| format!("{} holds {}", excerpt(queue), messages(*depth)));
    let paused = (status.paused.iter())
        .map(|(name, depth)| format!("{}, with {}", excerpt(name), messages(*depth)));
    // No other command lists the warnings, so none is left out.
    let warnings =
        status.warnings.iter().map(|text| format!("warning: {}\n", escape_controls(text)));
    [
        lines(
            "unreachable",
            status.routers.iter().filter(|own| own.route.is_none()).map(unreachable),
        ),
        lines("no link", unlinked),
        warnings.collect(),
        lines("in doubt", in_doubt(&status.xa).into_iter()),
        lines("stuck", status.stuck_consumers.iter().map(stuck)),
        lines("flow control", status.held_back.iter().map(held_back)),
        lines("paused", paused),
        lines("nearly full", status.queues.iter().filter_map(nearly_full)),
        lines("dead letters", dead_letters),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_of_one_kind_is_cut_short_and_control_characters_are_escaped() {
        let text = lines("paused", (0..100).map(|number| format!("q\x1b{number}")));
        assert_eq!(text.lines().count(), MAX_OF_A_KIND + 1);
        assert!(text.starts_with("paused: q\\u{1b}0\n") && text.ends_with("... and 92 more\n"));
    }
}
