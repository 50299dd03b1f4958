//! A point in time, as a model or a producer writes it.

use jiff::tz::TimeZone;

use crate::system::clock::Millis;

pub const EXAMPLE: &str = "2031-05-04T09:00:00Z";

/// Below this, a number is more likely a year, a date or a delay than a time. It is in 2001.
const FIRST_UNIX_SECOND: f64 = 1e9;

/// RFC 3339, or seconds since 1970. A time without an offset, or a date, is in UTC.
pub fn parse(text: &str) -> Option<Millis> {
    let text = text.trim();
    let moment = match text.parse::<f64>() {
        Ok(seconds) if seconds >= FIRST_UNIX_SECOND => {
            jiff::Timestamp::from_millisecond((seconds * 1000.0) as i64).ok()?
        }
        Ok(_) => return None,
        Err(_) => text.parse().ok().or_else(|| in_its_zone_or_utc(text))?,
    };
    Some(moment.as_millisecond().try_into().unwrap_or_default())
}

fn in_its_zone_or_utc(text: &str) -> Option<jiff::Timestamp> {
    let zoned = if text.contains('[') {
        text.parse::<jiff::ZonedDateTime>()
    } else {
        text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::UTC)
    };
    Some(zoned.ok()?.timestamp())
}

#[test]
fn the_usual_spellings_of_a_time_agree() {
    for written in [
        "2031-05-04T00:00:00Z",
        "2031-05-04T02:00:00+02:00",
        "2031-05-04 00:00:00",
        " 2031-05-04\n",
        "1935619200",
    ] {
        assert_eq!(parse(written), Some(1_935_619_200_000), "{written}");
    }
    assert_eq!(parse("1960-01-01"), Some(0));
    for written in ["", "tomorrow", "3600", "20310504", "1935619200000", "NaN", "inf", "2031-13-01"]
    {
        assert_eq!(parse(written), None, "{written}");
    }
}
