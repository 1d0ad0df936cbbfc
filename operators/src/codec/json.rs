use std::io::{self, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::{Formatter, Serializer};

use super::fields::{none, struct_fields};
use super::inspect::Flaw;
use super::{Codec, Decoder, Encoder};
use crate::StepError;

/// The deepest nesting that `serde_json` reads.
const MAX_DEPTH: u8 = 127;

/// JSON, for any serde type. Floats come back exactly, and an `Option` reads a tombstone as `None`.
///
/// NaN, infinity and more than 127 levels of nesting cannot be written. An array in place of a record
/// that is a struct is unreadable.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError> {
        write_json(value, out.buffer())
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        input.bytes().map_or_else(|null| none().ok_or(null), read_json)
    }
}

/// [`Json`] for a topic that is only read, so its type need not be `Serialize`.
#[derive(Clone, Copy, Debug, Default)]
pub struct JsonInput;

const READ_ONLY: &str = "its codec only reads; use `Topic::json` for a topic that is written";

impl<T: DeserializeOwned> Codec<T> for JsonInput {
    fn encode(&self, _: &T, _: &mut Encoder<'_>) -> Result<(), StepError> {
        Err(READ_ONLY.into())
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        input.bytes().map_or_else(|null| none().ok_or(null), read_json)
    }

    fn prepare(&self, _: &str, _: bool) -> Result<(), StepError> {
        Err(READ_ONLY.into())
    }
}

/// Reads a value as the codec does.
#[inline]
pub fn read_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StepError> {
    // Serde would fill the fields by their order, which the array's writer may not share.
    if bytes.trim_ascii_start().starts_with(b"[") && struct_fields::<T>().is_some() {
        return Err("it is an array where an object is expected".into());
    }
    // One pass over the whole record is quicker than one for each string in it.
    Ok(serde_json::from_str(str::from_utf8(bytes)?)?)
}

/// Appends a value as JSON, or fails if JSON cannot hold it.
#[inline]
pub fn write_json(value: &impl Serialize, out: &mut Vec<u8>) -> Result<(), StepError> {
    let mut has_null = false;
    let watch = Watch { has_null: &mut has_null, depth: 0 };
    value.serialize(&mut Serializer::with_formatter(out, watch))?;
    // Only a `null` can stand for NaN, so other values are spared the search.
    if has_null {
        value.serialize(Flaw::NotFinite)?;
    }
    Ok(())
}

/// Writes compact JSON, notes whether it has a `null`, and limits its depth.
struct Watch<'a> {
    has_null: &'a mut bool,
    depth: u8,
}

impl Watch<'_> {
    #[inline]
    fn open(&mut self, out: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(io::Error::other("it has more than 127 levels of nesting"));
        }
        self.depth += 1;
        out.write_all(bracket)
    }

    #[inline]
    fn close(&mut self, out: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        out.write_all(bracket)
    }
}

impl Formatter for Watch<'_> {
    #[inline]
    fn write_null<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        *self.has_null = true;
        out.write_all(b"null")
    }

    #[inline]
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    #[inline]
    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    #[inline]
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    #[inline]
    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
