//! `sys$scheduler`: jobs, and when each runs next.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::calendar::{Calendar, parse_date};
use super::job::{BackupSettings, Job};
use super::reader::Reader;
use super::time_expression::TimeExpression;

const MAX_BASE_CALENDARS: usize = 16;
/// Long enough to reach the next leap day, which can be eight years away.
const DAYS_TO_LOOK_AHEAD: usize = 9 * 366;

/// A `<schedule>`: a job, and the days and times at which it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub name: String,
    pub enabled: bool,
    /// Logs every run, not only those that change something.
    pub logging: bool,
    pub calendar: Option<String>,
    pub from: Option<Date>,
    pub to: Option<Date>,
    pub times: TimeExpression,
    pub job: Job,
}

impl Schedule {
    fn read(
        reader: &Reader<'_>,
        name: String,
        calendars: &BTreeMap<String, Calendar>,
    ) -> Option<Self> {
        let bound = |attribute, open: &str| {
            let parse = |text: &str| {
                if text.trim().eq_ignore_ascii_case(open) {
                    Ok(None)
                } else {
                    parse_date(text).map(Some)
                }
            };
            reader.parsed(attribute, parse).flatten()
        };
        let (from, to) = (bound("date-from", "now"), bound("date-to", "forever"));
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            reader.error("date-from is after date-to");
        }
        let calendar = reader.text("calendar").filter(|name| !name.is_empty());
        if let Some(name) = calendar.as_ref().filter(|name| !calendars.contains_key(*name)) {
            reader.error(format!("there is no calendar {name:?}"));
        }
        let (enabled, logging) = (
            reader.flag("enabled").unwrap_or(false),
            reader.flag("logging-enabled").unwrap_or(false),
        );
        let times = reader.parsed(reader.required("time-expression"), TimeExpression::parse);
        Some(Self {
            job: Job::read(reader)?,
            times: times?,
            name,
            enabled,
            logging,
            calendar,
            from,
            to,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerSettings {
    pub calendars: BTreeMap<String, Calendar>,
    pub schedules: Vec<Schedule>,
    /// Set if a schedule has the Backup job.
    pub backup: Option<BackupSettings>,
}

impl SchedulerSettings {
    pub(super) fn read(swiftlet: &Reader<'_>) -> Self {
        let calendars = swiftlet
            .list("calendars", "calendar", |reader, name| Some((name, Calendar::read(reader))));
        let calendars = BTreeMap::from_iter(calendars);
        let schedules = swiftlet
            .list("schedules", "schedule", |reader, name| Schedule::read(reader, name, &calendars));
        let settings = Self { calendars, schedules, backup: None };
        for name in settings.calendars.keys() {
            if let Some(base) =
                settings.chain(Some(name)).last().and_then(|last| last.base.as_ref())
            {
                swiftlet.error(format!("the calendar {name:?} rests on {base:?}, which does not exist or leads in a circle"));
            }
        }
        settings
    }

    /// Reads `<backup>` from `sys$store`. With no Backup job it is left to be reported as unused.
    pub(super) fn read_backup(&mut self, store: &Reader<'_>) {
        if self.schedules.iter().any(|schedule| schedule.job == Job::Backup) {
            self.backup = BackupSettings::read(store);
        }
    }

    /// A calendar, its base, that calendar's base, and so on.
    fn chain(&self, name: Option<&String>) -> impl Iterator<Item = &Calendar> {
        let first = name.and_then(|name| self.calendars.get(name));
        std::iter::successors(first, |calendar| self.calendars.get(calendar.base.as_ref()?))
            .take(MAX_BASE_CALENDARS + 1)
    }

    /// The first run of a schedule that is later than `after`.
    pub fn next_run(
        &self,
        schedule: &Schedule,
        zone: &TimeZone,
        after: Timestamp,
    ) -> Option<Timestamp> {
        let yesterday =
            zone.to_datetime(after).date().yesterday().ok().filter(|_| schedule.enabled)?;
        let days =
            std::iter::successors(Some(yesterday.max(schedule.from.unwrap_or(Date::MIN))), |day| {
                day.tomorrow().ok()
            });
        days.take(DAYS_TO_LOOK_AHEAD)
            .take_while(|day| schedule.to.is_none_or(|to| *day <= to))
            .filter(|day| {
                self.chain(schedule.calendar.as_ref()).all(|calendar| calendar.passes(*day))
            })
            .find_map(|day| schedule.times.next_on(day, zone, after))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Diagnostics};

    const CALENDARS: &str = "<calendars>
        <calendar name='workdays' enable-weekdays='true'><weekdays day-01='true' day-07='true'/></calendar>
        <calendar name='open' base-calendar='workdays' enable-annualdays='true' enable-dateranges='true'>
          <annualdays><annualday name='x' day='01' month='April'/></annualdays>
          <date-ranges><date-range name='x' from='2031-04-03' to='2031-04-07'/></date-ranges></calendar>
        <calendar name='paydays' type='include' enable-monthdays='true' enable-monthdays-last='true'>
          <monthdays day-15='true' last='true'/></calendar></calendars>";

    fn parse(attributes: &str) -> Result<SchedulerSettings, Diagnostics> {
        let parameters = ["Client Id Predicate", "Durable Name Predicate"]
            .map(|name| format!("<parameter name='{name}' value='%'/>"))
            .concat();
        let xml = format!(
            "<swiftlet name='sys$scheduler'>{CALENDARS}<schedules><schedule name='s' enabled='true' job-group='Topic Manager'
             job-name='Delete Durable' {attributes}><parameters>{parameters}</parameters></schedule></schedules></swiftlet>"
        );
        Config::parse(xml.as_bytes(), &|_| None).map(|(config, _)| config.scheduler)
    }

    /// The first four runs after noon on Friday 28 March 2031. Clocks go forward on the Sunday.
    fn runs(attributes: &str) -> String {
        let (settings, zone) =
            (parse(attributes).unwrap(), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        let next = |after: &Timestamp| settings.next_run(&settings.schedules[0], &zone, *after);
        let runs = std::iter::successors(next(&"2031-03-28T11:00Z".parse().unwrap()), next).take(4);
        runs.map(|run| zone.to_datetime(run).strftime("%d %H:%M").to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }

    #[test]
    fn a_schedule_runs_when_its_expression_dates_and_calendar_say() {
        for (attributes, expected) in [
            ("time-expression='AT 12:00, 2:30:00'", "29 02:30, 29 12:00, 30 03:30, 30 12:00"),
            (
                "time-expression='start 11:00 stop 13:00 delay 30m'",
                "28 12:30, 28 13:00, 29 11:00, 29 11:30",
            ),
            (
                "time-expression='Start 23:00 Stop 01:00 Delay 1H' date-to='2031-03-28'",
                "28 23:00, 29 00:00, 29 01:00",
            ),
            (
                "time-expression='start 13:00 stop 20:00 delay 60s repeat 2'",
                "28 13:00, 28 13:01, 29 13:00, 29 13:01",
            ),
            (
                "time-expression='at 08:00' date-from='2050-01-02' date-to='2050-01-03'",
                "02 08:00, 03 08:00",
            ),
            (
                "time-expression='at 08:00' calendar='open'",
                "31 08:00, 02 08:00, 08 08:00, 09 08:00",
            ),
            (
                "time-expression='at 08:00' calendar='paydays'",
                "31 08:00, 15 08:00, 30 08:00, 15 08:00",
            ),
        ] {
            assert_eq!(runs(attributes), expected, "{attributes}");
        }
    }

    #[test]
    fn a_bad_schedule_is_refused_with_its_cause() {
        for (attributes, cause) in [
            ("time-expression='at 24:00'", "not a time"),
            ("time-expression='every 5m'", "write \"at T"),
            ("time-expression='start 1:00 stop 2:00 delay 0s'", "the delay"),
            ("time-expression='start 1:00 stop 2:00 delay 1s repeat 0'", "repeat takes"),
            ("time-expression='at 1:00' date-from='01/02/2031'", "2031-12-24"),
            ("time-expression='at 1:00' calendar='holidays'", "no calendar"),
        ] {
            assert!(parse(attributes).unwrap_err().to_string().contains(cause), "{attributes}");
        }
    }
}
