//! `martlet queue`, which lists, creates, browses, pauses and deletes queues. The commands that change
//! a backlog are in `backlog.rs`, and those that write and read files in `backlog_files.rs`.

use std::time::Duration;

use super::backlog::{self, Narrowing, Selection};
use super::backlog_files::{self, ExportArgs, ImportArgs};
use super::client::{AdminClient, member_route, print, with_query};
use super::report;
use super::table::table;
use crate::admin::api;
use crate::cli::outcome::Outcome;
use crate::names::DEAD_LETTER_QUEUE;
use crate::text::escape_controls;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Every queue and its depth, subscriptions' and lanes included
    List,
    /// Create a named queue
    Create(CreateArgs),
    /// Delete a named queue and its messages
    Delete { name: String },
    /// Show the messages that wait in a queue, a page at a time, and leave them there
    Browse(BrowseArgs),
    /// Discard the messages that wait in a queue
    Purge {
        name: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Move the messages that wait in a queue to another
    Move {
        from: String,
        /// Any queue, QUEUE@ROUTER, or rt$ROUTER
        to: String,
        #[command(flatten)]
        selection: Selection,
        /// Also move a lane's messages that the other router may have already
        #[arg(long)]
        include_unconfirmed: bool,
    },
    /// Copy the messages that wait in a queue to another
    Copy {
        from: String,
        /// Any queue, QUEUE@ROUTER, or rt$ROUTER
        to: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Return dead letters to the queues that they came from
    Redrive {
        /// The queue that holds the dead letters
        #[arg(default_value = DEAD_LETTER_QUEUE)]
        name: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Write the messages that wait in a queue as JSON lines, and leave them there
    Export(ExportArgs),
    /// Add the messages of a file of JSON lines to a queue
    Import(ImportArgs),
    /// Stop delivering a queue's messages; it goes on taking new ones
    Pause { name: String },
    /// Deliver a paused queue's messages again
    Resume { name: String },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    name: String,
    /// Refuse senders at this depth; 0 is no limit
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Make a message a dead letter after this many failed deliveries
    #[arg(long, value_name = "N")]
    max_deliveries: Option<u32>,
    /// Have a message that has failed wait this long, such as 500 (ms) or 2s
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    redelivery_delay: Option<u64>,
    /// Multiply that wait by this after each further failure
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    redelivery_multiplier: Option<f64>,
    /// The longest wait; 0 is no limit
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    max_redelivery_delay: Option<u64>,
    /// shared, exclusive or activestandby
    #[arg(long, value_name = "MODE")]
    consumer_mode: Option<String>,
    /// Count a message as failed if a consumer holds it for longer; 0 is no time-out
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    ack_timeout: Option<u64>,
    /// as_message, persistent or non_persistent
    #[arg(long, value_name = "MODE")]
    persistence_mode: Option<String>,
    /// Do not queue a message whose id was accepted within this time; 0 is off
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    duplicate_window: Option<u64>,
    /// The named queue for its dead letters [default: routerdlq]
    #[arg(long, value_name = "QUEUE")]
    dead_letter_queue: Option<String>,
    /// Make a message that expires a dead letter
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    dead_letter_expired: Option<bool>,
}

#[derive(clap::Args)]
pub struct BrowseArgs {
    name: String,
    #[command(flatten)]
    narrowing: Narrowing,
    /// At most 1,000 [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Of the lanes rt$ROUTER, only the one for this root topic
    #[arg(long, value_name = "TOPIC")]
    root: Option<String>,
    /// Show the page after this cursor, which the page before has printed
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Show all of the one message that has this sequence number, as JSON
    #[arg(long, value_name = "N", conflicts_with_all = ["selector", "older_than", "limit", "root", "after"])]
    sequence: Option<u64>,
}

/// Reads milliseconds, as in the configuration file, or a time with a unit.
fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let with_unit = || humantime::parse_duration(text).ok().as_ref().map(Duration::as_millis);
    let ms = text.parse().ok().or_else(|| with_unit()?.try_into().ok());
    ms.ok_or("it must be a number of milliseconds, or a time such as 30s or 5m")
}

/// JSON has no infinity, and would send it as if the flag were absent.
fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor: &f64| factor.is_finite()).ok_or("it must be a number")
}

