//! Decodes requests without believing their lengths.
//!
//! `kafka-protocol` reserves memory for as many elements as an array claims. It reads through a
//! buffer of ours, which cannot tell an array's length from any other number, and need not:
//!
//! - Every read counts as a field, and a request has a limited number of them. So no array can
//!   have more elements than there are fields, or bytes, left.
//! - A trial run lowers every larger number to just above that. An array then runs out, having
//!   reserved little; a string of bytes is given its true length back; any other number is
//!   wrong, which does not matter in a trial.
//! - If the trial succeeds, no array's length was lowered, and the real run takes the same path.
//!
//! Nothing here knows any request's layout, so every API and every depth is covered.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Request};

/// Twice what a fetch of 10,000 topics needs.
const MAX_FIELDS: usize = 250_000;
/// About the most that a field takes once it is decoded.
const BYTES_PER_FIELD: usize = 128;
/// Numbers up to this can reserve little, and are left alone. Two bytes that look like a varint may
/// be a tag, or a boolean and the field after it.
const MAX_HARMLESS: usize = 1 << 14;

/// The version to decode and encode with. The table serves one that `kafka-protocol` does not know
/// only if it has the fields of the last one that it does.
pub(super) fn layout<R: Request>(version: i16) -> i16 {
    version.min(R::VERSIONS.max)
}

/// A request that is safe to decode.
pub(crate) struct Checked {
    frame: Bytes,
    version: i16,
    fields: usize,
}

impl Checked {
    pub(super) fn new<R: Request>(frame: Bytes, version: i16) -> Result<Self, String> {
        let mut guard = Guard::new(frame.clone(), Run::Trial);
        guard.decode::<R>(version)?;
        Ok(Self { frame, version, fields: MAX_FIELDS - guard.fields_left })
    }

    /// How much memory decoding takes, beyond the frame's own.
    pub fn decoded_bytes(&self) -> usize {
        self.fields * BYTES_PER_FIELD
    }

    /// `R` must be the type that was checked.
    pub(super) fn decode<R: Request>(self) -> Result<(RequestHeader, R), String> {
        Guard::new(self.frame, Run::Real).decode(self.version)
    }
}

#[derive(PartialEq)]
enum Run {
    Trial,
    Real,
}

struct Guard {
    rest: Bytes,
    run: Run,
    fields_left: usize,
    /// By how much the number just read was lowered.
    lowered_by: usize,
    /// The bits of a varint that the decoder has yet to take.
    varint_rest: usize,
    /// A varint was lowered, so only a string of bytes can follow.
    expects_bytes: bool,
}

impl Guard {
    fn new(frame: Bytes, run: Run) -> Self {
        Self {
            rest: frame,
            run,
            fields_left: MAX_FIELDS,
            lowered_by: 0,
            varint_rest: 0,
            expects_bytes: false,
        }
    }

    fn decode<R: Request>(&mut self, version: i16) -> Result<(RequestHeader, R), String> {
        let decoded = RequestHeader::decode(self, R::header_version(version))
            .and_then(|header| Ok((header, R::decode(self, layout::<R>(version))?)));
        match decoded {
            _ if self.fields_left == 0 => Err(format!("it has {MAX_FIELDS} fields or more")),
            _ if self.varint_rest != 0 => Err("a boolean is out of range".into()),
            _ if self.expects_bytes => Err("a length is greater than the request".into()),
            decoded => decoded.map_err(|error| error.to_string().trim_end().into()),
        }
    }

    /// Lowers a number that is too large for an array, to one that still is.
    fn lower(&mut self, number: usize) -> usize {
        // A compact array's length is written plus one.
        let too_many = self.rest.len().min(self.fields_left) + 2;
        let lowered = number.min(too_many.max(MAX_HARMLESS));
        self.lowered_by = number - lowered;
        lowered
    }

    /// Takes a whole varint. In a request a large one can only be a length, so both runs lower it.
    fn take_varint(&mut self) -> Result<usize, TryGetError> {
        let available = self.remaining();
        let last = self.rest.iter().take(available.min(5)).position(|byte| *byte < 0x80);
        // Padding is refused, as it would let a boolean swallow the byte after it.
        let last = last.filter(|at| *at == 0 || self.rest[*at] != 0);
        let length = 1 + last.ok_or(TryGetError { requested: available + 1, available })?;
        let digits = self.rest[..length].iter().rev();
        let number = digits.fold(0u32, |number, byte| number << 7 | u32::from(byte & 0x7f));
        self.advance(length);
        let lowered = self.lower(number as usize);
        self.expects_bytes = self.lowered_by > 0;
        Ok(lowered)
    }
}

impl Buf for Guard {
    fn remaining(&self) -> usize {
        if self.fields_left == 0 || self.varint_rest != 0 || self.expects_bytes {
            0
        } else {
            self.rest.len()
        }
    }

    fn chunk(&self) -> &[u8] {
        &self.rest[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.lowered_by = 0;
        self.rest.advance(count);
    }

    /// The decoder reads booleans and varints with this.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let number = match self.varint_rest {
            0 => self.take_varint()?,
            rest => rest,
        };
        self.varint_rest = number >> 7;
        Ok(number as u8 & 0x7f | if self.varint_rest == 0 { 0 } else { 0x80 })
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.chunk().try_get_i32()?;
        self.advance(4);
        Ok(match usize::try_from(number) {
            Ok(number) if self.run == Run::Trial => self.lower(number) as i32,
            _ => number,
        })
    }
}

impl ByteBuf for Guard {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let bytes = self.rest.slice(..size);
        self.advance(size);
        bytes
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.expects_bytes = false;
        let size = size.checked_add(self.lowered_by).filter(|size| *size <= self.remaining());
        size.map(|size| self.get_bytes(size)).ok_or(NotEnoughBytesError)
    }
}
