//! Reads Debezium's JSON envelope.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::fields::{none, struct_fields};
use super::{Codec, Decoder, Encoder};
use crate::StepError;

/// What Debezium writes for a large value that an update left alone: as text, and as bytes in Base64.
const PLACEHOLDERS: [&str; 2] =
    ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];

/// Reads the keys and values that Debezium writes with its JSON converter, with or without schemas.
///
/// A value is the row after the change, and a delete removes its key from a table. A key is its one column,
/// a tuple of its columns, or a struct. This codec cannot write.
///
/// ```
/// # use semel_operators::{Job, Topic, codec::Debezium};
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Customer {
///     name: String,
/// }
///
/// let topic = Topic::<i64, Customer>::new("shop.public.customers", Debezium, Debezium);
/// let customers = Job::new("shop").read_table("customers", &topic);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Debezium;

impl<T: DeserializeOwned> Codec<T> for Debezium {
    fn encode(&self, _: &T, _: &mut Encoder<'_>) -> Result<(), StepError> {
        Err("the codec `Debezium` only reads; write to a topic with another, such as `Json`".into())
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        if input.is_key() {
            let no_key = "it is null, as for a table without a primary key or for a TRUNCATE";
            return input.bytes().map_or_else(|_| none().ok_or(no_key.into()), key);
        }
        let row = if input.is_null() { None } else { self.decode_row(input)? };
        let deleted =
            "it is a delete; use `read_table` or `read_changes`, or read it as an `Option`";
        row.or_else(none).ok_or(deleted.into())
    }

    fn decode_row(&self, input: &Decoder<'_>) -> Result<Option<T>, StepError> {
        let Some(Envelope { op, after }) = payload(input.bytes()?)? else { return Ok(None) };
        match (op.as_deref(), after) {
            (Some("c" | "r" | "u"), Some(row)) => {
                check_complete(&row, struct_fields::<T>())?;
                Ok(Some(T::deserialize(Value::Object(row))?))
            }
            (Some("d"), _) => Ok(None),
            (Some("t"), _) => Err("it is a TRUNCATE, which does not name the rows that it \
                                   deletes; use DELETE on this table"
                .into()),
            _ => Err("it is not Debezium's envelope of a row, with `op` and `after`; if the \
                      connector unwraps its rows, use the codec `Json`"
                .into()),
        }
    }
}

type Row = serde_json::Map<String, Value>;

#[derive(Deserialize)]
struct Envelope {
    op: Option<String>,
    after: Option<Row>,
}

/// Takes away the schema, if there is one.
fn payload<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>, StepError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapped<T> {
        #[serde(rename = "schema")]
        _schema: IgnoredAny,
        payload: Option<T>,
    }
    match serde_json::from_slice::<Wrapped<T>>(bytes) {
        Ok(wrapped) => Ok(wrapped.payload),
        Err(_) => Ok(serde_json::from_slice(bytes)?),
    }
}

fn check_complete(row: &Row, fields: Option<&[&str]>) -> Result<(), StepError> {
    fn is_placeholder(value: &Value) -> bool {
        match value {
            Value::String(text) => PLACEHOLDERS.contains(&text.as_str()),
            Value::Array(items) => matches!(&items[..], [only] if is_placeholder(only)),
            _ => false,
        }
    }
    let is_read = |column: &str| fields.is_none_or(|fields| fields.contains(&column));
    match row.iter().find(|(column, value)| is_placeholder(value) && is_read(column)) {
        None => Ok(()),
        Some((column, _)) => Err(format!(
            "Debezium left out the unchanged value of `{column}`; give the table REPLICA IDENTITY FULL"
        )
        .into()),
    }
}

fn key<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StepError> {
    let Columns(columns) = payload(bytes)?.ok_or("it is null")?;
    let by_name = || T::deserialize(Value::from_iter(columns.iter().cloned()));
    if let Some(fields) = struct_fields::<T>() {
        // Rows with different keys would replace each other.
        return match columns.iter().find(|(name, _)| !fields.contains(&name.as_str())) {
            Some((name, _)) => Err(format!("the key's type lacks its column `{name}`").into()),
            None => Ok(by_name()?),
        };
    }
    let by_place = match &columns[..] {
        [(_, only)] => T::deserialize(only),
        _ => T::deserialize(Value::from_iter(columns.iter().map(|(_, value)| value.clone()))),
    };
    Ok(by_place.or_else(|error| by_name().map_err(|_| error))?)
}

/// An object's entries in their order, which `Value` does not keep.
struct Columns(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Columns {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with the key's columns")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
