//! `martlet xa`, which shows the XA branches that are in doubt, and decides them.

use super::client::{AdminClient, print};
use super::table::{age, table};
use crate::admin::api;
use crate::cli::outcome::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the branches that are prepared, or that an administrator has decided
    List,
    /// Commit a prepared branch. Do so only if its other resources have committed
    Commit {
        /// As `list` shows it
        #[arg(allow_hyphen_values = true)]
        xid: String,
    },
    /// Roll a prepared branch back. Do so only if its other resources have not committed
    Rollback {
        #[arg(allow_hyphen_values = true)]
        xid: String,
    },
    /// Take a decided branch off the list, if its transaction manager will never come back
    Forget {
        #[arg(allow_hyphen_values = true)]
        xid: String,
    },
}

pub fn run(command: Command, admin: &AdminClient) -> Outcome<()> {
    let (route, xid, done) = match command {
        Command::List => return admin.show(admin.get("xa")?, |all: &Vec<_>| describe(all)),
        Command::Commit { xid } => ("xa/commit", xid, "committed"),
        Command::Rollback { xid } => ("xa/rollback", xid, "rolled back"),
        Command::Forget { xid } => ("xa/forget", xid, "forgotten"),
    };
    admin.post(route, &api::WhichBranch { xid })?;
    if admin.json { Ok(()) } else { print(&format!("the branch is {done}\n")) }
}

fn describe(branches: &[api::XaBranch]) -> String {
    if branches.is_empty() {
        return "no branch is prepared\n".into();
    }
    let row = |branch: &api::XaBranch| {
        let state = match branch.state {
            api::BranchState::Prepared => "prepared",
            api::BranchState::Committed => "committed",
            api::BranchState::RolledBack => "rolled back",
        };
        [
            state.into(),
            age(branch.age_ms),
            branch.sends.to_string(),
            branch.acknowledgements.to_string(),
            branch.user.clone().unwrap_or_default(),
            branch.client_id.clone(),
            branch.xid.clone(),
        ]
    };
    table(["STATE", "AGE", "SENDS", "ACKS", "USER", "CLIENT", "XID"], branches.iter().map(row))
}
