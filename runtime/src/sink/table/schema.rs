//! The columns of a table, and how a record fills them.

use std::collections::HashMap;

use semel_operators::StepError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::shape::{Kind, Shape, shape_of};
use crate::sink::fault::Fault;
use crate::sink::fields::{Cell, Levels, fields};

/// What the user has named.
#[derive(Debug, Default)]
pub(super) struct Names {
    pub table: String,
    pub key: Vec<String>,
    pub value: Vec<String>,
}

pub(in crate::sink) struct Schema {
    pub table: String,
    /// Those of the key come first.
    pub columns: Vec<Column>,
    pub key_len: usize,
    key: Layout,
    value: Layout,
}

pub(in crate::sink) struct Column {
    pub name: String,
    pub kind: Kind,
}

struct Layout {
    levels: Levels,
    /// Each cell's field and column. A value's field that the key has too gets none.
    slots: Vec<(Option<&'static str>, Option<usize>)>,
}

/// The cells of a row, or those of its key alone to delete it.
pub(super) struct Change {
    cells: Vec<Cell>,
    is_deletion: bool,
}

/// The last change of each key in a batch.
#[derive(Default)]
pub(in crate::sink) struct Changes {
    pub deleted: Vec<Vec<Cell>>,
    pub rows: Vec<Vec<Cell>>,
}

impl Schema {
    pub(super) fn new<K: DeserializeOwned, V: DeserializeOwned>(
        names: &Names,
    ) -> Result<Self, String> {
        let mut columns = Vec::new();
        let key = Layout::new(shape_of::<K>(), ("key", &names.key), &mut columns)?;
        let key_len = columns.len();
        if key_len == 0 {
            return Err("its topic has no key".into());
        }
        let value = Layout::new(shape_of::<V>(), ("value", &names.value), &mut columns)?;
        Ok(Self { table: names.table.clone(), columns, key_len, key, value })
    }

    pub(super) fn change<K: Serialize, V: Serialize>(
        &self,
        key: &K,
        value: Option<&V>,
    ) -> Result<Change, StepError> {
        let mut cells = vec![Cell::Null; value.map_or(self.key_len, |_| self.columns.len())];
        self.fill(&self.key, key, &mut cells)?;
        if cells[..self.key_len].contains(&Cell::Null) {
            return Err("a row's key cannot be null".into());
        }
        value.map(|value| self.fill(&self.value, value, &mut cells)).transpose()?;
        Ok(Change { cells, is_deletion: value.is_none() })
    }

    fn fill(
        &self,
        layout: &Layout,
        value: &impl Serialize,
        cells: &mut [Cell],
    ) -> Result<(), StepError> {
        for (index, (name, cell)) in fields(value, layout.levels)?.into_iter().enumerate() {
            let slot = (layout.slots.get(index).filter(|slot| slot.0 == name))
                .or_else(|| layout.slots.iter().find(|slot| name.is_some() && slot.0 == name));
            match (slot, cell) {
                (Some((_, None)), _) | (None, Cell::Null) => {}
                (Some(&(_, Some(at))), Cell::Json(list))
                    if self.columns[at].kind == Kind::Bytes =>
                {
                    cells[at] = Cell::Bytes(serde_json::from_str(&list)?);
                }
                (Some(&(_, Some(at))), cell) => cells[at] = cell,
                (None, _) => {
                    let name = name.map_or_else(|| index.to_string(), String::from);
                    let cause = format!("its type writes a field `{name}` that it does not read");
                    return Err(Fault::Final(cause).into_error());
                }
            }
        }
        Ok(())
    }

    pub(super) fn last_of_each_key(&self, all: Vec<Change>) -> Changes {
        let keys = all.iter().map(|change| &change.cells[..self.key_len]);
        let mut is_last = vec![false; all.len()];
        HashMap::<_, _>::from_iter(keys.zip(0..))
            .into_values()
            .for_each(|at: usize| is_last[at] = true);
        let mut changes = Changes::default();
        for (change, _) in all.into_iter().zip(is_last).filter(|(_, is_last)| *is_last) {
            let list = if change.is_deletion { &mut changes.deleted } else { &mut changes.rows };
            list.push(change.cells);
        }
        changes
    }

