//! Splits a record's bytes into values, which borrow their text from it.
//!
//! The decoder of `apache-avro` allocates each string, at whatever length the record claims, and can be
//! limited only for the whole process.

use super::raw::{Datum, MAX_DEPTH, Raw, TOO_DEEP, TOO_MANY, values_allowed};
use super::shape::{Shape, Shapes};

const CUT_SHORT: &str = "it ends before its last value does";

type Decoded<T> = Result<T, &'static str>;

#[inline]
pub(super) fn decode<'a>(shapes: &Shapes, bytes: &'a [u8]) -> Result<Datum<'a>, String> {
    if shapes.is_bare() {
        return Ok(Raw::Bytes(bytes.into()).into());
    }
    let mut input = Input { shapes, rest: bytes, values_left: values_allowed(bytes.len()) };
    let datum = input.datum(shapes.root, 1)?;
    match input.rest.len() {
        0 => Ok(datum),
        left => Err(format!("{left} bytes are left over")),
    }
}

struct Input<'s, 'a> {
    shapes: &'s Shapes,
    rest: &'a [u8],
    values_left: usize,
}

impl<'a> Input<'_, 'a> {
    /// Inlined, so that only a value with parts costs a call.
    #[inline(always)]
    fn datum(&mut self, id: usize, depth: usize) -> Decoded<Datum<'a>> {
        self.values_left = self.values_left.checked_sub(1).ok_or(TOO_MANY)?;
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let shapes = self.shapes;
        Ok(Datum::from(match &shapes.nodes[id].shape {
            Shape::String => Raw::Text(self.text()?.into()),
            Shape::Long => Raw::Int(self.long()?),
            Shape::Null => Raw::Null,
            shape => return self.other(shape, depth),
        }))
    }

    fn other(&mut self, shape: &Shape, depth: usize) -> Decoded<Datum<'a>> {
        Ok(Datum::from(match shape {
            Shape::Record(fields) => {
                // Each level of a recursive record reserves its fields before it reads one.
                let mut values = Vec::with_capacity(fields.len().min(256));
                for field in fields {
                    values.push(self.datum(field.node, depth + 1)?);
                }
                Raw::Seq(values)
            }
            Shape::Union(branches) => {
                let branch = usize::try_from(self.long()?).unwrap_or(usize::MAX);
                let id = branches.get(branch).ok_or("its union has no such branch")?;
                return Ok(Datum { branch, ..self.datum(*id, depth + 2)? });
            }
            Shape::Array(id) => Raw::Seq(self.blocks(|input| input.datum(*id, depth + 1))?),
            Shape::Map(id) => Raw::Map(
                self.blocks(|input| Ok((input.text()?.into(), input.datum(*id, depth + 1)?)))?,
            ),
            Shape::Int | Shape::Enum { .. } => {
                let int = i32::try_from(self.long()?).map_err(|_| "an int has too many bits")?;
                Raw::Int(int.into())
            }
            Shape::Boolean => match self.array()? {
                [byte @ (0 | 1)] => Raw::Bool(byte == 1),
                _ => return Err("a boolean is neither 0 nor 1"),
            },
            Shape::Float => Raw::Float(f32::from_le_bytes(self.array()?)),
            Shape::Double => Raw::Double(f64::from_le_bytes(self.array()?)),
            Shape::Bytes => Raw::Bytes(self.bytes()?.into()),
            Shape::Fixed(size) => Raw::Bytes(self.take(*size)?.into()),
            Shape::String | Shape::Long | Shape::Null => unreachable!("`datum` reads these"),
        }))
    }

    fn blocks<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let count = match self.long()? {
                0 => return Ok(items),
                // The block's size follows, for readers that skip it.
                count @ ..0 => self.long().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            if count > self.values_left as u64 {
                return Err(TOO_MANY);
            }
            items.reserve(count.min(256) as usize);
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
    }

    #[inline]
    fn long(&mut self) -> Decoded<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                break;
            }
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("a long has too many bits")
    }

    #[inline]
    fn text(&mut self) -> Decoded<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| "a string is not UTF-8")
    }

    #[inline]
    fn bytes(&mut self) -> Decoded<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| "a length is negative")?;
        self.take(length)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        Ok(*array)
    }
}
