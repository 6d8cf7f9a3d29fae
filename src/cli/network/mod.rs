//! `martlet init` and `martlet network`: the files of a network of routers, through its life.
//!
//! | Module | Job |
//! |---|---|
//! | `init`, `add`, `remove`, `renew`, `deploy` | The commands |
//! | `router_files`, `logins`, `settings` | A new router's files; its passwords; its `routerconfig.xml` |
//! | `survey`, `folder` | Reading back the routers' settings, and the certificates |
//! | `plan` | Which router runs where, and who dials whom |
//! | `certificates`, `output` | Issuing and revoking; writing files |

mod add;
mod certificates;
mod deploy;
mod folder;
pub mod init;
mod logins;
mod output;
mod plan;
mod remove;
mod renew;
mod router_files;
mod settings;
mod survey;

use std::io::Write;
use std::process::ExitCode;

use super::outcome::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the files for one more router
    Add(add::Args),
    /// Issue new certificates, or change the authority
    Renew(renew::Args),
    /// Revoke a router's certificates, so that it can no longer link
    Remove(remove::Args),
    /// Send routers their new certificates and revocation lists over the links, and reload them
    Deploy(deploy::Args),
}

pub fn run(command: Command) -> Outcome {
    let text = match command {
        Command::Add(args) => add::run(args),
        Command::Renew(args) => renew::run(args),
        Command::Remove(args) => remove::run(args),
        Command::Deploy(args) => deploy::run(args),
    }?;
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
