//! Cuts a file's text into records, and passes over those that were loaded before.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::input::Input;
use super::json;
use super::layout::Layout;
use super::position::Position;
use crate::source::files::fault::{Fault, too_long};
use crate::source::files::options::{FileFormat, Options};

const MAX_RECENT: usize = 16 << 10;

/// A record at the start of the unread text.
#[derive(Clone, Copy)]
pub struct Frame {
    pub(super) length: usize,
    pub line: u64,
    /// The file's position after it.
    pub position: Position,
}

pub struct Frames {
    pub input: Input,
    /// `None` until enough of the file has arrived to tell.
    pub(super) layout: Option<Layout>,
    options: Arc<Options>,
    named_format: Option<FileFormat>,
    max_record_bytes: usize,
    /// The line that the unread text starts on.
    line: u64,
    /// An LF that comes next belongs to the CR before it.
    after_cr: bool,
    /// The length of the frame that was handed out last.
    handed_out: usize,
    /// That frame, if it is to be handed out again.
    peeked: Option<Frame>,
    pub position: Position,
    /// The fingerprints after 1, 2, 4, 8 and so on records.
    pub marks: Vec<u64>,
    /// The fingerprints after the last records, if they are kept.
    pub recent: Option<VecDeque<u64>>,
    pub loaded: Position,
}

impl Frames {
    pub(super) fn new(
        input: Input,
        named_format: Option<FileFormat>,
        options: Arc<Options>,
        max_record_bytes: usize,
    ) -> Self {
        Self {
            input,
            layout: None,
            options,
            named_format,
            max_record_bytes,
            line: 1,
            after_cr: false,
            handed_out: 0,
            peeked: None,
            position: Position::default(),
            marks: Vec::new(),
            recent: None,
            loaded: Position::default(),
        }
    }

    /// The frames that have arrived, from the one that was handed out last.
    pub(super) fn copy(&self) -> Self {
        let copy = Self::new(self.input.copy(), None, self.options.clone(), self.max_record_bytes);
        Self { layout: self.layout.clone(), line: self.line, ..copy }
    }

    /// Reads once. Returns false if there is nothing new.
    pub fn fill(&mut self) -> Result<bool, Fault> {
        let Some(encoding) = self.input.invalid_in else { return self.input.fill() };
        self.pass(self.input.data().len());
        let line = self.line;
        Err(format!(
            "line {line} is not valid {encoding}; name the file's encoding with --encoding, such as \
             windows-1252"
        )
        .into())
    }

