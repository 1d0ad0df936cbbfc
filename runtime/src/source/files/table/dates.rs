//! Respells dates and times as ISO 8601, which is what date types read.

use jiff::civil::{Date, Time};
use jiff::tz::Offset;

use super::numbers::is_digits;
use crate::source::files::fault::Problem;
use crate::source::files::options::DateOrder::{DayFirst, MonthFirst};
use crate::source::files::options::Options;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// Another way to write a cell.
pub struct Spelling {
    pub text: String,
    /// What is wrong with the cell if the type takes this spelling, and so shows that it wants a date.
    pub doubt: Option<Problem>,
}

/// The line and text of a column's first date that can only have its day first, and its month first.
#[derive(Clone, Default)]
pub struct Orders {
    day_first: Option<(u64, String)>,
    month_first: Option<(u64, String)>,
}

/// A date as it is written.
struct Day {
    year: i16,
    /// The month and the day, or in a date of numbers with the year last, the two as they come.
    parts: (i8, i8),
    needs_order: bool,
    /// A year of two digits could also stand first.
    has_short_year: bool,
}

pub fn is_date(text: &str) -> bool {
    day(day_and_clock(&text.to_ascii_lowercase()).0).is_some()
}

pub fn observe(text: &str, line: u64, orders: &mut Orders) {
    // Most cells are no such date, and must cost little.
    let mut numbers =
        text.trim_start_matches(|c: char| !c.is_ascii_digit()).split([' ', '/', '.', '-']);
    let mut next =
        || numbers.find(|it| !it.is_empty()).filter(|it| is_digits(it, 1..=2))?.parse().ok();
    let first = match (next(), next()) {
        (Some(13_u8..=31), Some(1..=12)) => &mut orders.day_first,
        (Some(1..=12), Some(13..=31)) => &mut orders.month_first,
        _ => return,
    };
    let shows_order = |day: Day| day.needs_order && !day.has_short_year;
    if first.is_none() && day(day_and_clock(&text.to_ascii_lowercase()).0).is_some_and(shows_order)
    {
        *first = Some((line, text.into()));
    }
}

/// The spellings to offer a type that refuses `text`, those that add the least first.
pub fn spellings(text: &str, options: &Options, orders: Option<&Orders>) -> Option<Vec<Spelling>> {
    let lower = text.to_ascii_lowercase();
    let (day_text, clock) = day_and_clock(&lower);
    let (date, doubt) = match date(text, day(day_text)?, options, orders) {
        Ok(date) => (date, None),
        Err(problem) => (Date::constant(2000, 1, 1), Some(problem)),
    };
    let spelling = |text: String| Spelling { text, doubt: doubt.clone() };
    let time = if clock.is_empty() { Some((Time::midnight(), None)) } else { time(clock) };
    let Some((time, offset)) = time else {
        let (rest, zone) =
            text.rsplit_once(' ').filter(|it| it.1.chars().all(char::is_alphabetic))?;
        self::time(day_and_clock(&rest.to_ascii_lowercase()).1)?;
        let cause =
            format!("{text:?} ends with {zone:?}; write a zone as an offset, such as -05:00");
        let refused = |it: Spelling| Spelling { doubt: Some(Problem::unreadable(&cause)), ..it };
        return Some(spellings(rest, options, orders)?.into_iter().map(refused).collect());
    };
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
            let doubt =
                doubt.clone().or_else(|| Some(Problem::ambiguous(format!("{text:?} {cause}"))));
            Spelling { text: at(Offset::UTC)?.to_string(), doubt }
        }
    };
    let date = clock.is_empty().then(|| spelling(date.to_string()));
    Some(date.into_iter().chain([spelling(local.to_string()), instant]).collect())
}

/// A column has one order: the one that is stated, or else the one that its dates show.
fn date(text: &str, day: Day, options: &Options, orders: Option<&Orders>) -> Result<Date, Problem> {
    const ADVICE: &str = "use --date-order dmy or --date-order mdy";
    let (one, other) = day.parts;
    let shown = orders.map_or((&None, &None), |it| (&it.day_first, &it.month_first));
    let (order, note) = match (options.date_order, shown) {
        _ if !day.needs_order => (MonthFirst, ""),
        (Some(DayFirst), _) => (DayFirst, " with its day first, as --date-order dmy says"),
        (Some(MonthFirst), _) => (MonthFirst, " with its month first, as --date-order mdy says"),
        _ if one.min(other) > 12 || one == other && !day.has_short_year => (DayFirst, ""),
        (_, (Some((line, first)), Some((other_line, second)))) => {
            return Err(Problem::ambiguous(format!(
                "{first:?} in line {line} has its day first, and {second:?} in line {other_line} its \
                 month; correct one, or {ADVICE}"
            )));
        }
        (_, (Some(_), None)) if !day.has_short_year => (DayFirst, ""),
        (_, (None, Some(_))) if !day.has_short_year => (MonthFirst, ""),
        _ if one.min(other) == 0 || one.max(other) > 31 => (DayFirst, ""),
        _ => return Err(Problem::ambiguous(format!("{text:?} can be read in two ways; {ADVICE}"))),
    };
    let (month, day_of_month) = if order == DayFirst { (other, one) } else { (one, other) };
    Date::new(day.year, month, day_of_month)
        .map_err(|_| Problem::unreadable(format!("{text:?} is no day of the calendar{note}")))
}

fn day_and_clock(lower: &str) -> (&str, &str) {
    let Some((before, _)) = lower.split_once(':') else { return (lower, "") };
    let (day, clock) = lower.split_at(before.trim_end_matches(char::is_numeric).len());
    (day.trim_end_matches('t'), clock)
}

fn day(text: &str) -> Option<Day> {
    let parts = text.split([' ', '/', '.', '-', ',']).filter(|part| !part.is_empty());
    let parts: Vec<_> = parts.filter(|part| place_in(WEEKDAYS, part).is_none()).collect();
    let [first, second, third] = parts[..] else { return None };
    let small = |text: &str| {
        let digits = ["st", "nd", "rd", "th"].iter().find_map(|it| text.strip_suffix(it));
        Some(digits.unwrap_or(text)).filter(|it| is_digits(it, 1..=2))?.parse::<i8>().ok()
    };
    if is_digits(first, 4..=4) {
        let parts = (small(second).or_else(|| place_in(MONTHS, second))?, small(third)?);
        let year = first.parse().ok()?;
        return Some(Day { year, parts, needs_order: false, has_short_year: false });
    }
    let has_short_year = is_digits(third, 2..=2);
    let year = match third.parse::<i16>().ok()? {
        year if has_short_year => year + if year < 69 { 2000 } else { 1900 },
        year => is_digits(third, 4..=4).then_some(year)?,
    };
    let (parts, needs_order) = match (place_in(MONTHS, first), place_in(MONTHS, second)) {
        (Some(month), _) => ((month, small(second)?), false),
        (_, Some(month)) => ((month, small(first)?), false),
        _ => ((small(first)?, small(second)?), true),
    };
    Some(Day { year, parts, needs_order, has_short_year })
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
