//! The jobs that a schedule can run, under SwiftMQ's names.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::reader::{Reader, suggest_nearest};
use super::syntax_advice;
use crate::names::ClientId;
use crate::selector::Selector;
use crate::topic::Like;

const CLIENT_PREDICATE: &str = "Client Id Predicate";
const DURABLE_PREDICATE: &str = "Durable Name Predicate";
const QUEUE_PREDICATE: &str = "Queue Name Predicate";
const QUEUE: &str = "Queue Name";
const SOURCE: &str = "Source Queue";
const TARGET: &str = "Target Queue";
/// The only parameter that a job can do without.
const SELECTOR: &str = "Message Selector";
const DEFAULT_GENERATIONS: i64 = 3;

/// How a file names a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobName {
    pub group: &'static str,
    pub name: &'static str,
    parameters: &'static [&'static str],
}

const DELETE_DURABLE: JobName = JobName {
    group: "Topic Manager",
    name: "Delete Durable",
    parameters: &[CLIENT_PREDICATE, DURABLE_PREDICATE],
};
const QUEUE_PURGER: JobName =
    JobName { group: "Queue Manager", name: "Queue Purger", parameters: &[QUEUE, SELECTOR] };
const MULTI_QUEUE_PURGER: JobName = JobName {
    group: "Queue Manager",
    name: "Multi Queue Purger",
    parameters: &[QUEUE_PREDICATE, SELECTOR],
};
const QUEUE_MOVER: JobName = JobName {
    group: "Queue Manager",
    name: "Queue Mover",
    parameters: &[SOURCE, TARGET, SELECTOR],
};
const BACKUP: JobName = JobName { group: "Store", name: "Backup", parameters: &[] };
const JOBS: [JobName; 5] = [DELETE_DURABLE, QUEUE_PURGER, MULTI_QUEUE_PURGER, QUEUE_MOVER, BACKUP];

/// SwiftMQ's other groups of jobs, and its other jobs in the groups above. They are reported as unused.
const UNUSED_GROUPS: [&str; 5] = ["Routing", "JMS", "JMS Bridge", "Streams", "Accounting"];
const UNUSED_JOBS: [&str; 5] =
    ["Queue Cleanup", "Queue Cleanup DLQ", "Queue Reset", "Scan", "Shrink"];

/// The Delete Durable job, with its patterns for the client id and the durable's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeleteDurables {
    pub client: Like,
    pub name: Like,
}

impl DeleteDurables {
    pub fn covers(&self, client: &ClientId, name: &str) -> bool {
        self.client.matches(client.as_str()) && self.name.matches(name)
    }
}

/// What a schedule does. A selector is one that parses, and is not blank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    DeleteDurables(DeleteDurables),
    Purge { queue: String, selector: Option<String> },
    PurgeMatching { queues: Like, selector: Option<String> },
    Move { from: String, to: String, selector: Option<String> },
    Backup,
}

impl Job {
    pub fn name(&self) -> JobName {
        match self {
            Self::DeleteDurables(_) => DELETE_DURABLE,
            Self::Purge { .. } => QUEUE_PURGER,
            Self::PurgeMatching { .. } => MULTI_QUEUE_PURGER,
            Self::Move { .. } => QUEUE_MOVER,
            Self::Backup => BACKUP,
        }
    }

    /// The parameters that are set, as a file gives them.
    pub(super) fn parameters(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let (mut values, selector) = match self {
            Self::DeleteDurables(job) => {
                (vec![job.client.to_string(), job.name.to_string()], &None)
            }
            Self::Purge { queue, selector } => (vec![queue.clone()], selector),
            Self::PurgeMatching { queues, selector } => (vec![queues.to_string()], selector),
            Self::Move { from, to, selector } => (vec![from.clone(), to.clone()], selector),
            Self::Backup => (Vec::new(), &None),
        };
        values.extend(selector.clone());
        self.name().parameters.iter().copied().zip(values)
    }

