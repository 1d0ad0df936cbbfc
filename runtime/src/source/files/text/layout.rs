//! Tells a file's format from its name and the start of its text.

use std::path::Path;

use super::json;
use crate::source::files::options::{FileFormat, Options};
use crate::source::files::paths::unpacked_name;
use crate::source::files::table::{Header, SAMPLE_BYTES};

#[derive(Clone)]
pub enum Layout {
    Text,
    JsonLines,
    Json { in_array: bool },
    Table(Box<Header>),
}

impl Layout {
    /// The layout and where its records start, or `None` if more of the file is needed.
    pub fn find(
        data: &[u8],
        at_end: bool,
        named: Option<FileFormat>,
        options: &Options,
    ) -> Result<Option<(Self, usize)>, String> {
        let is_whole = at_end || data.len() >= SAMPLE_BYTES;
        let (text, is_struct) = (data.trim_ascii_start(), !options.columns.is_empty());
        let line_end = memchr::memchr2(b'\n', b'\r', text);
        let format = match (options.format, named, text) {
            (Some(format), ..) => format,
            (None, None, _) if !options.is_typed => FileFormat::Text,
            (None, Some(FileFormat::JsonLines), _) if !is_struct => FileFormat::JsonLines,
            _ if !is_whole && line_end.is_none() => return Ok(None),
            (.., [b'{', ..]) => {
                let line = &text[..line_end.unwrap_or(text.len())];
                let is_spread = matches!(line.trim_ascii_end(), [b'{'] | [.., b','])
                    || named == Some(FileFormat::Json)
                        && matches!(json::value_length(line, true), Ok(None));
                if is_spread { FileFormat::Json } else { FileFormat::JsonLines }
            }
            // A title in brackets is no array.
            (.., [b'[', next, ..])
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
        };
        Ok(match format {
            FileFormat::Text => Some((Self::Text, 0)),
            FileFormat::Json => Some((Self::Json { in_array: false }, 0)),
            FileFormat::Csv if !text.is_empty() || !at_end => {
                Header::find(data, at_end, options)?.map(|(it, end)| (Self::Table(it.into()), end))
            }
            FileFormat::JsonLines | FileFormat::Csv => Some((Self::JsonLines, 0)),
        })
    }
}

pub fn format_by_name(path: &Path) -> Option<FileFormat> {
    match unpacked_name(&path.file_name()?.to_string_lossy().to_ascii_lowercase())
        .rsplit_once('.')?
        .1
    {
        "csv" | "tsv" => Some(FileFormat::Csv),
        "json" => Some(FileFormat::Json),
        "jsonl" | "ndjson" => Some(FileFormat::JsonLines),
        _ => None,
    }
}
