//! Turns one table's rows and changes into the records of its topic.

use std::mem;

use semel_client::FetchedBatch;
use semel_operators::codec::SCHEMA_HEADERS;
use semel_operators::engine::{Cause, EncodedRecord, UNREADABLE, cause};
use semel_operators::{Header, StepError};
use serde_json::{Value, json};

use super::known::{Known, KnownRows};
use super::output::Output;
use crate::job::topics::unreadable;
use crate::source::postgres::Table;
use crate::source::postgres::catalog::Shape;
use crate::source::postgres::fault::Fault;
use crate::source::postgres::format::Previous;
use crate::source::postgres::position::{REFILL, Start};
use crate::source::postgres::value::{Cell, Cells, Key, Row};

pub(crate) struct Writer {
    /// That of its table, and of its topic in the outbox.
    pub(super) index: usize,
    pub(super) table: Table,
    pub(super) shape: Shape,
    pub start: Start,
    /// The places of the columns that the row's type reads, and of those of the key.
    read: Vec<usize>,
    key: Vec<usize>,
    /// Most tables never need their earlier rows, so a session starts without them until one has asked.
    known: Option<KnownRows>,
    /// Whether the job makes a dead letter of a row that does not fit its type.
    sets_aside: bool,
    /// Reused from row to row.
    keys: [EncodedRecord; 2],
    value: EncodedRecord,
}

/// What the log has of a row before its change: all of it, or its key.
#[derive(Clone, Copy)]
pub(super) struct Old<'a> {
    pub cells: &'a dyn Cells,
    pub is_whole: bool,
}

/// A row's key as its record has it.
#[derive(Clone, Copy)]
struct Id<'a> {
    bytes: &'a [u8],
    headers: &'a [Header<'a>],
    cells: Option<&'a dyn Cells>,
}

enum Before<'a> {
    Nothing,
    Cells(&'a dyn Cells),
    Known(Known),
}

/// An update's row, with what the log leaves out taken from the old one.
struct Completed<'a> {
    new: &'a dyn Cells,
    old: Option<Old<'a>>,
    /// By column. `None` is a value that the row's type does not keep.
    kept: Vec<Option<Value>>,
}

impl Cells for Completed<'_> {
    #[inline]
    fn get(&self, column: usize) -> Cell<'_> {
        let cell = self.new.get(column);
        let Cell::Unchanged = cell else { return cell };
        match (self.old.map(|old| old.cells.get(column)), self.kept.get(column)) {
            (Some(text @ Cell::Text(_)), _) => text,
            (_, Some(kept)) => kept.as_ref().map_or(Cell::Unread, Cell::Kept),
            _ => cell,
        }
    }
}

impl Writer {
    pub fn new(
        (index, table): (usize, &Table),
        shape: &Shape,
        known: Option<KnownRows>,
        sets_aside: bool,
    ) -> Self {
        let columns = &shape.columns;
        let place = |name: &String| columns.iter().position(|it| it.name == *name);
        Self {
            index,
            table: table.clone(),
            shape: shape.clone(),
            start: Start::Follow,
            read: (0..columns.len()).filter(|&it| table.reads(&columns[it].name)).collect(),
            key: shape.key.iter().filter_map(place).collect(),
            known,
            sets_aside,
            keys: Default::default(),
            value: EncodedRecord::default(),
        }
    }

    pub fn knows_rows(&self) -> bool {
        self.known.is_some()
    }

    pub(super) fn has_leaf(&self, oid: u32) -> bool {
        self.shape.leaves.iter().any(|leaf| leaf.oid == oid)
    }

    /// Takes records that its topic has.
    pub(super) fn learn(&mut self, batch: &FetchedBatch) -> Result<(), Fault> {
        for record in batch.records_from(batch.start()) {
            let record = record.map_err(|error| unreadable(batch.partition(), error))?;
            let headers = Vec::from_iter(record.headers().flatten());
            if let Some(key) = record.key {
                self.known()?.set((key, record.value), &headers, false)?;
            }
        }
        Ok(())
    }

