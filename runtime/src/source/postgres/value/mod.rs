//! Hands PostgreSQL's text to serde, with no form in between.

mod array;
mod field;
mod number;
#[cfg(test)]
mod tests;

use serde::de::value::Error;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::Value;

use self::field::Field;
use super::catalog::Column;

/// A column's type, with its domains taken away.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) struct Kind {
    pub base: Base,
    /// How many array types lie around the base.
    pub arrays: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "u32")]
pub(super) enum Base {
    Bool,
    Integer,
    Float,
    Numeric,
    Bytes,
    Json,
    Timestamp,
    /// Text, in arrays that have semicolons.
    Box,
    Text,
}

impl From<u32> for Base {
    /// The ids of the built-in types never change.
    fn from(type_id: u32) -> Self {
        match type_id {
            16 => Self::Bool,
            17 => Self::Bytes,
            20 | 21 | 23 | 26 => Self::Integer,
            114 | 3802 => Self::Json,
            603 => Self::Box,
            700 | 701 => Self::Float,
            1114 | 1184 => Self::Timestamp,
            1700 => Self::Numeric,
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    Text(&'a [u8]),
    /// A large value that an update left alone, and that the log does not repeat.
    Unchanged,
    /// Such a value, as the row's type wrote it the last time.
    Kept(&'a Value),
    /// Such a value, which that type does not keep.
    Unread,
}

/// A row's cells, by their place among its [`Column`]s.
pub(super) trait Cells {
    fn get(&self, column: usize) -> Cell<'_>;
}

impl Cells for Vec<Option<&[u8]>> {
    fn get(&self, column: usize) -> Cell<'_> {
        self[..].get(column).copied().flatten().map_or(Cell::Null, Cell::Text)
    }
}

/// Some columns of a row, as a map from their names.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub columns: &'a [Column],
    pub picks: &'a [usize],
    pub cells: &'a dyn Cells,
}

/// The columns of a primary key: the only one, a tuple of them, or a struct.
pub(super) struct Key<'a>(pub Row<'a>);

impl<'a> Row<'a> {
    /// The row without its type. A cell that JSON cannot hold is its text.
    pub fn to_json(self) -> Value {
        let cell = |&column: &usize| {
            let value = self.read(column, std::marker::PhantomData::<Value>);
            let value = value.unwrap_or_else(|_| self.text(column).into());
            (self.columns[column].name.clone(), value)
        };
        self.picks
            .iter()
            .filter(|&&it| !matches!(self.cells.get(it), Cell::Unread))
            .map(cell)
            .collect()
    }

    /// For messages, as in `id=7`.
    pub fn describe(self) -> String {
        let cell = |&it: &usize| format!("{}={:.100}", self.columns[it].name, self.text(it));
        Vec::from_iter(self.picks.iter().map(cell)).join(", ")
    }

    fn text(&self, column: usize) -> String {
        match self.cells.get(column) {
            Cell::Text(bytes) => String::from_utf8_lossy(bytes).into(),
            _ => String::new(),
        }
    }

    #[inline]
    fn field(&self, column: usize) -> Result<Field<'a>, Error> {
        let text = match self.cells.get(column) {
            Cell::Null => None,
            Cell::Text(bytes) => Some(str::from_utf8(bytes).map_err(Error::custom)?),
            _ => return Err(Error::custom("the log leaves its value out")),
        };
        Ok(Field { text, kind: self.columns[column].kind })
    }

    #[inline]
    fn read<'de, S: DeserializeSeed<'de>>(
        &self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, Error> {
        let value = match self.cells.get(column) {
            Cell::Kept(json) => seed.deserialize(json.clone()).map_err(Error::custom),
            _ => self.field(column).and_then(|field| seed.deserialize(field)),
        };
        value.map_err(|cause| self.blame(column, &cause))
    }

    #[cold]
    fn blame(&self, column: usize, cause: &Error) -> Error {
        // The cause may quote a huge value.
        Error::custom(format_args!(
            "column `{}`: {:.300}",
            self.columns[column].name,
            cause.to_string()
        ))
    }
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// `picks` are the columns that are left.
impl<'de> de::MapAccess<'de> for Row<'_> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        while self.picks.first().is_some_and(|&it| matches!(self.cells.get(it), Cell::Unread)) {
            self.picks = &self.picks[1..];
        }
        let name = self.picks.first().map(|&column| self.columns[column].name.as_str());
        name.map(|name| seed.deserialize(name.into_deserializer())).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        de::SeqAccess::next_element_seed(self, seed)?
            .ok_or_else(|| Error::custom("the row has ended"))
    }
}

impl<'de> de::SeqAccess<'de> for Row<'_> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.picks.split_off_first().map(|&column| self.read(column, seed)).transpose()
    }
}

impl Key<'_> {
    /// Every column must be taken, or different keys would become the same.
    fn visit_all<'de, V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        let count = self.0.picks.len();
        let key = visitor.visit_seq(&mut self.0)?;
        match self.0.picks.is_empty() {
            true => Ok(key),
            false => Err(Error::custom(format_args!("the primary key has {count} columns"))),
        }
    }
}

macro_rules! one_or_all {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            let &[only] = self.0.picks else { return self.visit_all(visitor) };
            let key = self.0.field(only).and_then(|field| field.$method($($argument,)* visitor));
            key.map_err(|cause| self.0.blame(only, &cause))
        }
    )*};
}

impl<'de> Deserializer<'de> for Key<'_> {
    type Error = Error;

    one_or_all! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bytes() deserialize_byte_buf() deserialize_seq()
        deserialize_unit() deserialize_unit_struct(name: &'static str) deserialize_identifier()
        deserialize_ignored_any() deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // An array such as `[u8; 16]` is a tuple to serde.
        if length == 1 { self.visit_all(visitor) } else { self.deserialize_seq(visitor) }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.0)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.0)
    }
}
