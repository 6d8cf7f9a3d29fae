//! `martlet pub`, which publishes one message, or each line of standard input.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::connection::{Connection, PersistenceChoice};
use super::outcome::Outcome;
use super::{moment, property};
use crate::client::{Error, Message, Property, Publisher};

#[derive(clap::Args)]
pub struct Args {
    /// Levels joined by dots, such as orders.eu
    topic: String,
    /// The body [default: each line of standard input]
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// Take TOPIC for a named queue: NAME, or NAME@ROUTER
    #[arg(long)]
    queue: bool,
    /// Whether the message is stored
    #[arg(long, value_enum, default_value = "yes", ignore_case = true)]
    persistence: PersistenceChoice,
    /// A property for selectors. Numbers, true and false are typed; 'quote' one to keep it text
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property::parse)]
    properties: Vec<Property>,
    /// 0 to 9; higher is delivered first [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=9))]
    priority: Option<u32>,
    /// How long the message lives, such as 30s [default: for ever]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// Have the router keep the message, and deliver it after this long, such as 15m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Have the router keep the message until this time, such as 2031-05-17T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = moment::parse, conflicts_with = "delay")]
    at: Option<u64>,
    /// The message's group, whose messages go in order to one consumer at a time
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// The message's id, by which a queue with a duplicate-window knows it when it comes again
    #[arg(long, value_name = "TEXT", requires = "message", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Outcome {
    let template = Message {
        properties: args.properties,
        priority: args.priority,
        deliver_at_ms: args.at.unwrap_or_default(),
        group: args.group.unwrap_or_default(),
        id: args.id.unwrap_or_default(),
        ..if args.queue { Message::to_queue(args.topic, "") } else { Message::new(args.topic, "") }
    }
    .with_persistence(args.persistence.into())
    .with_delay(args.delay.unwrap_or_default())
    .with_ttl(args.ttl.unwrap_or_default());
    let mut publisher = args.connection.client()?.publisher().await?;
    let sent = match args.message {
        Some(body) => publisher
            .send(Message { body: body.into_vec().into(), ..template })
            .await
            .map(drop)
            .map_err(Into::into),
        None => send_lines(&mut publisher, &template).await,
    };
    let mut problems = Vec::from_iter(sent.err());
    // Even after an error, wait for the messages in flight, to report which of them were accepted.
    while let Err(error) = publisher.flush().await {
        match (problems.last_mut().and_then(|last| last.downcast_mut()), &error) {
            (Some(Error::Refused(last)), Error::Refused(next))
                if last.reason == next.reason
                    && last.first_sequence + last.count == next.first_sequence =>
            {
                last.count += next.count;
            }
            // The publisher has failed for good, and that is already among the problems.
            (Some(Error::Unreachable { .. } | Error::Rejected { .. }), _) => break,
            _ => problems.push(error.into()),
        }
    }
    if problems.is_empty() {
        publisher.close().await?;
        return Ok(ExitCode::SUCCESS);
    }
    problems.iter().for_each(|problem| eprintln!("error: {problem}"));
    if publisher.settled() > 1 {
        eprintln!(
            "stopped after message {}; those up to it that are not named above were accepted",
            publisher.settled()
        );
    }
    Ok(ExitCode::FAILURE)
}

async fn send_lines(publisher: &mut Publisher, template: &Message) -> Outcome<()> {
    let limit = publisher.max_message_bytes();
    let mut input = BufReader::with_capacity(64 << 10, tokio::io::stdin());
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        // Room for a byte order mark and a line end, so that a longer line is always too long.
        if (&mut input).take(limit as u64 + 6).read_until(b'\n', &mut line).await? == 0 {
            break;
        }
        let body = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        let body = body.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 1).unwrap_or(body);
        if body.len() > limit {
            return Err(format!("line {number} is too large: the limit is {limit} bytes").into());
        }
        publisher.send(Message { body: body.to_vec().into(), ..template.clone() }).await?;
    }
    Ok(())
}
