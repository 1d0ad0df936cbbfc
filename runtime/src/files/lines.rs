//! Cuts a stream of bytes into lines, and the lines into batches.

use std::io::{self, Read};

use semel_client::RecordBuffer;
use xxhash_rust::xxh3::Xxh3;

use super::FileSource;
use super::position::FilePosition;
use super::text::split_lines;
use crate::Error;
use crate::job::now_ms;

/// The most that is read at a time, and so about the size of one transaction.
const READ_BYTES: usize = 2 << 20;

const REWRITTEN: &str = "To add it as it is now, copy it to a new name. To forget what was loaded, \
                         start afresh with another data directory";

/// Whole lines, and the position after them.
pub(super) struct Chunk {
    pub records: RecordBuffer,
    pub position: FilePosition,
}

pub(super) struct LineReader {
    source: FileSource,
    reader: Box<dyn Read + Send>,
    max_record_bytes: usize,
    position: FilePosition,
    hasher: Xxh3,
    /// `buffer[..filled]` has been read and lies after `position`.
    buffer: Vec<u8>,
    filled: usize,
    at_end: bool,
}

impl LineReader {
    /// Moves to `position`, and checks that what lies before it is what was loaded.
    pub fn resume(
        source: FileSource,
        mut reader: Box<dyn Read + Send>,
        max_record_bytes: usize,
        position: FilePosition,
    ) -> Result<Self, Error> {
        let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; READ_BYTES + max_record_bytes]);
        let mut loaded = reader.by_ref().take(position.bytes);
        while let count @ 1.. =
            read_some(&mut loaded, &mut buffer).map_err(|e| source.io_error(&e))?
        {
            hasher.update(&buffer[..count]);
        }
        if position.bytes > 0 && hasher.digest128() != position.fingerprint {
            let lines = position.lines;
            return Err(source.error(format!(
                "it was rewritten since its first {lines} lines were loaded. {REWRITTEN}"
            )));
        }
        Ok(Self {
            source,
            reader,
            max_record_bytes,
            position,
            hasher,
            buffer,
            filled: 0,
            at_end: false,
        })
    }

    /// The lines that have arrived, or `None` at the end. Those before a bad line come before its error.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        loop {
            if let Some(chunk) = self.cut()? {
                return Ok(Some(chunk));
            }
            if self.at_end {
                return Ok(None);
            }
            if self.filled > self.max_record_bytes {
                return Err(self.too_long());
            }
            let room = &mut self.buffer[self.filled..self.filled + READ_BYTES];
            let count = read_some(&mut self.reader, room).map_err(|e| self.source.io_error(&e))?;
            self.filled += count;
            self.at_end = count == 0;
        }
    }

    /// Takes the whole lines out of the buffer.
    fn cut(&mut self) -> Result<Option<Chunk>, Error> {
        let data = &self.buffer[..self.filled];
        let lines = split_lines(data, self.position.bytes == 0, self.at_end)
            .map_err(|cause| self.source.error(cause))?;
        let (mut records, timestamp_ms) = (RecordBuffer::new(self.max_record_bytes), now_ms());
        let mut taken = 0;
        for (line, end) in lines {
            let skipped = self.source.skips_blank_lines && line.trim_ascii().is_empty();
            if self.position.mid_line {
                if !line.is_empty() {
                    let last = self.position.lines;
                    return Err(self
                        .source
                        .error(format!("line {last} has grown since it was loaded. {REWRITTEN}")));
                }
            } else if skipped || records.push(timestamp_ms, None, Some(line), &[]).is_ok() {
                self.position.lines += 1;
            } else if taken == 0 {
                return Err(self.too_long());
            } else {
                break;
            }
            self.position.mid_line = end == data.len();
            taken = (end + 1).min(data.len());
        }
        if taken == 0 {
            return Ok(None);
        }

        self.hasher.update(&data[..taken]);
        self.position.bytes += taken as u64;
        self.position.fingerprint = self.hasher.digest128();
        self.buffer.copy_within(taken..self.filled, 0);
        self.filled -= taken;
        Ok(Some(Chunk { records, position: self.position }))
    }

    fn too_long(&self) -> Error {
        self.source.error(format!(
            "line {} does not fit the topic's limit of {} bytes for a record. The lines before it are \
             loaded; split or remove it and run again to go on from there",
            self.position.lines + 1,
            self.max_record_bytes,
        ))
    }
}

fn read_some(reader: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match reader.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}