    /// Reads the job of a `<schedule>`. `None` if it is wrong or unused, which has been reported.
    pub(super) fn read(reader: &Reader<'_>) -> Option<Self> {
        let group =
            reader.text(reader.required("job-group")).unwrap_or(DELETE_DURABLE.group.into());
        let name = reader.text(reader.required("job-name")).unwrap_or(DELETE_DURABLE.name.into());
        let job = JOBS.into_iter().find(|job| job.group == group && job.name == name);
        let values = reader.list("parameters", "parameter", |parameter, name| {
            let value = read_parameter(parameter, &name, job);
            Some((name, value))
        });
        let Some(job) = job else {
            report_unknown(reader, &group, &name);
            return None;
        };
        let mut values = BTreeMap::from_iter(values);
        let selector = values.remove(SELECTOR).flatten();
        if selector.as_ref().is_some_and(|text| text.trim().is_empty()) {
            // Not an error, since a file that has this was valid while these jobs were unused.
            reader.likely_mistake(format!(
                "the {SELECTOR} is empty, so the job does not run; leave it out to take every message"
            ));
            return None;
        }
        let mut text = |name: &str| {
            values.remove(name).unwrap_or_else(|| {
                reader.error(format!("the parameter {name:?} is required"));
                None
            })
        };
        let like = |text: Option<String>| Like::new(&text?).ok();
        Some(if job == DELETE_DURABLE {
            let (client, name) = (text(CLIENT_PREDICATE), text(DURABLE_PREDICATE));
            Self::DeleteDurables(DeleteDurables { client: like(client)?, name: like(name)? })
        } else if job == QUEUE_PURGER {
            Self::Purge { queue: text(QUEUE)?, selector }
        } else if job == MULTI_QUEUE_PURGER {
            Self::PurgeMatching { queues: like(text(QUEUE_PREDICATE))?, selector }
        } else if job == QUEUE_MOVER {
            let (from, to) = Option::zip(text(SOURCE), text(TARGET))?;
            if from == to {
                reader.error(format!("the {SOURCE} and the {TARGET} are the same"));
            }
            Self::Move { from, to, selector }
        } else {
            Self::Backup
        })
    }
}

/// A parameter's value, unless it is wrong.
fn read_parameter(parameter: &Reader<'_>, name: &str, job: Option<JobName>) -> Option<String> {
    let value = parameter.required("value");
    let Some(job) = job else { return parameter.text(value) };
    if job.parameters.is_empty() {
        parameter.error(format!("the job {:?} has no parameters", job.name));
    } else if !job.parameters.contains(&name) {
        let advice = suggest_nearest(name, job.parameters.iter().copied());
        parameter.error(format!("unknown parameter; {advice}"));
    }
    match name {
        CLIENT_PREDICATE | DURABLE_PREDICATE | QUEUE_PREDICATE => {
            parameter.check_syntax(value, syntax_advice::of_like);
            parameter.parsed(value, |text| Like::new(text).map(|_| text.into()))
        }
        SELECTOR => parameter.parsed(value, |text| Selector::parse(text).map(|_| text.into())),
        _ => parameter.parsed(value, |text| match text.trim() {
            "" => Err("it is empty"),
            name => Ok(name.into()),
        }),
    }
}

fn report_unknown(reader: &Reader<'_>, group: &str, name: &str) {
    let of_group = || JOBS.iter().filter(|job| job.group == group).map(|job| job.name);
    let advice = || format!("unknown job-name; {}", suggest_nearest(name, of_group()));
    if UNUSED_GROUPS.contains(&group) {
        reader.note_unused();
    } else if of_group().next().is_none() {
        let groups = [DELETE_DURABLE.group, QUEUE_PURGER.group, BACKUP.group];
        reader.error(format!("unknown job-group; {}", suggest_nearest(group, groups.into_iter())));
    } else if group == DELETE_DURABLE.group {
        reader.error(advice());
    } else {
        // Another release of SwiftMQ may have more jobs in these groups.
        reader.note_unused();
        if !UNUSED_JOBS.contains(&name) {
            reader.likely_mistake(advice());
        }
    }
}

/// `<backup>` in `sys$store`: where the Backup job writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackupSettings {
    pub path: PathBuf,
    /// How many backups are kept.
    pub generations: usize,
}

