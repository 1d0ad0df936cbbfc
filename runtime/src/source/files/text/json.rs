//! What loading needs to know of JSON that it does not read into a type.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::{Deserializer, Error};

/// The length of the value that `data` starts with, if all of it is there.
pub fn value_length(data: &[u8], at_end: bool) -> Result<Option<usize>, Error> {
    // More of a number may follow.
    let open = data.iter().rev().take_while(|it| !at_end && b"0123456789+-.eE".contains(it));
    let mut values = Deserializer::from_slice(&data[..data.len() - open.count()]).into_iter();
    match values.next() {
        Some(Ok(IgnoredAny)) => Ok(Some(values.byte_offset())),
        Some(Err(error)) if !error.is_eof() => Err(error),
        _ => Ok(None),
    }
}

/// Puts valid JSON on one line. Parsing and writing it would change the digits of its numbers.
pub fn compact(value: &[u8], out: &mut Vec<u8>) {
    let (mut in_string, mut is_escaped) = (false, false);
    out.extend(value.iter().filter(|&&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    }));
}

/// The first of an object's own keys that `pick` makes something of. Fails for anything but one object.
pub fn find_key<T>(object: &[u8], pick: impl FnMut(&str) -> Option<T>) -> Result<Option<T>, Error> {
    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
    struct Keys<F>(F);

    impl<'de, T, F: FnMut(&str) -> Option<T>> Visitor<'de> for Keys<F> {
        type Value = Option<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Option<T>, A::Error> {
            let mut found = None;
            while let Some((Key(key), IgnoredAny)) = members.next_entry()? {
                found = found.or_else(|| self.0(&key));
            }
            Ok(found)
        }
    }
    let mut input = Deserializer::from_slice(object);
    let found = input.deserialize_map(Keys(pick))?;
    input.end().map(|()| found)
}

/// A parser's error without its place, which counts from the record's start and not the file's.
pub fn cause(error: &Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).into()
}
