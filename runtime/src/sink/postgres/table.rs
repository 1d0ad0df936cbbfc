//! Upserts and deletes a batch in one statement each. Every column goes as an array of text, which the
//! server casts to the column's own type.

use std::fmt::Write as _;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join;
use semel_operators::StepError;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Transaction};

use super::database::Writer;
use crate::sink::fields::Cell;
use crate::sink::store::{Load, unload};
use crate::sink::table::{Changes, Kind, Schema, as_json, quoted};

const EXISTS: &str = "SELECT to_regclass($1) IS NOT NULL";
/// Types are named without their lengths, since a cast to one would cut a value short.
const COLUMNS: &str = "SELECT attname::text, format_type(atttypid, -1), typcategory::text \
                       FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid \
                       WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";

type Texts = Vec<Option<String>>;

pub(super) struct Table {
    schema: Arc<Schema>,
    /// For each column, whether plain values go to it as JSON.
    wants_json: Vec<bool>,
    upsert: String,
    delete: String,
}

impl Table {
    pub fn new(schema: Arc<Schema>) -> Self {
        let (wants_json, upsert, delete) = Default::default();
        Self { schema, wants_json, upsert, delete }
    }

    async fn run(
        &self,
        transaction: &Transaction<'_>,
        statement: &str,
        rows: Vec<Vec<Cell>>,
    ) -> Result<(), Error> {
        let Some(width) = rows.first().map(Vec::len) else { return Ok(()) };
        let mut columns = vec![Texts::new(); width];
        for row in rows {
            for ((cell, column), &wants_json) in
                row.into_iter().zip(&mut columns).zip(&self.wants_json)
            {
                column.push(text(if wants_json { as_json(cell) } else { cell }));
            }
        }
        execute(transaction, statement, &columns).await
    }
}

async fn execute(
    transaction: &Transaction<'_>,
    statement: &str,
    columns: &[Texts],
) -> Result<(), Error> {
    let arrays = columns.iter().map(|column| (column as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
    let arrays = Vec::from_iter(arrays);
    transaction.execute_typed(statement, &arrays).await.map(drop)
}

#[async_trait]
impl Writer for Table {
    async fn prepare(&mut self, transaction: &Transaction<'_>) -> Result<bool, StepError> {
        let schema = &*self.schema;
        let table = Vec::from_iter(schema.table.splitn(2, '.').map(quoted)).join(".");
        let name = [(&table as _, Type::TEXT)];
        let is_new = !transaction.query_typed_one(EXISTS, &name).await?.try_get::<_, bool>(0)?;
        if is_new {
            transaction.batch_execute(&schema.create(&table, type_of)).await?;
        }
        let found = transaction.query_typed(COLUMNS, &name).await?;
        let (mut casts, mut stored) = (Vec::new(), Vec::new());
        self.wants_json.clear();
        for (index, column) in schema.columns.iter().enumerate() {
            let row =
                found.iter().find(|row| row.try_get(0).is_ok_and(|it: &str| it == column.name));
            let row = row.ok_or_else(|| schema.lacks(column))?;
            let (name, category): (&str, &str) = (row.try_get(1)?, row.try_get(2)?);
            let (cell, is_json) = (format!("u.c{index}"), column.kind == Kind::Json);
            casts.push(match category {
                "A" if is_json => format!(
                    "CASE WHEN {cell} IS NOT NULL THEN \
                     ARRAY(SELECT json_array_elements_text({cell}::json))::{name} END"
                ),
                _ => format!("{cell}::{name}"),
            });
            // Text needs no cast, and one to a domain with a length would cut it short.
            stored.push(if category == "S" { cell } else { casts[index].clone() });
            self.wants_json.push(is_json && matches!(name, "json" | "jsonb"));
        }
        let unnest = |count| {
            let arrays = schema.list(count, ", ", |index, _| format!("${}", index + 1));
            format!(
                "unnest({arrays}) AS u({})",
                schema.list(count, ", ", |index, _| format!("c{index}"))
            )
        };
        let (all, key) = (schema.columns.len(), schema.key_len);
        self.upsert = format!(
            "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {} {}",
            schema.names(all),
            stored.join(", "),
            unnest(all),
            schema.on_conflict()
        );
        let matches =
            schema.list(key, " AND ", |index, name| format!("t.{name} = {}", casts[index]));
        self.delete = format!("DELETE FROM {table} AS t USING {} WHERE {matches}", unnest(key));
        // What is wrong with the table shows now, and not at the first record.
        match execute(transaction, &format!("EXPLAIN {}", self.upsert), &vec![Texts::new(); all])
            .await
        {
            Err(error) if error.code() == Some(&SqlState::INVALID_COLUMN_REFERENCE) => {
                Err(schema.misfit(&StepError::from(error).to_string()))
            }
            outcome => Ok(outcome.map(|()| is_new)?),
        }
    }

    async fn write(&mut self, transaction: &Transaction<'_>, load: Load) -> Result<(), StepError> {
        let Changes { deleted, rows } = unload(load);
        // Both go in one round trip.
        let deleting = self.run(transaction, &self.delete, deleted);
        let (deleted, upserted) = join(deleting, self.run(transaction, &self.upsert, rows)).await;
        Ok(deleted.and(upserted)?)
    }
}

fn type_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "boolean",
        Kind::Integer => "bigint",
        Kind::Large => "numeric",
        Kind::Float => "double precision",
        Kind::Text => "text",
        Kind::Bytes => "bytea",
        Kind::Json => "jsonb",
    }
}

fn text(cell: Cell) -> Option<String> {
    Some(match cell {
        Cell::Null => return None,
        Cell::Bool(value) => value.to_string(),
        Cell::Integer(number) => number.to_string(),
        Cell::Large(text) | Cell::Float(text) | Cell::Text(text) | Cell::Json(text) => text,
        Cell::Bytes(bytes) => bytes.iter().fold(r"\x".into(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        }),
    })
}
