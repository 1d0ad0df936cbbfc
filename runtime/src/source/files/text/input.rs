//! A file's text as it arrives: uncompressed, and in UTF-8.

use std::io::{self, Cursor, Read};
use std::mem;

use encoding_rs::{Decoder, DecoderResult, UTF_8};
use flate2::read::MultiGzDecoder;

use crate::source::files::fault::Fault;
use crate::source::files::options::Encoding;

const READ_BYTES: usize = 64 << 10;
const GZIP: &[u8] = b"\x1f\x8b";

pub struct Input {
    reader: Box<dyn Read + Send>,
    named: Option<Encoding>,
    /// The first bytes, until there are enough to tell what they are.
    head: Option<Vec<u8>>,
    is_gzip: bool,
    /// `None` keeps the bytes as they are.
    decoder: Option<Decoder>,
    block: Vec<u8>,
    buffer: Vec<u8>,
    start: usize,
    /// The encoding that the bytes after the text are not valid in.
    pub invalid_in: Option<&'static str>,
    /// The reader's end is only its end for now.
    pub grows: bool,
    pub at_end: bool,
}

impl Input {
    pub fn new(reader: Box<dyn Read + Send>, named: Option<Encoding>) -> Self {
        Self {
            reader,
            named,
            head: Some(Vec::new()),
            is_gzip: false,
            decoder: None,
            block: Vec::new(),
            buffer: Vec::new(),
            start: 0,
            invalid_in: None,
            grows: false,
            at_end: false,
        }
    }

    /// The unread text that has arrived, with no more to come for now.
    pub fn copy(&self) -> Self {
        let empty = Self::new(Box::new(io::empty()), None);
        Self { buffer: self.data().into(), grows: true, at_end: self.at_end, ..empty }
    }

    pub fn data(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Reads once. Returns false if there is nothing new.
    pub fn fill(&mut self) -> Result<bool, Fault> {
        if self.at_end {
            return Ok(false);
        }
        // A long record is searched from its start after each read, so its reads double.
        self.block.resize(self.data().len().max(READ_BYTES), 0);
        let count = match self.reader.read(&mut self.block) {
            Ok(0) if self.grows && !self.is_gzip => return Ok(false),
            Ok(count) => count,
            Err(error) => match error.kind() {
                io::ErrorKind::Interrupted => return Ok(true),
                io::ErrorKind::UnexpectedEof if self.is_gzip => return Err(Fault::CutShort),
                io::ErrorKind::InvalidInput if self.is_gzip => {
                    return Err(format!("its gzip is damaged: {error}").into());
                }
                _ => return Err(error.into()),
            },
        };
        self.buffer.drain(..mem::take(&mut self.start));
        let block = mem::take(&mut self.block);
        let taken = self.take(&block[..count], count == 0);
        self.block = block;
        taken.map(|()| true)
    }

    fn take(&mut self, bytes: &[u8], is_last: bool) -> Result<(), Fault> {
        let Some(mut head) = self.head.take() else {
            self.decode(bytes, is_last);
            return Ok(());
        };
        head.extend(bytes);
        // A whole line is enough, so that a pipe's first short line does not wait for its second.
        if head.len() < 4 && !is_last && !head.contains(&b'\n') {
            self.head = Some(head);
        } else if head.starts_with(GZIP) && !self.is_gzip {
            let rest = mem::replace(&mut self.reader, Box::new(io::empty()));
            self.reader = Box::new(MultiGzDecoder::new(Cursor::new(head).chain(rest)));
            (self.is_gzip, self.head) = (true, Some(Vec::new()));
        } else if let Some(cause) = not_text(&head).filter(|_| self.named.is_none()) {
            return Err(Fault::Other(cause.into()));
        } else {
            let named = self.named.map(|it| it.0);
            let (encoding, mark) =
                encoding_rs::Encoding::for_bom(&head).unwrap_or((named.unwrap_or(UTF_8), 0));
            let keeps_bytes = encoding == UTF_8 && named == Some(UTF_8);
            self.decoder = (!keeps_bytes).then(|| encoding.new_decoder_without_bom_handling());
            self.decode(&head[mark..], is_last);
        }
        Ok(())
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) {
        if let Some(decoder) = &mut self.decoder {
            let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
            let end = self.buffer.len();
            self.buffer.resize(end + room.expect("a block is small"), 0);
            let (result, _, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut self.buffer[end..], is_last);
            self.buffer.truncate(end + written);
            self.invalid_in =
                (result != DecoderResult::InputEmpty).then(|| decoder.encoding().name());
        } else {
            self.buffer.extend(bytes);
        }
        self.at_end = is_last && self.invalid_in.is_none();
    }
}

/// Some of these start with valid UTF-8, and the others deserve better advice than `--encoding`.
fn not_text(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'P', b'K', 3, 4, ..] => "it is a workbook or a ZIP archive; save it as CSV, or unpack it",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "it is an Office file; save it as CSV or text",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed with zstd; unpack it, or use gzip",
        [0xfd, b'7', b'z', b'X', ..] => "it is compressed with xz; unpack it, or use gzip",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "it is compressed with bzip2; unpack it, or use gzip"
        }
        [b'%', b'P', b'D', b'F', ..] => "it is a PDF; save it as text",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "it is UTF-32; save it as UTF-8",
        [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            "line 1 has a zero byte; name the file's encoding with --encoding"
        }
        _ => return None,
    })
}
