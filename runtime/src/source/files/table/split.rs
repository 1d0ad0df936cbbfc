//! A row's cells, as the `csv` crate's parser reads them. Its push form can wait for the rest of a row.

use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

pub struct Splitter {
    pub delimiter: u8,
    parser: Reader,
    text: Vec<u8>,
    /// Where each cell of the last row is in `text`, and whether it had quotes.
    cells: Vec<(Range<usize>, bool)>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { delimiter, parser, text: Vec::new(), cells: Vec::new() }
    }

    /// Reads the row that `data` starts with, and returns its length without its line end, if all of it has
    /// arrived.
    pub fn split(&mut self, data: &[u8], at_end: bool) -> Result<Option<usize>, &'static str> {
        self.parser.reset();
        self.cells.clear();
        self.text.resize(self.text.len().max(data.len() + 1), 0);
        let (mut at, mut start) = (0, 0);
        loop {
            at += data[at..].iter().take_while(|&&it| it == b' ' && it != self.delimiter).count();
            // The parser would pass over an empty line.
            if self.cells.is_empty() && matches!(data.get(at), Some(b'\r' | b'\n')) {
                return Ok(Some(at));
            }
            let (result, read, written) =
                self.parser.read_field(&data[at..], &mut self.text[start..]);
            let (end, is_last) = match result {
                ReadFieldResult::Field { record_end } if read > 0 => (at + read - 1, record_end),
                _ if at_end => (data.len(), true),
                _ => return Ok(None),
            };
            let (raw, mut length) = (data[at..end].trim_ascii_end(), written);
            let is_quoted = raw.starts_with(b"\"");
            if is_quoted {
                length = length.saturating_sub(end - at - raw.len());
                // The parser takes a stray quote without a word, and with it the rows that follow into one cell.
                let quotes = memchr::memchr_iter(b'"', &self.text[start..start + length]).count();
                if !raw.ends_with(b"\"") || raw.len() != length + quotes + 2 {
                    let is_open =
                        end == data.len() && memchr::memchr_iter(b'"', raw).count() % 2 == 1;
                    return Err(match is_open {
                        true => "a quote is opened and never closed",
                        false => "text follows a closing quote; write a quote inside a cell twice",
                    });
                }
            }
            self.cells.push((start..start + length, is_quoted));
            if is_last {
                return Ok(Some(end));
            }
            (at, start) = (end + 1, start + length);
        }
    }

    /// The last row's cells, with `None` for one that is not UTF-8. Spaces count only inside quotes.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        self.cells.iter().map(|(range, is_quoted)| {
            let text = str::from_utf8(&self.text[range.clone()]).ok()?;
            Some(if *is_quoted { text } else { unwrapped(text.trim()) })
        })
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|(range, is_quoted)| {
            range.is_empty() || !is_quoted && self.text[range.clone()].trim_ascii().is_empty()
        })
    }
}

/// The parser's own `clone` loses its tables.
impl Clone for Splitter {
    fn clone(&self) -> Self {
        Self::new(self.delimiter)
    }
}

/// `="007"` is how exports keep a spreadsheet from dropping the zeros.
fn unwrapped(cell: &str) -> &str {
    let opened = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"');
    opened.and_then(|it| it.strip_suffix('"')).unwrap_or(cell)
}
