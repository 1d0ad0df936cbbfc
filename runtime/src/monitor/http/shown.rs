//! The pieces of JSON that several of the console's answers have. `console/api.js` has the types.

use serde_json::{Value, json};

use crate::monitor::command::Command;
use crate::monitor::counter::Count;

/// Of a key, a value or a header, in a list and by itself.
pub(super) const LISTED_BYTES: usize = 4096;
pub(super) const SINGLE_BYTES: usize = 1 << 20;

pub(super) fn count(Count { records, is_exact }: Count) -> Value {
    json!({ "records": records, "isExact": is_exact })
}

pub(super) fn command(Command { line, condition }: &Command) -> Value {
    json!({ "line": line, "condition": condition })
}

/// About the first `limit` of some bytes.
pub(super) fn field(bytes: Option<&[u8]>, limit: usize) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let cut = boundary(bytes, limit);
    json!({ "text": text(&bytes[..cut]), "moreBytes": bytes.len() - cut })
}

/// With `\xNN` for what is not UTF-8.
pub(super) fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
}

/// The first place from `at` on that is not within a character, or the end.
pub(super) fn boundary(bytes: &[u8], at: usize) -> usize {
    let is_within_character = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    (at..at + 3).find(|at| !is_within_character(at)).unwrap_or(at + 3).min(bytes.len())
}

#[test]
fn a_field_is_cut_between_characters_and_shows_any_byte() {
    let field = |bytes| field(Some(bytes), LISTED_BYTES);
    assert_eq!(field(b"a\xff\0"), json!({ "text": "a\\xff\0", "moreBytes": 0 }));
    let long = format!("a{}", "é".repeat(3000));
    assert_eq!(field(long.as_bytes()), json!({ "text": long[..4097], "moreBytes": 1904 }));
}
