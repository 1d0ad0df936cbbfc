//! A value between its bytes and its type, and the limits on its size.

use std::borrow::Cow;

/// A record, an array or a map counts one, and a union two.
pub(super) const MAX_DEPTH: usize = 128;
pub(super) const MAX_VALUES: usize = 1 << 22;

pub(super) const TOO_MANY: &str = "it has too many values for its size";
pub(super) const TOO_DEEP: &str = "it has more than 128 levels of nesting";

/// A value without its names. Only a schema says what it means.
pub(super) enum Raw<'a> {
    Null,
    Bool(bool),
    /// Also the index of an enum's symbol.
    Int(i64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// An array, or a record's fields.
    Seq(Vec<Datum<'a>>),
    Map(Vec<(Cow<'a, str>, Datum<'a>)>),
}

/// A union cannot hold another directly, so its branch sits beside the value and needs no allocation.
pub(super) struct Datum<'a> {
    pub raw: Raw<'a>,
    pub branch: usize,
}

impl<'a> From<Raw<'a>> for Datum<'a> {
    #[inline]
    fn from(raw: Raw<'a>) -> Self {
        Self { raw, branch: 0 }
    }
}

/// A null takes no byte, so a few bytes can claim any number of them.
pub(super) fn values_allowed(bytes: usize) -> usize {
    MAX_VALUES.min(bytes.saturating_mul(8).saturating_add(4096))
}
