//! Finds the ends of JSON values and the keys of objects, without parsing them.

/// Follows which bytes lie in a string.
#[derive(Default)]
struct Strings {
    inside: bool,
    escaped: bool,
}

impl Strings {
    /// Whether this byte is part of a string, quotes included.
    fn holds(&mut self, byte: u8) -> bool {
        let was_inside = self.inside;
        if byte == b'"' && !self.escaped {
            self.inside = !was_inside;
        }
        self.escaped = was_inside && !self.escaped && byte == b'\\';
        was_inside || self.inside
    }
}

/// The length of the value that `data` starts with, if all of it is there. It is never 0.
pub(super) fn value_length(data: &[u8]) -> Option<usize> {
    let (mut strings, mut depth) = (Strings::default(), 0_usize);
    for (at, &byte) in data.iter().enumerate() {
        match byte {
            _ if strings.holds(byte) => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' if depth > 1 => depth -= 1,
            b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => {
                return Some(at.max(1));
            }
            _ => {}
        }
    }
    None
}

/// Valid JSON on one line. Numbers keep their digits and keys their order.
pub(super) fn compact(value: &[u8]) -> Vec<u8> {
    let mut strings = Strings::default();
    value.iter().copied().filter(|&it| strings.holds(it) || !it.is_ascii_whitespace()).collect()
}

/// The keys of an object's own members, as they are written.
pub(super) fn keys(object: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut strings, mut depth, mut string) = (Strings::default(), 0_usize, 0..0);
    object.iter().enumerate().filter_map(move |(at, &byte)| {
        let was_inside = strings.inside;
        match byte {
            _ if strings.holds(byte) && !was_inside => string = at + 1..at + 1,
            _ if was_inside => string.end = at,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b':' if depth == 1 => return object.get(string.clone()),
            _ => {}
        }
        None
    })
}

/// A parser's error without its place, which counts from the record's start and not the file's.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).into()
}