impl From<CreateArgs> for api::NewQueue {
    fn from(args: CreateArgs) -> Self {
        Self {
            name: args.name,
            max_messages: args.max_messages,
            max_deliveries: args.max_deliveries,
            delivery: api::DeliveryAttributes {
                redelivery_delay_ms: args.redelivery_delay,
                redelivery_multiplier: args.redelivery_multiplier,
                max_redelivery_delay_ms: args.max_redelivery_delay,
                consumer_mode: args.consumer_mode,
                ack_timeout_ms: args.ack_timeout,
                persistence_mode: args.persistence_mode,
                duplicate_window_ms: args.duplicate_window,
                dead_letter_queue: args.dead_letter_queue,
                dead_letter_expired: args.dead_letter_expired,
            },
        }
    }
}

fn messages(messages: &[api::Message]) -> String {
    let row = |message: &api::Message| {
        let time = jiff::Timestamp::from_millisecond(message.time_ms as i64)
            .map(|time| time.to_string())
            .unwrap_or_default();
        let properties: Vec<String> =
            message.properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
        [
            time,
            message.topic.clone(),
            message.body_bytes.to_string(),
            message.sequence.to_string(),
            properties.join(" "),
            report::body_start(message),
        ]
    };
    table(["TIME", "TOPIC", "BYTES", "SEQUENCE", "PROPERTIES", "BODY"], messages.iter().map(row))
}

fn browse(args: BrowseArgs, admin: &AdminClient) -> Outcome<()> {
    let BrowseArgs { name, narrowing, limit, root, after, sequence } = args;
    let queue = member_route("queues", &name);
    if let Some(sequence) = sequence {
        let route = with_query(&format!("{queue}/message"), &api::MessageLookup { sequence })?;
        let answer = admin.get(&route)?;
        let pretty = format!("{:#}", serde_json::from_str::<serde_json::Value>(&answer)?);
        let readable = String::from_iter(pretty.lines().map(|line| escape_controls(line) + "\n"));
        return print(&if admin.json { answer + "\n" } else { readable });
    }
    let (older_than_ms, selector) = (narrowing.older_than_ms(), narrowing.selector);
    let request = api::Browsing { selector, limit, older_than_ms, root, after };
    let mut next = None;
    admin.show(
        admin.get(&with_query(&format!("{queue}/messages"), &request)?)?,
        |page: &Vec<_>| {
            let page: &[api::Message] = page;
            let last = page.last().filter(|_| page.len() >= request.page_size() as usize);
            next = last.and_then(|last| last.cursor.clone());
            messages(page)
        },
    )?;
    next.inspect(|next| eprintln!("for the next page, add --after {}", escape_controls(next)));
    Ok(())
}

pub fn run(command: Command, admin: &AdminClient) -> Outcome<()> {
    let post = |name: &str, action: &str| {
        admin.post(&format!("{}/{action}", member_route("queues", name)), &()).map(drop)
    };
    match command {
        Command::List => admin.show(admin.get("queues")?, |queues: &Vec<_>| report::queues(queues)),
        Command::Create(args) => admin.post("queues", &api::NewQueue::from(args)).map(drop),
        Command::Delete { name } => admin.delete(&member_route("queues", &name)).map(drop),
        Command::Browse(args) => browse(args, admin),
        Command::Purge { name, selection } => backlog::purge(&name, selection.into(), admin),
        Command::Move { from, to, selection, include_unconfirmed } => {
            let request = api::Moving { to, include_unconfirmed, selection: selection.into() };
            backlog::run(&from, "move", &request, admin)
        }
        Command::Copy { from, to, selection } => {
            backlog::run(&from, "copy", &api::Copying { to, selection: selection.into() }, admin)
        }
        Command::Redrive { name, selection } => {
            backlog::run(&name, "redrive", &api::BacklogSelection::from(selection), admin)
        }
        Command::Export(args) => backlog_files::export(args, admin),
        Command::Import(args) => backlog_files::import(args, admin),
        Command::Pause { name } => post(&name, "pause"),
        Command::Resume { name } => post(&name, "resume"),
    }
}
