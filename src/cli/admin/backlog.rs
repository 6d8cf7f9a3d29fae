//! Starts a purge, a move, a copy or a redrive on the router, and follows it to its end.

use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;

use super::client::{AdminClient, member_route, print, with_query};
use crate::admin::api::{self, BacklogOperation, OperationKind, OperationState};
use crate::cli::outcome::Outcome;
use crate::cli::progress::Progress;
use crate::cli::signals::interrupted;
use crate::text::escape_controls;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The conditions on a message that every command on a backlog takes.
#[derive(clap::Args)]
pub struct Narrowing {
    /// Only the messages that this JMS selector matches
    #[arg(long, allow_hyphen_values = true)]
    pub selector: Option<String>,
    /// Only the messages that were published, or fell due, at least this long ago, such as 90m or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

impl Narrowing {
    pub fn older_than_ms(&self) -> Option<u64> {
        self.older_than.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    narrowing: Narrowing,
    /// Only the first N, in the order of delivery [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Of the lanes rt$ROUTER, only the one for this root topic
    #[arg(long, value_name = "TOPIC")]
    root: Option<String>,
    /// Only the messages with these sequence numbers, which browsing shows
    #[arg(long, value_name = "N", value_delimiter = ',')]
    sequence: Vec<u64>,
    /// Only count the messages, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl From<Selection> for api::BacklogSelection {
    fn from(Selection { narrowing, limit, root, sequence, dry_run }: Selection) -> Self {
        let sequences = Some(sequence).filter(|all| !all.is_empty());
        let (older_than_ms, selector) = (narrowing.older_than_ms(), narrowing.selector);
        Self { selector, older_than_ms, limit, root, sequences, dry_run }
    }
}

/// The words for what an operation has done, and for what a dry run would do.
fn verb(operation: &BacklogOperation) -> &'static str {
    let (done, would) = match operation.kind {
        OperationKind::Purge => ("purged", "would purge"),
        OperationKind::Move => ("moved", "would move"),
        OperationKind::Copy => ("copied", "would copy"),
        OperationKind::Redrive => ("sent back", "would send back"),
        OperationKind::Export => ("exported", "would export"),
        OperationKind::Import => ("imported", "would import"),
    };
    if operation.dry_run { would } else { done }
}

/// Asks for the operation's progress until it has ended. Ctrl-C stops it on the router too.
fn follow(mut operation: BacklogOperation, admin: &AdminClient) -> Outcome<BacklogOperation> {
    let (signal, (sender, interrupts)) = (interrupted()?, mpsc::channel());
    tokio::spawn(async move {
        signal.await;
        let _ = sender.send(());
    });
    let mut is_interrupted = false;
    let (route, progress) =
        (member_route("operations", &operation.id), Progress::of_messages(verb(&operation)));
    while operation.state == OperationState::Running {
        progress.set(operation.count, operation.total.unwrap_or(0));
        is_interrupted |= interrupts.recv_timeout(POLL_INTERVAL).is_ok();
        let answer = if is_interrupted { admin.delete(&route) } else { admin.get(&route) };
        let answer = answer.map_err(|error| {
            let next = match operation.kind {
                OperationKind::Copy => "a second copy would repeat the messages that were copied",
                _ => "each message is in exactly one place, so run the command again for the rest",
            };
            format!("{error}; {} {} messages or more; {next}", verb(&operation), operation.count)
        })?;
        operation = serde_json::from_str(&answer)?;
    }
    Ok(operation)
}

/// Prints what an operation has done. It is an error if any selected message was not dealt with.
pub fn report(operation: &BacklogOperation, admin: &AdminClient) -> Outcome<()> {
    let BacklogOperation { kind, dry_run, state, count, left, error, .. } = operation;
    let text = match admin.json {
        true if *kind == OperationKind::Purge && !dry_run => {
            serde_json::to_string(&api::Purged { purged: *count })?
        }
        true => serde_json::to_string(operation)?,
        false => format!("{} {count} messages", verb(operation)),
    };
    print(&(text + "\n"))?;
    let leave = if *dry_run { "would leave" } else { "left" };
    for api::LeftMessages { reason, count } in left {
        eprintln!("{leave} {count}: {}", escape_controls(reason));
    }
    let (queue, left) = (&operation.queue, left.iter().map(|left| left.count).sum::<u64>());
    match (state, error) {
        (_, Some(error)) if *count == 0 => Err(format!("{error}; nothing was changed").into()),
        (_, Some(error)) => Err(format!("{error}; it stopped there, and lost no message").into()),
        (OperationState::Stopped, _) => Err("it was stopped before its end".into()),
        _ if left > 0 => {
            Err(format!("{leave} {left} of the selected messages in {queue:?}").into())
        }
        _ => Ok(()),
    }
}

/// `action` is the last part of the route.
pub fn run(name: &str, action: &str, request: &impl Serialize, admin: &AdminClient) -> Outcome<()> {
    let route = format!("{}/{action}", member_route("queues", name));
    report(&follow(serde_json::from_str(&admin.post(&route, request)?)?, admin)?, admin)
}

/// A router of an earlier version purges within one request. One that is older still ignores the
/// selector and the limit, and would purge everything.
pub fn purge(name: &str, request: api::BacklogSelection, admin: &AdminClient) -> Outcome<()> {
    let document: serde_json::Value = match admin.get("openapi.json") {
        Ok(document) => serde_json::from_str(&document)?,
        Err(_) => serde_json::Value::Null,
    };
    let paths = &document["paths"];
    if paths["/queues/{name}/purge"].is_object() {
        return run(name, "purge", &request, admin);
    }
    let api::BacklogSelection { selector, older_than_ms, limit, root, sequences, dry_run } =
        request;
    let parameters = paths["/queues/{name}/messages"]["delete"]["parameters"].as_array();
    let has_selector = parameters.into_iter().flatten().any(|known| known["name"] == "selector");
    let is_narrowed = selector.is_some() || limit.is_some();
    let needs_more = older_than_ms.is_some() || root.is_some() || sequences.is_some() || dry_run;
    if needs_more || (is_narrowed && !has_selector) {
        // If the router could not be asked at all, that is the error to show.
        admin.get("openapi.json")?;
        return Err(
            "this router's version lacks an option that was given; nothing was purged".into()
        );
    }
    let route = member_route("queues", name) + "/messages";
    let answer = admin.delete(&with_query(&route, &api::Purging { selector, limit })?)?;
    admin.show(answer, |answer: &api::Purged| format!("purged {} messages\n", answer.purged))
}
