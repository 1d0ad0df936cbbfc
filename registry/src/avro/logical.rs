//! Decimals and times, to and from text. Nothing is rounded in writing.

use jiff::civil::{self, Date, DateTime};
use jiff::{SignedDuration, Timestamp};
use num_bigint::{BigInt, Sign};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const SECOND_NS: i128 = 1_000_000_000;
/// Converting a number takes time by the square of its length.
const MAX_DIGITS: usize = 1000;
const MAX_DECIMAL_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Logical {
    Decimal {
        precision: usize,
        scale: usize,
    },
    /// In 16 bytes. One in a string needs no conversion.
    Uuid,
    Time(Time),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Time {
    pub clock: Clock,
    pub unit_ns: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clock {
    Date,
    TimeOfDay,
    Utc,
    Local,
}

impl Time {
    pub fn nanos(self, count: i64) -> i128 {
        i128::from(count) * i128::from(self.unit_ns)
    }

    /// The start of the unit that holds this time, so that an order of times is kept across 1970.
    pub fn floor(self, nanos: i128) -> i128 {
        nanos - nanos.rem_euclid(self.unit_ns.into())
    }

    pub fn count(self, nanos: i128) -> Result<i64, String> {
        let unit = i128::from(self.unit_ns);
        if nanos % unit != 0 {
            return Err("the time is finer than the schema's unit; round it first".into());
        }
        i64::try_from(nanos / unit).map_err(|_| "the time is beyond the schema's range".into())
    }

    pub fn text(self, count: i64) -> Result<String, String> {
        let nanos = self.nanos(count);
        let since = i64::try_from(nanos / SECOND_NS).ok().filter(|it| it.unsigned_abs() < 1 << 40);
        let since = since.map(|seconds| SignedDuration::new(seconds, (nanos % SECOND_NS) as i32));
        let at = since.and_then(|it| EPOCH.checked_add(it).ok());
        let at = at.filter(|it| self.clock != Clock::TimeOfDay || it.date() == EPOCH.date());
        let at = at.ok_or_else(|| format!("{count} is out of range for a date or a time"))?;
        Ok(match self.clock {
            Clock::Date => at.date().to_string(),
            Clock::TimeOfDay => at.time().to_string(),
            Clock::Utc => format!("{at}Z"),
            Clock::Local => at.to_string(),
        })
    }

    pub fn parse(self, text: &str) -> Result<i64, String> {
        let instant = text.parse::<Timestamp>().ok();
        let (at, example) = match self.clock {
            Clock::Utc if let Some(instant) = instant => {
                return self.count(instant.as_nanosecond());
            }
            // A `Timestamp` ends just before 9999-12-31, which often stands for never.
            Clock::Utc => {
                (text.strip_suffix('Z').and_then(|it| it.parse().ok()), "2026-01-31T09:30:00Z")
            }
            // These parsers would drop an offset, or the part that they have no use for.
            Clock::Local => {
                (text.parse().ok().filter(|_| instant.is_none()), "2026-01-31T09:30:00")
            }
            Clock::Date => {
                let date = text.parse::<Date>().ok().filter(|_| !text.contains(['T', 't', ' ']));
                (date.map(DateTime::from), "2026-01-31")
            }
            Clock::TimeOfDay => {
                let time = text.parse().ok().filter(|_| !text.contains(['-', '+', 'T']));
                (time.map(|it| EPOCH.date().to_datetime(it)), "09:30:00")
            }
        };
        let at: DateTime = at.ok_or_else(|| format!("expected a time such as {example}"))?;
        self.count(at.duration_since(EPOCH).as_nanos())
    }
}

pub(super) fn decimal_text(bytes: &[u8], scale: usize) -> Result<String, String> {
    if bytes.len() > MAX_DECIMAL_BYTES || scale > MAX_DIGITS {
        return Err(format!("a decimal may have at most {MAX_DIGITS} digits"));
    }
    let number = BigInt::from_signed_bytes_be(bytes);
    let mut digits = format!("{:0>width$}", number.magnitude().to_string(), width = scale + 1);
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    if number.sign() == Sign::Minus {
        digits.insert(0, '-');
    }
    Ok(digits)
}

/// With a `size`, the bytes are padded to it.
pub(super) fn decimal_bytes(
    text: &str,
    (precision, scale): (usize, usize),
    size: Option<usize>,
) -> Result<Vec<u8>, String> {
    let invalid = || "expected a decimal such as \"-12.50\"".to_string();
    let too_large = || format!("the decimal has more digits than the precision of {precision}");
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.parse::<i16>().map_err(|_| invalid())?;
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all = format!("{whole}{fraction}");
    if all.is_empty() || !all.bytes().all(|it| it.is_ascii_digit()) {
        return Err(invalid());
    }
    if scale > MAX_DIGITS || size > Some(MAX_DECIMAL_BYTES) {
        return Err(format!("a decimal may have at most {MAX_DIGITS} digits"));
    }
    let trimmed = all.trim_end_matches('0');
    let zeros =
        (scale + all.len() - trimmed.len()) as i64 + i64::from(exponent) - fraction.len() as i64;
    let mut number = BigInt::ZERO;
    if let digits @ [_, ..] = trimmed.trim_start_matches('0').as_bytes() {
        let zeros = usize::try_from(zeros)
            .map_err(|_| format!("the decimal has more than {scale} places; round it first"))?;
        if digits.len() + zeros > precision.min(MAX_DIGITS) {
            return Err(too_large());
        }
        number =
            BigInt::parse_bytes(&[digits, &vec![b'0'; zeros]].concat(), 10).ok_or_else(invalid)?;
    }
    if mantissa.starts_with('-') {
        number = -number;
    }
    let bytes = number.to_signed_bytes_be();
    let padding = size.unwrap_or(bytes.len()).checked_sub(bytes.len()).ok_or_else(too_large)?;
    Ok([vec![if number.sign() == Sign::Minus { 0xff } else { 0 }; padding], bytes].concat())
}
