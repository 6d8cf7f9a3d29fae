//! How late scheduled messages come, and what they cost while they wait. `SCHEDULED_MESSAGES` sets
//! the size of the backlog, a tenth of which is the number that fall due together.

use std::time::{Duration, Instant, SystemTime};

use martlet::client::{Client, Message, Subscription};

use crate::figures::rate;
use crate::outcome::Outcome;
use crate::process::{Router, folder_mib};

const BODY_BYTES: usize = 256;
const SAMPLES: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(600);

fn random_body() -> Vec<u8> {
    Vec::from(rand::random::<[u8; BODY_BYTES]>())
}

fn due_time(offset: Duration) -> Outcome<SystemTime> {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed()? + offset;
    Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(since_epoch.as_millis().try_into()?))
}

/// The median, the 99th percentile and the largest, as three cells.
fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let cell = |share: f64| {
        let time = times.get((times.len() as f64 * share) as usize).or(times.last());
        format!("{:.1} ms", time.map_or(0.0, Duration::as_secs_f64) * 1e3)
    };
    [0.5, 0.99, 1.0].map(cell).join(" | ")
}

/// Schedules messages 7 ms apart on the queue `timed`, and returns how late each is received.
async fn lateness(client: &Client) -> Outcome<Vec<Duration>> {
    let mut subscriber = client.subscribe(Subscription::to_queue("timed")).await?;
    let (mut publisher, first) = (client.publisher().await?, due_time(Duration::from_secs(1))?);
    let dues = (0..SAMPLES).map(|number| first + number * Duration::from_millis(7));
    for due in dues.clone() {
        publisher.send(Message::to_queue("timed", random_body()).with_delivery_time(due)).await?;
    }
    publisher.close().await?;
    let mut times = Vec::new();
    for due in dues {
        let delivery = subscriber.next_within(PATIENCE).await?.ok_or("a message never came")?;
        times.push(due.elapsed().map_err(|_| "a message came early")?);
        subscriber.ack(&delivery);
    }
    subscriber.close().await?;
    Ok(times)
}

/// Schedules messages for the queue `bulk`, and returns how many were acknowledged in a second.
async fn fill(client: &Client, count: u32, due: impl Fn(u32) -> SystemTime) -> Outcome<f64> {
    let (mut publisher, started) = (client.publisher().await?, Instant::now());
    for number in 0..count {
        publisher
            .send(Message::to_queue("bulk", random_body()).with_delivery_time(due(number)))
            .await?;
    }
    publisher.close().await?;
    Ok(f64::from(count) / started.elapsed().as_secs_f64())
}

/// Lets `count` messages fall due together, while another client publishes one message at a time.
/// Returns when the last was received, and how long the other client waited for each acknowledgement.
async fn burst(client: &Client, count: u32) -> Outcome<(Duration, Vec<Duration>)> {
    let due = due_time(Duration::from_secs(2 + u64::from(count) / 100_000))?;
    fill(client, count, |_| due).await?;
    let mut subscriber = client.subscribe(Subscription::to_queue("bulk").prefetch(8192)).await?;
    let mut bystander = client.publisher().await?;
    tokio::time::sleep(due.duration_since(SystemTime::now()).map_err(|_| "filling took too long")?)
        .await;
    let receiving = tokio::spawn(async move {
        for _ in 0..count {
            let delivery = subscriber.next().await?;
            subscriber.ack(&delivery);
        }
        let late = due.elapsed().unwrap_or_default();
        subscriber.close().await.map(|()| late)
    });
    let mut waits = Vec::new();
    while !receiving.is_finished() {
        let sent = Instant::now();
        bystander.publish(Message::to_queue("other", random_body())).await?;
        waits.push(sent.elapsed());
    }
    Ok((receiving.await??, waits))
}

pub fn run() -> Outcome {
    let count: u32 =
        std::env::var("SCHEDULED_MESSAGES").map_or(Ok(10_000_000), |text| text.parse())?;
    let (runtime, mut router) = (tokio::runtime::Runtime::new()?, Router::start("r", "")?);
    for queue in ["timed", "bulk", "other"] {
        router.run(&format!("queue create {queue}"))?;
    }
    let client = Client::new([router.server()]);
    println!("| Measured | Median | 99th percentile | Largest |\n|---|---|---|---|");
    println!("| Lateness on an idle router | {} |", spread(runtime.block_on(lateness(&client))?));
    let (last, waits) = runtime.block_on(burst(&client, count / 10))?;
    println!(
        "| Another client's acknowledgement, while {} fall due together | {} |",
        count / 10,
        spread(waits)
    );

    // Each has a due time of its own, and they arrive in no order.
    let tomorrow = due_time(Duration::from_secs(86_400))?;
    let due =
        |number| tomorrow + Duration::from_millis(u64::from(number) * 1_000_003 % u64::from(count));
    let fills = runtime.block_on(fill(&client, count, due))?;
    let (peak, disk) = (router.process.memory_mib("VmHWM")?, folder_mib(router.folder.path()));
    let killed = Instant::now();
    router.restart()?;
    let waiting = router.run("scheduled list --limit 1 --json")?["total"].clone();
    let ready = killed.elapsed();
    if waiting != count {
        return Err(format!("{waiting} of {count} scheduled messages were there").into());
    }
    println!("| Lateness while {count} wait | {} |", spread(runtime.block_on(lateness(&client))?));
    println!(
        "\nThe last of the {} was received {:.2} s after their time.\n",
        count / 10,
        last.as_secs_f64()
    );
    println!(
        "| Waiting | Fills at | Peak resident | Disk | Ready after SIGKILL |\n|---|---|---|---|---|"
    );
    println!(
        "| {count} | {} | {peak:.0} MiB | {disk:.0} MiB | {:.2} s |",
        rate(fills),
        ready.as_secs_f64()
    );
    Ok(())
}
