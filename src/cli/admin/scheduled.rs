//! `martlet scheduled`, which lists and cancels the messages that wait for their delivery time.

use std::time::Duration;

use indicatif::ProgressBar;

use super::client::{AdminClient, with_query};
use super::report;
use super::table::table;
use crate::admin::api;
use crate::cli::moment;
use crate::cli::outcome::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the messages that wait, in the order in which they fall due
    List {
        #[command(flatten)]
        filter: Filter,
        /// Start at this message, to read the next page
        #[arg(long, value_name = "ID")]
        from: Option<String>,
        /// At most 1,000
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=1000))]
        limit: u64,
    },
    /// Discard messages that wait, so that they are never delivered
    Cancel {
        /// One message's id, as `list` shows it
        id: Option<String>,
        #[command(flatten)]
        filter: Filter,
        /// Every scheduled message on the router
        #[arg(long, conflicts_with_all = ["id", "Filter"])]
        all: bool,
        /// Only the first N, in the order in which they fall due [default: all]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        limit: Option<u64>,
        /// Only count the messages that would be cancelled
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only those for this queue: NAME, or NAME@ROUTER
    #[arg(long, value_name = "NAME", conflicts_with = "topic")]
    queue: Option<String>,
    /// Only those on this topic and the topics below it
    #[arg(long)]
    topic: Option<String>,
    /// Only those that this JMS selector matches
    #[arg(long, allow_hyphen_values = true)]
    selector: Option<String>,
    /// Only those that are due at this time or later, such as 2031-05-17T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    due_from: Option<u64>,
    /// Only those that are due before this time
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    due_before: Option<u64>,
}

impl From<Filter> for api::ScheduledSearch {
    fn from(Filter { queue, topic, selector, due_from, due_before }: Filter) -> Self {
        let (due_from_ms, due_before_ms) = (due_from, due_before);
        Self { queue, topic, selector, due_from_ms, due_before_ms, ..Self::default() }
    }
}

const NO_MATCH: &str = "no scheduled message matches; `martlet scheduled list` shows each message's queue or dotted topic";

pub fn run(command: Command, admin: &AdminClient) -> Outcome<()> {
    match command {
        Command::List { filter, from, limit } => {
            let page = list(api::ScheduledSearch { from, ..filter.into() }, limit, admin)?;
            if page.messages.is_empty() && page.total > 0 {
                eprintln!("{NO_MATCH}");
            }
            admin.show(serde_json::to_string(&page)?, describe)
        }
        Command::Cancel { id, filter, all, limit, dry_run } => {
            let search = api::ScheduledSearch { id, limit, ..filter.into() };
            let answer = cancel(api::Cancelling { search, all, dry_run }, admin)?;
            if answer.cancelled == 0 && !all {
                eprintln!("{NO_MATCH}");
            }
            let verb = if dry_run { "would cancel" } else { "cancelled" };
            admin.show(serde_json::to_string(&answer)?, |answer: &api::Cancelled| {
                format!("{verb} {} scheduled messages\n", answer.cancelled)
            })
        }
    }
}

/// Asks until it has `limit` messages, since one request looks only so far.
fn list(
    mut search: api::ScheduledSearch,
    limit: u64,
    admin: &AdminClient,
) -> Outcome<api::ScheduledPage> {
    let mut messages = Vec::new();
    loop {
        search.limit = Some(limit - messages.len() as u64);
        let mut page: api::ScheduledPage =
            serde_json::from_str(&admin.get(&with_query("scheduled", &search)?)?)?;
        messages.append(&mut page.messages);
        if page.next.is_none() || messages.len() as u64 >= limit {
            return Ok(api::ScheduledPage { messages, ..page });
        }
        search.from = page.next;
    }
}

fn cancel(mut request: api::Cancelling, admin: &AdminClient) -> Outcome<api::Cancelled> {
    let (limit, mut cancelled) = (request.search.limit, 0);
    let progress = ProgressBar::new_spinner();
    loop {
        let answer = admin.post("scheduled/cancel", &request).map_err(|error| match cancelled {
            1.. if !request.dry_run => {
                format!("{error}; at least {cancelled} were cancelled").into()
            }
            _ => error,
        })?;
        let answer: api::Cancelled = serde_json::from_str(&answer)?;
        cancelled += answer.cancelled;
        if answer.next.is_none() || limit.is_some_and(|limit| cancelled >= limit) {
            progress.finish_and_clear();
            return Ok(api::Cancelled { cancelled, ..answer });
        }
        progress.set_message(format!("{cancelled} so far"));
        progress.enable_steady_tick(Duration::from_millis(200));
        (request.search.from, request.search.limit) =
            (answer.next, limit.map(|limit| limit - cancelled));
    }
}

fn describe(page: &api::ScheduledPage) -> String {
    let row = |scheduled: &api::ScheduledMessage| {
        let message = &scheduled.message;
        let properties: Vec<String> =
            message.properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
        [
            scheduled.id.clone(),
            moment::format(scheduled.due_ms),
            match &scheduled.queue {
                Some(queue) => format!("queue {queue}"),
                None => format!("topic {}", message.topic),
            },
            message.body_bytes.to_string(),
            properties.join(" "),
            report::body_start(message),
        ]
    };
    let rows =
        table(["ID", "DUE", "TO", "BYTES", "PROPERTIES", "BODY"], page.messages.iter().map(row));
    let more = page.next.as_ref().map(|next| format!("; for the next page, add --from {next}"));
    format!(
        "{rows}{} scheduled messages wait on this router{}\n",
        page.total,
        more.unwrap_or_default()
    )
}
