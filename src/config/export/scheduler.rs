//! Writes `sys$scheduler`.

use super::node::{Node, element, include_or_exclude, named};
use crate::config::calendar::{Calendar, DAYS};
use crate::config::schedule::SchedulerSettings;

fn calendar(name: &str, calendar: &Calendar) -> Node {
    let days = |tag, days: &std::collections::BTreeSet<i8>| {
        days.iter().fold(element(tag), |node, day| node.with(DAYS[*day as usize - 1], true))
    };
    let annual = calendar.annual_days.iter().map(|(month, day)| {
        named("annualday", format!("{month}-{day}")).with("month", month).with("day", day)
    });
    let ranges = (1..).zip(&calendar.ranges).map(|(number, range)| {
        named("date-range", number).with("from", range.start()).with("to", range.end())
    });
    let flags = [
        "enable-weekdays",
        "enable-monthdays",
        "enable-monthdays-last",
        "enable-annualdays",
        "enable-dateranges",
    ];
    flags
        .into_iter()
        .fold(named("calendar", name), |node, flag| node.with(flag, true))
        .with("type", include_or_exclude(calendar.include))
        .with_some("base-calendar", calendar.base.as_ref())
        .child(days("weekdays", &calendar.weekdays))
        .child(days("monthdays", &calendar.month_days).with("last", calendar.last_of_month))
        .list("annualdays", annual)
        .list("date-ranges", ranges)
}

/// The `<backup>` of `sys$store`, if a schedule uses it.
pub fn backup(settings: &SchedulerSettings) -> Option<Node> {
    let backup = settings.backup.as_ref()?;
    let path = std::path::absolute(&backup.path).unwrap_or(backup.path.clone());
    Some(
        element("backup").with("path", path.display()).with("keep-generations", backup.generations),
    )
}

pub fn swiftlet(settings: &SchedulerSettings) -> Node {
    let schedules = settings.schedules.iter().map(|schedule| {
        let parameters = schedule.job.parameters();
        named("schedule", &schedule.name)
            .with("enabled", schedule.enabled)
            .with("logging-enabled", schedule.logging)
            .with("job-group", schedule.job.name().group)
            .with("job-name", schedule.job.name().name)
            .with("time-expression", &schedule.times)
            .with_some("calendar", schedule.calendar.as_ref())
            .with_some("date-from", schedule.from)
            .with_some("date-to", schedule.to)
            .list(
                "parameters",
                parameters.map(|(name, value)| named("parameter", name).with("value", value)),
            )
    });
    named("swiftlet", "sys$scheduler")
        .list("calendars", settings.calendars.iter().map(|(name, days)| calendar(name, days)))
        .list("schedules", schedules)
}
