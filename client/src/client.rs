//! The settings from which publishers and subscribers are opened.

use std::time::Duration;

use crate::connect::Connector;
use crate::error::Error;
use crate::login::{Login, Tls};
use crate::proto::v1::UnsubscribeRequest;
use crate::publisher::{Publisher, PublisherSettings};
use crate::subscriber::Subscriber;
use crate::subscription::Subscription;

/// The settings for reaching a router. A client holds no connection: each publisher and subscriber
/// that it opens has its own.
#[derive(Clone, Debug)]
pub struct Client {
    connector: Connector,
    client_id: String,
    max_in_flight: usize,
    response_as_topic: bool,
}

impl Client {
    /// Each of `servers` is a `host:port`, and they are tried in order. They should be addresses of
    /// one router, since only that router can tell a resent message from a new one.
    pub fn new(servers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            connector: Connector::new(servers.into_iter().map(Into::into).collect()),
            client_id: String::new(),
            max_in_flight: 8192,
            response_as_topic: false,
        }
    }

    /// Names the client. [`Subscription::durable`] and [`Subscription::no_local`] need a name.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: id.into(), ..self }
    }

    /// Logs in with a password. Without TLS the password crosses the network in clear.
    pub fn user(mut self, name: &str, password: &str) -> Self {
        self.connector.login = Login::new(name, password);
        self
    }

    /// Logs in with a JSON Web Token, in place of a user and a password. The router ends the
    /// client's streams when the token expires, so make a new client with a new token before then.
    pub fn token(mut self, token: &str) -> Self {
        self.connector.login = Login::bearer(token);
        self
    }

    /// Connects with TLS.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.connector.tls = Some(tls);
        self
    }

    /// Lets [`Publisher::publish`] return before the acknowledgement on a topic with
    /// `DEFPRESP(ASYNC)`. [`Publisher::flush`] and [`Publisher::close`] always wait for it.
    pub fn response_as_topic(self, response_as_topic: bool) -> Self {
        Self { response_as_topic, ..self }
    }

    /// Sets how long to keep trying after a connection is lost. The default is 30 seconds.
    pub fn reconnect_for(mut self, time: Duration) -> Self {
        self.connector.reconnect_for = time;
        self
    }

    /// Sets how many messages a publisher may have unacknowledged. The default is 8,192. A publisher
    /// also waits once its unacknowledged messages come to 32 MiB.
    pub fn max_in_flight(self, messages: usize) -> Self {
        Self { max_in_flight: messages.max(1), ..self }
    }

    /// Opens a publisher on a new connection. Each server is tried once; only a connection that was
    /// made and then lost is retried.
    pub async fn publisher(&self) -> Result<Publisher, Error> {
        let settings = PublisherSettings {
            client_id: self.client_id.clone(),
            max_in_flight: self.max_in_flight,
            response_as_topic: self.response_as_topic,
        };
        Publisher::open(self.connector.clone(), settings).await
    }

    /// Opens a subscriber on a new connection, and returns once the subscription is in place on the
    /// router. Each server is tried once.
    pub async fn subscribe(&self, mut subscription: Subscription) -> Result<Subscriber, Error> {
        subscription.open.client_id = self.client_id.clone();
        Subscriber::open(self.connector.clone(), subscription).await
    }

    /// Deletes one of this client id's durables, with its messages. It fails with
    /// [`Error::Rejected`] if there is no such durable, or if the router's configuration declares it.
    pub async fn unsubscribe(&self, durable_name: &str) -> Result<(), Error> {
        let request = UnsubscribeRequest {
            client_id: self.client_id.clone(),
            durable_name: durable_name.into(),
        };
        self.connector
            .connect(None, |mut stub| {
                let request = request.clone();
                async move { stub.unsubscribe(request).await.map(drop) }
            })
            .await
    }
}
