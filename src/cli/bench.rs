//! `martlet bench`. Every subscriber checks every publisher's numbering, so a figure is printed
//! only for a run that lost, repeated and reordered nothing.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use clap::value_parser;
use rand::Rng;
use serde_json::json;
use tokio::task::JoinSet;

use super::connection::{Connection, PersistenceChoice};
use super::outcome::Outcome;
use super::signals::interrupted;
use crate::client::{Client, Message, Publisher, Subscriber, Subscription};

/// Each body starts with the publisher's number, the message's number, and the time at which it was sent.
const HEADER_BYTES: usize = 4 + 8 + 8;
/// This bit is set in the time field of a publisher's last message.
const LAST_MESSAGE_FLAG: u64 = 1 << 63;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SAMPLES: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// [default: a root topic of its own]
    #[arg(long)]
    topic: Option<String>,
    /// How long to publish for
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How many messages each publisher sends, in place of --duration
    #[arg(long, visible_alias = "count", value_name = "N", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,
    /// The size of a body, which is random bytes
    #[arg(long, value_name = "BYTES", default_value_t = 256, value_parser = value_parser!(u32).range(HEADER_BYTES as i64..=256 << 20))]
    size: u32,
    /// How many messages each publisher keeps unacknowledged
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    in_flight: u32,
    /// Each has its own connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    publishers: u32,
    /// Each gets every message. For persistent messages they are durables, deleted afterwards
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=10_000))]
    subscribers: u32,
    /// Whether the messages are stored
    #[arg(long, value_enum, default_value = "yes", ignore_case = true)]
    persistence: PersistenceChoice,
    /// Subscribe on another router, to measure a link
    #[arg(long, value_name = "HOST:PORT")]
    subscribe_server: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// When a publisher stops: at whichever of the two comes first.
#[derive(Clone, Copy)]
struct SendLimit {
    duration: Duration,
    messages: u64,
}

/// A sample of the latencies. When it is full, every other one is dropped and the rate is halved.
struct Samples {
    micros: Vec<u64>,
    /// One message in this many is sampled.
    every: u64,
}

impl Samples {
    fn record(&mut self, number: u64, micros: impl FnOnce() -> u64) {
        if number.is_multiple_of(self.every) {
            self.micros.push(micros());
        }
        if self.micros.len() == MAX_SAMPLES {
            self.micros = self.micros.iter().copied().step_by(2).collect();
            self.every *= 2;
        }
    }
}

