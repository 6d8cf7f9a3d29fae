//! The load generator: one thread, which checks every sequence number and keeps publishers a
//! bounded way ahead of their slowest subscriber.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::{JoinSet, LocalSet};

use crate::body::Body;
use crate::brokers::Broker;
use crate::outcome::Outcome;
use crate::wire::{ClientSpec, Connection, Envelope, Event, Protocol, Role, nats};

const INTEREST_TIME: Duration = Duration::from_millis(300);
const MAX_MESSAGES_PER_WRITE: u64 = 1024;
const BUFFER_BYTES: usize = 256 << 10;
/// The size of all publishers' rings of messages together.
const RING_BYTES: usize = 5 << 20;

/// One row of a benchmark: the load, and the arrangement of the brokers.
#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// Each publisher has its own topic.
    pub publishers: usize,
    /// How many subscribers each topic has.
    pub subscribers: usize,
    /// The bytes in a payload.
    pub size: usize,
    pub body: Body,
    pub durable: bool,
    /// How many persistent messages a publisher may have unacknowledged.
    pub max_unacknowledged: u64,
    /// How many messages a publisher may be ahead of its slowest subscriber.
    pub max_ahead: u64,
    /// Publishers and subscribers are on two linked brokers.
    pub linked: bool,
    pub replicated: bool,
    /// A fixed number of deliveries a second, or `None` for as many as the broker can do.
    pub offered: Option<f64>,
    pub warm_up: Duration,
    pub time: Duration,
}

impl Workload {
    /// Whether the latency of each delivery is recorded.
    fn is_timed(self) -> bool {
        self.offered.is_some() || (self.max_ahead == 1 && !self.durable)
    }
}

/// The result of one run.
pub struct Measurement {
    pub per_second: f64,
    /// The broker's processor time for each delivery.
    pub cpu_ns: f64,
    /// The latencies, sorted. It is empty unless the rate is fixed or one message is sent at a time.
    pub micros: Vec<f64>,
}

/// The counts that one publisher and its subscribers share.
#[derive(Default)]
struct Progress {
    received: Vec<Cell<u64>>,
    acknowledged: Cell<u64>,
    changed: Notify,
    micros: RefCell<Vec<f64>>,
}

/// The totals at one moment of a run.
struct Snapshot {
    time: Instant,
    cpu: Duration,
    delivered: u64,
    /// The latencies since the previous snapshot.
    micros: Vec<f64>,
}

/// Runs a workload once, after a warm-up.
pub fn measure(broker: &Broker, workload: Workload) -> Outcome<Measurement> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        let (mut tasks, mut all, mut publishers, epoch) =
            (JoinSet::new(), Vec::new(), Vec::new(), Instant::now());
        for ports in (0..workload.publishers).map(|index| broker.ports_for(index)) {
            let progress = Rc::new(Progress {
                received: vec![Cell::new(0); workload.subscribers],
                ..Progress::default()
            });
            let (topic, copies) = (
                broker.new_topic(),
                u8::from(workload.durable) + 2 * u8::from(workload.replicated),
            );
            let client = ClientSpec {
                protocol: broker.protocol,
                port: ports[1],
                user: broker.user,
                name: "",
                topic: &topic,
                copies,
                max_unacknowledged: workload.max_unacknowledged,
                buffer_bytes: BUFFER_BYTES,
            };
            for number in 0..workload.subscribers {
                let connection = Connection::open(
                    ClientSpec { name: &format!("{topic}s{number}"), ..client },
                    Role::Subscriber,
                )
                .await?;
                tasks.spawn_local(subscribe(
                    connection,
                    Run { protocol: broker.protocol, workload, progress: progress.clone(), epoch },
                    number,
                ));
            }
            let client = ClientSpec { port: ports[0], name: &format!("{topic}p"), ..client };
            let run =
                Run { protocol: broker.protocol, workload, progress: progress.clone(), epoch };
            publishers.push(publish(
                Connection::open(client, Role::Publisher).await?,
                run,
                topic.clone(),
                client.envelope(workload.size),
            ));
            all.push(progress);
        }
        // No protocol says when interest has crossed a link. Were this too short, the check of the
        // numbers would fail.
        tokio::time::sleep(if workload.linked {
            INTEREST_TIME.max(workload.warm_up / 3)
        } else {
            Duration::ZERO
        })
        .await;
        publishers.into_iter().for_each(|publisher| _ = tasks.spawn_local(publisher));
        let mut after = async |time| {
            if let Ok(Some(ended)) = tokio::time::timeout(time, tasks.join_next()).await {
                ended??;
            }
            let micros: Vec<f64> = all.iter().flat_map(|progress| progress.micros.take()).collect();
            Outcome::Ok(Snapshot {
                time: Instant::now(),
                cpu: broker.cpu()?,
                delivered: all.iter().flat_map(|progress| &progress.received).map(Cell::get).sum(),
                micros,
            })
        };
        let start = after(workload.warm_up).await?;
        let mut end = after(workload.time).await?;
        let delivered = (end.delivered - start.delivered) as f64;
        end.micros.sort_by(f64::total_cmp);
        Ok(Measurement {
            per_second: delivered / (end.time - start.time).as_secs_f64(),
            cpu_ns: (end.cpu - start.cpu).as_nanos() as f64 / delivered,
            micros: end.micros,
        })
    })
}

/// What each of a topic's clients needs. A payload starts with its number, and with when it was due.
struct Run {
    protocol: Protocol,
    workload: Workload,
    progress: Rc<Progress>,
    epoch: Instant,
}

