//! Turns a file's frames into the values of records, and decides what becomes of an unreadable one.

use std::mem;

use semel_operators::Header;
use semel_operators::engine::{EncodedRecord, UNREADABLE};
use serde::de::IgnoredAny;

use super::frames::{Frame, Frames};
use super::json;
use super::layout::Layout;
use super::plan::Plan;
use super::position::Position;
use crate::source::files::disk::OpenFile;
use crate::source::files::fault::{Fault, Problem};
use crate::source::files::table::Habits;

/// How much may be unreadable at the start before the whole file counts as unreadable.
const MAX_HELD_RECORDS: usize = 1000;
const MAX_HELD_BYTES: usize = 4 << 20;
const MAX_WARNINGS: usize = 10;

/// Takes a record's line number, value and headers, and says whether it has room for more.
type Emit<'a> = dyn FnMut(u64, &[u8], &[Header<'_>]) -> Result<bool, String> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// There is no room for more.
    Full,
    /// All that has arrived is taken.
    Hungry,
    Ended,
}

/// Where a frame's value is.
#[derive(Clone, Copy)]
enum Value {
    AsWritten,
    Json,
    Encoded,
}

pub struct Records {
    pub frames: Frames,
    /// The position after the last record that was emitted.
    pub position: Position,
    /// What a table's rows have shown. A file's are gathered once a cell needs them.
    pub habits: Option<Habits>,
    /// No job will see a line that is not JSON, so it stops the load.
    pub checks_json: bool,
    plan: Plan,
    name: String,
    /// A pipe has none.
    file: Option<OpenFile>,
    /// The topic's codec reads this file's JSON, so its records keep their bytes and are parsed once.
    keeps_json: bool,
    /// Unreadable records wait here until one that is readable shows that the file is the right one.
    held: Vec<(Frame, Vec<u8>, Problem)>,
    warnings: usize,
    json: Vec<u8>,
    encoded: EncodedRecord,
}

impl Records {
    pub fn new(plan: &Plan, frames: Frames, name: String, file: Option<OpenFile>) -> Self {
        Self {
            position: frames.loaded,
            frames,
            habits: file.is_none().then(Habits::default),
            checks_json: false,
            plan: plan.clone(),
            name,
            file,
            keeps_json: false,
            held: Vec::new(),
            warnings: 0,
            json: Vec::new(),
            encoded: EncodedRecord::default(),
        }
    }

    /// Emits records, up to a bad one. It waits for a pipe only if it has nothing to emit.
    pub fn read(&mut self, emit: &mut Emit<'_>) -> Result<Flow, Fault> {
        let before = self.position;
        loop {
            while let Some(frame) = self.frames.next()? {
                if !self.take(frame, emit)? {
                    return Ok(Flow::Full);
                }
            }
            if self.frames.input.at_end {
                return self.end().map(|()| Flow::Ended);
            }
            if self.file.is_none() && self.position != before || !self.frames.fill()? {
                return Ok(Flow::Hungry);
            }
        }
    }

