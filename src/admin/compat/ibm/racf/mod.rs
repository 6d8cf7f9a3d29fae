//! Imports RACF's RDEFINE and PERMIT commands for the class MXTOPIC as authority records.
//!
//! A command of that class that cannot be read refuses the whole import, since the others without
//! it could give more than was meant. Other commands are reported and left out.
//!
//! This file reads the commands, and `profiles` turns them into records.

mod profiles;

use std::collections::BTreeSet;

use axum::Json;
use tracing::Span;

use super::mqsc::script::{Operands, Statement, SyntaxError, statements};
use crate::access::{Catalog, Entity, ObjectType, Profile};
use crate::admin::api::{self, AdminError, JsonBody, Operation, Part, Routes};
use crate::admin::handles::{CatalogEditor, Current};
use crate::config::{AuthSettings, Config, PUBLIC, check_entity_name};
use profiles::{Level, Profiles, Side, UnknownLevel};

const MAX_PROFILES: usize = 2000;

/// Why a command of the class MXTOPIC cannot be read.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Level(#[from] UnknownLevel),
    #[error("the profile is missing")]
    NoProfile,
    #[error("a profile is hlq.PUBLISH.name or hlq.SUBSCRIBE.name")]
    ProfileForm,
    /// Martlet does not allow this name for a profile, a user or a group.
    #[error("{0}")]
    BadName(String),
}

impl ReadError {
    fn bad_name(problem: impl std::fmt::Display) -> Self {
        Self::BadName(problem.to_string())
    }
}

/// One RDEFINE or PERMIT.
struct Command {
    /// The profile's high-level qualifier, which names the queue manager.
    hlq: String,
    side: Side,
    profile: Profile,
    /// `None` takes the entity off the access list.
    entries: Vec<(Entity, Option<Level>)>,
}

/// Finds the user, or else the group, that an id stands for. RACF writes names in upper case, and
/// does not say whether a name is a user's or a group's.
fn entity(id: &str, auth: &AuthSettings) -> Result<Entity, ReadError> {
    let groups = auth.groups.keys().chain(auth.users.values().flat_map(|user| &user.groups));
    let user =
        auth.users.keys().find(|name| name.eq_ignore_ascii_case(id)).map(|name| Entity::user(name));
    let group = || {
        groups
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(id))
            .map(|name| Entity::group(name))
    };
    match id {
        "*" => Ok(Entity::group(PUBLIC)),
        _ => Ok(user
            .or_else(group)
            .unwrap_or(Entity::group(&check_entity_name(id).map_err(ReadError::bad_name)?))),
    }
}

/// `None` for a command that is not an RDEFINE or a PERMIT of the class MXTOPIC.
fn read(statement: &Statement, auth: &AuthSettings) -> Result<Option<Command>, ReadError> {
    let [verb, class] = statement.head();
    let defines = ["RDEFINE", "RDEF"].contains(&verb.as_str());
    if !(defines && class == "MXTOPIC" || ["PERMIT", "PE"].contains(&verb.as_str())) {
        return Ok(None);
    }
    // MXTOPIC's profiles keep their case, so the name must not go through the parser.
    let name = statement
        .text
        .split_whitespace()
        .nth(if defines { 2 } else { 1 })
        .ok_or(ReadError::NoProfile)?;
    let (_, rest) = statement.text.split_once(name).unwrap_or_default();
    let mut operands = Operands::new(Statement { text: rest.into(), ..*statement }.words()?)?;
    if !defines && operands.one("CLASS")?.as_deref() != Some("MXTOPIC") {
        return Ok(None);
    }
    let entries = if defines {
        ["OWNER", "DATA", "AUDIT"]
            .into_iter()
            .try_for_each(|remark| operands.list(remark).map(drop))?;
        vec![(
            Entity::group(PUBLIC),
            Some(Level::parse(operands.one("UACC")?.as_deref().unwrap_or("NONE"))?),
        )]
    } else {
        let level = Level::parse(
            operands.one("ACCESS")?.or(operands.one("ACC")?).as_deref().unwrap_or("READ"),
        )?;
        let (level, ids) = (
            (!operands.flag("DELETE")).then_some(level),
            operands.list("ID")?.ok_or(SyntaxError::Missing("ID".into()))?,
        );
        ids.iter().map(|id| Ok((entity(id, auth)?, level))).collect::<Result<_, ReadError>>()?
    };
    operands.finish()?;
    let (hlq, side, object) =
        match name.trim_matches(['\'', '(', ')']).splitn(3, '.').collect::<Vec<_>>()[..] {
            [hlq, side, object] if side.eq_ignore_ascii_case("PUBLISH") => {
                (hlq, Side::Publish, object)
            }
            [hlq, side, object] if side.eq_ignore_ascii_case("SUBSCRIBE") => {
                (hlq, Side::Subscribe, object)
            }
            _ => return Err(ReadError::ProfileForm),
        };
    Ok(Some(Command {
        hlq: hlq.into(),
        side,
        profile: Profile::parse(&object.replace('%', "?")).map_err(ReadError::bad_name)?,
        entries,
    }))
}

