//! Zigzag variable-length integers. Nearly all are one or two bytes, so those paths are inlined.

const MAX_BYTES: usize = 10;

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
fn unzigzag(raw: u64) -> i64 {
    (raw >> 1) as i64 ^ -((raw & 1) as i64)
}

/// The number of bytes that [`put`] writes.
#[inline(always)]
pub(super) fn size(value: i64) -> usize {
    let raw = zigzag(value);
    if raw < 0x80 { 1 } else { raw.ilog2() as usize / 7 + 1 }
}

#[inline(always)]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

/// Reads one integer off the front of `input`.
#[inline(always)]
pub(super) fn take(input: &mut &[u8]) -> Option<i64> {
    let (raw, rest) = match *input {
        [low, rest @ ..] if *low < 0x80 => (u64::from(*low), rest),
        [low, high, rest @ ..] if *high < 0x80 => {
            (u64::from(low & 0x7f) | u64::from(*high) << 7, rest)
        }
        long => take_long(long)?,
    };
    *input = rest;
    Some(unzigzag(raw))
}

#[inline]
fn take_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut raw = 0;
    for (index, byte) in input.iter().take(MAX_BYTES).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((raw, &input[index + 1..]));
        }
    }
    None
}

/// The number of bytes that [`put_field`] writes.
#[inline(always)]
pub(super) fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

/// Writes a length and the bytes, or -1 for null.
#[inline(always)]
pub(super) fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    match field {
        Some(bytes) => {
            put(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => put(out, -1),
    }
}

/// Reads what [`put_field`] wrote. The outer `None` is malformed input, the inner one null.
#[inline(always)]
pub(super) fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = take(input)?;
    if length == -1 {
        return Some(None);
    }
    let (field, rest) = input.split_at_checked(usize::try_from(length).ok()?)?;
    *input = rest;
    Some(Some(field))
}
