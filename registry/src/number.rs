//! JSON's numbers with all their digits, which `serde_json` would round to a double.

use serde::de::{DeserializeOwned, IgnoredAny};

/// A number as its digits times a power of ten.
pub(crate) struct Exact {
    is_negative: bool,
    /// With no zero at either end, so none for the number 0.
    digits: String,
    exponent: i64,
}

impl Exact {
    /// `text` must be a JSON number.
    pub fn new(text: &str) -> Self {
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let farthest = if power.starts_with('-') { i32::MIN } else { i32::MAX };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole.trim_start_matches('-'), fraction].concat();
        let trimmed = all.trim_end_matches('0');
        let shift = (all.len() - trimmed.len()) as i64 - fraction.len() as i64;
        Self {
            is_negative: text.starts_with('-'),
            digits: trimmed.trim_start_matches('0').into(),
            exponent: i64::from(power.parse().unwrap_or(farthest)) + shift,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.digits.is_empty() || self.exponent >= 0
    }

    pub fn integer(&self) -> Option<i128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let scale = 10i128.checked_pow(self.exponent.try_into().ok()?)?;
        let size = self.digits.parse::<i128>().ok()?.checked_mul(scale)?;
        Some(if self.is_negative { -size } else { size })
    }

    /// The divisor is not 0, and has no more digits than a `u64` or a double.
    pub fn is_multiple_of(&self, divisor: &Self) -> bool {
        let Ok(modulus) = divisor.digits.parse::<u128>() else { return false };
        let Ok(zeros) = usize::try_from(self.exponent - divisor.exponent) else {
            return self.digits.is_empty();
        };
        // Each zero brings a 2 and a 5, and the modulus has fewer than 128 of either.
        let digits = self.digits.bytes().chain(std::iter::repeat_n(b'0', zeros.min(128)));
        digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit - b'0')) % modulus) == 0
    }
}

/// The same JSON with other text for each number.
pub(crate) fn replace<'a>(
    json: &'a [u8],
    mut with: impl FnMut(&'a str) -> String,
) -> Result<String, String> {
    let mut rest = str::from_utf8(json).map_err(not_json)?;
    serde_json::from_str::<IgnoredAny>(rest).map_err(not_json)?;
    let mut out = String::with_capacity(rest.len());
    while let Some(start) = rest.find(|it| matches!(it, '"' | '-' | '0'..='9')) {
        out.push_str(&rest[..start]);
        rest = &rest[start..];
        let (is_text, mut is_escaped) = (rest.starts_with('"'), false);
        let inner = rest.bytes().skip(1).take_while(|byte| match is_text {
            true => {
                let is_end = *byte == b'"' && !is_escaped;
                is_escaped = *byte == b'\\' && !is_escaped;
                !is_end
            }
            false => b"0123456789+-.eE".contains(byte),
        });
        let token;
        (token, rest) = rest.split_at(1 + inner.count() + usize::from(is_text));
        match is_text {
            true => out.push_str(token),
            false => out.push_str(&with(token)),
        }
    }
    Ok(out + rest)
}

/// A tree in which each number is an index into the list of the numbers as they were written.
pub(crate) fn indexed<T: DeserializeOwned>(json: &[u8]) -> Result<(T, Vec<&str>), String> {
    let mut numbers = Vec::new();
    let json = replace(json, |number| {
        numbers.push(number);
        (numbers.len() - 1).to_string()
    })?;
    Ok((serde_json::from_str(&json).map_err(not_json)?, numbers))
}

pub(crate) fn not_json(cause: impl std::fmt::Display) -> String {
    format!("it is not JSON: {cause}")
}
