//! CSV whose text stays text, also in a spreadsheet.

use semel_operators::StepError;
use serde::Serialize;

use super::fields::{Cell, Field, Levels, fields};

/// A row for each value, below a header if the values are structs. A batch of nothing but tombstones shows
/// no names, so `header` carries them from one batch to the next.
pub(super) fn csv_rows<'a, V: Serialize + 'a>(
    values: impl Iterator<Item = &'a V>,
    header: &mut Vec<&'static str>,
) -> Result<Vec<u8>, StepError> {
    let rows = values.map(|value| fields(value, Levels::ALL)).collect::<Result<Vec<_>, _>>()?;
    let is_tombstone = |row: &[Field]| matches!(row, [(None, Cell::Null)]);
    let names = |row: &[Field]| Vec::from_iter(row.iter().map(|(name, _)| *name));
    let mut shapes = rows.iter().filter(|row| !is_tombstone(row)).map(|row| names(row));
    let mut width = header.len();
    if let Some(first) = shapes.next() {
        if shapes.any(|other| other != first) {
            return Err("the values of one CSV file must all have the same fields".into());
        }
        width = first.len();
        *header = first.into_iter().collect::<Option<_>>().unwrap_or_default();
    }
    let mut out = String::new();
    if !header.is_empty() {
        write_row(&mut out, header.iter().map(|name| Cell::Text((*name).into())))?;
    }
    for row in rows {
        let cells = row.into_iter().map(|(_, cell)| cell).chain(std::iter::repeat(Cell::Null));
        write_row(&mut out, cells.take(width))?;
    }
    Ok(out.into())
}

fn write_row(out: &mut String, cells: impl Iterator<Item = Cell>) -> Result<(), StepError> {
    let start = out.len();
    for (index, cell) in cells.enumerate() {
        out.extend((index > 0).then_some(','));
        match cell {
            Cell::Null => {}
            Cell::Integer(number) => out.push_str(&number.to_string()),
            Cell::Large(number) => out.push_str(&number),
            Cell::Float(number) if is_number(&number) => out.push_str(&number),
            Cell::Bool(value) => write_text(out, &value.to_string()),
            Cell::Float(text) | Cell::Text(text) | Cell::Json(text) => write_text(out, &text),
            Cell::Bytes(bytes) => write_text(out, str::from_utf8(&bytes)?),
        }
    }
    // Readers skip a blank line.
    out.push_str(if out.len() == start { "\"\"\n" } else { "\n" });
    Ok(())
}

/// Quotes it, and puts an apostrophe before what a spreadsheet would take for a formula.
fn write_text(out: &mut String, text: &str) {
    let visible = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let is_formula = visible.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    out.push_str(if is_formula && !is_number(text) { "\"'" } else { "\"" });
    out.push_str(&text.replace('"', "\"\""));
    out.push('"');
}

fn is_number(text: &str) -> bool {
    !text.starts_with('+') && text.parse().is_ok_and(f64::is_finite)
}
