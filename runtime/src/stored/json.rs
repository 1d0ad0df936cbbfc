//! Writes stored keys and values as JSON, without their types.

use std::fmt::Write;

use semel_operators::engine;

/// A little more than a stored value may nest.
const MAX_DEPTH: usize = 160;

/// A key that only the job's code can read is given as its bytes.
pub(crate) fn key_json(shape: &str, encoded: &[u8]) -> String {
    let mut rest = encoded;
    match engine::key_json(shape, &mut rest) {
        Some(key) if rest.is_empty() => key,
        Some(key) => format!(r#"{{"key":{key},"rest":{}}}"#, bytes_json(rest)),
        None => format!(r#"{{"encoded":{}}}"#, bytes_json(encoded)),
    }
}

fn bytes_json(bytes: &[u8]) -> String {
    format!("[{}]", Vec::from_iter(bytes.iter().map(u8::to_string)).join(","))
}

/// Reads the MessagePack value at the front of `bytes`. `None` if there is none.
pub(super) fn value_json(bytes: &mut &[u8]) -> Option<String> {
    let mut out = String::new();
    write_value(bytes, &mut out, 0).map(|()| out)
}

fn number(bytes: &mut &[u8], length: usize) -> Option<u64> {
    Some(bytes.split_off(..length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn write_value(bytes: &mut &[u8], out: &mut String, depth: usize) -> Option<()> {
    let marker = *bytes.split_off_first().filter(|_| depth < MAX_DEPTH)?;
    let length = match marker {
        0x80..=0x9f => u64::from(marker & 0x0f),
        0xa0..=0xbf => u64::from(marker & 0x1f),
        0xc4 | 0xd9 => number(bytes, 1)?,
        0xc5 | 0xda | 0xdc | 0xde => number(bytes, 2)?,
        0xc6 | 0xdb | 0xdd | 0xdf => number(bytes, 4)?,
        _ => 0,
    };
    let length = usize::try_from(length).ok()?;
    let float = |value: f64, json: serde_json::Result<String>| match value.is_finite() {
        true => json.ok(),
        false => Some(format!(r#""{value}""#)),
    };
    let json = match marker {
        0x00..=0x7f | 0xe0..=0xff => (marker as i8).to_string(),
        0xc0 => "null".into(),
        0xc2 | 0xc3 => (marker == 0xc3).to_string(),
        // So many `Some`s around nil, which JSON cannot tell apart.
        0xd4 => bytes.split_off(..2).map(|_| "null".into())?,
        0xca => {
            let value = f32::from_bits(number(bytes, 4)? as u32);
            float(value.into(), serde_json::to_string(&value))?
        }
        0xcb => {
            let value = f64::from_bits(number(bytes, 8)?);
            float(value, serde_json::to_string(&value))?
        }
        0xcc..=0xcf => number(bytes, 1 << (marker - 0xcc))?.to_string(),
        0xd0..=0xd3 => {
            let length = 1 << (marker - 0xd0);
            let unused = 64 - 8 * length;
            ((number(bytes, length)? as i64) << unused >> unused).to_string()
        }
        0xa0..=0xbf | 0xd9..=0xdb => {
            serde_json::to_string(str::from_utf8(bytes.split_off(..length)?).ok()?).ok()?
        }
        0xc4..=0xc6 => binary_json(bytes.split_off(..length)?),
        0x90..=0x9f | 0xdc | 0xdd => {
            out.push('[');
            for index in 0..length {
                out.extend((index > 0).then_some(','));
                write_value(bytes, out, depth + 1)?;
            }
            "]".into()
        }
        0x80..=0x8f | 0xde | 0xdf => return write_map(bytes, length, out, depth),
        _ => return None,
    };
    out.write_str(&json).ok()
}

/// A map with a key that is not text or a whole number is written as an array of pairs.
fn write_map(bytes: &mut &[u8], length: usize, out: &mut String, depth: usize) -> Option<()> {
    let mut pairs = Vec::new();
    for _ in 0..length {
        let (mut key, mut value) = (String::new(), String::new());
        write_value(bytes, &mut key, depth + 1)?;
        write_value(bytes, &mut value, depth + 1)?;
        pairs.push((key, value));
    }
    let is_object =
        pairs.iter().all(|(key, _)| key.starts_with('"') || key.parse::<i128>().is_ok());
    let pairs = pairs.into_iter().map(|(key, value)| match is_object {
        true if key.starts_with('"') => format!("{key}:{value}"),
        true => format!(r#""{key}":{value}"#),
        false => format!("[{key},{value}]"),
    });
    let (pairs, [open, close]) =
        (Vec::from_iter(pairs).join(","), if is_object { ['{', '}'] } else { ['[', ']'] });
    write!(out, "{open}{pairs}{close}").ok()
}

/// A 128-bit integer is stored as 16 bytes, so those are given in every reading that they have.
fn binary_json(bytes: &[u8]) -> String {
    let (Ok(sixteen), array) = (<[u8; 16]>::try_from(bytes), bytes_json(bytes)) else {
        return bytes_json(bytes);
    };
    let (signed, unsigned) = (i128::from_be_bytes(sixteen), u128::from_be_bytes(sixteen));
    format!(r#"{{"i128":{signed},"u128":{unsigned},"bytes":{array}}}"#)
}

#[test]
fn any_bytes_are_json_or_refused() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..20_000 {
        let bytes = Vec::from_iter((0..rng.usize(..24)).map(|_| rng.u8(..) | rng.u8(..2) << 7));
        if let Some(json) = value_json(&mut &bytes[..]) {
            serde_json::from_str::<serde::de::IgnoredAny>(&json).expect(&json);
            valid += 1;
        }
    }
    assert!(valid > 5000);
    assert_eq!(value_json(&mut &[0x91; 100_000][..]), None);
    assert_eq!(value_json(&mut &[0xdd, 0xff, 0xff, 0xff, 0xff][..]), None);
    assert_eq!(value_json(&mut &[0x92, 0xd1, 0xff, 0x00, 0xe0][..]).unwrap(), "[-256,-32]");
}
