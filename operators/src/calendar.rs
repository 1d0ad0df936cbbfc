//! Days, weeks, months, quarters and years, as the clocks of a time zone have them.

use std::cell::RefCell;

use jiff::civil::{Date, Weekday};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Span, Timestamp};

use crate::{StepError, Text, Window};

/// A zone's name comes from the data, so what is kept of them has a limit.
const MAX_CACHED_ZONES: usize = 2048;

/// The length of a [calendar window](crate::Keyed::calendar).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// From midnight to midnight, or from the first instant of a day that has no midnight.
    Day,
    /// From Monday to Sunday.
    Week,
    /// From Sunday to Saturday.
    WeekFromSunday,
    /// From the first of a month.
    Month,
    /// From the first of January, April, July or October.
    Quarter,
    /// From the first of January.
    Year,
}

/// A zone, and the window that was last asked for in it.
struct Cached {
    zone: TimeZone,
    last: Option<(Period, Window)>,
}

thread_local! {
    static ZONES: RefCell<foldhash::HashMap<Text, Cached>> = RefCell::default();
}

fn in_zone<R>(
    name: &str,
    work: impl FnOnce(&mut Cached) -> Result<R, jiff::Error>,
) -> Result<R, StepError> {
    ZONES.with_borrow_mut(|zones| {
        let cached = match zones.get_mut(name) {
            Some(cached) => cached,
            None => {
                if zones.len() >= MAX_CACHED_ZONES {
                    zones.clear();
                }
                zones.entry(name.into()).or_insert(Cached { zone: zone_named(name)?, last: None })
            }
        };
        Ok(work(cached)?)
    })
}

/// The rules are built in, so that every machine draws the same windows.
fn zone_named(name: &str) -> Result<TimeZone, StepError> {
    // Not POSIX's forms, in which `UTC+1` lies west of Greenwich.
    let zone = match name.starts_with(['+', '-']) {
        true => DateTimeParser::new().parse_time_zone(name),
        false => TimeZoneDatabase::bundled().get(name),
    };
    zone.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let name = &name[..name.floor_char_boundary(64)];
        format!("{name:?} is no time zone: use a name such as Europe/Berlin, UTC, or +01:00").into()
    })
}

impl Period {
    /// The window that has a time.
    pub(crate) fn window(self, zone: &str, time_ms: i64) -> Result<Window, StepError> {
        in_zone(zone, |Cached { zone, last }| {
            let has_time = |it: &Window| (it.start_ms..it.end_ms).contains(&time_ms);
            if let Some((_, window)) = last.filter(|(period, it)| *period == self && has_time(it)) {
                return Ok(window);
            }
            let mut day =
                self.first_day(zone.to_datetime(Timestamp::from_millisecond(time_ms)?).date())?;
            let start_ms = |day: Date| zone.to_timestamp(day.into()).map(Timestamp::as_millisecond);
            // A clock that is set back across midnight shows yesterday's date in today's window.
            loop {
                let next = day.checked_add(self.span())?;
                let window = Window { start_ms: start_ms(day)?, end_ms: start_ms(next)? };
                if time_ms < window.end_ms {
                    *last = Some((self, window));
                    return Ok(window);
                }
                day = next;
            }
        })
    }

    fn first_day(self, day: Date) -> Result<Date, jiff::Error> {
        let since = |first| day.checked_sub(Span::new().days(day.weekday().since(first)));
        match self {
            Self::Day => Ok(day),
            Self::Week => since(Weekday::Monday),
            Self::WeekFromSunday => since(Weekday::Sunday),
            Self::Month => Ok(day.first_of_month()),
            Self::Quarter => Date::new(day.year(), day.month() - (day.month() - 1) % 3, 1),
            Self::Year => Ok(day.first_of_year()),
        }
    }

    fn span(self) -> Span {
        match self {
            Self::Day => Span::new().days(1),
            Self::Week | Self::WeekFromSunday => Span::new().days(7),
            Self::Month => Span::new().months(1),
            Self::Quarter => Span::new().months(3),
            Self::Year => Span::new().years(1),
        }
    }
}

/// The date that a time has in a zone, as in `2026-04-01`. It names a [calendar window](crate::Keyed::calendar)
/// by its start.
///
/// # Errors
/// The zone is not known, or the time lies outside the years -9999 to 9999.
pub fn local_date(time_ms: i64, zone: &str) -> Result<Text, StepError> {
    in_zone(zone, |it| {
        Ok(it.zone.to_datetime(Timestamp::from_millisecond(time_ms)?).date().to_string().into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(text: &str) -> i64 {
        text.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn windows_follow_the_clocks_of_their_zone() {
        use Period::*;
        let table = [
            (Day, "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-28T23:00Z", "2026-03-29T22:00Z"),
            (Day, "Europe/Berlin", "2026-10-25T12:00Z", "2026-10-24T22:00Z", "2026-10-25T23:00Z"),
            // The day starts at one o'clock.
            (
                Day,
                "America/Sao_Paulo",
                "2018-11-04T03:00Z",
                "2018-11-04T03:00Z",
                "2018-11-05T02:00Z",
            ),
            // Midnight comes twice.
            (Day, "America/Havana", "2023-11-05T05:30Z", "2023-11-05T04:00Z", "2023-11-06T05:00Z"),
            // At 00:01 the clock goes back to 23:01.
            (
                Day,
                "America/St_Johns",
                "2006-10-29T03:00Z",
                "2006-10-29T02:30Z",
                "2006-10-30T03:30Z",
            ),
            // The 30th was left out.
            (Day, "Pacific/Apia", "2011-12-30T09:59Z", "2011-12-29T10:00Z", "2011-12-30T10:00Z"),
            (Day, "Pacific/Apia", "2011-12-30T10:00Z", "2011-12-30T10:00Z", "2011-12-31T10:00Z"),
            (Week, "+05:30", "2027-01-03T18:29Z", "2026-12-27T18:30Z", "2027-01-03T18:30Z"),
            (WeekFromSunday, "UTC", "2027-01-03T00:00Z", "2027-01-03T00:00Z", "2027-01-10T00:00Z"),
            (Month, "Europe/Berlin", "2026-03-31T22:30Z", "2026-03-31T22:00Z", "2026-04-30T22:00Z"),
            (Month, "utc", "2024-02-29T23:59Z", "2024-02-01T00:00Z", "2024-03-01T00:00Z"),
            (Quarter, "Asia/Tokyo", "2026-12-31T14:59Z", "2026-09-30T15:00Z", "2026-12-31T15:00Z"),
            (
                Year,
                "America/New_York",
                "1970-01-01T00:00Z",
                "1969-01-01T05:00Z",
                "1970-01-01T05:00Z",
            ),
        ];
        for (period, zone, time, start, end) in table {
            let window = Window { start_ms: ms(start), end_ms: ms(end) };
            assert_eq!(period.window(zone, ms(time)).unwrap(), window, "{zone} {time}");
        }
        assert_eq!(local_date(ms("2026-03-31T22:00Z"), "Europe/Berlin").unwrap(), "2026-04-01");
    }

    #[test]
    fn an_unknown_zone_and_the_end_of_time_are_errors() {
        for zone in ["", "Mars/Olympus", "UTC+1", "Etc/Unknown", "+99:00", "../etc/passwd"] {
            let error = Period::Day.window(zone, 0).unwrap_err().to_string();
            assert!(error.contains("is no time zone"), "{zone}: {error}");
        }
        Period::Year.window("UTC", crate::time::MAX_TIME_MS).unwrap_err();
    }
}
