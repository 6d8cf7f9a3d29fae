//! The `martlet` command. Data goes to standard output, and everything else to standard error.
//!
//! This file parses the command line and calls one module per command: `run`, `network`, `check`,
//! `publish`, `subscribe`, `bench`, `passwd` and `restore`. `admin` has the commands that use a
//! router's admin API. The other modules hold what several commands share.
//!
//! A doc comment on a type that derives from clap is the text of `--help`.

mod admin;
mod bench;
mod check;
mod connection;
mod input;
mod log;
mod login;
mod moment;
mod network;
mod outcome;
mod passwd;
mod progress;
mod property;
mod publish;
mod restore;
mod run;
mod signals;
mod subscribe;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use outcome::Outcome;

/// A clustered publish/subscribe broker
#[derive(Parser)]
#[command(name = "martlet", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a router for each configuration file
    Run(run::Args),
    /// Write the configurations, secrets and certificates for a network of routers
    Init(network::init::Args),
    /// Add a router to what init wrote, renew certificates, or remove a router
    #[command(subcommand)]
    Network(network::Command),
    /// Validate configuration files, and several as one network, without binding or storing anything
    Check(check::Args),
    /// Publish a message, or each line of standard input
    Pub(publish::Args),
    /// Print the messages of a topic, a line each
    Sub(subscribe::Args),
    /// Measure a router's rate and latency over gRPC
    Bench(bench::Args),
    /// Hash a password, read from the terminal or standard input, for a user's password-hash
    Passwd,
    /// Make a store of a backup
    Restore(restore::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command into a folder
    Manual {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    #[command(flatten)]
    Admin(admin::Command),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let format =
        if let Command::Run(args) = &command { args.log_format } else { log::Format::Text };
    log::start(format);
    execute(command).unwrap_or_else(|error| {
        let is_pipe_closed = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        // As after `martlet sub orders | head`.
        if is_pipe_closed {
            return ExitCode::SUCCESS;
        }
        match format {
            log::Format::Text => eprintln!("error: {error}"),
            log::Format::Json => tracing::error!("{error}"),
        }
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> Outcome {
    let runtime = tokio::runtime::Runtime::new()?;
    // RocksDB must be closed before the process ends. The other commands may be stuck in a read or
    // write of a terminal, which cannot be interrupted.
    let shutdown_timeout =
        Duration::from_secs(if matches!(command, Command::Run(_)) { 60 } else { 0 });
    let outcome = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(args).await,
            Command::Check(args) => check::run(args),
            Command::Pub(args) => publish::run(args).await,
            Command::Sub(args) => subscribe::run(args).await,
            Command::Bench(args) => bench::run(args).await,
            Command::Passwd => passwd::run(),
            Command::Init(args) => network::init::run(args),
            Command::Network(command) => network::run(command),
            Command::Manual { folder } => write_manual(&folder),
            Command::Restore(args) => restore::run(args),
            Command::Completions { shell } => print_completions(shell),
            Command::Admin(command) => admin::run(command),
        }
    });
    runtime.shutdown_timeout(shutdown_timeout);
    outcome
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "martlet", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn write_manual(folder: &Path) -> Outcome {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)?;
    Ok(ExitCode::SUCCESS)
}
