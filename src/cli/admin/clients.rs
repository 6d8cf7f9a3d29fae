//! `martlet clients`: lists the connected clients with their consumers, and disconnects one.

use clap::Subcommand;

use super::client::AdminClient;
use super::table::{age, table};
use crate::admin::api;
use crate::cli::outcome::Outcome;
use crate::text::{escape_controls, excerpt};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    admin: AdminClient,
}

#[derive(Subcommand)]
enum Command {
    /// The clients and their consumers, stuck ones first. This is the default
    List,
    /// End a client's connections. Its unacknowledged messages go back, and no failure is counted
    Disconnect {
        /// The client id. Every connection that has it is ended, unless --connection picks one
        #[arg(required_unless_present = "connection")]
        id: Option<String>,
        /// The number that `martlet clients` shows for a connection
        #[arg(long, value_name = "N")]
        connection: Option<u64>,
        /// What the client is told
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

pub fn run(Args { command, admin }: Args) -> Outcome<()> {
    match command.unwrap_or(Command::List) {
        Command::List => admin.show(admin.get("clients")?, |all: &Vec<_>| list(all)),
        Command::Disconnect { id, connection, reason } => {
            let request = api::Disconnecting { client_id: id, connection, reason };
            admin.show(admin.post("clients/disconnect", &request)?, |all: &Vec<_>| {
                all.iter().map(disconnected).collect()
            })
        }
    }
}

fn disconnected(client: &api::Client) -> String {
    format!(
        "disconnected connection {} ({}, client \"{}\", from {}), which had {} unacknowledged\n",
        client.connection,
        client.protocol,
        escape_controls(&excerpt(&client.client_id)),
        client.address,
        client.consumers.iter().map(|consumer| consumer.unacknowledged).sum::<u64>()
    )
}

/// One table of the connections, and one of their consumers.
fn list(clients: &[api::Client]) -> String {
    let connections = clients.iter().map(|client| {
        let since = jiff::Timestamp::from_millisecond(client.since_ms as i64).unwrap_or_default();
        [
            client.client_id.clone(),
            client.user.clone(),
            client.protocol.clone(),
            client.address.clone(),
            format!("{since:.0}"),
            client.connection.to_string(),
        ]
    });
    let consumers = clients.iter().flat_map(|client| {
        client.consumers.iter().map(|consumer| {
            let state = [(consumer.is_stuck, "STUCK"), (consumer.is_standby, "standby")];
            [
                client.client_id.clone(),
                client.connection.to_string(),
                consumer.queue.clone(),
                consumer.unacknowledged.to_string(),
                consumer.oldest_unacknowledged_ms.map_or("-".into(), age),
                format!("{:.1}", consumer.rate),
                state.iter().find(|(holds, _)| *holds).map_or("", |(_, word)| word).into(),
            ]
        })
    });
    let connections =
        table(["CLIENT", "USER", "PROTOCOL", "ADDRESS", "SINCE", "CONNECTION"], connections);
    match table(
        ["CLIENT", "CONNECTION", "READS", "UNACKED", "OLDEST", "RATE/S", "STATE"],
        consumers,
    ) {
        none if none.is_empty() => connections,
        consumers => format!("{connections}\n{consumers}"),
    }
}
