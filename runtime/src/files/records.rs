//! Turns a file's frames into the values of records, and decides what becomes of an unreadable one.

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use semel_operators::Header as RecordHeader;
use semel_operators::engine::EncodedRecord;
use serde::de::IgnoredAny;

use super::frames::{Fault, Frame, Frames, Layout};
use super::json;
use super::options::Problem;
use super::position::FilePosition;
use super::typed::Typed;

/// How much may be unreadable at the start before the whole file counts as unreadable.
const MAX_HELD_RECORDS: usize = 1000;
const MAX_HELD_BYTES: usize = 4 << 20;
const MAX_WARNINGS: usize = 10;

/// Takes a record's line number, value and headers, and says whether it has room for more.
pub(super) type Emit<'a> = dyn FnMut(u64, &[u8], &[RecordHeader<'_>]) -> Result<bool, String> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    /// There is no room for more.
    Full,
    /// All that has arrived is taken.
    Hungry,
    Ended,
}

pub(super) struct Records {
    pub frames: Frames,
    /// The position after the last record that was emitted.
    pub position: FilePosition,
    name: String,
    typed: Option<Arc<dyn Typed>>,
    /// The topic's codec reads this file's JSON, so its records keep their bytes and are parsed once.
    keeps_json: bool,
    /// Unreadable records wait here until one that is readable shows that the file is the right one.
    held: Vec<(Frame, Vec<u8>, Problem)>,
    warnings: usize,
    encoded: EncodedRecord,
}

impl Records {
    pub fn new(frames: Frames, name: String, typed: Option<Arc<dyn Typed>>) -> Self {
        Self {
            frames,
            position: FilePosition::default(),
            name,
            typed,
            keeps_json: false,
            held: Vec::new(),
            warnings: 0,
            encoded: EncodedRecord::default(),
        }
    }

    pub fn resume(&mut self, loaded: FilePosition) -> Result<(), Fault> {
        self.position = loaded;
        self.frames.resume(loaded)
    }

    /// Emits the records that have arrived, up to a bad one.
    pub fn drain(&mut self, emit: &mut Emit<'_>) -> Result<Flow, Fault> {
        while let Some(frame) = self.frames.next()? {
            if !self.take(frame, emit)? {
                return Ok(Flow::Full);
            }
        }
        if !self.frames.input.at_end {
            return Ok(Flow::Hungry);
        }
        if !self.held.is_empty() {
            return Err(self.nothing_readable().into());
        }
        if self.position.records == 0 && !self.frames.options.follows {
            match self.frames.layout {
                Some(Layout::JsonLines) if self.typed.is_some() => {
                    return Err(Fault::Other("it is empty".into()));
                }
                Some(Layout::Table(_) | Layout::Json { .. }) => {
                    tracing::warn!("{} has no records", self.name);
                }
                _ => {}
            }
        }
        Ok(Flow::Ended)
    }

    fn take(&mut self, frame: Frame, emit: &mut Emit<'_>) -> Result<bool, String> {
        let Frames { input, charset, layout, options, .. } = &mut self.frames;
        let (line, original, had_guessed) = (frame.line, frame.bytes(input), charset.has_guessed);
        let mut value = charset.decode(original).map_err(|cause| format!("line {line} {cause}"))?;
        if charset.has_guessed && !had_guessed {
            let name = &self.name;
            tracing::warn!("{name} is read as Windows-1252; if it is not, use --encoding");
        }
        if let Some(Layout::Json { .. }) = layout {
            if let Err(error) = serde_json::from_slice::<IgnoredAny>(&value) {
                let line = line + error.line().saturating_sub(1) as u64;
                return Err(format!("line {line} is not valid JSON: {}", json::cause(&error)));
            }
            value = json::compact(&value).into();
        }

        if let (Some(Layout::Json { .. } | Layout::JsonLines), Some(typed)) =
            (&*layout, &self.typed)
        {
            typed.check_keys(&value, line)?;
        }

        let is_encoded = match (&*layout, &self.typed) {
            (Some(Layout::Table(header)), Some(typed)) => header
                .row(&value, line, options)
                .and_then(|row| typed.encode_row(&row, &mut self.encoded))
                .map(|()| true),
            (Some(Layout::Table(header)), None) => {
                let object = header.row(&value, line, options).and_then(|row| row.to_json());
                value = Cow::Owned(object.map_err(|problem| problem.message)?);
                Ok(false)
            }
            (Some(Layout::Text), _) | (_, None) => Ok(false),
            _ if self.keeps_json => Ok(false),
            (_, Some(typed)) => typed.encode_json(&value, line, &mut self.encoded).map(|()| {
                let is_object = |bytes: &[u8]| bytes.trim_ascii_start().starts_with(b"{");
                self.keeps_json = self.encoded.value().is_some_and(is_object)
                    && is_object(&value)
                    && typed.is_read_by_codec(&value);
                !self.keeps_json
            }),
        };

        let is_encoded = match is_encoded {
            Ok(is_encoded) => is_encoded,
            Err(problem) => {
                // The job's policy decides about what is unreadable, provided that it sees it as such.
                let is_misread =
                    self.typed.as_ref().is_some_and(|it| it.is_read_by_codec(original));
                if problem.is_ambiguous || is_misread {
                    return Err(problem.message);
                }
                self.held.push((frame, original.into(), problem));
                if self.position.records > 0 {
                    return self.release(emit);
                }
                let bytes: usize = self.held.iter().map(|(_, bytes, _)| bytes.len()).sum();
                let is_hopeless = self.held.len() >= MAX_HELD_RECORDS || bytes > MAX_HELD_BYTES;
                return if is_hopeless { Err(self.nothing_readable()) } else { Ok(true) };
            }
        };
        if !self.held.is_empty() {
            let value = value.into_owned();
            self.release(emit)?;
            return self.emit(frame, (!is_encoded).then_some(&value[..]), emit);
        }
        if is_encoded {
            return self.emit(frame, None, emit);
        }
        let has_room = emit(line, &value, &[])?;
        self.position = frame.position;
        Ok(has_room)
    }

    /// Emits these bytes, or else the record that was encoded last.
    fn emit(
        &mut self,
        frame: Frame,
        bytes: Option<&[u8]>,
        emit: &mut Emit<'_>,
    ) -> Result<bool, String> {
        let has_room = match (bytes, self.encoded.value()) {
            (Some(bytes), _) => emit(frame.line, bytes, &[])?,
            (None, Some(value)) => emit(frame.line, value, &self.encoded.headers())?,
            (None, None) => return Err(format!("line {} is null; remove it", frame.line)),
        };
        self.position = frame.position;
        Ok(has_room)
    }

    fn release(&mut self, emit: &mut Emit<'_>) -> Result<bool, String> {
        let mut has_room = true;
        for (frame, bytes, problem) in mem::take(&mut self.held) {
            // JSON says what is wrong with it when the job reads it. A row does not.
            if matches!(self.frames.layout, Some(Layout::Table(_))) && self.warnings < MAX_WARNINGS
            {
                self.warnings += 1;
                tracing::warn!("{}, {}", self.name, problem.message.escape_debug());
            }
            has_room = self.emit(frame, Some(&bytes), emit)?;
        }
        Ok(has_room)
    }

    fn nothing_readable(&self) -> String {
        let first = self.held.first().map_or("", |(_, _, problem)| &problem.message);
        format!("none of its first {} records can be read; {first}", self.held.len())
    }
}