pub async fn run(args: Args) -> Outcome {
    let name = format!("bench-{:08x}", rand::random::<u32>());
    let template = Message::new(args.topic.as_deref().unwrap_or(&name), "")
        .with_persistence(args.persistence.into());
    let publishing = args.connection.client()?.max_in_flight(args.in_flight as usize);
    let subscribing = args
        .subscribe_server
        .as_ref()
        .map_or(publishing.clone(), |server| Client::new([server]))
        .client_id(&name);
    let durable = args.persistence == PersistenceChoice::Yes;
    let durables: Vec<String> = (0..args.subscribers)
        .map(|index| if durable { index.to_string() } else { String::new() })
        .collect();
    let outcome = tokio::select! {
        outcome = measure(&args, &publishing, &subscribing, &template, &durables) => outcome,
        () = interrupted()? => Err("interrupted".into()),
    };
    for name in durables.iter().filter(|_| durable) {
        let _ = subscribing.unsubscribe(name).await;
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn measure(
    args: &Args,
    publishing: &Client,
    subscribing: &Client,
    template: &Message,
    durables: &[String],
) -> Outcome<()> {
    let (mut publishers, mut subscribers) = (Vec::new(), Vec::new());
    for _ in 0..args.publishers {
        publishers.push(publishing.publisher().await?);
    }
    for durable in durables {
        subscribers.push(
            subscribing
                .subscribe(Subscription::new(&template.topic).durable(durable).prefetch(8192))
                .await?,
        );
    }
    if let Some(last) = subscribers.last_mut() {
        wait_for_interest(&mut publishers[0], last, template).await?;
    }

    let start = Instant::now();
    let limit = match args.messages {
        Some(messages) => SendLimit { duration: Duration::MAX, messages },
        None => SendLimit { duration: args.duration, messages: u64::MAX },
    };
    let sending = (0..).zip(publishers).map(|(index, publisher)| {
        send(publisher, index, template.clone(), args.size as usize, start, limit)
    });
    let mut sending: JoinSet<_> = sending.collect();
    let receiving: JoinSet<_> = subscribers
        .into_iter()
        .map(|subscriber| receive(subscriber, args.publishers, start))
        .collect();
    let mut published = 0;
    while let Some(sent) = sending.join_next().await {
        published += sent??;
    }
    let publish_rate = published as f64 / start.elapsed().as_secs_f64();
    let mut micros = receiving.join_all().await.into_iter().collect::<Outcome<Vec<_>>>()?.concat();
    let delivered = published * u64::from(args.subscribers);
    let delivery_rate = delivered as f64 / start.elapsed().as_secs_f64();
    micros.sort_unstable();
    let [p50, p99, p999] =
        [500, 990, 999].map(|per_mille| micros.get(micros.len() * per_mille / 1000).copied());

    let mut out = std::io::stdout();
    if args.json {
        let result = json!({
            "published": published, "published_per_second": publish_rate.round(),
            "delivered": delivered, "delivered_per_second": delivery_rate.round(),
            "latency_us": { "p50": p50, "p99": p99, "p99.9": p999 },
        });
        return Ok(writeln!(out, "{result}")?);
    }
    writeln!(
        out,
        "published {published} messages of {} bytes: {publish_rate:.0} a second",
        args.size
    )?;
    if let (Some(p50), Some(p99), Some(p999)) = (p50, p99, p999) {
        writeln!(
            out,
            "delivered {delivered}, each once and in order: {delivery_rate:.0} a second"
        )?;
        writeln!(out, "from send to delivery: p50 {p50} µs, p99 {p99} µs, p99.9 {p999} µs")?;
    }
    Ok(())
}

/// Sends empty messages until one arrives, since interest takes a moment to reach another router.
async fn wait_for_interest(
    publisher: &mut Publisher,
    subscriber: &mut Subscriber,
    empty: &Message,
) -> Outcome<()> {
    let start = Instant::now();
    while start.elapsed() < DELIVERY_TIMEOUT {
        publisher.publish(empty.clone()).await?;
        if let Some(delivery) = subscriber.next_within(Duration::from_millis(100)).await? {
            subscriber.ack(&delivery);
            return Ok(());
        }
    }
    Err("no message reaches the subscribers; are the two routers linked?".into())
}

/// Runs one publisher, and returns how many messages it sent.
async fn send(
    mut publisher: Publisher,
    index: u32,
    template: Message,
    size: usize,
    start: Instant,
    limit: SendLimit,
) -> Outcome<u64> {
    // The noise is far longer than a compressor's window, so that the store gains nothing by compressing.
    let mut noise = vec![0; (1 << 20) + size];
    rand::rng().fill_bytes(&mut noise);
    let mut bodies = BytesMut::new();
    let mut message = |number: u64, time: u64| {
        bodies.reserve(if bodies.capacity() < size { size.max(64 << 10) } else { 0 });
        bodies.put_u32(index);
        bodies.put_u64(number);
        bodies.put_u64(time);
        bodies.put_slice(
            &noise[(number as usize).wrapping_mul(size) % (1 << 20)..][..size - HEADER_BYTES],
        );
        Message { body: bodies.split().freeze(), ..template.clone() }
    };
    let mut sent = 0;
    let mut last = false;
    while !last {
        publisher.ready().await?;
        let elapsed = start.elapsed();
        last = sent + 1 == limit.messages || elapsed >= limit.duration;
        publisher
            .send(message(
                sent,
                elapsed.as_micros() as u64 | if last { LAST_MESSAGE_FLAG } else { 0 },
            ))
            .await?;
        sent += 1;
    }
    publisher.close().await?;
    Ok(sent)
}

/// Runs one subscriber until every publisher's last message, and returns latencies in microseconds.
async fn receive(mut subscriber: Subscriber, publishers: u32, start: Instant) -> Outcome<Vec<u64>> {
    let mut expected = vec![0; publishers as usize];
    let mut samples = Samples { micros: Vec::new(), every: 1 };
    let mut finished = 0;
    while finished < publishers {
        let delivery = match subscriber.next_ready() {
            Some(delivery) => delivery,
            None => subscriber
                .next_within(DELIVERY_TIMEOUT)
                .await?
                .ok_or("messages are missing: none came for 30 seconds")?,
        };
        subscriber.ack(&delivery);
        let mut body = &delivery.message.body[..];
        if body.len() < HEADER_BYTES {
            continue;
        }
        let (publisher, number, time) = (body.get_u32(), body.get_u64(), body.get_u64());
        let next = expected
            .get_mut(publisher as usize)
            .ok_or("somebody else is publishing on this topic")?;
        if number != *next {
            return Err(format!(
                "publisher {publisher}'s message {number} came when {next} was due"
            )
            .into());
        }
        *next += 1;
        finished += u32::from(time & LAST_MESSAGE_FLAG != 0);
        samples.record(number, || {
            (start.elapsed().as_micros() as u64).saturating_sub(time & !LAST_MESSAGE_FLAG)
        });
    }
    subscriber.close().await?;
    Ok(samples.micros)
}
