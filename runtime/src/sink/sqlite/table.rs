//! Upserts and deletes a batch with one prepared statement each.

use std::sync::Arc;

use rusqlite::types::Value;
use rusqlite::{Transaction, params_from_iter};
use semel_operators::StepError;

use super::database::Writer;
use crate::sink::fields::Cell;
use crate::sink::store::{Load, unload};
use crate::sink::table::{Changes, Kind, Schema, as_json, quoted};

const COLUMNS: &str = "SELECT name FROM pragma_table_info(?1)";

pub(super) struct Table {
    schema: Arc<Schema>,
    upsert: String,
    delete: String,
}

impl Table {
    pub fn new(schema: Arc<Schema>) -> Self {
        let (table, all) = (quoted(&schema.table), schema.columns.len());
        let (names, values) = (schema.names(all), schema.list(all, ", ", |_, _| "?".into()));
        let upsert =
            format!("INSERT INTO {table} ({names}) VALUES ({values}) {}", schema.on_conflict());
        let matches = schema.list(schema.key_len, " AND ", |_, name| format!("{name} = ?"));
        Self { delete: format!("DELETE FROM {table} WHERE {matches}"), upsert, schema }
    }
}

impl Writer for Table {
    fn prepare(&mut self, transaction: &Transaction<'_>) -> Result<bool, StepError> {
        let schema = &*self.schema;
        let found = (transaction.prepare(COLUMNS)?.query_map([&schema.table], |row| row.get(0))?)
            .collect::<Result<Vec<String>, _>>()?;
        if found.is_empty() {
            transaction.execute_batch(&schema.create(&quoted(&schema.table), type_of))?;
            return Ok(true);
        }
        let has = |name: &str| found.iter().any(|it| it.eq_ignore_ascii_case(name));
        if let Some(column) = schema.columns.iter().find(|column| !has(&column.name)) {
            return Err(schema.lacks(column));
        }
        match transaction.prepare(&self.upsert) {
            Err(error) if error.to_string().contains("ON CONFLICT clause") => {
                Err(schema.misfit(&error.to_string()))
            }
            outcome => Ok(outcome.map(|_| false)?),
        }
    }

    fn write(&mut self, transaction: &Transaction<'_>, load: Load) -> Result<(), StepError> {
        let Changes { deleted, rows } = unload(load);
        for (statement, rows) in [(&self.delete, deleted), (&self.upsert, rows)] {
            let mut statement = transaction.prepare(statement)?;
            for row in rows {
                let cells = row.into_iter().zip(&self.schema.columns);
                let values = cells.map(|(cell, column)| match column.kind {
                    Kind::Json => value(as_json(cell)),
                    _ => value(cell),
                });
                statement.execute(params_from_iter(values.collect::<Result<Vec<_>, _>>()?))?;
            }
        }
        Ok(())
    }
}

fn type_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool | Kind::Integer | Kind::Large => "INTEGER",
        Kind::Float => "REAL",
        Kind::Text | Kind::Json => "TEXT",
        Kind::Bytes => "BLOB",
    }
}

/// Refuses what SQLite would store as another value.
fn value(cell: Cell) -> Result<Value, StepError> {
    Ok(match cell {
        Cell::Null => Value::Null,
        Cell::Bool(value) => Value::Integer(value.into()),
        Cell::Integer(number) => Value::Integer(number),
        Cell::Large(number) => return Err(format!("{number} is too large for SQLite").into()),
        Cell::Float(number) if number == "NaN" => return Err("SQLite has no NaN".into()),
        Cell::Float(number) => Value::Real(number.parse()?),
        Cell::Text(text) | Cell::Json(text) => Value::Text(text),
        Cell::Bytes(bytes) => Value::Blob(bytes),
    })
}
