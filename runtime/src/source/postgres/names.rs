//! The names of tables and slots, and places in the log as PostgreSQL writes them.

pub(super) use postgres_protocol::escape::{
    escape_identifier as identifier, escape_literal as literal,
};

use super::Lsn;
use crate::{Error, ErrorKind};

const MAX_NAME_BYTES: usize = 63;

/// Reads a name as SQL does, and puts each part in quotes.
pub(super) fn quoted_table(name: &str) -> Result<String, Error> {
    let (mut parts, mut rest) = (Vec::new(), name.trim());
    while let Some((part, after)) = first_part(rest) {
        parts.push(identifier(&part));
        match after.strip_prefix('.') {
            Some(next) if parts.len() == 1 => rest = next,
            None if after.is_empty() => return Ok(parts.join(".")),
            _ => break,
        }
    }
    let message = format!(
        "{name:?} cannot name a table: write it as in SQL, such as orders or sales.\"Order Lines\""
    );
    Err(Error::new(ErrorKind::Invalid, message))
}

fn first_part(text: &str) -> Option<(String, &str)> {
    let (mut part, mut rest) = (String::new(), text);
    while let Some(inside) = rest.strip_prefix('"') {
        // Two quotes in a row stand for one.
        part.extend((rest.len() < text.len()).then_some('"'));
        let (piece, after) = inside.split_once('"')?;
        part.push_str(piece);
        rest = after;
    }
    if rest.len() == text.len() {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || "_$".contains(c);
        let (plain, after) = text.split_at(text.find(|c| !is_plain(c)).unwrap_or(text.len()));
        (part, rest) = (plain.to_ascii_lowercase(), after);
    }
    (!part.is_empty() && !part.contains('\0')).then_some((part, rest))
}

fn fits_slot(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_'
}

/// It has the database's name because all databases of a server share their slots' names.
pub(super) fn default_slot(job: &str, database: &str) -> String {
    let whole = format!("semel_{job}_{database}");
    let plain = whole.to_ascii_lowercase().replace(|c| !fits_slot(c), "_");
    match plain.len() <= MAX_NAME_BYTES {
        true => plain,
        false => format!("{plain:.46}_{:016x}", xxhash_rust::xxh3::xxh3_64(whole.as_bytes())),
    }
}

pub(super) fn checked_slot(name: &str) -> Result<String, Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(fits_slot) {
        return Ok(name.into());
    }
    let message =
        format!("{name:?} cannot name a slot: use 1 to 63 lower-case letters, digits and `_`");
    Err(Error::new(ErrorKind::Invalid, message))
}

pub(super) fn show_lsn(lsn: Lsn) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

pub(super) fn parse_lsn(text: &str) -> Option<Lsn> {
    let (high, low) = text.split_once('/')?;
    let half = |text| u32::from_str_radix(text, 16).ok().map(u64::from);
    Some(half(high)? << 32 | half(low)?)
}

#[test]
fn names_are_read_as_in_sql() {
    for (name, quoted) in [
        ("Orders", r#""orders""#),
        (r#"Sales."Order ""A"".b""#, r#""sales"."Order ""A"".b""#),
        (r#""""".größe"#, r#"""""."größe""#),
    ] {
        assert_eq!(quoted_table(name).unwrap(), quoted);
    }
    for name in ["", "a.", "a.b.c", "a b", "a;--", r#""a"#, r#""""#, "\"a\0\""] {
        assert!(quoted_table(name).is_err(), "{name}");
    }
    assert_eq!(default_slot("Word-count", "shop"), "semel_word_count_shop");
    let long = |database| default_slot(&"j".repeat(128), database);
    assert!(checked_slot(&long("a")).is_ok() && long("a") != long("b"));
    assert_eq!(parse_lsn(&show_lsn(0x1A_0000_00FF)), Some(0x1A_0000_00FF));
}
