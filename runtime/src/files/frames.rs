//! Tells a file's format, cuts its text into records, and passes over those that were loaded before.

use std::io::{self, Read};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use super::FileFormat;
use super::input::{CUT_BACK, Charset, Input};
use super::json;
use super::options::Options;
use super::position::FilePosition;
use super::table::{self, Header, SAMPLE_BYTES};

/// Why reading a file has stopped.
#[derive(Debug)]
pub(super) enum Fault {
    /// It does not start with what was loaded.
    Changed(String),
    /// It was cut back while it was being followed.
    Truncated,
    Other(String),
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Other("there is no such file; check the path".into()),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Changed(how) => write!(
                f,
                "{how}. If it was rotated, put the old file beside it and use --follow. To add all \
                 of it as it is now, use --reload-changed or copy it to a new name"
            ),
            Self::Truncated => f.write_str("it was cut back while it was being read"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

pub(super) enum Layout {
    Text,
    JsonLines,
    Json { in_array: bool },
    Table(Header),
}

/// A record at the start of the unread text.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    length: usize,
    pub line: u64,
    /// The file's position after it.
    pub position: FilePosition,
}

pub(super) struct Frames {
    pub options: Arc<Options>,
    pub charset: Charset,
    /// `None` until enough of the file has arrived to tell.
    pub layout: Option<Layout>,
    pub input: Input,
    named_format: Option<FileFormat>,
    pub max_record_bytes: usize,
    /// The line that the unread text starts on.
    line: u64,
    /// An LF that comes next belongs to the CR before it.
    after_cr: bool,
    /// The length of the frame that was handed out last.
    handed_out: usize,
    position: FilePosition,
    loaded: FilePosition,
}

impl Frames {
    pub fn new(
        reader: Box<dyn Read + Send>,
        path: &Path,
        options: Arc<Options>,
        max_record_bytes: usize,
    ) -> Self {
        Self {
            input: Input::new(reader, options.encoding),
            charset: Charset { is_utf8: options.encoding.is_some(), has_guessed: false },
            options,
            layout: None,
            named_format: format_by_name(path),
            max_record_bytes,
            line: 1,
            after_cr: false,
            handed_out: 0,
            position: FilePosition::default(),
            loaded: FilePosition::default(),
        }
    }

    /// Reads once. Returns false if there is nothing new.
    pub fn fill(&mut self) -> Result<bool, Fault> {
        let filled = self.input.fill().map_err(|error| match error.kind() {
            CUT_BACK => Fault::Truncated,
            _ => Fault::Other(format!("at line {}, {error}", self.line)),
        });
        self.charset.is_utf8 |= self.input.is_marked_utf8;
        filled
    }

    /// Reads up to a position, and checks that what lies before it is what was loaded.
    pub fn resume(&mut self, loaded: FilePosition) -> Result<(), Fault> {
        self.loaded = loaded;
        while !self.pass_loaded()? {
            if !self.fill()? {
                // A followed file's last line may still lack its end. `next` checks it once it has one.
                let is_same = self.position.after(self.input.data()) == loaded;
                return if is_same { Ok(()) } else { Err(self.rewritten()) };
            }
        }
        Ok(())
    }

    /// The next new record among what has arrived.
    pub fn next(&mut self) -> Result<Option<Frame>, Fault> {
        if self.pass_loaded()? { self.cut() } else { Ok(None) }
    }