    /// Writes a snapshot's row, unless its topic has just that.
    pub(super) fn copy(&mut self, row: &dyn Cells, output: &mut Output) -> Result<(), Fault> {
        self.with_key(0, row, |writer, id| {
            let known = writer.known.as_mut().map(|known| known.get(id.bytes)).transpose()?;
            match known.flatten() {
                Some(known) if writer.is_same(&known, row) => {
                    writer.known()?.set((id.bytes, Some(&known.value)), &known.headers(), true)
                }
                known => writer.write(
                    id,
                    known.map_or(Before::Nothing, Before::Known),
                    Some(row),
                    output,
                ),
            }
        })
    }

    /// Deletes the topic's rows that the snapshot did not have.
    pub(super) fn end_copy(&mut self, output: &mut Output) -> Result<(), Fault> {
        if self.knows_rows() { self.sweep(|known| !known.is_seen, output) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn insert(&mut self, row: &dyn Cells, output: &mut Output) -> Result<(), Fault> {
        self.with_key(0, row, |writer, id| writer.write(id, Before::Nothing, Some(row), output))
    }

    pub(super) fn update(
        &mut self,
        old: Option<Old<'_>>,
        new: &dyn Cells,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let logged = Completed { new, old, kept: Vec::new() };
        self.with_key(0, old.map_or(new, |old| old.cells), |writer, old_id| {
            let row = Completed { new, old, kept: writer.kept(old_id, &logged)? };
            let before = writer.before(old_id, old)?;
            // Without an old row, the key has not changed.
            if old.is_none() {
                return writer.write(old_id, before, Some(&row), output);
            }
            writer.with_key(1, &logged, |writer, id| {
                if id.bytes == old_id.bytes {
                    return writer.write(id, before, Some(&row), output);
                }
                writer.write(old_id, before, None, output)?;
                writer.write(id, Before::Nothing, Some(&row), output)
            })
        })
    }

    pub(super) fn delete(&mut self, old: Old<'_>, output: &mut Output) -> Result<(), Fault> {
        self.with_key(0, old.cells, |writer, id| {
            let before = writer.before(id, Some(old))?;
            writer.write(id, before, None, output)
        })
    }

    /// For a key that was deleted or changed before the snapshot; see [`Start::Adopt`].
    pub(super) fn delete_unless_copied(
        &mut self,
        old: &dyn Cells,
        output: &mut Output,
    ) -> Result<(), Fault> {
        self.with_key(0, old, |writer, id| match writer.known()?.get(id.bytes)? {
            Some(_) => Ok(()),
            None => writer.write(id, Before::Nothing, None, output),
        })
    }

    pub(super) fn truncate(
        &mut self,
        tables: &[u32],
        is_before_copy: bool,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let Shape { name, oid, leaves, .. } = &self.shape;
        let emptied = leaves.iter().filter(|leaf| tables.contains(&leaf.oid)).count();
        match self.start {
            _ if emptied == 0 => Ok(()),
            Start::Copy if is_before_copy => Ok(()),
            Start::Adopt if is_before_copy => Err(Fault::fatal(format!(
                "table {name} was truncated after the job's export. {REFILL}"
            ))),
            _ if emptied == leaves.len() || tables.contains(oid) => self.sweep(|_| true, output),
            _ => Err(Fault::Stale(self.index, "a partition was truncated".into())),
        }
    }

    fn sweep(&mut self, is_gone: fn(&Known) -> bool, output: &mut Output) -> Result<(), Fault> {
        let mut page = self.known()?.page(None)?;
        while let Some((last, _)) = page.last() {
            let last = last.clone();
            for (key, known) in page.into_iter().filter(|(_, known)| is_gone(known)) {
                // The last change of a key may be its delete.
                if self.table.is_changes && self.latest(&known).is_ok_and(|row| row.is_null()) {
                    continue;
                }
                let (before, mut headers) =
                    (Known::new(&known.value, &known.headers()), known.headers());
                headers.retain(|(name, _)| *name == SCHEMA_HEADERS[0]);
                let id = Id { bytes: &key, headers: &headers, cells: None };
                self.write(id, Before::Known(before), None, output)?;
            }
            page = self.known()?.page(Some(&last))?;
        }
        Ok(())
    }

    fn row<'a>(&'a self, cells: &'a dyn Cells) -> Row<'a> {
        Row { columns: &self.shape.columns, picks: &self.read, cells }
    }

    fn known(&mut self) -> Result<&mut KnownRows, Fault> {
        self.known.as_mut().ok_or(Fault::NeedsRows(self.index))
    }

    fn recall(&mut self, id: Id<'_>) -> Result<Known, Fault> {
        let known = self.known()?.get(id.bytes)?;
        known.ok_or_else(|| Fault::Stale(self.index, "its topic lacks a row".into()))
    }

    #[inline]
    fn before<'a>(&mut self, id: Id<'_>, old: Option<Old<'a>>) -> Result<Before<'a>, Fault> {
        Ok(match old {
            _ if !self.table.is_changes => Before::Nothing,
            Some(Old { cells, is_whole: true }) => Before::Cells(cells),
            _ => Before::Known(self.recall(id)?),
        })
    }

    /// The row that a record leaves, as JSON, whether or not it fitted its type.
    fn latest(&self, known: &Known) -> Result<Value, StepError> {
        match (known.is_unreadable(), self.table.is_changes) {
            (false, _) => self.table.format.row_of(known),
            (true, true) => Ok(set_aside(known)?["after"].take()),
            (true, false) => set_aside(known),
        }
    }

    /// The values that an update leaves out, from the key's last record. Mostly there are none.
    #[inline]
    fn kept(&mut self, id: Id<'_>, row: &dyn Cells) -> Result<Vec<Option<Value>>, Fault> {
        let is_left_out = |column: usize| matches!(row.get(column), Cell::Unchanged);
        if !self.read.iter().any(|&column| is_left_out(column)) {
            return Ok(Vec::new());
        }
        let known = self.recall(id)?;
        let lost = |why: &dyn std::fmt::Display| {
            let reason = format!(
                "the log leaves out a large value, and the topic cannot supply it: {why}. With REPLICA \
                 IDENTITY FULL the log has it"
            );
            Fault::Stale(self.index, reason)
        };
        let mut last = self
            .latest(&known)
            .map_err(|error| transient(&error).unwrap_or_else(|| lost(&error)))?;
        let last =
            last.as_object_mut().ok_or_else(|| lost(&"its row is not written as a struct"))?;
        let kept = self.shape.columns.iter().enumerate().map(|(place, column)| {
            match last.remove(&column.name) {
                None if is_left_out(place)
                    && self.table.fields.is_some_and(|it| it.contains(&&*column.name)) =>
                {
                    Err(lost(&format_args!("its type does not write `{}`", column.name)))
                }
                value => Ok(value),
            }
        });
        kept.collect()
    }

    fn is_same(&mut self, known: &Known, row: &dyn Cells) -> bool {
        let (format, mut value) = (&self.table.format, mem::take(&mut self.value));
        let is_same = match format.value(Previous::Nothing, Some(self.row(row)), &mut value) {
            // It has been set aside once.
            Err(_) => {
                known.is_unreadable()
                    && self.latest(known).is_ok_and(|it| it == self.row(row).to_json())
            }
            Ok(()) if known.is_unreadable() => false,
            Ok(()) if self.table.is_changes => {
                let new = Known::new(value.value().unwrap_or_default(), &value.headers());
                format
                    .row_of(&new)
                    .is_ok_and(|new| format.row_of(known).is_ok_and(|old| old == new))
            }
            Ok(()) => value.value() == Some(&known.value),
        };
        self.value = value;
        is_same
    }

    /// Runs `work` with the row's key, which is encoded into the buffer with this number.
    #[inline]
    fn with_key(
        &mut self,
        buffer: usize,
        cells: &dyn Cells,
        work: impl FnOnce(&mut Self, Id<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut record = mem::take(&mut self.keys[buffer]);
        let key = Key(Row { picks: &self.key, ..self.row(cells) });
        let encoded = self.table.format.key(key, &mut record);
        let bytes = encoded.and_then(|()| record.key().ok_or("its codec writes it as null".into()));
        let bytes = bytes.map_err(|error| {
            let place = self.place(Id { bytes: &[], headers: &[], cells: Some(cells) });
            let message =
                format!("{place}: {error}. Give the topic a key type that fits the primary key");
            transient(&error).unwrap_or_else(|| Fault::fatal(message))
        })?;
        work(self, Id { bytes, headers: &record.headers(), cells: Some(cells) })?;
        self.keys[buffer] = record;
        Ok(())
    }

    #[inline]
    fn write(
        &mut self,
        id: Id<'_>,
        before: Before<'_>,
        after: Option<&dyn Cells>,
        output: &mut Output,
    ) -> Result<(), Fault> {
        if after.is_none() && !self.table.is_changes {
            return self.emit(id, (None, &[]), false, output);
        }
        let mut value = mem::take(&mut self.value);
        let encoded = self.previous(&before).and_then(|previous| {
            self.table.format.value(previous, after.map(|cells| self.row(cells)), &mut value)
        });
        match encoded {
            Ok(()) => self.emit(id, (value.value(), &value.headers()), after.is_some(), output)?,
            Err(error) => self.write_misfit(id, (before, after), &error, output)?,
        }
        self.value = value;
        Ok(())
    }

    /// The job has not seen a row that was set aside, so the next change goes on from the row before that.
    #[inline]
    fn previous<'a>(&'a self, before: &'a Before<'_>) -> Result<Previous<'a>, StepError> {
        Ok(match before {
            Before::Cells(cells) => Previous::Row(self.row(*cells)),
            Before::Known(known) if self.table.is_changes => match known.is_unreadable() {
                true => Previous::Json(set_aside(known)?["before"].take()),
                false => Previous::Record(known),
            },
            _ => Previous::Nothing,
        })
    }

    /// Stops before the row's transaction, or writes the row as JSON for the job to make a dead letter of.
    #[cold]
    fn write_misfit(
        &mut self,
        id: Id<'_>,
        (before, after): (Before<'_>, Option<&dyn Cells>),
        error: &StepError,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let problem = format!("{}: {error}", self.place(id));
        let stop = |cure: &str| Fault::fatal(format!("{problem}. Nothing is lost. {cure}"));
        if let Some(fault) = transient(error) {
            return Err(fault);
        } else if !self.sets_aside {
            return Err(stop(
                "Make the row's type fit, or give the job `OnError::DeadLetter`. Correcting the row \
                 does not help, since the log keeps this change",
            ));
        } else if let Before::Cells(_) = before {
            let before = Before::Known(self.recall(id)?);
            return self.write(id, before, after, output);
        }
        let mut json = after.map_or(Value::Null, |cells| self.row(cells).to_json());
        if self.table.is_changes {
            let before = self.previous(&before).and_then(|previous| match previous {
                Previous::Record(known) => self.table.format.row_of(known),
                Previous::Json(json) => Ok(json),
                _ => Ok(Value::Null),
            });
            let cure =
                "The type must also read the topic's earlier records: give new fields a default";
            json = json!({ "before": before.map_err(|_| stop(cure))?, "after": json });
        }
        // A codec that took these bytes for a row would hide the problem.
        let forms = [json.to_string(), format!("unreadable {json}")];
        let value = forms.iter().find(|it| !self.table.format.reads(it.as_bytes()));
        let value = value.ok_or_else(|| stop("Make the row's type fit"))?;
        let headers = [(UNREADABLE, Some(problem.as_bytes()))];
        self.emit(id, (Some(value.as_bytes()), &headers), after.is_some(), output)
    }

    #[inline]
    fn emit(
        &mut self,
        id: Id<'_>,
        (value, headers): (Option<&[u8]>, &[Header<'_>]),
        is_live: bool,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let headers = [id.headers, headers].concat();
        let pushed = output.push(self.index, (id.bytes, value), &headers)?;
        pushed.map_err(|error| Fault::fatal(format!("{}: {error}", self.place(id))))?;
        match &mut self.known {
            Some(known) => known.set((id.bytes, value.filter(|_| is_live)), &headers, true),
            None => Ok(()),
        }
    }

    #[cold]
    fn place(&self, id: Id<'_>) -> String {
        let key = match id.cells {
            Some(cells) => Row { picks: &self.key, ..self.row(cells) }.describe(),
            None => format!("{:.100}", String::from_utf8_lossy(id.bytes)),
        };
        format!("table {}, key {key}", self.shape.name)
    }
}

/// The JSON of a row that did not fit its type.
fn set_aside(known: &Known) -> Result<Value, StepError> {
    let start = known.value.iter().position(|&byte| byte == b'{').unwrap_or(0);
    Ok(Value::Object(serde_json::from_slice(&known.value[start..])?))
}

/// A codec may have to ask a registry first.
fn transient(error: &StepError) -> Option<Fault> {
    (cause(error) == Cause::Transient).then(|| Fault::Away(error.to_string()))
}
