//! Publishes one message, then a thousand in a pipeline, and then one that the router refuses.
//! `martlet sub orders` in another terminal shows them.
//!
//! ```sh
//! martlet run &
//! cargo run --package martlet-client --example publish
//! ```

use std::time::Duration;

use martlet_client::{Client, Error, Message, Persistence};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let server = std::env::var("MARTLET_SERVER").unwrap_or_else(|_| "127.0.0.1:4300".into());
    let mut publisher = Client::new(server.split(',')).publisher().await?;

    // `publish` returns once the router has accepted the message.
    publisher.publish(Message::new("orders.eu", "two kettles").with_property("total", 40)).await?;

    // `send` only queues a message, so that many share one round trip.
    for number in 1..=1000 {
        let message = Message::new("orders.eu.status", format!("update {number}"))
            .with_persistence(Persistence::NonPersistent)
            .with_ttl(Duration::from_secs(60));
        publisher.send(message).await?;
    }
    publisher.flush().await?;
    println!("the router has answered the first {} messages", publisher.settled());

    // Priorities end at 9. A refusal concerns only the messages that it names, and the publisher
    // goes on.
    match publisher.publish(Message::new("orders.eu", "urgent").with_priority(10)).await {
        Err(Error::Refused(refusal)) => {
            println!("message {} was refused: {}", refusal.first_sequence, refusal.reason);
        }
        outcome => outcome?,
    }

    publisher.close().await
}
