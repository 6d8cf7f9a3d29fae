//! The commands that speak to a router's admin API.
//!
//! This file declares the commands and runs the simple ones. Every request goes through `client`,
//! and `report`, `problems` and `table` turn the answers into text. `ibm_flags` parses the arguments
//! of IBM MQ's commands, which are in `authorities`. Each other module has one group of commands.

mod audit;
mod authorities;
mod backlog;
mod backlog_files;
mod client;
mod clients;
mod drain;
mod explain;
mod fleet;
mod ibm_flags;
mod instances;
mod operations;
mod problems;
mod queues;
mod report;
mod scheduled;
mod scripts;
mod sessions;
mod table;
mod xa;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::json;

use super::connection::PersistenceChoice;
use super::outcome::Outcome;
use crate::admin::api;
use crate::client::{Property, Value};
use crate::names::{ClientId, DurableName, SESSION_NAME};
pub use client::AdminClient;
use client::member_route;
pub use fleet::on_each;

#[derive(Subcommand)]
pub enum Command {
    /// Show what is wrong, then links, routes, remote subscriptions, queues, drops, and who holds a root back
    Status(fleet::StatusArgs),
    /// List who has changed what, and who was refused
    Audit(audit::Args),
    /// Exit with 0 if the router, or this instance of it, is ready
    Ready(operations::ReadyArgs),
    /// List the connected clients and their consumers, or disconnect one
    Clients(clients::Args),
    /// Copy the store of a running router into a folder
    Backup(operations::BackupArgs),
    /// Say where a message would go from this router, and why it would not go elsewhere
    Trace(TraceArgs),
    /// List, look up, create and delete defined topics
    Topic(Group<TopicCommand>),
    /// List, create and delete durables
    Durable(Group<DurableCommand>),
    /// List, create and delete queues, and work on the messages that wait in them
    Queue(Group<queues::Command>),
    /// List and cancel the messages that wait for their delivery time
    Scheduled(Group<scheduled::Command>),
    /// List the XA branches that are in doubt, and commit them or roll them back
    Xa(Group<xa::Command>),
    /// Print the name directory as a jndi.properties for Qpid JMS
    Jndi(AdminClient),
    /// List other routers, forget one that is gone for good, or drain this member of a cluster
    Router(Group<RouterCommand>),
    /// List, add and remove the instances of a replicated router, move its leadership, or recover it
    Instance(Group<instances::Command>),
    /// Apply the router's file again
    Reload(AdminClient),
    /// Print the settings in force
    Config(Group<ConfigCommand>),
    /// Say whether a user may publish, subscribe or resume, and what decides that
    Explain(explain::Args),
    /// Run the MQSC script on standard input; the exit status is 10 if any command fails
    Mqsc(scripts::MqscArgs),
    /// Import RACF's RDEFINE and PERMIT commands for the class MXTOPIC from standard input
    Racf(scripts::RacfArgs),
    /// Grant or clear authorities
    #[command(
        override_usage = "martlet setmqaut [-m ROUTER] -t TYPE [-n PROFILE] (-p USER | -g GROUP)... (+RIGHT | -RIGHT)... | -remove"
    )]
    Setmqaut(ibm_flags::Args),
    /// Show the authorities that a user or a group has on one object
    #[command(
        override_usage = "martlet dspmqaut [-m ROUTER] -t TYPE [-n NAME] (-p USER | -g GROUP)"
    )]
    Dspmqaut(ibm_flags::Args),
    /// List authority records
    #[command(
        override_usage = "martlet dmpmqaut [-m ROUTER] [-t TYPE] [-n PROFILE [-x]] [-p USER [-e] | -g GROUP] [-l]"
    )]
    Dmpmqaut(ibm_flags::Args),
    /// Print topic objects, queues, subscriptions and records as a script
    #[command(
        override_usage = "martlet dmpmqcfg [-m ROUTER] [-o mqsc|1line|setmqaut] [-x all|object|authrec|sub] [-a]"
    )]
    Dmpmqcfg(ibm_flags::Args),
    /// Deny pub or sub on a topic object and all below it; with no argument, list the deny records
    #[command(
        override_usage = "martlet deny [-m ROUTER] -n OBJECT (-p USER | -g GROUP)... (+pub | +sub | -pub | -sub)... | -remove"
    )]
    Deny(ibm_flags::Args),
}