impl BackupSettings {
    pub(super) fn read(store: &Reader<'_>) -> Option<Self> {
        if store.elements("backup").next().is_none() {
            store.error(
                "a schedule has the job \"Backup\", so sys$store needs <backup path=\"...\"/>",
            );
        }
        let mut settings = None;
        store.each("backup", |backup| {
            let generations = backup.number("keep-generations", 1..=i32::MAX.into());
            let generations = generations.unwrap_or(DEFAULT_GENERATIONS) as usize;
            settings = backup.path(backup.required("path")).map(|path| Self { path, generations });
        });
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const STORE: &str =
        "<swiftlet name='sys$store'><backup path='/b' keep-generations='2'/></swiftlet>";

    /// The configuration and its warnings, or its errors. Parameters are `name=value`, parted by `|`.
    fn parse(job: &str, parameters: &str, store: &str) -> Result<(Config, String), String> {
        let (group, name) = job.split_once('/').unwrap();
        let parameters = parameters.split('|').filter_map(|pair| pair.split_once('='));
        let parameters = String::from_iter(
            parameters.map(|(name, value)| format!("<parameter name='{name}' value='{value}'/>")),
        );
        let xml = format!(
            "<router name='r'>{store}<swiftlet name='sys$scheduler'><schedules><schedule name='s' job-group='{group}' job-name='{name}'
             time-expression='at 03:00'><parameters>{parameters}</parameters></schedule></schedules></swiftlet></router>"
        );
        let parsed = Config::parse(xml.as_bytes(), &|_| None).map_err(|errors| errors.to_string());
        parsed.map(|(config, warnings)| (config, format!("{warnings:?}")))
    }

    #[test]
    fn each_job_is_read_and_comes_back_from_an_export() {
        for (job, parameters) in [
            ("Topic Manager/Delete Durable", "Client Id Predicate=a%|Durable Name Predicate=%"),
            ("Queue Manager/Queue Purger", "Queue Name=rt$shop"),
            ("Queue Manager/Multi Queue Purger", "Queue Name Predicate=t%|Message Selector=a = 1"),
            ("Queue Manager/Queue Mover", "Source Queue=a|Target Queue=b@c|Message Selector=a = 1"),
            ("Store/Backup", ""),
        ] {
            let (config, _) = parse(job, parameters, STORE).unwrap();
            let read = &config.scheduler.schedules[0].job;
            let values =
                Vec::from_iter(read.parameters().map(|(name, text)| format!("{name}={text}")));
            assert_eq!(format!("{}/{}", read.name().group, read.name().name), job);
            assert_eq!(values.join("|"), parameters);
            assert_eq!(config.scheduler.backup.is_some(), *read == Job::Backup);
            let (exported, _) =
                Config::parse(config.to_xml().unwrap().as_bytes(), &|_| None).unwrap();
            assert_eq!(exported.scheduler, config.scheduler);
        }
    }

    #[test]
    fn a_bad_job_is_refused_with_its_cause() {
        for (job, parameters, store, cause) in [
            ("Queue Manager/Queue Purger", "", "", "\"Queue Name\" is required"),
            ("Queue Manager/Queue Purger", "Queue Name= ", "", "it is empty"),
            ("Queue Manager/Queue Purger", "Queue Name=q|Selector=a", "", "unknown parameter"),
            (
                "Queue Manager/Queue Purger",
                "Queue Name=q|Message Selector=a =",
                "",
                "value=\"a =\"",
            ),
            ("Queue Manager/Queue Mover", "Source Queue=q|Target Queue=q", "", "are the same"),
            ("Queue Manger/Queue Purger", "", "", "unknown job-group"),
            ("Topic Manager/Delete Durables", "", "", "unknown job-name"),
            ("Store/Backup", "", "", "needs <backup"),
            ("Store/Backup", "a=b", STORE, "has no parameters"),
            ("Store/Backup", "", &STORE.replace('2', "0"), "keep-generations"),
        ] {
            let errors = parse(job, parameters, store).unwrap_err();
            assert!(errors.contains(cause), "{job} {parameters}: {errors}");
        }
    }

    #[test]
    fn a_job_with_an_empty_selector_is_pointed_out_and_does_not_run() {
        let parameters = "Queue Name=q|Message Selector= ";
        let (config, warnings) = parse("Queue Manager/Queue Purger", parameters, "").unwrap();
        assert!(config.scheduler.schedules.is_empty() && warnings.contains("is empty"));
    }

    #[test]
    fn another_job_is_unused_and_a_misspelt_one_is_pointed_out() {
        for (job, is_misspelt) in [("Store/Shrink", false), ("Queue Manager/Queue Purgr", true)] {
            let (config, warnings) = parse(job, "Queue Name=q", "").unwrap();
            assert!(config.scheduler.schedules.is_empty() && warnings.contains("schedule"));
            assert_eq!(
                format!("{:?}", config.likely_mistakes).contains("Queue Purger"),
                is_misspelt
            );
        }
    }
}
