//! MessagePack with field names, for state and for values that cross a shuffle through a topic.
//!
//! `rmp_serde` does the encoding. The adapters here keep what it would lose:
//!
//! - It writes `Some(x)` as `x`, so `Some(())` and `Some(None)` would come back as `None`. Here `n`
//!   `Some`s around nil are the extension of type 0 with the one byte `n`.
//! - Types are asked for their human-readable form, since serde reads that inside flattened fields and
//!   tagged enums whatever the format says. For the same reason a unit struct is nil.
//! - A stored field that the type has no place for is an error, since the next write would lose it. So is
//!   an `f64` that is read as an `f32`.

mod loss;
mod print;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::any::type_name;
use std::cell::Cell;
use std::io::Write;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub use self::print::TypePrint;
use self::read::Input;
use crate::StepError;
use crate::error::Cause;

/// How many sequences, maps, structs and variants may lie one in another.
const MAX_DEPTH: u16 = 128;

const NIL: u8 = 0xc0;
const F32: u8 = 0xca;
const F64: u8 = 0xcb;
const FIXEXT_1: u8 = 0xd4;
const SOMES: u8 = 0;

/// Writes a value, and returns about how much heap it owns.
#[inline]
pub(crate) fn write<V: Serialize>(value: &V, out: impl Write) -> Result<usize, StepError> {
    let weight = Cell::new(0);
    let mut packer = rmp_serde::Serializer::new(out).with_struct_map();
    write::whole(value, &weight).serialize(&mut packer)?;
    // Half as much again, for spare capacity.
    Ok(weight.get().saturating_sub(size_of::<V>()) * 3 / 2)
}

/// Says whether a stored field that the type lacks may be lost.
pub(crate) type MayDrop<'a> = &'a dyn Fn(&str) -> bool;

pub(crate) fn keep_all(_: &str) -> bool {
    false
}

/// The value that fills `bytes`.
pub(crate) fn read<V: Serialize + DeserializeOwned>(
    bytes: &[u8],
    may_drop: MayDrop<'_>,
) -> Result<V, StepError> {
    let (value, was_buffered) = read_loosely(bytes, may_drop)?;
    match was_buffered.then(|| loss::find(bytes, &value, may_drop)).flatten() {
        Some(loss) => Err(format!("`{}` {loss}", type_name::<V>()).into()),
        None => Ok(value),
    }
}

/// Reads what another version of the job has written, which may have more fields or fewer. If it has both,
/// a field may have been renamed.
pub(crate) fn read_of_peer<V: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<V, StepError> {
    read(bytes, &keep_all).or_else(|error| {
        read(bytes, &|_| true).ok().filter(|value| !loss::gains(bytes, value)).ok_or(error)
    })
}

/// Also says whether serde read some of it through a buffer, where a loss goes unseen.
fn read_loosely<V: DeserializeOwned>(
    bytes: &[u8],
    may_drop: MayDrop<'_>,
) -> Result<(V, bool), StepError> {
    let input = Input::new(bytes, may_drop);
    let outcome = V::deserialize(input.reader(&mut unpacker(&input)));
    let name = type_name::<V>();
    Err(match (outcome, input.lost_field()) {
        (_, Some(field)) => format!("`{name}` has no field `{field}`"),
        (Ok(value), None) if input.rest().is_empty() => return Ok((value, input.was_buffered())),
        (Ok(_), None) => format!("it is not a `{name}`: bytes follow its end"),
        (Err(error), None) => format!("it is not a `{name}`: {error}"),
    }
    .into())
}

/// Fails if a type cannot read what it has just written, or reads it as another value.
pub(crate) fn check<V: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<(), StepError> {
    let why = match read::<V>(bytes, &keep_all) {
        Ok(value) if loss::is_written_as(&value, bytes) => return Ok(()),
        Ok(_) => format!(
            "`{}` reads it as another value, as a `deserialize_with` without a `serialize_with` does",
            type_name::<V>()
        ),
        Err(error) => error.to_string(),
    };
    Err(StepError::with_cause(Cause::Program, format!("it would not be read back: {why}")))
}

/// What follows the first value.
pub(crate) fn skip(bytes: &[u8]) -> Result<&[u8], StepError> {
    let input = Input::new(bytes, &keep_all);
    IgnoredAny::deserialize(&mut unpacker(&input))?;
    Ok(input.rest())
}

fn unpacker<'a>(
    input: &'a Input<'a>,
) -> rmp_serde::Deserializer<rmp_serde::decode::ReadReader<&'a Input<'a>>> {
    let mut unpacker = rmp_serde::Deserializer::new(input);
    // It counts an extension as a level, and fails on reaching its limit.
    unpacker.set_max_depth(usize::from(MAX_DEPTH) + 2);
    unpacker
}