    fn end(&self) -> Result<(), Fault> {
        match self.frames.layout {
            _ if !self.held.is_empty() => return Err(self.nothing_readable()),
            _ if self.position.records > 0 || self.plan.options.follows => {}
            Some(Layout::JsonLines) if self.plan.typed.is_some() => {
                return Err(Fault::Other("it is empty".into()));
            }
            Some(Layout::Table(_) | Layout::Json { .. }) => {
                tracing::warn!("{} has no records", self.name);
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, frame: Frame, emit: &mut Emit<'_>) -> Result<bool, Fault> {
        let value = match self.frames.layout {
            Some(Layout::Table(_)) => self.read_row(frame)?,
            Some(Layout::JsonLines | Layout::Json { .. }) => self.read_json(frame)?,
            _ => Ok(Value::AsWritten),
        };
        let value = match value {
            Ok(value) => value,
            Err(problem) => return self.set_aside(frame, problem, emit),
        };
        if !self.held.is_empty() {
            self.release(emit)?;
        }
        let has_room = match (value, self.encoded.value()) {
            (Value::AsWritten, _) => {
                emit(frame.line, &self.frames.input.data()[..frame.length], &[])?
            }
            (Value::Json, _) => emit(frame.line, &self.json, &[])?,
            (Value::Encoded, Some(value)) => emit(frame.line, value, &self.encoded.headers())?,
            (Value::Encoded, None) => {
                return Err(format!("line {} is null; remove it", frame.line).into());
            }
        };
        self.position = frame.position;
        Ok(has_room)
    }

    fn read_json(&mut self, frame: Frame) -> Result<Result<Value, Problem>, Fault> {
        let (mut json, mut value) = (&self.frames.input.data()[..frame.length], Value::AsWritten);
        if let Some(Layout::Json { .. }) = self.frames.layout {
            self.json.clear();
            json::compact(json, &mut self.json);
            (json, value) = (&self.json, Value::Json);
        } else if self.checks_json
            && let Err(error) = serde_json::from_slice::<IgnoredAny>(json)
        {
            return Err(
                format!("line {} is not valid JSON: {}", frame.line, json::cause(&error)).into()
            );
        }
        let Some(typed) = &self.plan.typed else { return Ok(Ok(value)) };
        if !typed.check_keys(json, frame.line)? || !self.keeps_json {
            if let Err(problem) = typed.encode_json(json, frame.line, &mut self.encoded) {
                return Ok(Err(problem));
            }
            let is_object = |bytes: &[u8]| bytes.trim_ascii_start().starts_with(b"{");
            self.keeps_json = self.encoded.value().is_some_and(is_object)
                && is_object(json)
                && typed.is_read_by_codec(json);
        }
        Ok(Ok(if self.keeps_json { value } else { Value::Encoded }))
    }

    fn read_row(&mut self, frame: Frame) -> Result<Result<Value, Problem>, Fault> {
        let is_first = self.position == self.frames.loaded && self.held.is_empty();
        let is_surveyed = self.file.is_some() && self.habits.is_some();
        // Without a type, the other rows say which columns hold numbers.
        if self.plan.typed.is_none() && is_first && !is_surveyed {
            self.survey()?;
        }
        let value = self.convert_row(frame, is_first);
        if value.as_ref().is_err_and(Problem::is_ambiguous) && !is_surveyed {
            self.survey()?;
            return Ok(self.convert_row(frame, is_first));
        }
        Ok(value)
    }

    fn convert_row(&mut self, frame: Frame, is_first: bool) -> Result<Value, Problem> {
        let Some(Layout::Table(header)) = &self.frames.layout else { return Ok(Value::AsWritten) };
        let mut row = header.row(frame.line, &self.plan.options)?;
        let Some(typed) = &self.plan.typed else {
            row.habits = self.habits.as_ref();
            return row.write_json(&mut self.json).map(|()| Value::Json);
        };
        // Rows may have come since the survey.
        if let Some(habits) = &mut self.habits {
            habits.observe(&row.cells, row.line, row.marks);
        }
        row.habits = self.habits.as_ref();
        if is_first
            && let Some(warning) = row.warning(|row| typed.encode_row(row, &mut self.encoded))
        {
            tracing::warn!("{}: {warning}", self.name);
        }
        typed.encode_row(&row, &mut self.encoded).map(|()| Value::Encoded)
    }

    /// Gathers the habits of all of a file's rows, or of those that a pipe has given so far.
    fn survey(&mut self) -> Result<(), Fault> {
        let mut frames = match &self.file {
            Some(file) => self.plan.frames(file),
            None => self.frames.copy(),
        };
        frames.input.grows = self.frames.input.grows || self.file.is_none();
        let habits = self.habits.get_or_insert_default();
        loop {
            match (frames.pull(), &frames.layout) {
                (Ok(Some(frame)), Some(Layout::Table(header))) => {
                    header
                        .row(frame.line, &self.plan.options)
                        .iter()
                        .for_each(|it| habits.observe(&it.cells, it.line, it.marks));
                }
                (Err(fault @ (Fault::Moved | Fault::CutShort)), _) => return Err(fault),
                // Any other fault is reported when loading reaches it.
                _ => return Ok(()),
            }
        }
    }

    /// The job's policy decides about what is unreadable, provided that it sees it as such.
    fn set_aside(
        &mut self,
        frame: Frame,
        problem: Problem,
        emit: &mut Emit<'_>,
    ) -> Result<bool, Fault> {
        let bytes = &self.frames.input.data()[..frame.length];
        let is_misread = self.plan.typed.as_ref().is_none_or(|it| it.is_read_by_codec(bytes));
        if problem.is_ambiguous() || is_misread {
            return Err(problem.message.into());
        }
        self.held.push((frame, bytes.into(), problem));
        if self.position.records > 0 {
            return self.release(emit);
        }
        let bytes: usize = self.held.iter().map(|(_, bytes, _)| bytes.len()).sum();
        let is_hopeless = self.held.len() >= MAX_HELD_RECORDS || bytes > MAX_HELD_BYTES;
        if is_hopeless { Err(self.nothing_readable()) } else { Ok(true) }
    }

    fn release(&mut self, emit: &mut Emit<'_>) -> Result<bool, Fault> {
        let mut has_room = true;
        for (frame, bytes, problem) in mem::take(&mut self.held) {
            let cause = format!("{}, {problem}", self.name);
            if matches!(self.frames.layout, Some(Layout::Table(_))) && self.warnings < MAX_WARNINGS
            {
                self.warnings += 1;
                tracing::warn!("{}", crate::support::words::inert(&cause));
            }
            has_room = emit(frame.line, &bytes, &[(UNREADABLE, Some(cause.as_bytes()))])?;
            self.position = frame.position;
        }
        Ok(has_room)
    }

    fn nothing_readable(&self) -> Fault {
        let first = self.held.first().map_or("", |(_, _, problem)| &problem.message);
        Fault::Other(match self.held.len() {
            1 => format!("its first record cannot be read; {first}"),
            count => format!("none of its first {count} records can be read; {first}"),
        })
    }
}
