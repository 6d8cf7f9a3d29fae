//! Creates a durable subscription, publishes while no subscriber is connected, and then receives
//! the messages that the durable has kept.
//!
//! ```sh
//! martlet run &
//! cargo run --package martlet-client --example durable
//! ```

use std::time::Duration;

use martlet_client::{Client, Error, Message, Subscription};

const DURABLE: &str = "large-orders";

#[tokio::main]
async fn main() -> Result<(), Error> {
    let server = std::env::var("MARTLET_SERVER").unwrap_or_else(|_| "127.0.0.1:4300".into());
    // The router knows a durable by the client id and the durable's name.
    let client = Client::new(server.split(',')).client_id("durable-example");

    // The durable keeps matching messages from now on, even across restarts of the router.
    let large_orders = Subscription::new("orders").selector("total >= 100").durable(DURABLE);
    client.subscribe(large_orders).await?.close().await?;

    let mut publisher = client.publisher().await?;
    for (body, total) in [("two kettles", 40), ("an oven", 450), ("a mixer", 120)] {
        publisher.send(Message::new("orders.eu", body).with_property("total", total)).await?;
    }
    publisher.close().await?;

    let mut subscriber = client.subscribe(Subscription::resuming(DURABLE)).await?;
    while let Some(delivery) = subscriber.next_within(Duration::from_secs(1)).await? {
        println!("kept for us: {}", String::from_utf8_lossy(&delivery.message.body));
        // Acknowledge after the work is done, so that a crash before then loses nothing.
        subscriber.ack(&delivery);
    }
    subscriber.close().await?;

    // A durable that nobody reads goes on filling up, so delete it when it is no longer needed.
    client.unsubscribe(DURABLE).await
}
