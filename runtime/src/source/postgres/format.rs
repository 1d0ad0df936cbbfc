//! The part of the work that knows a table's types.

use semel_operators::engine::{EncodedRecord, write_json};
use semel_operators::{StepError, Topic};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Change;
use super::decode::Known;
use super::value::{Key, Row};

/// Where the row before a change comes from.
pub(super) enum Previous<'a> {
    Nothing,
    Row(Row<'a>),
    /// The key's last record, which is readable.
    Record(&'a Known),
    /// The row as its type wrote it, or null.
    Json(Value),
}

pub(super) trait Format: Send + Sync {
    fn key(&self, key: Key<'_>, out: &mut EncodedRecord) -> Result<(), StepError>;

    /// Encodes a record's value. A table of rows has no use for `before`, and no value without `after`.
    fn value(
        &self,
        before: Previous<'_>,
        after: Option<Row<'_>>,
        out: &mut EncodedRecord,
    ) -> Result<(), StepError>;

    /// The row that a readable record leaves, as JSON. It is null after a delete.
    fn row_of(&self, record: &Known) -> Result<Value, StepError>;

    /// Whether the topic's codec takes these bytes for a value.
    fn reads(&self, bytes: &[u8]) -> bool;
}

pub(super) struct Rows<K, V>(pub Topic<K, V>);

pub(super) struct Changes<K, V>(pub Topic<K, Change<V>>);

impl<K: DeserializeOwned + 'static, V: Serialize + DeserializeOwned + 'static> Format
    for Rows<K, V>
{
    fn key(&self, key: Key<'_>, out: &mut EncodedRecord) -> Result<(), StepError> {
        self.0.encode(&K::deserialize(key)?, None, out)
    }

    fn value(
        &self,
        _: Previous<'_>,
        after: Option<Row<'_>>,
        out: &mut EncodedRecord,
    ) -> Result<(), StepError> {
        self.0.encode_value(&V::deserialize(after.ok_or("there is no row")?)?, out)
    }

    fn row_of(&self, record: &Known) -> Result<Value, StepError> {
        to_json(&self.0.read_value(&record.value, &record.headers())?)
    }

    fn reads(&self, bytes: &[u8]) -> bool {
        self.0.reads_value(bytes)
    }
}

impl<K: 'static, V: 'static> Changes<K, V> {
    fn after(&self, record: &Known) -> Result<Option<V>, StepError> {
        Ok(self.0.read_value(&record.value, &record.headers())?.after)
    }
}

impl<K: DeserializeOwned + 'static, V: Serialize + DeserializeOwned + 'static> Format
    for Changes<K, V>
{
    fn key(&self, key: Key<'_>, out: &mut EncodedRecord) -> Result<(), StepError> {
        self.0.encode(&K::deserialize(key)?, None, out)
    }

    fn value(
        &self,
        before: Previous<'_>,
        after: Option<Row<'_>>,
        out: &mut EncodedRecord,
    ) -> Result<(), StepError> {
        let after = after.map(V::deserialize).transpose()?;
        let before = match before {
            Previous::Nothing => None,
            Previous::Row(row) => Some(V::deserialize(row)?),
            Previous::Record(record) => self.after(record)?,
            Previous::Json(json) => serde_json::from_value(json)?,
        };
        self.0.encode_value(&Change { before, after }, out)
    }

    fn row_of(&self, record: &Known) -> Result<Value, StepError> {
        to_json(&self.after(record)?)
    }

    fn reads(&self, bytes: &[u8]) -> bool {
        self.0.reads_value(bytes)
    }
}

fn to_json(row: &impl Serialize) -> Result<Value, StepError> {
    // `to_value` alone would turn NaN into null.
    write_json(row, &mut Vec::new())?;
    Ok(serde_json::to_value(row)?)
}
