//! An agent's `schedule`: when it fires.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;

use crate::config::syntax::{At, Problem};
use crate::system::clock::{self, Millis};

#[derive(Debug, Clone)]
pub struct Schedule {
    pub agent: String,
    pub queue: String,
    /// The expression and the zone. A schedule that changes starts afresh.
    pub identity: String,
    /// `None` fires once.
    pub calendar: Option<Calendar>,
}

#[derive(Debug, Clone)]
pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub(super) fn read(
        agent: &str,
        written: &At<String>,
        zone: Option<&At<String>>,
    ) -> Result<Self, Problem> {
        let calendar = match written.trim() {
            "once" => None,
            _ => Some(Calendar::read(written, zone)?),
        };
        let zone =
            calendar.as_ref().and_then(|calendar| calendar.zone.iana_name()).unwrap_or_default();
        let identity =
            format!("{} {zone}", written.split_whitespace().collect::<Vec<_>>().join(" "));
        Ok(Self { agent: agent.to_owned(), queue: format!("schedule.{agent}"), identity, calendar })
    }
}

impl Calendar {
    fn read(written: &At<String>, zone: Option<&At<String>>) -> Result<Self, Problem> {
        let zone = match zone.filter(|zone| zone.as_str() != "UTC") {
            None => TimeZone::UTC,
            Some(zone) => TimeZone::get(zone).map_err(|_| {
                let message = format!(
                    "this machine's tzdata has no zone `{}`; write one such as Europe/Berlin",
                    zone.value
                );
                zone.place.problem_with("timezone", message)
            })?,
        };
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = parser.parse(written.trim()).map_err(|error| {
            written.place.problem_with(
                "schedule",
                format!("must be `once`, or cron with five or six fields: {error}"),
            )
        })?;
        let calendar = Self { cron, zone };
        match calendar.first_after(clock::now()) {
            Some(_) => Ok(calendar),
            None => Err(written.place.problem_with("schedule", "names a day that never comes")),
        }
    }

    pub fn first_after(&self, moment: Millis) -> Option<Millis> {
        self.cron.find_next_occurrence(&self.whole_second(moment), false).ok().map(millis)
    }

    pub fn last_up_to(&self, moment: Millis) -> Option<Millis> {
        self.cron.find_previous_occurrence(&self.whole_second(moment), true).ok().map(millis)
    }

    fn whole_second(&self, moment: Millis) -> jiff::ZonedDateTime {
        clock::timestamp(moment - moment % 1000).to_zoned_datetime(self.zone.clone())
    }
}

fn millis(time: jiff::ZonedDateTime) -> Millis {
    time.timestamp().as_millisecond() as Millis
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::syntax::Place;

    fn firings(cron: &str, from: &str, count: usize) -> Vec<String> {
        let at = |text: &str| At { value: text.to_owned(), place: Place::of_file("a".as_ref()) };
        // Berlin's rules, written out so that the test needs no tzdata.
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let calendar = Calendar { zone, ..Calendar::read(&at(cron), None).unwrap() };
        let from = from.parse::<jiff::Timestamp>().unwrap().as_millisecond() as Millis;
        let times = std::iter::successors(Some(from), |last| calendar.first_after(*last));
        times.skip(1).take(count).map(|time| clock::timestamp(time).to_string()).collect()
    }

    #[test]
    fn a_daily_job_fires_once_on_the_days_that_the_clocks_change() {
        assert_eq!(
            firings("30 2 * * *", "2027-03-27T12:00:00Z", 2),
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            firings("30 2 * * *", "2027-10-30T12:00:00Z", 2),
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
    }

    #[test]
    fn six_fields_start_with_seconds() {
        assert_eq!(
            firings("*/20 * * * * *", "2027-01-01T00:00:00.5Z", 2),
            ["2027-01-01T00:00:20Z", "2027-01-01T00:00:40Z"]
        );
    }
}
