//! Respells dates and times as ISO 8601, which is what date types read.

use jiff::civil::{Date, Time};
use jiff::tz::Offset;

use super::super::DateOrder;
use super::super::options::Options;
use super::numbers::is_digits;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// Another way to write a cell.
pub(super) struct Spelling {
    pub text: String,
    /// What had to be assumed. If the type takes this spelling, the user has to settle that.
    pub doubt: Option<String>,
}

/// The spellings to offer a type that refuses `text`, those that add the least first.
pub(super) fn spellings(text: &str, options: &Options) -> Option<Vec<Spelling>> {
    let lower = text.to_ascii_lowercase();
    let (day, clock) = match lower.split_once(':') {
        Some((before, _)) => lower.split_at(before.trim_end_matches(char::is_numeric).len()),
        None => (&*lower, ""),
    };
    let (date, is_doubtful) = date(day.trim_end_matches('t'), options.date_order)?;
    let doubt = is_doubtful.then(|| {
        format!("{text:?} can be read in two ways; use --date-order dmy or --date-order mdy")
    });
    let spelling = |text: String| Spelling { text, doubt: doubt.clone() };
    let (time, offset) = if clock.is_empty() { (Time::midnight(), None) } else { time(clock)? };
    let local = date.to_datetime(time);
    let at = |offset: Offset| Some(offset.to_timestamp(local).ok()?.display_with_offset(offset));
    if let Some(offset) = offset {
        return Some(vec![spelling(at(offset)?.to_string())]);
    }

    let zoned = options.zone.as_ref().map(|it| it.0.to_ambiguous_zoned(local).unambiguous());
    let instant = match zoned {
        Some(Ok(zoned)) => spelling(at(zoned.offset())?.to_string()),
        unknown => {
            let cause = match unknown {
                Some(_) => "falls where the clocks change; write its offset after it",
                None => "names no time zone; give one with --time-zone, such as UTC",
            };
            let doubt = doubt.clone().or_else(|| Some(format!("{text:?} {cause}")));
            Spelling { text: at(Offset::UTC)?.to_string(), doubt }
        }
    };
    let date = clock.is_empty().then(|| spelling(date.to_string()));
    Some(date.into_iter().chain([spelling(local.to_string()), instant]).collect())
}

/// The date, and whether it needed an order that was not given.
fn date(text: &str, order: Option<DateOrder>) -> Option<(Date, bool)> {
    let parts = text.split([' ', '/', '.', '-', ',']).filter(|part| !part.is_empty());
    let parts: Vec<_> = parts.filter(|part| place_in(WEEKDAYS, part).is_none()).collect();
    let [first, second, third] = parts[..] else { return None };
    let small = |text: &str| {
        let digits = ["st", "nd", "rd", "th"].iter().find_map(|it| text.strip_suffix(it));
        Some(digits.unwrap_or(text)).filter(|it| is_digits(it, 1..=2))?.parse::<i8>().ok()
    };
    if is_digits(first, 4..=4) {
        let month = small(second).or_else(|| place_in(MONTHS, second))?;
        return Some((Date::new(first.parse().ok()?, month, small(third)?).ok()?, false));
    }
    let is_short = is_digits(third, 2..=2);
    let year = match third.parse::<i16>().ok()? {
        year if is_short => year + if year < 69 { 2000 } else { 1900 },
        year => is_digits(third, 4..=4).then_some(year)?,
    };
    let (month, day, is_open) = match (place_in(MONTHS, first), place_in(MONTHS, second)) {
        (Some(month), _) => (month, small(second)?, false),
        (_, Some(month)) => (month, small(first)?, false),
        _ => match (small(first)?, small(second)?, order) {
            (day, month, Some(DateOrder::DayFirst)) => (month, day, false),
            (month, day, Some(DateOrder::MonthFirst)) => (month, day, false),
            // A year of two digits could also stand first.
            (one, other, None) => {
                (one.min(other), one.max(other), is_short || one != other && one.max(other) <= 12)
            }
        },
    };
    Some((Date::new(year, month, day).ok()?, is_open))
}

fn place_in(names: &str, word: &str) -> Option<i8> {
    let place = names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word))?;
    Some(place as i8 + 1)
}

fn time(text: &str) -> Option<(Time, Option<Offset>)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let (clock, rest) = (&text[..end], text[end..].trim());
    let (hour, minutes) = clock.split_once(':')?;
    let hour: u8 = hour.parse().ok()?;
    let (hour, zone) = match (rest.strip_prefix("am"), rest.strip_prefix("pm")) {
        (None, None) => (hour, rest),
        _ if !(1..=12).contains(&hour) => return None,
        (Some(zone), _) => (hour % 12, zone.trim()),
        (_, Some(zone)) => (hour % 12 + 12, zone.trim()),
    };
    let time = format!("{hour:02}:{minutes}").parse().ok()?;
    let offset = match zone.trim_start_matches("utc").trim_start_matches("gmt") {
        _ if zone.is_empty() => return Some((time, None)),
        "" | "z" => Offset::UTC,
        offset => {
            let midnight = format!("1970-01-01T00:00{offset}").parse::<jiff::Timestamp>().ok()?;
            Offset::from_seconds(-i32::try_from(midnight.as_second()).ok()?).ok()?
        }
    };
    Some((time, Some(offset)))
}