    fn pass_loaded(&mut self) -> Result<bool, Fault> {
        while self.position.records < self.loaded.records {
            let Some(frame) = self.cut()? else {
                return if self.input.at_end { Err(self.rewritten()) } else { Ok(false) };
            };
            // Only for what it shows of the encoding: the record itself is loaded already.
            let _ = self.charset.decode(frame.bytes(&self.input));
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
        let records = self.loaded.records;
        Fault::Changed(format!("it was rewritten since its first {records} records were loaded"))
    }

    fn cut(&mut self) -> Result<Option<Frame>, Fault> {
        let handed_out = mem::take(&mut self.handed_out);
        match self.layout {
            Some(Layout::Text | Layout::JsonLines) if handed_out > 0 => self.pass_line(handed_out),
            _ => self.pass(handed_out),
        }
        if self.layout.is_none() && !self.choose_layout()? {
            return Ok(None);
        }
        let length = self.next_length()?;
        if length.unwrap_or(self.input.data().len()) > self.max_record_bytes {
            return Err(too_long(self.line, self.max_record_bytes).into());
        }
        Ok(length.map(|length| {
            let data = self.input.data();
            self.position = self.position.after(&data[..length]);
            let is_line = matches!(self.layout, Some(Layout::Text | Layout::JsonLines));
            self.handed_out = data.len().min(length + usize::from(is_line));
            Frame { length, line: self.line, position: self.position }
        }))
    }

    /// Moves to the start of the next record, and measures it if all of it has arrived.
    fn next_length(&mut self) -> Result<Option<usize>, String> {
        loop {
            let (data, at_end) = (self.input.data(), self.input.at_end);
            let Some(&first) = data.first() else {
                if at_end && matches!(self.layout, Some(Layout::Json { in_array: true })) {
                    return Err(format!("it is cut short at line {}, inside its array", self.line));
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
                        return match json::value_length(data) {
                            None if at_end => {
                                Err(format!("it is cut short in the value at line {}", self.line))
                            }
                            length => Ok(length),
                        };
                    }
                },
                Some(Layout::Table(header)) => {
                    let length = table::split(data, header.delimiter, at_end, |_| {})
                        .map_err(|cause| format!("line {}: {cause}", self.line))?;
                    match length {
                        Some(length) if header.is_filler(&data[..length]) => length.max(1),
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

    /// Returns false if it needs to see more.
    fn choose_layout(&mut self) -> Result<bool, String> {
        let (data, options) = (self.input.data(), &*self.options);
        let is_whole = self.input.at_end || data.len() >= SAMPLE_BYTES;
        let (text, is_struct) = (data.trim_ascii_start(), !options.columns.is_empty());
        let format = match (options.format, self.named_format) {
            (Some(format), _) => format,
            (None, None) if !options.is_typed => FileFormat::Text,
            (None, Some(FileFormat::JsonLines)) if !is_struct => FileFormat::JsonLines,
            _ if !is_whole && memchr::memchr2(b'\n', b'\r', text).is_none() => return Ok(false),
            (None, named) => match text {
                [b'{', ..] => {
                    let line = text.split(|byte| b"\r\n".contains(byte)).next().unwrap_or(text);
                    let is_spread = matches!(line.trim_ascii_end(), [b'{'] | [.., b','])
                        || named == Some(FileFormat::Json) && json::value_length(line).is_none();
                    if is_spread { FileFormat::Json } else { FileFormat::JsonLines }
                }
                // A title in brackets is no array.
                [b'[', next, ..]
                    if !next.is_ascii_alphabetic()
                        && (is_struct || named == Some(FileFormat::Json)) =>
                {
                    FileFormat::Json
                }
                _ if named == Some(FileFormat::Csv) => FileFormat::Csv,
                _ if named.is_some() || !is_struct => FileFormat::JsonLines,
                _ if data.split(|&it| it == b'\n').any(|it| it.trim_ascii().starts_with(b"{")) => {
                    FileFormat::JsonLines
                }
                _ => FileFormat::Csv,
            },
        };
        self.layout = Some(match format {
            FileFormat::Text => Layout::Text,
            FileFormat::JsonLines => Layout::JsonLines,
            FileFormat::Json => Layout::Json { in_array: false },
            FileFormat::Csv if text.is_empty() && self.input.at_end => Layout::JsonLines,
            FileFormat::Csv => {
                let found = Header::find(data, self.input.at_end, options)?;
                let Some((header, end)) = found else { return Ok(false) };
                self.pass(end);
                Layout::Table(header)
            }
        });
        Ok(true)
    }
}

impl Frame {
    pub fn bytes(self, input: &Input) -> &[u8] {
        &input.data()[..self.length]
    }
}

pub(super) fn too_long(line: u64, limit: usize) -> String {
    format!("line {line} does not fit the topic's limit of {limit} bytes for a record; split it")
}

fn format_by_name(path: &Path) -> Option<FileFormat> {
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
        "csv" | "tsv" => Some(FileFormat::Csv),
        "json" => Some(FileFormat::Json),
        "jsonl" | "ndjson" => Some(FileFormat::JsonLines),
        _ => None,
    }
}
