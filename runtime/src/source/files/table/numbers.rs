//! Numbers as people spell them. Nothing is rounded on the way to an integer.

use std::borrow::Cow;
use std::fmt;

use crate::source::files::fault::Problem;
use crate::source::files::options::DecimalMark::{self, Comma, Point};

const GROUP_MARKS: [char; 8] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
/// From this many digits on, a spreadsheet saves a number rounded, with an exponent.
const ROUNDED_DIGITS: usize = 12;

/// What is known of the marks in a column.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub stated: Option<DecimalMark>,
    /// What the other rows show. It settles only a number that has two readings.
    pub usual: Option<DecimalMark>,
    pub delimiter: char,
}

pub struct Number<'a> {
    sign: &'static str,
    whole: Cow<'a, str>,
    fraction: &'a str,
    exponent: i16,
    /// The decimal mark that its spelling implies.
    pub shows: Option<DecimalMark>,
    /// It could also be read with the other mark.
    is_open: bool,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, marks: Marks) -> Result<Self, Problem> {
        match Self::read(text, marks) {
            None => Err(Problem::unreadable(format!("{:?} is not a number", text.trim()))),
            Some(number) if number.is_open && marks.usual.is_none() => {
                Err(Problem::ambiguous(format!(
                    "{:?} may have a fraction or be {}{}{}; say which mark starts a fraction with \
                 --decimal point or --decimal comma",
                    text.trim(),
                    number.sign,
                    number.whole,
                    number.fraction
                )))
            }
            Some(number) => Ok(number),
        }
    }

    pub fn read(text: &'a str, marks: Marks) -> Option<Self> {
        let text = text.trim();
        let negated = (text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-')))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let unsigned = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, Some(exponent.parse().ok()?)),
            None => (unsigned, None),
        };
        let (mut shows, mut is_open) = (None, false);
        if let (None, Some(at)) = (marks.stated, digits.rfind(['.', ','])) {
            let (before, after) = (&digits[..at], &digits[at + 1..]);
            let last = char::from(digits.as_bytes()[at]);
            is_open = exponent.is_none() && is_first_group(before) && is_digits(after, 3..=3);
            // A mark that is there twice groups thousands.
            let is_point = (last == '.') != before.contains(last);
            shows = (!is_open).then_some(if is_point { Point } else { Comma });
        }
        let mark = if marks.stated.or(shows).or(marks.usual) == Some(Comma) { ',' } else { '.' };
        let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
        let (sign, whole) = (if negated.is_some() { "-" } else { "" }, ungrouped(whole)?);
        is_digits(fraction, usize::from(whole.is_empty())..=usize::MAX).then(|| Self {
            sign,
            whole,
            fraction,
            exponent: exponent.unwrap_or(0),
            shows,
            is_open,
        })
    }

    /// The digits of the integer that this is, with its sign.
    pub fn integer(&self) -> Result<String, Problem> {
        let mut digits = format!("{}{}", self.whole, self.fraction);
        let length = (self.whole.len() as i64 + i64::from(self.exponent)).max(0) as usize;
        if length > digits.len() && length >= ROUNDED_DIGITS {
            return Err(Problem::ambiguous(format!(
                "{self} has lost its last digits, as in a spreadsheet; save it with all of them"
            )));
        }
        if digits.bytes().skip(length).any(|digit| digit != b'0') {
            return Err(Problem::unreadable(format!("{self} is not a whole number")));
        }
        digits.truncate(length);
        digits.push_str(&"0".repeat(length - digits.len()));
        Ok(match digits.trim_start_matches('0') {
            "" => "0".into(),
            digits => format!("{}{digits}", self.sign),
        })
    }

    /// As [`integer`](Self::integer), where any number will do. `text` is how this one was written.
    pub fn as_integer(&self, text: &str) -> Result<Option<String>, Problem> {
        if self.exponent == 0 && self.fraction.bytes().any(|digit| digit != b'0') {
            return Ok(None);
        }
        match self.integer() {
            // Spreadsheets write a capital. `6.02e+23` comes from a program, and has all its digits.
            Err(problem) if problem.is_ambiguous() && text.contains('E') => Err(problem),
            integer => Ok(integer.ok()),
        }
    }
}

/// As JSON spells it, with the digits that it was given.
impl fmt::Display for Number<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = Some(self.whole.trim_start_matches('0')).filter(|it| !it.is_empty());
        let point = if self.fraction.is_empty() { "" } else { "." };
        write!(f, "{}{}{point}{}", self.sign, whole.unwrap_or("0"), self.fraction)?;
        if self.exponent == 0 { Ok(()) } else { write!(f, "e{}", self.exponent) }
    }
}

/// Whether a cell that may be of any type is a number. An id, a telephone number, an address or a list is none.
pub fn is_evident(text: &str, marks: Marks) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return false;
    }
    if is_digits(digits, 1..=usize::MAX) {
        return text.parse::<i64>().is_ok();
    }
    let is_code = !digits.starts_with(|c: char| c.is_ascii_digit())
        || !digits.ends_with(|c: char| c.is_ascii_digit())
        || digits.contains(' ')
        || digits.contains(['e', 'E']) && !digits.contains(['+', '-'])
        || marks.stated.is_none() && digits.matches('.').count() > 1 && !digits.contains(',');
    let is_list = |it: &Number<'_>| it.shows == Some(Comma) && marks.delimiter == ',';
    !is_code && Number::read(text, marks).is_some_and(|number| !is_list(&number))
}

fn ungrouped(whole: &str) -> Option<Cow<'_, str>> {
    if is_digits(whole, 0..=usize::MAX) {
        return Some(whole.into());
    }
    let mark = whole.chars().find(|c| !c.is_ascii_digit()).filter(|c| GROUP_MARKS.contains(c))?;
    let groups: Vec<_> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    // India groups in twos above the first thousand.
    let is_even = |size| middle.iter().all(|group| is_digits(group, size..=size));
    let is_grouped = is_even(3) || mark == ',' && is_even(2);
    (is_first_group(first) && is_grouped && is_digits(last, 3..=3)).then(|| groups.concat().into())
}

fn is_first_group(text: &str) -> bool {
    is_digits(text, 1..=3) && !text.starts_with('0')
}

pub fn is_digits(text: &str, length: std::ops::RangeInclusive<usize>) -> bool {
    length.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}
