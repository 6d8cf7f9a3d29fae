//! IBM MQ's script commands, for topics, queues, subscriptions and authorities. Each command is
//! carried out whole or not at all, and the script goes on after one that fails.
//!
//! | Module | Job |
//! |---|---|
//! | This one | Runs a script. `run_command` has the table of commands |
//! | `dump` | Writes the definitions as a script |
//! | `topics`, `status`, `queues`, `subscriptions`, `records` | The commands, by kind of object |
//! | `delivery` | The keywords for a queue's attributes of delivery |
//! | `display` | The layout that DISPLAY prints |
//! | `command` | What a command is given, and what it returns |
//! | `script` | The syntax |

mod command;
mod delivery;
mod display;
mod dump;
mod queues;
mod records;
pub mod script;
mod status;
mod subscriptions;
#[cfg(test)]
mod tests;
mod topics;

use axum::{Extension, Json};
use tracing::Span;

pub use command::Objects;

use crate::access::Catalog;
use crate::admin::api::{
    self, AdminError, AuditNote, JsonBody, Operation, Part, QueryString, Routes,
};
use crate::admin::handles::CatalogEditor;
use command::{CommandError, Context, Outcome, Verb};
use script::{Operands, Statement};

/// Once a script has printed this much, its further DISPLAY commands fail.
const MAX_OUTPUT_BYTES: usize = 64 << 20;
const UNKNOWN_COMMAND: &str = "Martlet has no such command; it has those for TOPIC, TPSTATUS, QLOCAL, SUB, AUTHREC and DENYREC";

/// `lines_before` is added to the line numbers, for a script that is sent in several requests.
fn run_script(
    objects: &Objects,
    catalog: &mut Catalog,
    script: &str,
    lines_before: usize,
) -> api::ScriptOutcome {
    let mut output_bytes = 0;
    let commands = script::statements(script).map(|statement| {
        let mut context = Context { objects, catalog, warnings: Vec::new() };
        let outcome = run_command(&mut context, &statement, output_bytes);
        output_bytes += outcome.as_ref().map_or(0, String::len);
        api::CommandOutcome {
            line: statement.line.saturating_add(lines_before),
            command: statement.head().join(" ").trim_end().into(),
            warnings: context.warnings,
            error: outcome.as_ref().err().map(ToString::to_string),
            output: outcome.unwrap_or_default(),
        }
    });
    api::ScriptOutcome { commands: commands.collect() }
}

/// `output_bytes` is how much the script's earlier commands have printed.
fn run_command(context: &mut Context<'_>, statement: &Statement, output_bytes: usize) -> Outcome {
    let [verb, object] = statement.head();
    let verb = match verb.as_str() {
        "DEFINE" | "DEF" => Verb::Define,
        "ALTER" | "ALT" => Verb::Alter,
        "DELETE" => Verb::Delete,
        "DISPLAY" | "DIS" if output_bytes > MAX_OUTPUT_BYTES => {
            return Err(CommandError::invalid("the script has displayed more than 64 MiB"));
        }
        "DISPLAY" | "DIS" => Verb::Display,
        "SET" => Verb::Set,
        "CLEAR" => Verb::Clear,
        _ => return Err(CommandError::invalid(UNKNOWN_COMMAND)),
    };
    let command: fn(&mut Context<'_>, Verb, Operands) -> Outcome = match (object.as_str(), verb) {
        ("TOPIC", Verb::Define | Verb::Alter) => topics::define,
        ("TOPIC", Verb::Delete) => topics::delete,
        ("TOPIC", Verb::Display) => topics::display,
        ("TPSTATUS", Verb::Display) => status::display,
        ("QLOCAL" | "QL", Verb::Define | Verb::Alter) => queues::define,
        ("QLOCAL" | "QL", Verb::Delete) => queues::delete,
        ("QLOCAL" | "QL", Verb::Clear) => queues::clear,
        ("QLOCAL" | "QL" | "QUEUE" | "Q", Verb::Display) => queues::display,
        ("SUB", Verb::Define | Verb::Alter) => subscriptions::define,
        ("SUB", Verb::Delete) => subscriptions::delete,
        ("SUB", Verb::Display) => subscriptions::display,
        ("AUTHREC" | "DENYREC", Verb::Set | Verb::Delete) => records::change,
        ("AUTHREC", Verb::Display) => records::display_authorities,
        ("DENYREC", Verb::Display) => records::display_denials,
        _ => return Err(CommandError::invalid(UNKNOWN_COMMAND)),
    };
    command(context, verb, Operands::new(statement.words()?.into_iter().skip(1))?)
}

/// The commands that have changed something. One that has failed is only counted, since it may be
/// for one of IBM's objects that hold a password.
fn audit_note(script: &str, outcome: &api::ScriptOutcome) -> AuditNote {
    let failed = outcome.commands.iter().filter(|command| command.error.is_some()).count();
    let changes =
        script::statements(script).zip(&outcome.commands).filter(|(_, own)| is_change(own));
    let texts = Vec::from_iter(changes.map(|(statement, _)| statement.text));
    AuditNote(format!("changes: {}, failures: {failed}. {}", texts.len(), texts.join("; ")))
}

fn is_change(outcome: &api::CommandOutcome) -> bool {
    outcome.error.is_none() && !outcome.command.starts_with("DIS")
}

/// The part behind `/mqsc`.
pub struct Mqsc {
    pub objects: Objects,
    pub catalog: CatalogEditor,
    pub span: Span,
}

impl Mqsc {
    async fn run(&self, request: &api::Script) -> Result<api::ScriptOutcome, AdminError> {
        self.objects.current.check_router_name(request.router.as_deref())?;
        if request.hlq.is_some() {
            return Err(AdminError::invalid("hlq is for RACF, and selects nothing in MQSC"));
        }
        let run = |catalog: &mut Catalog| {
            Ok::<_, AdminError>(run_script(
                &self.objects,
                catalog,
                &request.script,
                request.lines_before,
            ))
        };
        let outcome = self.catalog.change(run).await?;
        let changes = outcome.commands.iter().filter(|outcome| is_change(outcome)).count();
        if changes > 0 {
            tracing::info!(parent: &self.span, changes, "an MQSC script was run");
        }
        Ok(outcome)
    }

    fn dump(&self, request: &api::Dump) -> Result<String, AdminError> {
        self.objects.current.check_router_name(request.router.as_deref())?;
        dump::script(&self.objects, request)
    }
}

pub fn routes(routes: &mut Routes<Mqsc>) {
    routes.add(
        Operation::get("/mqsc", "The definitions as an MQSC script")
            .query::<api::Dump>()
            .gives_as::<String>("text/plain"),
        async |mqsc: Part<Mqsc>, query: QueryString<api::Dump>| mqsc.dump(&query?.0),
    );
    routes.add(
        Operation::post("/mqsc", "Run an MQSC script")
            .takes::<api::Script>()
            .gives::<api::ScriptOutcome>(),
        async |mqsc: Part<Mqsc>, body: JsonBody<api::Script>| {
            let request = body?.0;
            let outcome = mqsc.run(&request).await?;
            Ok::<_, AdminError>((Extension(audit_note(&request.script, &outcome)), Json(outcome)))
        },
    );
}
