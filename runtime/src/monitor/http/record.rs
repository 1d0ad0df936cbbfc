//! One record as the console shows it.

use semel_client::RecordRef;
use semel_operators::Header;
use semel_operators::engine::is_waiting;
use serde_json::{Value, json};

use super::schemas::Schemas;
use super::shown::{self, boundary};
use crate::job::letter::{BEHIND, Story};

const MAX_SHOWN_HEADERS: usize = 32;
/// On each side of the place that an error names.
const EXCERPT_BYTES: usize = 60;

pub(super) struct Style<'a> {
    pub schemas: &'a Schemas,
    /// Of the key and of the value.
    pub max_bytes: usize,
    /// Whether a job sets records aside in the topic.
    pub has_stories: bool,
}

impl Style<'_> {
    pub fn show(&self, record: &RecordRef<'_>) -> Value {
        let mut headers = Vec::from_iter(record.headers().map_while(Result::ok));
        let first_ms = Story::first_timestamp_ms(&headers);
        let story = self.has_stories.then(|| take_story(&mut headers, record.value)).flatten();
        let timestamp_ms = first_ms.filter(|_| story.is_some()).unwrap_or(record.timestamp);
        let left_out = headers.len().saturating_sub(MAX_SHOWN_HEADERS);
        let field = |bytes| shown::field(bytes, shown::LISTED_BYTES);
        let last = headers[left_out..].iter();
        let last = last.map(|(name, value)| json!([field(Some(name.as_bytes())), field(*value)]));
        json!({
            "offset": record.offset, "timestampMs": timestamp_ms, "story": story,
            "key": self.decoded(record.key, &headers, true),
            "value": self.decoded(record.value, &headers, false),
            "headers": Value::from_iter(last), "moreHeaders": left_out,
        })
    }

    fn decoded(&self, bytes: Option<&[u8]>, headers: &[Header<'_>], is_key: bool) -> Value {
        match bytes.map_or(Ok(None), |bytes| self.schemas.to_json(bytes, headers, is_key)) {
            Ok(json) => shown::field(json.as_deref().or(bytes), self.max_bytes),
            Err(error) => {
                let mut field = shown::field(bytes, self.max_bytes);
                field["problem"] = format!("{:.300}", error.to_string()).into();
                field["isEarly"] = is_waiting(&error).into();
                field
            }
        }
    }
}

/// Leaves the record's own headers.
fn take_story(headers: &mut Vec<Header<'_>>, value: Option<&[u8]>) -> Option<Value> {
    let mut own = headers.clone();
    let Story { origin, step, error, .. } = Story::split_off(&mut own)?;
    own.pop_if(|(name, _)| *name == BEHIND);
    *headers = own;
    let origin = origin.map(|(topic, partition, offset)| {
        json!({ "topic": topic, "partition": partition, "offset": offset })
    });
    let excerpt = value.and_then(|value| excerpt(value, &error));
    Some(json!({ "origin": origin, "step": step, "error": error, "excerpt": excerpt }))
}

/// The part of a long value that an error of the JSON parser points at. Its columns count bytes.
fn excerpt(value: &[u8], error: &str) -> Option<Value> {
    let (line, rest) = error.rsplit_once(" at line ")?.1.split_once(" column ")?;
    let column = rest.split(|it: char| !it.is_ascii_digit()).next()?;
    let (line, column) = (line.parse::<usize>().ok()?, column.parse::<usize>().ok()?);
    let earlier = value.split_inclusive(|&byte| byte == b'\n').take(line.checked_sub(1)?);
    let at = earlier.map(<[u8]>::len).sum::<usize>().checked_add(column.saturating_sub(1))?;
    if at >= value.len() || value.len() <= 2 * EXCERPT_BYTES {
        return None;
    }
    let start = (at.saturating_sub(3)..=at).rfind(|&it| boundary(value, it) == it).unwrap_or(at);
    let end = boundary(value, at + 1);
    let first = boundary(value, start.saturating_sub(EXCERPT_BYTES)).min(start);
    let last = boundary(value, end + EXCERPT_BYTES);
    let [before, culprit, after] =
        [first..start, start..end, end..last].map(|it| shown::text(&value[it]));
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let parts = [format!("{}{before}", dots(first > 0)), culprit, after + dots(last < value.len())];
    Some(json!({ "line": line, "column": column, "parts": parts }))
}

#[test]
fn an_excerpt_marks_one_whole_character_and_takes_any_position() {
    let value = format!("{{\n{}\u{a0}1}}", " ".repeat(200));
    let parts = |error: &str| Some(excerpt(value.as_bytes(), error)?["parts"].clone());
    for column in [201, 202] {
        let found = parts(&format!("expected value at line 2 column {column}"));
        assert_eq!(found, Some(json!([format!("…{:60}", ""), "\u{a0}", "1}"])));
    }
    for place in ["0 column 1", "3 column 1", "2 column 999", "2 column 18446744073709551615"] {
        assert_eq!(parts(&format!("bad at line {place}")), None, "{place}");
    }
    for column in 0..=130 {
        assert!(excerpt(&[0x80; 130], &format!("bad at line 1 column {column}")).is_some());
    }
}
