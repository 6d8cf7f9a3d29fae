//! The options of the commands that are clients.

use clap::{Args, ValueEnum};

use crate::client::{Client, Persistence};

#[derive(Args)]
pub struct Connection {
    /// The router's gRPC listener; with several, they are tried in turn
    #[arg(
        long,
        env = "MARTLET_SERVER",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "127.0.0.1:4300"
    )]
    server: Vec<String>,
    /// Names the client, for durables and --no-local [default for a durable: martlet]
    #[arg(long, env = "MARTLET_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,
}

impl Connection {
    pub fn client(&self, durable: bool) -> Client {
        let id = self.client_id.as_deref().unwrap_or(if durable { "martlet" } else { "" });
        Client::new(self.server.iter().map(|server| server.trim())).client_id(id)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PersistenceChoice {
    /// Acknowledged once synced to disk
    Yes,
    /// Not kept across a restart of the router
    No,
    /// Left to the topic
    Topic,
}

impl From<PersistenceChoice> for Persistence {
    fn from(choice: PersistenceChoice) -> Self {
        match choice {
            PersistenceChoice::Yes => Self::Persistent,
            PersistenceChoice::No => Self::NonPersistent,
            PersistenceChoice::Topic => Self::AsTopic,
        }
    }
}
