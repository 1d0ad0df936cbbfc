//! CSV and its kin, as people and spreadsheets save them.

mod cell;
mod dates;
mod header;
mod numbers;
mod row;

pub(super) use cell::folded;
pub(super) use header::{Header, SAMPLE_BYTES};
pub(super) use row::Row;

/// Gives the cells of the row that `data` starts with, quotes and all, and returns its length without
/// its line end, if all of it has arrived.
///
/// The `csv` crate takes a stray quote without a word, and with it the rows that follow into one cell.
pub(super) fn split<'a>(
    data: &'a [u8],
    delimiter: u8,
    at_end: bool,
    mut cell: impl FnMut(&'a [u8]),
) -> Result<Option<usize>, &'static str> {
    let mut start = 0;
    loop {
        let padding = data[start..].iter().take_while(|&&it| it == b' ' && it != delimiter).count();
        let mut at = start + padding;
        let is_quoted = data.get(at) == Some(&b'"');
        while is_quoted && data.get(at) == Some(&b'"') {
            at += match memchr::memchr(b'"', &data[at + 1..]) {
                Some(inside) => inside + 2,
                None if at_end => return Err("a quote is opened and never closed"),
                None => return Ok(None),
            };
        }
        let end = match memchr::memchr3(delimiter, b'\n', b'\r', &data[at..]) {
            Some(rest) => at + rest,
            None if at_end => data.len(),
            None => return Ok(None),
        };
        if is_quoted && !data[at..end].trim_ascii().is_empty() {
            return Err("text follows a closing quote; write a quote inside a cell twice");
        }
        cell(&data[start..end]);
        if data.get(end) != Some(&delimiter) {
            return Ok(Some(end));
        }
        start = end + 1;
    }
}

/// A cell's text. Spaces count only inside quotes, and a line break is LF.
fn unquote(cell: &str) -> std::borrow::Cow<'_, str> {
    let cell = cell.trim();
    // `="007"` is how exports keep a spreadsheet from dropping the zeros.
    let opened = cell.strip_prefix('"').or_else(|| cell.strip_prefix("=\""));
    match opened.and_then(|it| it.strip_suffix('"')) {
        Some(text) if text.contains(['"', '\r']) => {
            text.replace("\"\"", "\"").replace("\r\n", "\n").replace('\r', "\n").into()
        }
        text => text.unwrap_or(cell).into(),
    }
}
