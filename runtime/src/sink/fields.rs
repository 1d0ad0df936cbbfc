//! Takes a value apart into the cells of a row.

use std::fmt;

use semel_operators::StepError;
use semel_operators::engine::write_json;
use serde::Serialize;
use serde::ser::{self, Impossible, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cell {
    Null,
    Bool(bool),
    Integer(i64),
    /// The digits of an integer beyond `i64`.
    Large(String),
    /// The shortest text that gives it back.
    Float(String),
    Text(String),
    Bytes(Vec<u8>),
    /// A nested value.
    Json(String),
}

/// A cell, with its name if it is a field of a struct.
pub(super) type Field = (Option<&'static str>, Cell);

/// How many levels of structs, tuples and sequences are taken apart. A struct's fields never are.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Levels(pub u8);

impl Levels {
    /// As the `csv` crate does, which also shows an enum's variant by its content.
    pub const ALL: Self = Self(u8::MAX);
}

pub(super) fn fields<T: Serialize>(value: &T, levels: Levels) -> Result<Vec<Field>, StepError> {
    let mut out = Vec::new();
    let mut cutter = Cutter { out: &mut out, name: None, levels, is_csv: levels == Levels::ALL };
    cutter.add(None, levels, value)?;
    Ok(out)
}

struct Cutter<'a> {
    out: &'a mut Vec<Field>,
    name: Option<&'static str>,
    levels: Levels,
    is_csv: bool,
}

#[derive(Debug)]
enum Stop {
    Nested,
    Failed(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Failed(cause) = self { cause } else { "a value is nested" })
    }
}

impl std::error::Error for Stop {}

impl ser::Error for Stop {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl Cutter<'_> {
    fn add<T: Serialize + ?Sized>(
        &mut self,
        name: Option<&'static str>,
        levels: Levels,
        value: &T,
    ) -> Result<(), Stop> {
        match value.serialize(Cutter { out: self.out, name, levels, is_csv: self.is_csv }) {
            Err(Stop::Nested) if self.is_csv && name.is_none() => {
                Err(Stop::Failed("CSV takes structs and tuples, not maps or enums".into()))
            }
            Err(Stop::Nested) => {
                let mut json = Vec::new();
                write_json(&value, &mut json).map_err(ser::Error::custom)?;
                let json = String::from_utf8(json).map_err(ser::Error::custom)?;
                self.out.push((name, Cell::Json(json)));
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn push(self, cell: Cell) -> Result<(), Stop> {
        self.out.push((self.name, cell));
        Ok(())
    }

    fn open(self) -> Result<Self, Stop> {
        let levels = Levels(self.levels.0.checked_sub(1).ok_or(Stop::Nested)?);
        Ok(Self { levels, ..self })
    }
}

fn integer(number: impl TryInto<i64> + ToString + Copy) -> Cell {
    number.try_into().map_or_else(|_| Cell::Large(number.to_string()), Cell::Integer)
}

fn float(number: impl fmt::Debug) -> Cell {
    Cell::Float(format!("{number:?}"))
}

fn text(text: impl Into<String>) -> Cell {
    Cell::Text(text.into())
}

fn bytes(bytes: &[u8]) -> Cell {
    Cell::Bytes(bytes.into())
}

macro_rules! plain {
    ($($method:ident($type:ty) $cell:path;)*) => {$(
        fn $method(self, value: $type) -> Result<(), Stop> {
            self.push($cell(value))
        }
    )*};
}

type Name = &'static str;
type Never = Impossible<(), Stop>;

impl Serializer for Cutter<'_> {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeStruct = Self;
    type SerializeMap = Never;
    type SerializeTupleVariant = Never;
    type SerializeStructVariant = Never;

    plain! {
        serialize_bool(bool) Cell::Bool;
        serialize_i8(i8) integer;
        serialize_i16(i16) integer;
        serialize_i32(i32) integer;
        serialize_i64(i64) integer;
        serialize_i128(i128) integer;
        serialize_u8(u8) integer;
        serialize_u16(u16) integer;
        serialize_u32(u32) integer;
        serialize_u64(u64) integer;
        serialize_u128(u128) integer;
        serialize_f32(f32) float;
        serialize_f64(f64) float;
        serialize_char(char) text;
        serialize_str(&str) text;
        serialize_bytes(&[u8]) bytes;
    }

    fn serialize_none(self) -> Result<(), Stop> {
        self.push(Cell::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Stop> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Stop> {
        self.push(Cell::Null)
    }

    fn serialize_unit_struct(self, name: Name) -> Result<(), Stop> {
        let cell = if self.is_csv { text(name) } else { Cell::Null };
        self.push(cell)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Result<(), Stop> {
        self.push(text(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<(), Stop> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Result<(), Stop> {
        if self.is_csv { value.serialize(self) } else { Err(Stop::Nested) }
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Stop> {
        self.open()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Stop> {
        self.open()
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self, Stop> {
        self.open()
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self, Stop> {
        self.open()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Never, Stop> {
        Err(Stop::Nested)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, _: Name, _: usize) -> Result<Never, Stop> {
        Err(Stop::Nested)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, _: Name, _: usize) -> Result<Never, Stop> {
        Err(Stop::Nested)
    }
}

macro_rules! elements {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for Cutter<'_> {
            type Ok = ();
            type Error = Stop;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stop> {
                self.add(None, self.levels, value)
            }

            fn end(self) -> Result<(), Stop> {
                Ok(())
            }
        }
    )*};
}

elements!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
);

impl ser::SerializeStruct for Cutter<'_> {
    type Ok = ();
    type Error = Stop;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: Name,
        value: &T,
    ) -> Result<(), Stop> {
        self.add(Some(name), Levels(0), value)
    }

    fn skip_field(&mut self, name: Name) -> Result<(), Stop> {
        self.out.push((Some(name), Cell::Null));
        Ok(())
    }

    fn end(self) -> Result<(), Stop> {
        Ok(())
    }
}
