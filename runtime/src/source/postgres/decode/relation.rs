//! Matches a table as the stream describes it to the columns that a writer has.

use pg_walstream::{ColumnInfo, LogicalReplicationMessage as Message, TupleData};

use super::output::Output;
use super::writer::{Old, Writer};
use crate::source::postgres::fault::Fault;
use crate::source::postgres::position::Start;
use crate::source::postgres::value::{Cell, Cells};

pub(super) struct Route {
    writer: usize,
    /// Where each of the writer's columns is in a tuple. `None` if the table had other columns at the time.
    places: Option<Vec<usize>>,
    width: usize,
}

struct Tuple<'a> {
    data: &'a TupleData,
    places: &'a [usize],
}

impl Cells for Tuple<'_> {
    #[inline]
    fn get(&self, column: usize) -> Cell<'_> {
        let cell = &self.data.columns[self.places[column]];
        match cell.data_type {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            _ => Cell::Text(cell.as_bytes()),
        }
    }
}

impl Route {
    pub fn new(writer: &Writer, identity: u8, sent: &[ColumnInfo]) -> Self {
        let (table, shape) = (&writer.table, &writer.shape);
        let places = shape.columns.iter().map(|ours| {
            let ours = (ours.name.as_str(), ours.type_id, ours.modifier);
            sent.iter().position(|it| (&*it.name, it.type_id, it.type_modifier) == ours)
        });
        let fits = |column: &ColumnInfo| {
            let is_known = shape.columns.iter().any(|ours| ours.name == *column.name);
            let is_key = shape.key.iter().any(|name| *name == *column.name);
            (is_known || !table.reads(&column.name))
                && (identity == b'f' || column.is_key() == is_key)
        };
        let places = places.collect::<Option<_>>().filter(|_| sent.iter().all(fits));
        Self { writer: writer.index, places, width: sent.len() }
    }

    #[inline]
    pub fn apply(
        &self,
        message: &Message,
        writers: &mut [Writer],
        is_before_copy: bool,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let writer = &mut writers[self.writer];
        if is_before_copy && writer.start == Start::Copy {
            return Ok(());
        }
        let altered = || Fault::Stale(self.writer, "its key or its columns have changed".into());
        let places = self.places.as_deref().ok_or_else(altered)?;
        let (old, new, is_whole) = match message {
            Message::Insert { tuple, .. } => (None, Some(tuple), false),
            Message::Update { old_tuple, new_tuple, key_type, .. } => {
                (old_tuple.as_ref(), Some(new_tuple), *key_type == Some('O'))
            }
            Message::Delete { old_tuple, key_type, .. } => {
                (Some(old_tuple), None, *key_type == 'O')
            }
            _ => return Ok(()),
        };
        if old.iter().chain(&new).any(|tuple| tuple.columns.len() != self.width) {
            return Err(Fault::malformed("a row has other columns than its table"));
        }
        let [old, new] = [old, new].map(|data| data.map(|data| Tuple { data, places }));
        match (old.as_ref().map(|cells| Old { cells, is_whole }), &new) {
            (old, _) if is_before_copy && writer.start == Start::Adopt => {
                old.map_or(Ok(()), |old| writer.delete_unless_copied(old.cells, output))
            }
            (_, Some(new)) if matches!(message, Message::Insert { .. }) => {
                writer.insert(new, output)
            }
            (old, Some(new)) => writer.update(old, new, output),
            (old, None) => old.map_or(Ok(()), |old| writer.delete(old, output)),
        }
    }
}
