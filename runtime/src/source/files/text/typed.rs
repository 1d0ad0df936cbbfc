//! Reads a record into the topic's type, and encodes it with the topic's codec.

use semel_operators::Topic;
use semel_operators::codec::struct_fields;
use semel_operators::engine::EncodedRecord;
use serde::de::DeserializeOwned;

use super::json;
use crate::source::files::fault::Problem;
use crate::source::files::table::{Row, folded};

/// A topic's type and codec, without their names.
pub trait Typed: Send + Sync {
    fn encode_row(&self, row: &Row<'_>, out: &mut EncodedRecord) -> Result<(), Problem>;
    fn encode_json(&self, json: &[u8], line: u64, out: &mut EncodedRecord) -> Result<(), Problem>;
    fn is_read_by_codec(&self, bytes: &[u8]) -> bool;
    /// Fails if an object can be read, but only by passing over a key that was surely meant for a field.
    /// Gives false if a struct's JSON is no object.
    fn check_keys(&self, json: &[u8], line: u64) -> Result<bool, String>;
}

/// Kept as functions, so that only a source that parses asks its type for `Deserialize`.
pub struct Parsers<V> {
    row: fn(&Row<'_>) -> Result<V, Problem>,
    json: fn(&[u8]) -> Result<V, String>,
    fields: &'static [&'static str],
}

impl<V: DeserializeOwned> Parsers<V> {
    pub fn new() -> Self {
        Self {
            fields: struct_fields::<V>().unwrap_or_default(),
            row: |row| row.to_type(),
            json: |bytes| {
                if bytes.trim_ascii_start().starts_with(b"[") && struct_fields::<V>().is_some() {
                    return Err("it is an array where an object is expected".into());
                }
                serde_json::from_slice(bytes).map_err(|error| {
                    format!("{} at column {}", json::cause(&error), error.column())
                })
            },
        }
    }
}

impl<V> Clone for Parsers<V> {
    fn clone(&self) -> Self {
        Self { row: self.row, json: self.json, fields: self.fields }
    }
}

pub struct TypedTopic<K, V>(pub Topic<K, V>, pub Parsers<V>);

impl<K: 'static, V: 'static> TypedTopic<K, V> {
    fn encode(&self, value: &V, line: u64, out: &mut EncodedRecord) -> Result<(), Problem> {
        let encoded = self.0.encode_value(value, out);
        // The record is not at fault, so this must stop the load.
        encoded.map_err(|error| Problem::ambiguous(format!("cannot encode line {line}: {error}")))
    }
}

impl<K: 'static, V: 'static> Typed for TypedTopic<K, V> {
    fn encode_row(&self, row: &Row<'_>, out: &mut EncodedRecord) -> Result<(), Problem> {
        self.encode(&(self.1.row)(row)?, row.line, out)
    }

    fn encode_json(&self, json: &[u8], line: u64, out: &mut EncodedRecord) -> Result<(), Problem> {
        let value = (self.1.json)(json)
            .map_err(|cause| Problem::unreadable(cause).at(format_args!("line {line}")))?;
        self.encode(&value, line, out)
    }

    fn is_read_by_codec(&self, bytes: &[u8]) -> bool {
        self.0.reads_value(bytes)
    }

    fn check_keys(&self, json: &[u8], line: u64) -> Result<bool, String> {
        let fields = self.1.fields;
        if fields.is_empty() {
            return Ok(true);
        }
        let stray = json::find_key(json, |key| {
            if fields.contains(&key) {
                return None;
            }
            let field = fields.iter().find(|field| folded(field).eq(folded(key)))?;
            let is_filled =
                json::find_key(json, |key| (key == *field).then_some(())).ok()?.is_some();
            (!is_filled).then(|| {
                format!(
                    "line {line} has the key {key:?}, which would be ignored: write it as {field:?}"
                )
            })
        });
        let Ok(stray) = stray else { return Ok(false) };
        stray.filter(|_| (self.1.json)(json).is_ok()).map_or(Ok(true), Err)
    }
}