#[derive(Args)]
pub struct Group<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    admin: AdminClient,
}

#[derive(Subcommand)]
pub enum TopicCommand {
    /// The name directory: topics defined here or announced to here, queues and aliases
    List,
    /// Look a topic, a queue or an alias up in the name directory
    Lookup { name: String },
    /// Define a topic, which registers and announces it
    Create { name: String },
    /// Delete a definition; subscriptions and their messages stay
    Delete { name: String },
}

#[derive(Subcommand)]
pub enum DurableCommand {
    /// The durables and their depths
    List,
    /// Create a durable, or the MQTT session 'CLIENT-ID$mqtt', which keeps messages from now on
    Create {
        #[command(flatten)]
        name: DurableArg,
        /// The dotted pattern to subscribe to
        #[arg(long, required_unless_present = "filters")]
        topic: Option<String>,
        /// A JMS selector
        #[arg(long, allow_hyphen_values = true)]
        selector: Option<String>,
        /// Leave out what its own client publishes
        #[arg(long)]
        no_local: bool,
        #[command(flatten)]
        session: sessions::SessionArgs,
    },
    /// Delete a durable and its messages
    Delete(DurableArg),
    /// Run the Delete Durable job: delete every durable that two LIKE patterns match
    DeleteMatching {
        /// Such as 'old%'
        client_id_predicate: String,
        /// Such as '%'
        durable_name_predicate: String,
        /// Only list what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct DurableArg {
    /// 'CLIENT-ID$NAME' in single quotes, or the name alone with --client-id
    name: String,
    /// The client whose durable it is
    #[arg(long, env = "MARTLET_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,
}

impl DurableArg {
    /// Returns the name of the durable's queue, `CLIENT-ID$NAME`.
    fn queue(&self) -> Outcome<String> {
        match &self.client_id {
            _ if self.name.contains('$') => Ok(self.name.clone()),
            Some(client) => Ok(format!("{}${}", ClientId::new(client)?.as_str(), self.name)),
            None => Err("a durable's queue is named <clientId>$<durableName>; quote the $, or give --client-id".into()),
        }
    }
}

#[derive(Subcommand)]
pub enum RouterCommand {
    /// The other routers, with their routes and subscriptions
    List,
    /// Forget a router: its stored interest, and the messages that wait for it
    Delete {
        name: String,
        /// Also have every other router forget it
        #[arg(long)]
        everywhere: bool,
    },
    /// Turn clients away, hand everything to the other members, and wait until nothing is left
    Drain(drain::Args),
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Print them as routerconfig.xml, with no password in it
    Export,
}

#[derive(Args)]
pub struct TraceArgs {
    /// Levels joined by dots, such as orders.eu
    topic: String,
    /// Take TOPIC for a named or a composite queue: NAME, or NAME@ROUTER
    #[arg(long)]
    queue: bool,
    /// Also report on this router, even if it is unknown here
    #[arg(long, value_name = "ROUTER")]
    to: Option<String>,
    /// The message's persistence
    #[arg(long, value_enum, default_value = "yes", ignore_case = true)]
    persistence: PersistenceChoice,
    /// A property of the message, for selectors
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = super::property::parse)]
    properties: Vec<Property>,
    /// The message's priority
    #[arg(long, value_name = "N", default_value_t = 0)]
    priority: u32,
    /// The publisher's client id, for noLocal
    #[arg(long, env = "MARTLET_CLIENT_ID", value_name = "ID")]
    client_id: Option<String>,
    #[command(flatten)]
    admin: AdminClient,
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Status(args) => fleet::status(args),
        Command::Audit(args) => audit::run(args),
        Command::Ready(args) => operations::ready(args),
        Command::Clients(args) => clients::run(args),
        Command::Backup(args) => operations::backup(args),
        Command::Trace(args) => trace(args),
        Command::Instance(Group { command, admin }) => instances::run(command, &admin),
        Command::Explain(args) => explain::run(args),
        Command::Mqsc(args) => return scripts::mqsc(args),
        Command::Racf(args) => return scripts::racf(args),
        Command::Setmqaut(args) => authorities::set(args),
        Command::Dspmqaut(args) => authorities::display(args),
        Command::Dmpmqaut(args) => authorities::list(args),
        Command::Dmpmqcfg(args) => authorities::dump(args),
        Command::Deny(args) => authorities::deny(args),
        Command::Topic(Group { command, admin }) => match command {
            TopicCommand::List => {
                admin.show(admin.get("names")?, |names: &Vec<_>| report::names(names))
            }
            TopicCommand::Lookup { name } => admin
                .show(admin.get(&member_route("names", &name))?, |name| {
                    report::names(std::slice::from_ref(name))
                }),
            TopicCommand::Create { name } => {
                admin.post("topics", &api::NewTopic { name }).map(drop)
            }
            TopicCommand::Delete { name } => admin.delete(&member_route("topics", &name)).map(drop),
        },
        Command::Durable(Group { command, admin }) => durable(command, &admin),
        Command::Queue(Group { command, admin }) => queues::run(command, &admin),
        Command::Scheduled(Group { command, admin }) => scheduled::run(command, &admin),
        Command::Xa(Group { command, admin }) => xa::run(command, &admin),
        Command::Jndi(admin) => client::print(&admin.get("jndi")?),
        Command::Router(Group { command, admin }) => match command {
            RouterCommand::List => {
                admin.show(admin.get("routers")?, |routers: &Vec<_>| report::routers(routers))
            }
            RouterCommand::Drain(args) => drain::run(args, &admin),
            RouterCommand::Delete { name, everywhere: true } => {
                fleet::delete_everywhere(&name, &admin)
            }
            RouterCommand::Delete { name, .. } => {
                admin.delete(&member_route("routers", &name)).map(drop)
            }
        },
        Command::Reload(admin) => admin.show(admin.post("reload", &json!({}))?, report::reloaded),
        Command::Config(Group { command: ConfigCommand::Export, admin }) => {
            client::print(&admin.get("config")?)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn durable(command: DurableCommand, admin: &AdminClient) -> Outcome<()> {
    match command {
        DurableCommand::List => {
            admin.show(admin.get("durables")?, |queues: &Vec<_>| report::queues(queues))
        }
        DurableCommand::Create { name, topic, selector, no_local, session } => {
            let queue = name.queue()?;
            let topic = match (queue.rsplit_once('$'), topic) {
                (Some((client, SESSION_NAME)), None) => {
                    return admin
                        .post("sessions", &session.into_request(client, no_local)?)
                        .map(drop);
                }
                (Some((_, SESSION_NAME)), Some(_)) => {
                    return Err("the name \"mqtt\" is reserved for MQTT sessions, which take --filter and not --topic".into());
                }
                (_, topic) => topic
                    .ok_or("--filter is for an MQTT session, which is named 'CLIENT-ID$mqtt'")?,
            };
            let name = DurableName::from_queue(&queue)?;
            let new = api::NewDurable {
                client_id: name.client().with_suffix(),
                name: name.name().into(),
                topic,
                selector,
                no_local,
            };
            admin.post("durables", &new).map(drop)
        }
        DurableCommand::Delete(name) => {
            admin.delete(&member_route("durables", &name.queue()?)).map(drop)
        }
        DurableCommand::DeleteMatching { client_id_predicate, durable_name_predicate, dry_run } => {
            let job = api::DeleteDurables { client_id_predicate, durable_name_predicate, dry_run };
            admin.show(admin.post("jobs/delete-durable", &job)?, |deleted| {
                report::deleted(deleted, dry_run)
            })
        }
    }
}

fn trace(args: TraceArgs) -> Outcome<()> {
    // Reversed, so that of two properties with one name the first is kept, as in a selector.
    let properties = args.properties.into_iter().rev().map(|property| {
        let value = match property.value {
            Some(Value::Integer(number)) => json!(number),
            Some(Value::Number(number)) => json!(number),
            Some(Value::Flag(flag)) => json!(flag),
            Some(Value::Text(text)) => json!(text),
            Some(Value::Binary(_)) | None => json!(null),
        };
        (property.name, value)
    });
    let topic = match args.queue {
        true => crate::topic::QueueAddress::parse(&args.topic).to_topic()?.to_string(),
        false => args.topic,
    };
    let request = api::TraceRequest {
        topic,
        client_id: args.client_id.unwrap_or_default(),
        persistent: Some(args.persistence == PersistenceChoice::Yes),
        priority: args.priority,
        properties: properties.collect(),
        to: args.to,
    };
    args.admin.show(args.admin.post("trace", &request)?, |trace| report::trace(trace, args.queue))
}
