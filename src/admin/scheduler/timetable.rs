//! Decides which schedules are due, by a wall clock that can jump either way.

use std::collections::{HashMap, VecDeque};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::config::{Schedule, SchedulerSettings, TimeExpression};

/// If a run is found later than this, the clock has jumped over it. The clock may yet be put back,
/// so such a run is not remembered as done.
const ON_TIME: SignedDuration = SignedDuration::from_secs(10);

/// Remembers enough of the past to run each schedule once for each of its times.
pub struct Timetable {
    /// The reading of the clock at the last call of [`Self::due`].
    checked: Timestamp,
    /// By schedule: its last runs that were on time. They are not repeated if the clock goes back.
    done: HashMap<String, VecDeque<Timestamp>>,
}

impl Timetable {
    pub fn starting(now: Timestamp) -> Self {
        Self { checked: now, done: HashMap::new() }
    }

    /// The schedules that have had a run since the last call. After the clock jumps back, they go
    /// on from the new time.
    pub fn due<'a>(
        &mut self,
        settings: &'a SchedulerSettings,
        zone: &TimeZone,
        now: Timestamp,
    ) -> Vec<&'a Schedule> {
        let checked = std::mem::replace(&mut self.checked, now);
        self.done
            .retain(|name, _| settings.schedules.iter().any(|schedule| schedule.name == *name));
        let is_due = |schedule: &&Schedule| {
            let done = self.done.entry(schedule.name.clone()).or_default();
            let next = |after: &Timestamp| settings.next_run(schedule, zone, *after);
            let runs = std::iter::successors(next(&checked), next);
            let Some(run) = runs.take_while(|run| *run <= now).find(|run| !done.contains(run))
            else {
                return false;
            };
            if now.duration_since(run) <= ON_TIME {
                done.push_front(run);
                // A schedule with a delay keeps its rhythm, rather than pausing for the jump.
                done.truncate(if let TimeExpression::At(times) = &schedule.times {
                    times.len()
                } else {
                    1
                });
            }
            true
        };
        settings.schedules.iter().filter(is_due).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    /// The readings of the clock, from the second on, at which the schedule runs.
    fn runs(expression: &str, readings: &str) -> String {
        let xml = format!(
            "<swiftlet name='sys$scheduler'><schedules><schedule name='s' enabled='true' job-group='Topic Manager'
             job-name='Delete Durable' time-expression='{expression}'><parameters><parameter name='Client Id Predicate' value='%'/>
             <parameter name='Durable Name Predicate' value='%'/></parameters></schedule></schedules></swiftlet>"
        );
        let settings = Config::parse(xml.as_bytes(), &|_| None).unwrap().0.scheduler;
        let time = |reading: &str| format!("2031-03-28T{reading}Z").parse::<Timestamp>().unwrap();
        let mut readings = readings.split(' ');
        let mut timetable = Timetable::starting(time(readings.next().unwrap()));
        let is_due =
            |reading: &&str| !timetable.due(&settings, &TimeZone::UTC, time(reading)).is_empty();
        Vec::from_iter(readings.filter(is_due)).join(" ")
    }

    #[test]
    fn schedules_go_on_after_a_jump_forward_and_back() {
        let each_minute = "start 00:00 stop 23:59 delay 1m";
        assert_eq!(
            runs(each_minute, "01:00 01:01 09:00 01:01:30 01:02 01:03"),
            "01:01 09:00 01:02 01:03"
        );
        assert_eq!(runs("at 03:00", "01:00 09:00 01:00:05 02:59:59 03:00 03:01"), "09:00 03:00");
    }

    #[test]
    fn a_step_back_repeats_no_fixed_time_and_pauses_no_rhythm() {
        assert_eq!(runs("at 03:00, 03:10", "02:59 03:00 03:10 02:30 03:00 03:10"), "03:00 03:10");
        let each_minute = "start 00:00 stop 23:59 delay 1m";
        assert_eq!(runs(each_minute, "02:59 03:00 02:00:30 02:01 02:02"), "03:00 02:01 02:02");
    }
}
