//! Numbers as people spell them. Nothing is rounded on the way to an integer.

use super::super::DecimalMark;
use super::super::options::Problem;

const GROUP_MARKS: [char; 8] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
/// From this many digits on, a spreadsheet saves a number rounded, with an exponent.
const ROUNDED_DIGITS: usize = 12;
/// What a double holds exactly.
const EXACT_DIGITS: usize = 15;

pub(super) struct Number {
    sign: &'static str,
    whole: String,
    fraction: String,
    exponent: i16,
}

impl Number {
    pub fn parse(text: &str, mark: Option<DecimalMark>) -> Result<Self, Problem> {
        let text = text.trim();
        let invalid = || Problem::unreadable(format!("{text:?} is not a number"));
        let negated = (text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-')))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let unsigned = negated.or_else(|| text.strip_prefix('+')).unwrap_or(text);
        let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, Some(exponent.parse().map_err(|_| invalid())?)),
            None => (unsigned, None),
        };
        let decimal = match (mark, digits.rfind(['.', ','])) {
            (Some(DecimalMark::Point), _) | (None, None) => '.',
            (Some(DecimalMark::Comma), _) => ',',
            (None, Some(at)) => {
                let (before, after) = (&digits[..at], &digits[at + 1..]);
                let (last, other) =
                    if digits[at..].starts_with('.') { ('.', ',') } else { (',', '.') };
                if exponent.is_none() && is_first_group(before) && is_digits(after, 3..=3) {
                    return Err(Problem::ambiguous(format!(
                        "{text:?} may have a fraction or be {before}{after}; say which mark \
                         starts a fraction with --decimal point or --decimal comma"
                    )));
                }
                if before.contains(last) { other } else { last }
            }
        };
        let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
        let whole = ungrouped(whole).ok_or_else(invalid)?;
        if !is_digits(fraction, usize::from(whole.is_empty())..=usize::MAX) {
            return Err(invalid());
        }
        let sign = if negated.is_some() { "-" } else { "" };
        Ok(Self { sign, whole, fraction: fraction.into(), exponent: exponent.unwrap_or(0) })
    }

    /// The digits of the integer that this is, with its sign.
    pub fn integer(&self) -> Result<String, Problem> {
        let mut digits = format!("{}{}", self.whole, self.fraction);
        let length = (self.whole.len() as i64 + i64::from(self.exponent)).max(0) as usize;
        if length > digits.len() && length >= ROUNDED_DIGITS {
            return Err(Problem::ambiguous(format!(
                "{} has lost its last digits, as in a spreadsheet; save it with all of them",
                self.decimal()
            )));
        }
        if digits.bytes().skip(length).any(|digit| digit != b'0') {
            return Err(Problem::unreadable(format!("{} is not a whole number", self.decimal())));
        }
        digits.truncate(length);
        Ok(match format!("{digits:0<length$}").trim_start_matches('0') {
            "" => "0".into(),
            digits => format!("{}{digits}", self.sign),
        })
    }

    /// The number as JSON spells it, with the digits that it was given.
    pub fn decimal(&self) -> String {
        let whole = Some(self.whole.trim_start_matches('0')).filter(|it| !it.is_empty());
        let point = if self.fraction.is_empty() { "" } else { "." };
        let plain = format!("{}{}{point}{}", self.sign, whole.unwrap_or("0"), self.fraction);
        if self.exponent == 0 { plain } else { format!("{plain}e{}", self.exponent) }
    }
}

/// Whether a cell that may be of any type is a number. An id, a telephone number or an address is none.
pub(super) fn is_evident(text: &str, mark: Option<DecimalMark>) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_code = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..])
        || !digits.starts_with(|c: char| c.is_ascii_digit())
        || !digits.ends_with(|c: char| c.is_ascii_digit())
        || digits.contains(' ')
        || digits.contains(['e', 'E']) && !digits.contains(['+', '-'])
        || mark.is_none() && digits.matches('.').count() > 1 && !digits.contains(',')
        || digits.bytes().filter(u8::is_ascii_digit).count() > EXACT_DIGITS;
    !is_code && Number::parse(text, mark).map_or_else(|problem| problem.is_ambiguous, |_| true)
}

fn ungrouped(whole: &str) -> Option<String> {
    let Some(mark) = whole.chars().find(|c| GROUP_MARKS.contains(c)) else {
        return is_digits(whole, 0..=usize::MAX).then(|| whole.into());
    };
    let groups: Vec<_> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    // India groups in twos above the first thousand.
    let is_even = |size| middle.iter().all(|group| is_digits(group, size..=size));
    let is_grouped = is_even(3) || mark == ',' && is_even(2);
    (is_first_group(first) && is_grouped && is_digits(last, 3..=3)).then(|| groups.concat())
}

fn is_first_group(text: &str) -> bool {
    is_digits(text, 1..=3) && !text.starts_with('0')
}

pub(super) fn is_digits(text: &str, length: std::ops::RangeInclusive<usize>) -> bool {
    length.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}
