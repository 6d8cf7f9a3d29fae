//! The Rust client for Martlet, a clustered publish/subscribe broker. It speaks the gRPC API on
//! Tokio, and reconnects by itself.
//!
//! A [`Client`] holds the settings. It opens a [`Publisher`] to send [`Message`]s, and a
//! [`Subscriber`] to receive those that a [`Subscription`] describes. The examples below work
//! against `martlet run`, which starts one router with gRPC on `127.0.0.1:4300`.
//!
//! # Publishing
//!
//! [`Publisher::publish`] waits until the router has accepted the message. [`Publisher::send`] only
//! queues it, so that many messages share one round trip and one disk sync.
//!
//! ```no_run
//! use martlet_client::{Client, Message};
//!
//! # async fn example() -> Result<(), martlet_client::Error> {
//! let mut publisher = Client::new(["127.0.0.1:4300"]).publisher().await?;
//! publisher.publish(Message::new("orders.eu", "two kettles").with_property("total", 40)).await?;
//!
//! for number in 0..1000 {
//!     publisher.send(Message::new("orders.eu", format!("order {number}"))).await?;
//! }
//! // Waits until all of them are accepted.
//! publisher.close().await
//! # }
//! ```
//!
//! # Subscribing
//!
//! A plain subscription ends with its connection. A durable keeps messages on the router while no
//! subscriber is connected, and is known by the client id and its own name. Acknowledge each
//! delivery once it is processed, or the router delivers it again to the next subscriber.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use martlet_client::{Client, Subscription};
//!
//! # async fn example() -> Result<(), martlet_client::Error> {
//! let client = Client::new(["127.0.0.1:4300"]).client_id("shop");
//! let large_orders = Subscription::new("orders").selector("total > 10").durable("billing");
//! let mut subscriber = client.subscribe(large_orders).await?;
//!
//! while let Some(delivery) = subscriber.next_within(Duration::from_secs(1)).await? {
//!     println!("{}: {:?}", delivery.message.topic, delivery.message.body);
//!     subscriber.ack(&delivery);
//! }
//! // Waits until the acknowledgements are on disk.
//! subscriber.close().await
//! # }
//! ```
//!
//! # Messages
//!
//! A message is persistent unless it says otherwise. Its headers are public fields.
//!
//! ```
//! use std::time::Duration;
//!
//! use martlet_client::{Message, Persistence, Value};
//!
//! let message = Message { content_type: "text/plain".into(), ..Message::new("prices.tea", "3.20") }
//!     .with_persistence(Persistence::NonPersistent)
//!     .with_ttl(Duration::from_secs(5))
//!     .with_property("currency", "EUR");
//!
//! assert_eq!(message.ttl_ms, 5000);
//! assert_eq!(message.property("currency"), Some(&Value::Text("EUR".into())));
//! ```
//!
//! [`Message::with_delay`] and [`Message::with_delivery_time`] schedule a message for later, and
//! [`Message::with_group`] keeps related messages in order with one consumer.
//!
//! # Lost connections
//!
//! The first connection is not retried. After a connection is lost, the client tries its servers in
//! turn for [`Client::reconnect_for`], and then fails with [`Error::Unreachable`]. Give it the
//! address of every instance of a replicated router.
//!
//! | After a reconnect | What happens |
//! |---|---|
//! | A publisher | Resends its unacknowledged messages. The router drops those that it already has. |
//! | A durable's or a queue's subscriber | Goes on, and skips messages that the program has acknowledged. |
//! | A plain subscriber | Subscribes again, and misses what was published meanwhile. |
//!
//! If the router has restarted, a publisher does not resend non-persistent messages. It reports
//! them as refused, with [`RefusalCode::UnknownOutcome`].
//!
//! # Logins and TLS
//!
//! ```no_run
//! use martlet_client::{Client, Tls};
//!
//! # fn example() -> std::io::Result<()> {
//! let client = Client::new(["broker.example.com:4300"])
//!     .tls(Tls::with_ca(std::fs::read("ca.pem")?))
//!     .user("shop", "its password");
//! # Ok(())
//! # }
//! ```
//!
//! The folder `client/examples/` has whole programs: `publish`, `durable`, `request_reply` and `tls`.

// `client` holds the settings, and opens a `publisher` or a `subscriber`. A publisher keeps its
// messages in an `outbox`, and a subscriber reads a `subscribe_stream`. Both reach a router through
// `connect`, which dials a `socket` and adds the `login`.

// The router shares this module. It is no part of the API.
#[doc(hidden)]
pub mod cause;
mod client;
mod connect;
mod error;
mod login;
mod message;
mod outbox;
pub mod proto;
mod publisher;
mod socket;
mod subscribe_stream;
mod subscriber;
mod subscription;

pub use client::Client;
pub use error::Error;
pub use login::Tls;
pub use proto::v1::property::Value;
pub use proto::v1::{Message, Persistence, Property, Refusal, RefusalCode};
pub use publisher::Publisher;
pub use subscriber::{Delivery, Subscriber};
pub use subscription::Subscription;

/// Compiles the README's example.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
