//! `setmqaut`, `dspmqaut`, `dmpmqaut`, `dmpmqcfg` and `deny`, which print in IBM MQ's layouts.

use super::client::{print, with_query};
use super::ibm_flags::{Args, Flags};
use super::table::table;
use crate::admin::api;
use crate::cli::outcome::Outcome;
use crate::text::escape_controls;

/// The flags that name the router, the object type, the profile, a principal and a group.
const SELECTION_FLAGS: [&str; 5] = ["-m", "-t", "-n", "-p", "-g"];

fn change(route: &str, mut flags: Flags) -> Outcome<()> {
    let change = api::AuthorityChange {
        router: flags.one("-m")?,
        object_type: flags.one("-t")?,
        profile: flags.one("-n")?,
        principals: flags.all("-p"),
        groups: flags.all("-g"),
        remove: flags.take("-remove"),
        rights: flags.others,
    };
    flags.admin.show(flags.admin.post(route, &change)?, |changed: &api::Changed| {
        changed.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        String::new()
    })
}

pub fn set(args: Args) -> Outcome<()> {
    change("authorities", args.read(&SELECTION_FLAGS)?)
}

pub fn deny(args: Args) -> Outcome<()> {
    let flags = args.read(&SELECTION_FLAGS)?;
    if !flags.others.is_empty() || ["-n", "-p", "-g"].iter().any(|flag| !flags.all(flag).is_empty())
    {
        return change("denials", flags);
    }
    flags.admin.show(flags.admin.get("denials")?, |all: &api::Authorities| {
        let row = |record: &api::Authority| {
            [
                record.profile.clone(),
                record.entity.clone(),
                entity_type(record).into(),
                record.rights.join(" "),
            ]
        };
        table(["TOPIC OBJECT", "ENTITY", "TYPE", "DENIED"], all.records.iter().map(row))
    })
}

fn entity_type(record: &api::Authority) -> &'static str {
    if record.is_group { "group" } else { "principal" }
}

fn rights(record: &api::Authority) -> Vec<&str> {
    if record.rights.is_empty() {
        vec!["none"]
    } else {
        record.rights.iter().map(String::as_str).collect()
    }
}

fn filter(flags: &Flags) -> Outcome<api::AuthorityFilter> {
    flags.refuse_others()?;
    Ok(api::AuthorityFilter {
        router: flags.one("-m")?,
        object_type: flags.one("-t")?,
        profile: flags.one("-n")?,
        principal: flags.one("-p")?,
        group: flags.one("-g")?,
        ..api::AuthorityFilter::default()
    })
}

pub fn display(args: Args) -> Outcome<()> {
    let flags = args.read(&SELECTION_FLAGS)?;
    let answer = flags.admin.get(&with_query("authorities/accumulated", &filter(&flags)?)?)?;
    flags.admin.show(answer, |record: &api::Authority| {
        let rights: String = record.rights.iter().map(|right| format!("\t{right}\n")).collect();
        format!(
            "Entity {} has the following authorizations for object {}:\n{rights}",
            escape_controls(&record.entity),
            record.profile
        )
    })
}

pub fn list(args: Args) -> Outcome<()> {
    let mut flags = args.read(&SELECTION_FLAGS)?;
    let [exact, with_groups, only_profiles, _all] =
        ["-x", "-e", "-l", "-a"].map(|flag| flags.take(flag));
    let filter = api::AuthorityFilter { exact, with_groups, ..filter(&flags)? };
    flags.admin.show(flags.admin.get(&with_query("authorities", &filter)?)?, |all: &api::Authorities| {
        let describe = |record: &api::Authority| {
            let (profile, object_type, entity) = (&record.profile, &record.object_type, &record.entity);
            match only_profiles {
                true => format!("profile: {profile}, object type: {object_type}\n"),
                false => format!(
                    "profile:     {profile}\nobject type: {object_type}\nentity:      {entity}\nentity type: {}\nauthority:   {}\n",
                    entity_type(record),
                    rights(record).join(" ")
                ),
            }
        };
        let mut described: Vec<String> = all.records.iter().map(describe).collect();
        described.dedup();
        described.join(if only_profiles { "" } else { "- - - - - - - -\n" })
    })
}

/// Renders one shell command for each record. Names are quoted, so that each stays one word.
fn shell_lines(command: &str, all: api::Authorities) -> Outcome<String> {
    let line = |record: &api::Authority| {
        let profile = ["-n", &record.profile].into_iter().filter(|_| record.object_type != "qmgr");
        let entity =
            ["-t", &record.object_type, if record.is_group { "-g" } else { "-p" }, &record.entity];
        let words = shlex::try_join(["-m", &all.router].into_iter().chain(profile).chain(entity))?;
        Ok(format!("{command} {words} +{}\n", rights(record).join(" +")))
    };
    all.records.iter().map(line).collect()
}

pub fn dump(args: Args) -> Outcome<()> {
    let mut flags = args.read(&["-m", "-o", "-x"])?;
    let (all_attributes, format) = (flags.take("-a"), flags.one("-o")?);
    flags.refuse_others()?;
    let (admin, router) = (&flags.admin, flags.one("-m")?);
    match format.as_deref() {
        None | Some("mqsc" | "1line") => {
            let (one_line, only) =
                (format.as_deref() == Some("1line"), flags.one("-x")?.filter(|only| only != "all"));
            print(
                &admin.get(&with_query(
                    "mqsc",
                    &api::Dump { router, all_attributes, one_line, only },
                )?)?,
            )
        }
        Some("setmqaut") => {
            let granted = admin.get(&with_query(
                "authorities",
                &api::AuthorityFilter { router, ..Default::default() },
            )?)?;
            let denied =
                shell_lines("martlet deny", serde_json::from_str(&admin.get("denials")?)?)?;
            let granted = shell_lines("setmqaut", serde_json::from_str(&granted)?)?;
            print(&format!(
                "# Made by dmpmqcfg, for sh.\nsetmqaut() {{ martlet setmqaut \"$@\"; }}\n{denied}{granted}"
            ))
        }
        Some(_) => Err("-o is mqsc, 1line or setmqaut".into()),
    }
}
