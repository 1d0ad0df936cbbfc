//! Reads numbers without rounding them.

use std::fmt::LowerExp;
use std::str::FromStr;

use serde::de::value::Error;
use serde::de::{Error as _, Visitor};

/// Every decimal of up to this many digits comes back from an `f64`.
const SAFE_DIGITS: usize = 15;

#[inline]
pub(super) fn visit_whole<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Error> {
    if let Ok(small) = text.parse() {
        return visitor.visit_i64(small);
    }
    let zeros = text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|it| it == b'0'));
    let whole = zeros.map_or(text, |(whole, _)| whole);
    match (whole.parse(), whole.parse(), whole.parse(), whole.parse()) {
        (Ok(number), ..) => visitor.visit_i64(number),
        (_, Ok(number), ..) => visitor.visit_u64(number),
        (_, _, Ok(number), _) => visitor.visit_i128(number),
        (.., Ok(number)) => visitor.visit_u128(number),
        _ => {
            Err(Error::custom(format_args!("{text} fits no integer; a `String` holds it exactly")))
        }
    }
}

/// The float that is written with the same digits, if there is one.
pub(super) fn float<F: FromStr + LowerExp>(text: &str) -> Result<F, Error> {
    let same = text.parse().ok().filter(|it: &F| digits(&format!("{it:e}")) == digits(text));
    same.ok_or_else(|| {
        Error::custom(format_args!("{text} would be rounded; a `String` holds it exactly"))
    })
}

/// The significant digits. Infinity has none, so a number that overflows to it differs.
fn digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    String::from_iter(mantissa.chars().filter(char::is_ascii_digit)).trim_matches('0').into()
}

/// Fails if reading this JSON without a type would round a number.
pub(super) fn check_json(mut json: &str) -> Result<(), Error> {
    while let Some(start) = json.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        json = &json[start..];
        let end = if json.starts_with('"') {
            let mut is_escaped = true;
            let closes = |byte| {
                let was_escaped = is_escaped;
                is_escaped = !was_escaped && byte == b'\\';
                !was_escaped && byte == b'"'
            };
            json.bytes().position(closes).map_or(json.len(), |at| at + 1)
        } else {
            let end = json.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c));
            let number = &json[..end.unwrap_or(json.len())];
            let is_short = number.len() <= SAFE_DIGITS && !number.contains(['e', 'E']);
            if !is_short && number.parse::<i64>().is_err() && number.parse::<u64>().is_err() {
                float::<f64>(number)?;
            }
            number.len()
        };
        json = &json[end..];
    }
    Ok(())
}