/// Blanks out `/* ... */`, which also ends with its line.
fn without_comments(script: &str) -> String {
    let strip = |line: &str| {
        let mut parts = line.split("/*");
        let first = parts.next();
        let after = parts.filter_map(|part| Some(part.split_once("*/")?.1));
        first.into_iter().chain(after).collect::<Vec<_>>().join(" ") + "\n"
    };
    script.lines().map(strip).collect()
}

fn import(
    catalog: &mut Catalog,
    config: &Config,
    request: &api::Script,
) -> Result<api::ScriptOutcome, AdminError> {
    let mut commands = Vec::new();
    for statement in statements(&without_comments(&request.script)) {
        let line = statement.line.saturating_add(request.lines_before);
        let refuse =
            |problem| AdminError::invalid(format!("line {line}: {problem}; nothing was imported"));
        let outcome = api::CommandOutcome {
            line,
            command: statement.head()[0].clone(),
            ..Default::default()
        };
        commands.push((read(&statement, &config.auth).map_err(refuse)?, outcome));
    }
    let hlqs: BTreeSet<&str> =
        commands.iter().filter_map(|(command, _)| Some(command.as_ref()?.hlq.as_str())).collect();
    let sole = hlqs.first().copied().filter(|_| hlqs.len() == 1);
    let hlq = request.hlq.as_deref().or(sole).unwrap_or(config.name.as_str()).to_owned();
    let mut profiles = Profiles::default();
    for (command, outcome) in &mut commands {
        match command.take() {
            None => {
                outcome.error =
                    Some("only RDEFINE and PERMIT of the class MXTOPIC are imported".into())
            }
            Some(command) if !command.hlq.eq_ignore_ascii_case(&hlq) => {
                outcome.error =
                    Some(format!("it is for {:?}, not for {hlq:?}; --hlq chooses", command.hlq));
            }
            Some(Command { side, profile, entries, .. }) => match catalog
                .check_profile(ObjectType::TOPIC, &profile)
            {
                Ok(()) => outcome.warnings = profiles.add(side, profile, entries),
                Err(error) => outcome.error = Some(format!("{error}; define it, and import again")),
            },
        }
    }
    if profiles.len() > MAX_PROFILES {
        return Err(AdminError::invalid(format!("one import has at most {MAX_PROFILES} profiles")));
    }
    profiles
        .authorities(catalog)
        .into_iter()
        .for_each(|authority| catalog.set_authority(authority));
    Ok(api::ScriptOutcome { commands: commands.into_iter().map(|(_, outcome)| outcome).collect() })
}

/// The part behind `/racf`.
pub struct RacfImporter {
    pub current: Current,
    pub catalog: CatalogEditor,
    pub span: Span,
}

impl RacfImporter {
    async fn import(&self, request: &api::Script) -> Result<api::ScriptOutcome, AdminError> {
        self.current.check_router_name(request.router.as_deref())?;
        let config = self.current.config();
        let outcome = self.catalog.change(|catalog| import(catalog, &config, request)).await?;
        tracing::info!(parent: &self.span, "RACF profiles imported");
        Ok(outcome)
    }
}

pub fn routes(routes: &mut Routes<RacfImporter>) {
    routes.add(
        Operation::post("/racf", "Import RACF's profiles")
            .takes::<api::Script>()
            .gives::<api::ScriptOutcome>(),
        async |racf: Part<RacfImporter>, body: JsonBody<api::Script>| {
            racf.import(&body?.0).await.map(Json)
        },
    );
}
