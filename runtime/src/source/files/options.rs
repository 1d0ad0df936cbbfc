//! What a user can say about a file when its content does not say it.

use std::str::FromStr;
use std::sync::OnceLock;

use jiff::tz::TimeZone;

/// How a file holds its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// Every line is a record, even an empty one.
    Text,
    /// A JSON value on every line that is not blank.
    JsonLines,
    /// The elements of a JSON array, or JSON objects one after the other.
    Json,
    /// A header and rows, with commas, semicolons, tabs or bars between the cells.
    Csv,
}

/// What stands before the fraction of a number. The other mark then groups thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecimalMark {
    /// As in `1,250.50`.
    Point,
    /// As in `1.250,50`.
    Comma,
}

/// How to read a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DateOrder {
    /// 3 April.
    DayFirst,
    /// March 4.
    MonthFirst,
}

/// A character encoding, parsed from a name such as `utf-16le`, `windows-1251` or `shift_jis`.
/// With `utf-8`, bytes are kept as they are, valid or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = encoding_rs::Encoding::for_label_no_replacement(name.as_bytes());
        known.map(Self).ok_or_else(|| "expected a name such as utf-8 or windows-1251".into())
    }
}

/// A time zone, parsed from `UTC`, an offset such as `+01:00`, or a name such as `Europe/Paris`.
#[derive(Clone, Debug)]
pub struct Zone(pub(super) TimeZone);

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("utc") {
            return Ok(Self(TimeZone::UTC));
        }
        let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
        zone.map(Self).map_err(|_| "expected UTC, +01:00 or a name such as Europe/Paris".into())
    }
}

/// A column of a table that is read without a type: `NAME`, `NAME:text` or `NAME:number`.
#[derive(Clone, Debug)]
pub struct Column {
    pub(super) name: String,
    pub(super) is_number: Option<bool>,
    /// How a type that does not list its fields spells the name.
    pub(super) field: OnceLock<String>,
    /// Whether that field is in a flattened `Option`.
    pub(super) is_optional: OnceLock<bool>,
}

impl Column {
    pub(super) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            is_number: None,
            field: OnceLock::new(),
            is_optional: OnceLock::new(),
        }
    }

    pub(super) fn key(&self) -> &str {
        self.field.get().unwrap_or(&self.name)
    }
}

impl FromStr for Column {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, is_number) = match text.rsplit_once(':') {
            None => (text, None),
            Some((name, "text")) => (name, Some(false)),
            Some((name, "number")) => (name, Some(true)),
            Some(_) => return Err("expected NAME, NAME:text or NAME:number".into()),
        };
        Ok(Self { is_number, ..Self::named(name.trim()) })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub format: Option<FileFormat>,
    pub encoding: Option<Encoding>,
    pub delimiter: Option<char>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    pub zone: Option<Zone>,
    /// The columns to look for: a struct's fields, or what the user named.
    pub columns: Vec<Column>,
    /// The types that a schema gives to columns, which a table need not have.
    pub declared: Vec<Column>,
    /// Whether the records are read into a type.
    pub is_typed: bool,
    pub follows: bool,
    pub reloads_changed: bool,
    pub shows_progress: bool,
}
