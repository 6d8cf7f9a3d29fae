//! `martlet instance`, which manages the instances of a replicated router.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::client::{AdminClient, member_route, print};
use super::report;
use crate::admin::api;
use crate::cli::check;
use crate::cli::outcome::Outcome;
use crate::config::Source;
use crate::replica::Survivor;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// The leader, the term, and each instance's state and lag
    List,
    /// Give an instance a place; it is filled, and then votes, once it runs with an empty store
    Add {
        name: String,
        /// Where the others dial it [default: as the leader's file has it]
        #[arg(value_name = "HOST:PORT")]
        address: Option<String>,
    },
    /// Take an instance out of the group; a leader hands over first
    Remove { name: String },
    /// Move the leadership
    Transfer {
        /// [default: the voter that is least behind]
        name: Option<String>,
    },
    /// When a majority is gone for good, make this stopped instance the only one of its group
    Recover(RecoverArgs),
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// The instance's routerconfig.xml
    file: PathBuf,
    /// The store's folder, in place of the file's
    #[arg(long, env = "MARTLET_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Do it, and lose what only the others had; without this it only says how far the log goes
    #[arg(long)]
    accept_loss: bool,
    /// Make it the store of a router that is not replicated
    #[arg(long)]
    alone: bool,
}

pub fn run(command: Command, admin: &AdminClient) -> Outcome<()> {
    match command {
        Command::List => admin.show(admin.get("instances")?, report::replication),
        Command::Add { name, address } => {
            admin.post("instances", &api::NewInstance { name, address }).map(drop)
        }
        Command::Remove { name } => {
            if leader(admin)?.as_ref() == Some(&name) {
                transfer(admin, None)?;
            }
            admin.delete(&member_route("instances", &name)).map(drop)
        }
        Command::Transfer { name } => {
            transfer(admin, name).map(|transferee| eprintln!("the instance {transferee} leads"))
        }
        Command::Recover(args) => recover(args),
    }
}

fn leader(admin: &AdminClient) -> Outcome<Option<String>> {
    Ok(serde_json::from_str::<api::Replication>(&admin.get("instances")?)?.leader)
}

/// Transfers the leadership, waits until the new leader has taken over, and returns its name.
fn transfer(admin: &AdminClient, name: Option<String>) -> Outcome<String> {
    let transferee =
        serde_json::from_str::<api::Heir>(&admin.post("leader", &api::Heir { name })?)?
            .name
            .unwrap_or_default();
    let start = Instant::now();
    while leader(admin).ok().flatten().as_ref() != Some(&transferee) {
        if start.elapsed() > TRANSFER_TIMEOUT {
            return Err(format!(
                "the instance {transferee} has not taken over; `martlet instance list` shows its lag"
            )
            .into());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(transferee)
}

/// Works on a stopped instance's store, and so makes no request to the admin API.
fn recover(RecoverArgs { file, data, accept_loss, alone }: RecoverArgs) -> Outcome<()> {
    let config = check::load(&Source { file: Some(file), overlays: Vec::new(), store: data })
        .ok_or("the file has errors")?;
    let folder = config.store.path.display();
    let survivor = Survivor::open(&config.store.path, config.name.as_str())
        .map_err(|error| format!("{folder}: {error}"))?;
    let survivor = survivor
        .filter(|survivor| alone || survivor.name().is_some())
        .ok_or(format!("{folder} holds no copy of a replicated router"))?;
    let name = survivor.name().unwrap_or("that was removed").to_owned();
    print(&format!(
        "the log of the instance {name} ends at term {}, index {}\n",
        survivor.last_term, survivor.last_index
    ))?;
    if !accept_loss {
        return Err("nothing was changed. Choose the survivor with the highest term, and among those the highest index; \
                    make sure that the others stay down; and repeat this there with --accept-loss"
            .into());
    }
    survivor.recover(alone)?;
    match alone {
        true => eprintln!("recovered; start it from a file with no sys$hacontroller"),
        false => eprintln!(
            "recovered; start it, then add each other instance with `martlet instance add`"
        ),
    }
    Ok(())
}
