//! `martlet mqsc` and `martlet racf`.

use std::process::ExitCode;

use super::client::{AdminClient, print};
use crate::admin::api;
use crate::admin::mqsc::script::statements;
use crate::cli::input::read_input;
use crate::cli::outcome::Outcome;
use crate::text::escape_controls;

const MAX_SCRIPT_BYTES: u64 = 64 << 20;
/// A script is sent in parts of about this size, which stay within the limit of one request.
const PART_BYTES: usize = 128 << 10;
/// The exit status if any command fails, which is the same as that of IBM's `runmqsc`.
const SOME_FAILED: u8 = 10;

#[derive(clap::Args)]
pub struct MqscArgs {
    /// Refuse to run on any router but the one of this name
    router: Option<String>,
    #[command(flatten)]
    admin: AdminClient,
}

#[derive(clap::Args)]
pub struct RacfArgs {
    /// Import the profiles that start with this qualifier [default: the only one there is, or the router's name]
    #[arg(long, value_name = "NAME")]
    hlq: Option<String>,
    #[command(flatten)]
    admin: AdminClient,
}

/// The piece of a script that goes in one request.
struct Part {
    lines_before: usize,
    text: String,
}

/// Splits a script between commands, into parts of about [`PART_BYTES`].
fn parts(script: &str) -> Vec<Part> {
    let starts: Vec<usize> = statements(script).map(|statement| statement.line).collect();
    let mut parts = vec![Part { lines_before: 0, text: String::new() }];
    for (number, line) in (1..).zip(script.lines().flat_map(|line| line.split('\r'))) {
        if parts.last().is_some_and(|part| part.text.len() >= PART_BYTES)
            && starts.binary_search(&number).is_ok()
        {
            parts.push(Part { lines_before: number - 1, text: String::new() });
        }
        parts.last_mut().into_iter().for_each(|part| part.text.extend([line, "\n"]));
    }
    parts
}

pub fn mqsc(MqscArgs { router, admin }: MqscArgs) -> Outcome {
    let parts = parts(&read_input(MAX_SCRIPT_BYTES)?).into_iter();
    let requests = parts.map(|Part { lines_before, text }| api::Script {
        script: text,
        lines_before,
        router: router.clone(),
        hlq: None,
    });
    run(&admin, "mqsc", requests)
}

pub fn racf(RacfArgs { hlq, admin }: RacfArgs) -> Outcome {
    run(
        &admin,
        "racf",
        [api::Script { script: read_input(MAX_SCRIPT_BYTES)?, hlq, ..Default::default() }],
    )
}

fn run(
    admin: &AdminClient,
    route: &str,
    requests: impl IntoIterator<Item = api::Script>,
) -> Outcome {
    let mut all = api::ScriptOutcome::default();
    for request in requests {
        let outcome: api::ScriptOutcome = serde_json::from_str(&admin.post(route, &request)?)?;
        for command in outcome.commands.iter().filter(|_| !admin.json) {
            print(&command.output)?;
            let warnings = command.warnings.iter().map(|text| format!("warning: {text}"));
            for remark in warnings.chain(command.error.clone()) {
                eprintln!(
                    "line {}: {}: {}",
                    command.line,
                    escape_controls(&command.command),
                    escape_controls(&remark)
                );
            }
        }
        all.commands.extend(outcome.commands);
    }
    let failed = all.commands.iter().filter(|command| command.error.is_some()).count();
    if admin.json {
        print(&(serde_json::to_string(&all)? + "\n"))?;
    }
    eprintln!("{} commands read, {failed} of them not carried out", all.commands.len());
    Ok(if failed == 0 { ExitCode::SUCCESS } else { SOME_FAILED.into() })
}