async fn publish(
    Connection { mut incoming, mut outgoing }: Connection,
    Run { protocol, workload, progress, epoch }: Run,
    topic: String,
    Envelope { prefix, suffix }: Envelope,
) -> Outcome {
    // Only AMQP makes a publisher wait for credit.
    let initial_credit = if matches!(protocol, Protocol::Amqp(_)) { 0 } else { u64::MAX };
    let (pinged, limits) = (Cell::new(false), Cell::new((initial_credit, initial_credit)));
    let on_event = |event: Event<'_>| {
        match event {
            Event::Message(answer, _) => {
                progress.acknowledged.set(nats::acknowledged(answer, progress.acknowledged.get())?)
            }
            Event::Confirmed(more) => progress.acknowledged.update(|count| count + more),
            Event::ConfirmedThrough(count) => progress.acknowledged.set(count),
            Event::Limits(session, link) => limits.update(|old| (session, link.unwrap_or(old.1))),
            Event::Ping => pinged.set(true),
        }
        Ok(())
    };
    let reading = async {
        loop {
            incoming.read(on_event).await?;
            progress.changed.notify_one();
        }
    };
    let writing = async {
        // A ring of messages with different bodies, in which only the numbers are rewritten.
        let length = prefix.len() + workload.size + suffix.len();
        let most = if workload.durable { 4096 } else { MAX_MESSAGES_PER_WRITE };
        let ring_slots = ((RING_BYTES / workload.publishers / length) as u64).clamp(1, most);
        let mut ring =
            [&prefix, &vec![0; workload.size][..], suffix].concat().repeat(ring_slots as usize);
        ring.chunks_mut(length)
            .for_each(|message| workload.body.fill(&mut message[prefix.len()..][..workload.size]));
        let (start, mut sent, mut due, mut due_at) = (Instant::now(), 0, 0, Duration::ZERO);
        loop {
            // A message that cannot be sent when it is due counts as late from then on.
            match workload
                .offered
                .map(|rate| rate / (workload.publishers * workload.subscribers) as f64)
            {
                Some(rate) if sent == due => {
                    tokio::time::sleep_until(
                        (start + Duration::from_secs_f64((sent + 1) as f64 / rate)).into(),
                    )
                    .await;
                    (due, due_at) = (
                        (start.elapsed().as_secs_f64() * rate) as u64,
                        epoch.elapsed().min(
                            start - epoch
                                + Duration::from_secs_f64((sent + 1) as f64 / rate + 0.002),
                        ),
                    );
                    due = due.max(sent + 1);
                }
                Some(_) => {}
                None => (due, due_at) = (u64::MAX, epoch.elapsed()),
            }
            let slowest = progress.received.iter().map(Cell::get).min().unwrap_or(0);
            let unacknowledged = if workload.durable {
                progress.acknowledged.get() + workload.max_unacknowledged
            } else {
                u64::MAX
            };
            let limit =
                [slowest + workload.max_ahead, unacknowledged, limits.get().0, limits.get().1]
                    .into_iter()
                    .fold(due, u64::min);
            let count = limit
                .saturating_sub(sent)
                .min(MAX_MESSAGES_PER_WRITE)
                .min(ring_slots - sent % ring_slots);
            if count == 0 {
                progress.changed.notified().await;
                continue;
            }
            let messages =
                &mut ring[(sent % ring_slots) as usize * length..][..count as usize * length];
            for message in messages.chunks_mut(length) {
                let (envelope, payload) = message.split_at_mut(prefix.len());
                payload[..16]
                    .copy_from_slice(&(due_at.as_nanos() << 64 | u128::from(sent)).to_le_bytes());
                protocol.number(envelope, sent, workload.durable);
                sent += 1;
            }
            outgoing.publish(&topic, messages).await?;
            if pinged.take() {
                outgoing.write(b"PONG\r\n").await?;
            }
        }
    };
    tokio::select! {
        outcome = reading => outcome,
        outcome = writing => outcome,
    }
}

async fn subscribe(
    mut connection: Connection,
    Run { protocol, workload, progress, epoch }: Run,
    index: usize,
) -> Outcome {
    let (mut due, mut acks) = (0u64, Vec::new());
    loop {
        let (mut pinged, first) = (false, due);
        let on_event = |event: Event<'_>| {
            pinged |= matches!(event, Event::Ping);
            let Event::Message(payload, token) = event else { return Ok(()) };
            let head = payload
                .first_chunk()
                .filter(|_| payload.len() == workload.size)
                .map(|head| u128::from_le_bytes(*head));
            let head = head
                .filter(|head| *head as u64 == due)
                .ok_or_else(|| format!("another message came when {due} was due"))?;
            due += 1;
            if workload.is_timed() {
                progress
                    .micros
                    .borrow_mut()
                    .push((epoch.elapsed().as_nanos() - (head >> 64)) as f64 / 1e3);
            }
            if workload.durable {
                protocol.acknowledge_one(token, &mut acks);
            }
            Ok(())
        };
        connection.incoming.read(on_event).await?;
        protocol.acknowledge_all(first..if workload.durable { due } else { first }, &mut acks);
        acks.extend(if pinged { &b"PONG\r\n"[..] } else { b"" });
        connection.outgoing.write(&acks).await?;
        acks.clear();
        progress.received[index].set(due);
        progress.changed.notify_one();
    }
}
