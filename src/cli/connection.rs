//! The options of the commands that are gRPC clients: `pub`, `sub` and `bench`.

use clap::{Args, ValueEnum};

use super::login::{Login, read};
use super::outcome::Outcome;
use crate::client::{Client, Persistence, Tls};
use crate::names::DEFAULT_CLIENT;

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
    #[command(flatten)]
    login: Login,
}

impl Connection {
    /// Returns a client that has an id only if `--client-id` gives one.
    pub fn client(&self) -> Outcome<Client> {
        self.client_with_default_id("")
    }

    /// Returns a client that always has an id, since a durable belongs to one.
    pub fn durable_client(&self) -> Outcome<Client> {
        self.client_with_default_id(DEFAULT_CLIENT)
    }

    fn client_with_default_id(&self, default_id: &str) -> Outcome<Client> {
        let id = self.client_id.as_deref().unwrap_or(default_id);
        let login = &self.login;
        let mut client = Client::new(self.server.iter().map(|server| server.trim())).client_id(id);
        if let Some(token) = login.token() {
            client = client.token(token);
        } else if let Some((user, password)) = login.user_and_password() {
            client = client.user(user, password);
        }
        if !login.uses_tls() {
            return Ok(client);
        }
        let mut tls = login
            .tls_ca
            .as_deref()
            .map(read)
            .transpose()?
            .map_or_else(Tls::with_system_roots, Tls::with_ca);
        if let Some((certificate, key)) = login.certificate_and_key() {
            tls = tls.certificate(read(certificate)?, read(key)?);
        }
        Ok(client.tls(tls))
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
