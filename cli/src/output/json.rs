//! JSON that is safe to show on a terminal.

use std::io::{self, Write};

use semel::internal::is_hidden;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub fn write_json_line(out: &mut Vec<u8>, value: &impl Serialize) {
    let written = value.serialize(&mut Serializer::with_formatter(&mut *out, Inert));
    written.expect("results have text for keys, and memory takes any write");
    out.push(b'\n');
}

/// Also escapes what JSON allows and a terminal acts on: DEL, U+0080 to U+009F, and marks that reorder text.
struct Inert;

impl Formatter for Inert {
    /// JSON on one line has such characters only within its strings.
    fn write_raw_fragment<W: ?Sized + Write>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(out, json)
    }

    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut rest = text;
        while let Some((at, control)) = rest.char_indices().find(|(_, it)| is_hidden(*it)) {
            out.write_all(&rest.as_bytes()[..at])?;
            for unit in control.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}")?;
            }
            rest = &rest[at + control.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}
