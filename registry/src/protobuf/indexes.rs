//! The path that says which of a file's messages a record is: zigzag varints after their count.

use std::borrow::Cow;

use crate::frame::Frame;

const MAX_INDEXES: usize = 100;

/// The path, and the message's bytes.
pub(super) fn split<'a>(frame: &Frame<'a>) -> Result<(Cow<'static, [usize]>, &'a [u8]), String> {
    let mut bytes = frame.rest_of_header.unwrap_or(frame.payload);
    let mut next = || match prost::decode_length_delimiter(&mut bytes) {
        // An odd one would be negative.
        Ok(zigzag) if zigzag % 2 == 0 => Ok(zigzag / 2),
        _ => Err("its message indexes are not valid"),
    };
    let path = match next()? {
        0 => Cow::Borrowed(&[0][..]),
        count @ ..=MAX_INDEXES => (0..count).map(|_| next()).collect::<Result<_, _>>()?,
        _ => return Err(format!("it has more than {MAX_INDEXES} message indexes")),
    };
    Ok((path, if frame.rest_of_header.is_some() { frame.payload } else { bytes }))
}

pub(super) fn encode(path: &[usize]) -> Vec<u8> {
    if path == [0] {
        return vec![0];
    }
    let mut bytes = Vec::new();
    for number in [path.len()].iter().chain(path) {
        prost::encode_length_delimiter(number * 2, &mut bytes).expect("a vector grows");
    }
    bytes
}
