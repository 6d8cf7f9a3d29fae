//! Sends jobs to a named queue and works them off. One job succeeds, one is tried again, and one
//! goes to the dead letter queue, where `martlet queue browse routerdlq` shows it.
//!
//! ```sh
//! martlet run &
//! martlet queue create jobs --max-deliveries 3
//! cargo run --package martlet-client --example work_queue
//! ```

use std::time::Duration;

use martlet_client::{Client, Error, Message, Subscription};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let server = std::env::var("MARTLET_SERVER").unwrap_or_else(|_| "127.0.0.1:4300".into());
    let client = Client::new(server.split(','));

    let mut publisher = client.publisher().await?;
    for job in ["easy", "works the second time", "malformed"] {
        publisher.send(Message::to_queue("jobs", job)).await?;
    }
    publisher.close().await?;

    // Each job goes to only one of the queue's consumers.
    let mut worker = client.subscribe(Subscription::to_queue("jobs")).await?;
    while let Some(delivery) = worker.next_within(Duration::from_secs(1)).await? {
        let job = String::from_utf8_lossy(&delivery.message.body);
        if job == "malformed" {
            println!("rejected: {job}");
            worker.reject(&delivery);
        } else if job == "works the second time" && delivery.redeliveries == 0 {
            println!("released: {job}");
            worker.release(&delivery);
        } else {
            println!("done: {job}");
            worker.ack(&delivery);
        }
    }
    worker.close().await
}
