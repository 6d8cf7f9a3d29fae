//! The scheduler's calendars: which days a schedule runs on.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jiff::civil::Date;

use super::reader::Reader;

#[rustfmt::skip]
pub(super) const DAYS: [&str; 31] = [
    "day-01", "day-02", "day-03", "day-04", "day-05", "day-06", "day-07", "day-08", "day-09", "day-10", "day-11",
    "day-12", "day-13", "day-14", "day-15", "day-16", "day-17", "day-18", "day-19", "day-20", "day-21", "day-22",
    "day-23", "day-24", "day-25", "day-26", "day-27", "day-28", "day-29", "day-30", "day-31",
];

/// A `<calendar>`. It holds only the kinds of day whose `enable-` attribute is true.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    /// True if a schedule runs only on the listed days, and false if it skips them.
    pub include: bool,
    /// The name of another calendar that a day must pass too.
    pub base: Option<String>,
    /// From 1 for Sunday to 7 for Saturday.
    pub weekdays: BTreeSet<i8>,
    pub month_days: BTreeSet<i8>,
    pub last_of_month: bool,
    /// Month and day.
    pub annual_days: BTreeSet<(i8, i8)>,
    pub ranges: Vec<RangeInclusive<Date>>,
}

pub(super) fn parse_date(text: &str) -> Result<Date, &'static str> {
    Date::strptime("%Y-%m-%d", text.trim()).map_err(|_| "it must be a date written as 2031-12-24")
}

fn parse_month(text: &str) -> Result<i8, &'static str> {
    let parse = |format| Date::strptime(format, format!("2000 1 {}", text.trim())).ok();
    let date = ["%Y %d %B", "%Y %d %b", "%Y %d %m"].into_iter().find_map(parse);
    date.map(Date::month).ok_or("it must be a month's English name or its number")
}

fn read_days(reader: &Reader<'_>, count: usize) -> impl Iterator<Item = i8> {
    (1..)
        .zip(&DAYS[..count])
        .filter(|(_, name)| reader.flag(name) == Some(true))
        .map(|(day, _)| day)
}

impl Calendar {
    pub(super) fn read(reader: &Reader<'_>) -> Self {
        let mut calendar = Self {
            include: reader
                .choice("type", &[("include", true), ("exclude", false)])
                .unwrap_or(false),
            base: reader.text("base-calendar").filter(|name| !name.is_empty()),
            ..Self::default()
        };
        reader.each("weekdays", |days| calendar.weekdays.extend(read_days(days, 7)));
        reader.each("monthdays", |days| {
            calendar.month_days.extend(read_days(days, 31));
            calendar.last_of_month = days.flag("last").unwrap_or(false);
        });
        calendar.annual_days.extend(reader.list("annualdays", "annualday", |day, _| {
            let month = day.parsed(day.required("month"), parse_month);
            let (month, number) = month.zip(day.number(day.required("day"), 1..=31))?;
            Date::new(2000, month, number as i8)
                .map_err(|_| day.error("that month has no such day"))
                .ok()?;
            Some((month, number as i8))
        }));
        calendar.ranges = reader.list("date-ranges", "date-range", |range, _| {
            let [from, to] =
                ["from", "to"].map(|name| range.parsed(range.required(name), parse_date));
            let dates = from?..=to?;
            dates.is_empty().then(|| range.error("from is after to"));
            Some(dates)
        });
        keep_if_enabled(reader, "enable-weekdays", &mut calendar.weekdays);
        keep_if_enabled(reader, "enable-monthdays", &mut calendar.month_days);
        keep_if_enabled(reader, "enable-monthdays-last", &mut calendar.last_of_month);
        keep_if_enabled(reader, "enable-annualdays", &mut calendar.annual_days);
        keep_if_enabled(reader, "enable-dateranges", &mut calendar.ranges);
        calendar
    }

    /// Whether this calendar lets a schedule run on a day. It does not consult its base.
    pub fn passes(&self, date: Date) -> bool {
        let listed = self.weekdays.contains(&date.weekday().to_sunday_one_offset())
            || self.month_days.contains(&date.day())
            || (self.last_of_month && date == date.last_of_month())
            || self.annual_days.contains(&(date.month(), date.day()))
            || self.ranges.iter().any(|range| range.contains(&date));
        listed == self.include
    }
}

/// Clears `days`, with a warning, unless the attribute `flag` is true.
fn keep_if_enabled<T: Default + PartialEq>(reader: &Reader<'_>, flag: &'static str, days: &mut T) {
    if reader.flag(flag) != Some(true) && std::mem::take(days) != T::default() {
        reader.warn(format!("days are listed but unused, because {flag} is not true"));
    }
}
