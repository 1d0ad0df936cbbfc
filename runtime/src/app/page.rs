//! A part of a query's answer, and the place where the next part starts.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// What [`Query::page`](crate::Query::page) has read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<K, V> {
    /// In the order of their keys.
    pub entries: Vec<(K, V)>,
    /// What to [resume](crate::Query::resume) from, if there may be more.
    pub next: Option<Cursor>,
}

/// A place among a store's keys. It holds nothing in the job, so it outlasts a restart and works on any
/// instance. It displays and parses as hexadecimal digits, which spell out a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(pub(crate) Vec<u8>);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let bytes: Option<_> = text.as_bytes().chunks(2).map(byte).collect();
        let refusal = "that is not a cursor: give the one that the page before has ended with";
        bytes.map(Self).ok_or_else(|| Error::new(ErrorKind::Invalid, refusal))
    }
}