    /// The next new record among what has arrived.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Frame>, Fault> {
        if self.pass_loaded()? { self.cut() } else { Ok(None) }
    }

    /// As `next`, but reads on until there is one, or the file has no more for now.
    pub fn pull(&mut self) -> Result<Option<Frame>, Fault> {
        loop {
            let frame = self.next()?;
            if frame.is_some() || !self.fill()? {
                return Ok(frame);
            }
        }
    }

    /// The fingerprint after the next record, which is left unread.
    pub fn peek(&mut self) -> Result<Option<u64>, Fault> {
        self.peeked = self.pull()?;
        Ok(self.peeked.map(|frame| frame.position.fingerprint))
    }

    /// Takes so many records as loaded, or as many as there are.
    pub fn skip(&mut self, records: u64) -> Result<(), Fault> {
        while self.position.records < records && self.pull()?.is_some() {}
        self.loaded = self.position;
        Ok(())
    }

    /// A hash of each of its records.
    pub fn hashes(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || {
            let frame = self.pull().ok()??;
            Some(xxh3_64(&self.input.data()[..frame.length]))
        })
    }

    /// The position if the text that still lacks its line end were a record.
    pub fn position_with_rest(&self) -> Position {
        self.position.after(self.input.data())
    }

    /// Reads up to a position, and checks that what lies before it is what was loaded. The hash of the first
    /// record lets it give up early.
    pub fn resume(&mut self, loaded: Position, first: Option<u64>) -> Result<(), Fault> {
        self.loaded = loaded;
        while !self.pass_loaded()? {
            let differs = first.zip(self.marks.first()).is_some_and(|(one, other)| one != *other);
            if differs || !self.fill()? {
                // A followed file's last line may still lack its end. `next` checks it once it has one.
                let is_same = self.position_with_rest() == loaded;
                return if is_same { Ok(()) } else { Err(self.rewritten()) };
            }
        }
        Ok(())
    }

    fn pass_loaded(&mut self) -> Result<bool, Fault> {
        while self.position.records < self.loaded.records {
            let Some(frame) = self.cut()? else {
                return if self.input.at_end { Err(self.rewritten()) } else { Ok(false) };
            };
            if self.position.records == self.loaded.records && self.position != self.loaded {
                if self.position.before_last != self.loaded.before_last {
                    return Err(self.rewritten());
                }
                let how = format!("line {} has grown or changed since it was loaded", frame.line);
                return Err(Fault::Changed(how));
            }
        }
        Ok(true)
    }

    fn rewritten(&self) -> Fault {
        Fault::Changed(match self.loaded.records {
            1 => "it was rewritten since its first record was loaded".into(),
            records => format!("it was rewritten since its first {records} records were loaded"),
        })
    }

    fn cut(&mut self) -> Result<Option<Frame>, Fault> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        let handed_out = mem::take(&mut self.handed_out);
        match self.layout {
            Some(Layout::Text | Layout::JsonLines) if handed_out > 0 => self.pass_line(handed_out),
            Some(_) => self.pass(handed_out),
            None => {
                let Self { input, named_format, options, .. } = self;
                let found = Layout::find(input.data(), input.at_end, *named_format, options)?;
                let Some((layout, start)) = found else { return Ok(None) };
                self.layout = Some(layout);
                self.pass(start);
            }
        }
        let length = self.next_length()?;
        if length.unwrap_or(self.input.data().len()) > self.max_record_bytes {
            return Err(too_long(self.line, self.max_record_bytes).into());
        }
        Ok(length.map(|length| {
            let data = self.input.data();
            if let Some(recent) = &mut self.recent {
                if recent.len() == MAX_RECENT {
                    recent.pop_front();
                }
                recent.push_back(self.position.fingerprint);
            }
            self.position = self.position.after(&data[..length]);
            if self.position.records.is_power_of_two() {
                self.marks.push(self.position.fingerprint);
            }
            let is_line = matches!(self.layout, Some(Layout::Text | Layout::JsonLines));
            self.handed_out = data.len().min(length + usize::from(is_line));
            Frame { length, line: self.line, position: self.position }
        }))
    }

    /// Moves to the start of the next record, and measures it if all of it has arrived.
    fn next_length(&mut self) -> Result<Option<usize>, String> {
        loop {
            let (data, at_end, number) = (self.input.data(), self.input.at_end, self.line);
            let Some(&first) = data.first() else {
                if at_end && matches!(self.layout, Some(Layout::Json { in_array: true })) {
                    return Err(format!("it is cut short at line {number}, inside its array"));
                }
                return Ok(None);
            };
            let line = || memchr::memchr2(b'\n', b'\r', data).or(at_end.then_some(data.len()));
            let ignored = match &mut self.layout {
                None => return Ok(None),
                _ if first == b'\n' && self.after_cr => 1,
                Some(Layout::Text) => return Ok(line()),
                Some(Layout::JsonLines) => match line() {
                    Some(length) if data[..length].trim_ascii().is_empty() => length.max(1),
                    length => return Ok(length),
                },
                Some(Layout::Json { in_array }) => match (first, *in_array) {
                    (b' ' | b'\t' | b'\r' | b'\n' | b',', _) => 1,
                    (b'[', false) | (b']', true) => {
                        *in_array = !*in_array;
                        1
                    }
                    _ => {
                        return match json::value_length(data, at_end) {
                            Ok(None) if at_end => {
                                Err(format!("it is cut short in the value at line {number}"))
                            }
                            Ok(length) => Ok(length),
                            Err(error) => {
                                let number = number + error.line().saturating_sub(1) as u64;
                                let cause = json::cause(&error);
                                Err(format!("line {number} is not valid JSON: {cause}"))
                            }
                        };
                    }
                },
                Some(Layout::Table(header)) => {
                    let length = header.splitter.split(data, at_end);
                    match length.map_err(|cause| format!("line {number}: {cause}"))? {
                        Some(length) if !header.admit(&data[..length]) => length.max(1),
                        length => return Ok(length),
                    }
                }
            };
            self.pass(ignored);
        }
    }

    fn pass(&mut self, length: usize) {
        for &byte in &self.input.data()[..length] {
            self.line += u64::from(byte == b'\r' || byte == b'\n' && !self.after_cr);
            self.after_cr = byte == b'\r';
        }
        self.input.consume(length);
    }

    /// As `pass`, for one line and its end.
    fn pass_line(&mut self, length: usize) {
        self.line += 1;
        self.after_cr = self.input.data()[length - 1] == b'\r';
        self.input.consume(length);
    }
}