    /// Both databases take it. Any value may be null, since serde lets any field be left out.
    pub fn create(&self, table: &str, type_of: fn(Kind) -> &'static str) -> String {
        let columns = self.list(self.columns.len(), ", ", |index, name| {
            let rule = if index < self.key_len { " NOT NULL" } else { "" };
            format!("{name} {}{rule}", type_of(self.columns[index].kind))
        });
        format!("CREATE TABLE {table} ({columns}, PRIMARY KEY ({}))", self.names(self.key_len))
    }

    /// What makes an `INSERT` an upsert.
    pub fn on_conflict(&self) -> String {
        let names = self.columns[self.key_len..].iter().map(|column| quoted(&column.name));
        let updates = Vec::from_iter(names.map(|name| format!("{name} = excluded.{name}")));
        let action = match updates.is_empty() {
            true => "NOTHING".into(),
            false => format!("UPDATE SET {}", updates.join(", ")),
        };
        format!("ON CONFLICT ({}) DO {action}", self.names(self.key_len))
    }

    pub fn names(&self, count: usize) -> String {
        self.list(count, ", ", |_, name| name)
    }

    /// Joins what `item` makes of the index and the quoted name of each of the first columns.
    pub fn list(
        &self,
        count: usize,
        joint: &str,
        item: impl Fn(usize, String) -> String,
    ) -> String {
        let columns = self.columns[..count].iter().enumerate();
        Vec::from_iter(columns.map(|(index, column)| item(index, quoted(&column.name)))).join(joint)
    }

    pub fn lacks(&self, column: &Column) -> StepError {
        let (table, column) = (&self.table, &column.name);
        format!(
            "table {table} has no column `{column}`: add it, or drop the table to have it made anew"
        )
        .into()
    }

    /// For an upsert that the database cannot plan.
    pub fn misfit(&self, cause: &str) -> StepError {
        let (table, key) = (&self.table, self.names(self.key_len));
        format!("table {table} needs a primary key or a unique index on ({key}): {cause}").into()
    }
}

impl Layout {
    fn new(
        shape: Shape,
        (part, names): (&str, &[String]),
        columns: &mut Vec<Column>,
    ) -> Result<Self, String> {
        let (levels, cells) = match shape {
            Shape::Plain(kind) => (0, vec![(None, kind)]),
            Shape::Tuple(kinds) => (1, kinds.into_iter().map(|kind| (None, kind)).collect()),
            Shape::Struct(fields) => (1, fields.into_iter().map(|it| (Some(it.0), it.1)).collect()),
        };
        let needed = cells.iter().filter(|(field, _)| field.is_none()).count();
        if names.len() != needed {
            return Err(match needed {
                0 => format!("its {part} needs no column name: remove `.{part}(…)`"),
                1 => format!("name the one column of its {part} with `.{part}(\"…\")`"),
                _ => {
                    format!("name the {needed} columns of its {part} with a `.{part}(\"…\")` each")
                }
            });
        }
        let (mut slots, earlier) = (Vec::new(), columns.len());
        for (index, (field, kind)) in cells.into_iter().enumerate() {
            let name = field.unwrap_or_else(|| &names[index]);
            match columns.iter().position(|column| column.name == name) {
                Some(at) if at < earlier && field.is_some() => slots.push((field, None)),
                Some(_) => return Err(format!("two of its columns are named `{name}`")),
                None => {
                    slots.push((field, Some(columns.len())));
                    columns.push(Column { name: name.into(), kind });
                }
            }
        }
        Ok(Self { levels: Levels(levels), slots })
    }
}

pub(in crate::sink) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A cell of a JSON column, whose type can also have plain values.
pub(in crate::sink) fn as_json(cell: Cell) -> Cell {
    Cell::Json(match cell {
        Cell::Null => return Cell::Null,
        Cell::Bool(value) => value.to_string(),
        Cell::Integer(number) => number.to_string(),
        Cell::Large(text) | Cell::Float(text) | Cell::Json(text) => text,
        Cell::Text(text) => serde_json::Value::from(text).to_string(),
        Cell::Bytes(bytes) => serde_json::Value::from(bytes).to_string(),
    })
}
