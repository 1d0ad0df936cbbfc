//! A file's text as it arrives: uncompressed, without a byte-order mark, and not in UTF-16.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};
use std::mem;

use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use flate2::read::MultiGzDecoder;

use super::options::Encoding;

const READ_BYTES: usize = 64 << 10;
/// What a reader gives once its file no longer holds what was read from it.
pub(super) const CUT_BACK: io::ErrorKind = io::ErrorKind::StaleNetworkFileHandle;
const GZIP: &[u8] = b"\x1f\x8b";
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const NOT_TEXT: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "it is a workbook or a ZIP archive; save it as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "it is an Office file; save it as CSV or text"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zX", "it is compressed with xz; unpack it, or use gzip"),
    (b"%PDF", "it is a PDF; save it as text"),
    (b"\xff\xfe\0\0", "it is UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "it is UTF-32; save it as UTF-8"),
];

/// A reader that gives [`io::ErrorKind::WouldBlock`] has no more for now.
pub(super) struct Input {
    reader: Box<dyn Read + Send>,
    named: Option<Encoding>,
    /// The first bytes, until there are enough to tell what they are.
    head: Option<Vec<u8>>,
    is_gzip: bool,
    decoder: Option<Decoder>,
    is_undecodable: bool,
    block: Vec<u8>,
    buffer: Vec<u8>,
    start: usize,
    pub at_end: bool,
    pub is_marked_utf8: bool,
}

impl Input {
    pub fn new(reader: Box<dyn Read + Send>, named: Option<Encoding>) -> Self {
        Self {
            reader,
            named,
            head: Some(Vec::new()),
            is_gzip: false,
            decoder: None,
            is_undecodable: false,
            block: vec![0; READ_BYTES],
            buffer: Vec::new(),
            start: 0,
            at_end: false,
            is_marked_utf8: false,
        }
    }

    pub fn data(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Reads once. Returns false if there is nothing new.
    pub fn fill(&mut self) -> io::Result<bool> {
        if let Some(decoder) = self.decoder.as_ref().filter(|_| self.is_undecodable) {
            let name = decoder.encoding().name();
            return Err(io::Error::other(format!("it is not valid {name}; check --encoding")));
        }
        if self.at_end {
            return Ok(false);
        }
        let count = match self.reader.read(&mut self.block) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) if self.is_gzip && error.kind() != CUT_BACK => {
                return Err(io::Error::other(format!("its gzip is cut short or damaged: {error}")));
            }
            count => count?,
        };
        self.buffer.drain(..mem::take(&mut self.start));
        let block = mem::take(&mut self.block);
        let taken = self.take(&block[..count], count == 0);
        self.block = block;
        taken.map(|()| true)
    }

    fn take(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let Some(mut head) = self.head.take() else {
            self.append(bytes, is_last);
            return Ok(());
        };
        head.extend(bytes);
        // A whole line is enough, so that a pipe's first short line does not wait for its second.
        if head.len() < 4 && !is_last && head.last() != Some(&b'\n') {
            self.head = Some(head);
        } else if head.starts_with(GZIP) && !self.is_gzip {
            let rest = mem::replace(&mut self.reader, Box::new(io::empty()));
            self.reader = Box::new(MultiGzDecoder::new(Cursor::new(head).chain(rest)));
            (self.is_gzip, self.head) = (true, Some(Vec::new()));
        } else {
            let mark = self.choose_encoding(&head)?;
            self.append(&head[mark..], is_last);
        }
        Ok(())
    }

    /// Returns the length of the byte-order mark.
    fn choose_encoding(&mut self, head: &[u8]) -> io::Result<usize> {
        let foreign = NOT_TEXT.iter().find(|(magic, _)| head.starts_with(magic));
        if let Some((_, cause)) = foreign.filter(|_| self.named.is_none()) {
            return Err(io::Error::other(*cause));
        }
        self.is_marked_utf8 = head.starts_with(UTF8_MARK);
        let unmarked = match (self.named, head) {
            (Some(named), _) => named.0,
            (None, [1..=255, 0, 1..=255, 0, ..]) => UTF_16LE,
            (None, [0, 1..=255, 0, 1..=255, ..]) => UTF_16BE,
            _ => UTF_8,
        };
        let (encoding, mark) = encoding_rs::Encoding::for_bom(head).unwrap_or((unmarked, 0));
        self.decoder = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        Ok(mark)
    }

    fn append(&mut self, bytes: &[u8], is_last: bool) {
        if let Some(decoder) = &mut self.decoder {
            // No encoding takes more than three bytes of UTF-8 for one of its own.
            let mut text = String::with_capacity(bytes.len() * 3 + 32);
            let (result, _) =
                decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
            self.is_undecodable = result != DecoderResult::InputEmpty;
            self.buffer.extend(text.as_bytes());
        } else {
            self.buffer.extend(bytes);
        }
        self.at_end = is_last && !self.is_undecodable;
    }
}

/// Tells Windows-1252 from UTF-8, record by record, since a file may be ASCII for a long time.
#[derive(Default)]
pub(super) struct Charset {
    /// Bytes that are not UTF-8 are then damage, and are left as they are.
    pub is_utf8: bool,
    pub has_guessed: bool,
}

impl Charset {
    pub fn decode<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, &'static str> {
        if self.is_utf8 && !self.has_guessed || bytes.is_ascii() {
            return Ok(bytes.into());
        }
        if str::from_utf8(bytes).is_ok() {
            self.is_utf8 = true;
            return Ok(bytes.into());
        }
        // Western text has few accents in a row, and none of the bytes that the code page leaves out.
        let is_western = !bytes.windows(4).any(|run| run.iter().all(|byte| !byte.is_ascii()))
            && !bytes.iter().any(|byte| matches!(byte, 0 | 0x81 | 0x8d | 0x8f | 0x90 | 0x9d));
        if !is_western {
            return Err("is neither UTF-8 nor Western text in Windows-1252; name the file's \
                        encoding with --encoding, where utf-8 keeps the bytes as they are");
        }
        if !self.has_guessed && bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
            self.is_utf8 = true;
            return Ok(bytes.into());
        }
        self.has_guessed = true;
        Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned().into_bytes().into())
    }
}
