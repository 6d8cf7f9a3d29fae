//! `martlet sub`. A message is acknowledged only after its line has been written out.

use std::process::ExitCode;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value as Json, json};
use tokio::io::AsyncWriteExt;

use super::connection::Connection;
use super::outcome::Outcome;
use super::signals::interrupted;
use crate::client::{Delivery, Persistence, Subscriber, Subscription, Value};

#[derive(clap::Args)]
pub struct Args {
    /// Levels joined by dots; % stands for any text within a level and _ for one character.
    /// Without it, a durable is resumed as it is
    #[arg(required_unless_present_any = ["queue", "durable"])]
    topic: Option<String>,
    /// Read a named queue, not a topic
    #[arg(long, value_name = "NAME", conflicts_with_all = ["topic", "durable", "no_local"])]
    queue: Option<String>,
    /// Leave the queue's messages where they are
    #[arg(long, requires = "queue")]
    browse: bool,
    /// Keep messages while this is not running, in the durable CLIENT-ID$NAME
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    durable: Option<String>,
    /// Share the messages with the other subscribers that give this name, so each goes to one
    #[arg(long, value_name = "NAME", requires = "topic", conflicts_with_all = ["queue", "durable", "no_local"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    share: Option<String>,
    /// Keep the shared messages while no subscriber is running, in the durable *$NAME
    #[arg(long, requires = "share")]
    keep: bool,
    /// A JMS selector, such as "region = 'eu' AND total > 100"
    #[arg(long, allow_hyphen_values = true)]
    selector: Option<String>,
    /// Leave out what is published on this router under the same --client-id
    #[arg(long)]
    no_local: bool,
    /// Exit after N messages; 0 only creates the durable
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long with no message, such as 2s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    idle: Option<Duration>,
    /// Print each message as a JSON object, with its headers and properties
    #[arg(long)]
    json: bool,
    /// How many messages the router may send ahead
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    prefetch: u32,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Outcome {
    let subscription = args
        .queue
        .as_ref()
        .map_or_else(
            || Subscription::new(args.topic.clone().unwrap_or_default()),
            Subscription::to_queue,
        )
        .durable(args.durable.clone().unwrap_or_default())
        .selector(args.selector.clone().unwrap_or_default())
        .no_local(args.no_local)
        .browse(args.browse)
        .prefetch(args.prefetch)
        .limit(args.count.unwrap_or(u64::MAX));
    let subscription = match (&args.share, args.keep) {
        (Some(name), true) => subscription.durable_share(name),
        (Some(name), false) => subscription.share(name),
        (None, _) => subscription,
    };
    let client = match args.durable {
        Some(_) => args.connection.durable_client()?,
        None => args.connection.client()?,
    };
    let mut subscriber = client.subscribe(subscription).await?;
    let interrupted = interrupted()?;
    eprintln!("subscribed to {:?}", subscriber.queue());
    let printed = tokio::select! {
        printed = print(&mut subscriber, &args) => printed,
        () = interrupted => Ok(()),
    };
    let closed = subscriber.close().await;
    printed?;
    closed?;
    Ok(ExitCode::SUCCESS)
}

async fn print(subscriber: &mut Subscriber, args: &Args) -> Outcome<()> {
    let mut output = tokio::io::stdout();
    let mut left = args.count.unwrap_or(u64::MAX);
    let (mut batch, mut lines) = (Vec::new(), Vec::new());
    while left > 0 {
        let Some(first) = subscriber.next_within(args.idle.unwrap_or(Duration::MAX)).await? else {
            break;
        };
        batch.push(first);
        batch.extend(std::iter::from_fn(|| subscriber.next_ready()));
        for delivery in &batch {
            if args.json {
                serde_json::to_writer(&mut lines, &to_json(delivery))?
            } else {
                lines.extend(&delivery.message.body)
            }
            lines.push(b'\n');
        }
        output.write_all(&lines).await?;
        output.flush().await?;
        lines.clear();
        // Not asserted: the count depends on the router keeping within its credit.
        left = left.saturating_sub(batch.len() as u64);
        batch.drain(..).for_each(|delivery| subscriber.ack(&delivery));
    }
    Ok(())
}

/// Bytes that are not UTF-8 go under the name with `_base64` added.
fn insert_bytes(object: &mut Map<String, Json>, name: &str, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => object.insert(name.into(), text.into()),
        Err(_) => object.insert(format!("{name}_base64"), BASE64_STANDARD.encode(bytes).into()),
    };
}

fn to_json(delivery: &Delivery) -> Map<String, Json> {
    let message = &delivery.message;
    let mut properties = Map::new();
    for property in &message.properties {
        properties.entry(&property.name).or_insert(match &property.value {
            None => Json::Null,
            Some(Value::Text(text)) => json!(text),
            Some(Value::Integer(number)) => json!(number),
            Some(Value::Number(number)) => json!(number),
            Some(Value::Flag(flag)) => json!(flag),
            Some(Value::Binary(bytes)) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
        });
    }
    let mut object = Map::from_iter([("topic".into(), json!(message.topic))]);
    insert_bytes(&mut object, "body", &message.body);
    let always = [
        ("properties", properties.into()),
        ("persistent", json!(message.persistence() == Persistence::Persistent)),
        ("priority", json!(message.priority())),
        ("time_ms", json!(message.time_ms)),
        ("redelivered", json!(delivery.redeliveries > 0)),
        ("sequence", json!(delivery.sequence)),
    ];
    object.extend(
        always
            .into_iter()
            .chain((message.ttl_ms > 0).then(|| ("ttl_ms", json!(message.ttl_ms))))
            .map(|(name, value)| (name.into(), value)),
    );
    let headers = [
        ("queue", message.queue.as_bytes()),
        ("group", message.group.as_bytes()),
        ("id", message.id.as_bytes()),
        ("correlation_id", &message.correlation_id),
        ("reply_to", message.reply_to.as_bytes()),
        ("content_type", message.content_type.as_bytes()),
        ("type", message.r#type.as_bytes()),
    ];
    for (name, bytes) in headers.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
        insert_bytes(&mut object, name, bytes);
    }
    object
}
