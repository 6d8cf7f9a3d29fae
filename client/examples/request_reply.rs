//! A service that answers requests, and a caller that waits for each reply.
//!
//! The caller subscribes to a topic of its own and names it in `reply_to`. The service copies each
//! request's `correlation_id` into the reply, so that the caller can tell which request it answers.
//!
//! ```sh
//! martlet run &
//! cargo run --package martlet-client --example request_reply
//! ```

use std::error::Error;
use std::time::Duration;

use martlet_client::{Client, Message, Publisher, Subscriber, Subscription};

const SERVICE_TOPIC: &str = "services.uppercase";
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let server = std::env::var("MARTLET_SERVER").unwrap_or_else(|_| "127.0.0.1:4300".into());
    let client = Client::new(server.split(','));

    // The service subscribes first, since a message on a topic with no subscriber goes to nobody.
    let requests = client.subscribe(Subscription::new(SERVICE_TOPIC)).await?;
    let publisher = client.publisher().await?;
    tokio::select! {
        outcome = serve(requests, publisher) => outcome,
        outcome = call(&client) => outcome,
    }
}

async fn serve(mut requests: Subscriber, mut publisher: Publisher) -> Result<(), Box<dyn Error>> {
    loop {
        let delivery = requests.next().await?;
        let request = &delivery.message;
        if !request.reply_to.is_empty() {
            let reply = Message {
                correlation_id: request.correlation_id.clone(),
                ..Message::new(&request.reply_to, request.body.to_ascii_uppercase())
            };
            publisher.publish(reply).await?;
        }
        requests.ack(&delivery);
    }
}

async fn call(client: &Client) -> Result<(), Box<dyn Error>> {
    // Callers on several machines would need a name that is unique among them all, such as a UUID.
    let reply_topic = format!("replies.caller-{}", std::process::id());
    let mut replies = client.subscribe(Subscription::new(&reply_topic)).await?;
    let mut publisher = client.publisher().await?;

    for (number, word) in ["kettle", "oven", "mixer"].into_iter().enumerate() {
        let id = number.to_string();
        let request = Message {
            reply_to: reply_topic.clone(),
            correlation_id: id.clone().into(),
            ..Message::new(SERVICE_TOPIC, word)
        };
        // The request expires when its caller has stopped waiting.
        publisher.publish(request.with_ttl(REPLY_TIMEOUT)).await?;

        let reply = loop {
            let delivery = replies.next_within(REPLY_TIMEOUT).await?.ok_or("no reply came")?;
            replies.ack(&delivery);
            if delivery.message.correlation_id == id {
                break delivery.message;
            }
        };
        println!("{word} -> {}", String::from_utf8_lossy(&reply.body));
    }

    publisher.close().await?;
    Ok(replies.close().await?)
}
