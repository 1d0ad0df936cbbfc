//! Keeps a table of a database equal to a table's topic, with no SQL from the user.

mod schema;
mod shape;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use semel_operators::{StepError, Topic};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use schema::{Changes, Schema, as_json, quoted};
pub(super) use shape::Kind;

use super::outlet::Outlet;
use super::raw::Raw;
use super::store::{Load, Move, Store, alone};
use super::{Batch, Commit, Sink};
use crate::{Error, ErrorKind};
use schema::Names;

type Opener = dyn Fn(Arc<Schema>) -> Result<Box<dyn Store>, Error> + Send;

/// Keeps a row for each key of a topic in a database's table, and deletes it on a tombstone. Made by
/// `Postgres::table` and `Sqlite::table`.
///
/// Each field of a struct is a column. A missing table is created, and filled from the topic's start.
///
/// It has no rows until the sink's first commit. The key's columns are its primary key. All others allow null,
/// which stands for `None` or for a field that serde skips. A struct that uses `#[serde(flatten)]` counts as one
/// JSON value.
///
/// | Rust | PostgreSQL | SQLite |
/// | --- | --- | --- |
/// | `bool` | `boolean` | `INTEGER` |
/// | integers that fit `i64` | `bigint` | `INTEGER` |
/// | `u64`, `i128`, `u128` | `numeric` | `INTEGER`; a value beyond `i64` is refused |
/// | `f32`, `f64` | `double precision` | `REAL`; NaN is refused |
/// | text, and enums whose variants have no content | `text` | `TEXT` |
/// | bytes, `Vec<u8>` | `bytea` | `BLOB` |
/// | anything else | `jsonb` | `TEXT`, as JSON |
///
/// A table that you create may have further columns and other types. In PostgreSQL a list can fill an array.
pub struct SqlTable<K, V> {
    names: Names,
    open: Box<Opener>,
    /// Only a sink of the user's that wraps this one needs it.
    opened: Option<(Arc<Schema>, Box<dyn Store>)>,
    types: PhantomData<fn(K, V)>,
}

impl<K, V> SqlTable<K, V> {
    pub(super) fn new(table: &str, open: Box<Opener>) -> Self {
        let names = Names { table: table.into(), ..Names::default() };
        Self { names, open, opened: None, types: PhantomData }
    }

    /// Names the column of a key that is no struct. For a tuple, call it once for each element.
    #[must_use]
    pub fn key(mut self, column: impl AsRef<str>) -> Self {
        self.names.key.push(column.as_ref().into());
        self
    }

    /// Names the column of a value that is no struct. For a tuple, call it once for each element.
    #[must_use]
    pub fn value(mut self, column: impl AsRef<str>) -> Self {
        self.names.value.push(column.as_ref().into());
        self
    }
}

impl<K: DeserializeOwned, V: DeserializeOwned> SqlTable<K, V> {
    fn open(&self) -> Result<(Arc<Schema>, Box<dyn Store>), Error> {
        let schema = Arc::new(Schema::new::<K, V>(&self.names).map_err(|cause| {
            let message = format!("table {} cannot be kept: {cause}", self.names.table);
            Error::new(ErrorKind::Invalid, message)
        })?);
        Ok((schema.clone(), (self.open)(schema)?))
    }

    fn opened(&mut self) -> Result<&mut (Arc<Schema>, Box<dyn Store>), Error> {
        let opened = self.opened.take().map_or_else(|| self.open(), Ok)?;
        Ok(self.opened.insert(opened))
    }
}

impl<K, V> Sink<K, V> for SqlTable<K, V>
where
    K: Serialize + DeserializeOwned + Send + 'static,
    V: Serialize + DeserializeOwned + Send + 'static,
{
    async fn position(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        alone::position(&mut *self.opened()?.1, sink).await
    }

    async fn commit(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        let (schema, store) = self.opened()?;
        let changes = batch.iter().map(|record| schema.change(&record.key, Some(&record.value)));
        let changes = schema.last_of_each_key(changes.collect::<Result<_, _>>()?);
        alone::commit(&mut **store, batch.step, Some(Box::new(changes))).await
    }

    fn into_outlet(self, topic: &Topic<K, V>) -> Result<Outlet, Error> {
        let ((schema, store), topic) = (self.open()?, topic.clone());
        let decode = move |piece: &[Raw], _: &Move| {
            let (mut changes, mut failures) = (Vec::with_capacity(piece.len()), Vec::new());
            for (index, raw) in piece.iter().enumerate() {
                let decoded = raw.decode(|input, inputs| topic.decode_change(input, inputs));
                match decoded.and_then(|(key, value)| schema.change(&key, value.as_ref())) {
                    Ok(change) => changes.push(change),
                    Err(error) => failures.push((index, error)),
                }
            }
            (Box::new(schema.last_of_each_key(changes)) as Load, failures)
        };
        Ok(Outlet { store, decode: Box::new(decode) })
    }
}

impl<K, V> fmt::Debug for SqlTable<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqlTable").field(&self.names).finish()
    }
}
