//! CSV whose cells a spreadsheet cannot run.

use std::borrow::Cow;

use csv::{QuoteStyle, ReaderBuilder, Writer, WriterBuilder};
use semel_operators::StepError;
use serde::Serialize;

/// A row for each value, below a header if the values are structs.
pub(super) fn csv_rows<'a, V: Serialize + 'a>(
    values: impl Iterator<Item = &'a V>,
) -> Result<Vec<u8>, StepError> {
    // The csv crate shows a value's cells only by writing them, so they are written twice.
    let mut plain = Writer::from_writer(Vec::new());
    for value in values {
        plain.serialize(value)?;
    }
    plain.flush()?;
    let mut inert =
        WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in ReaderBuilder::new().has_headers(false).from_reader(&plain.get_ref()[..]).records() {
        for cell in &row? {
            inert.write_field(defuse(cell).as_bytes())?;
        }
        inert.write_record(None::<&[u8]>)?;
    }
    Ok(inert.into_inner().map_err(|error| error.into_error())?)
}

/// Puts an apostrophe before what a spreadsheet would take for a formula. Numbers stay as they are.
fn defuse(cell: &str) -> Cow<'_, str> {
    let visible = cell.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let is_formula = visible.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = || !cell.starts_with('+') && cell.parse().is_ok_and(f64::is_finite);
    match is_formula && !is_number() {
        true => format!("'{cell}").into(),
        false => cell.into(),
    }
}
