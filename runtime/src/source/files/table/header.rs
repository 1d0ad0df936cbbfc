//! A table's columns, and which rows fit them.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::cell::folded;
use super::numbers::{Marks, is_digits};
use super::row::Row;
use super::sample::{Sample, Sampled, wanted_as};
use super::split::Splitter;
use crate::source::files::fault::Problem;
use crate::source::files::options::{Column, Options};

/// By chance, fewer than one in 200 such runs of amounts has no `,0`.
const MANY_NUMBERS: usize = 50;

#[derive(Clone)]
pub struct Header {
    pub splitter: Splitter,
    /// Up to the last that has a name. One that is looked for is spelled as it was asked for.
    columns: Vec<Column>,
    /// Its cells, with any empty ones at the end.
    width: usize,
    /// How many cells a row may have, once there are rows to tell.
    widths: Option<RangeInclusive<usize>>,
    original: Vec<u8>,
    /// The initials of its names, which tell most rows from a header at a glance.
    initials: u32,
}

impl Header {
    /// The header and where it ends, or `None` if more of the file is needed.
    pub fn find(
        data: &[u8],
        at_end: bool,
        options: &Options,
    ) -> Result<Option<(Self, usize)>, String> {
        let Some(Sample { delimiter, rows }) = Sample::find(data, at_end, options)? else {
            return Ok(None);
        };
        let mut header = Self {
            splitter: Splitter::new(delimiter),
            columns: columns(&rows[0].cells[..rows[0].used()], options)?,
            width: rows[0].cells.len(),
            widths: None,
            original: data[rows[0].bytes.clone()].into(),
            initials: rows[0].cells.iter().fold(0, |all, name| all | initial(name)),
        };
        header.widths = header.usual_widths(&rows[1..]);
        Ok(Some((header, rows[0].bytes.end)))
    }

    /// Some programs end every row with a delimiter, and some leave out a row's last empty cells. In a single
    /// row either may mean that the cells have shifted.
    fn usual_widths(&self, rows: &[Sampled]) -> Option<RangeInclusive<usize>> {
        let named = self.columns.len();
        let mut widths = Vec::from_iter(rows.iter().map(|row| row.cells.len()));
        widths.sort_unstable();
        let usual = *widths.get(widths.len().checked_sub(1)? / 2)?;
        let wide = Vec::from_iter(rows.iter().filter(|row| row.cells.len() == usual));
        let is_doubtful = self.splitter.delimiter == b',' && self.has_cut_numbers(&wide);
        let short = widths.iter().filter(|&&width| width < named && width * 2 > named).count();
        let least = if short > 1 && short * 4 >= rows.len() { named / 2 + 1 } else { named };
        Some(least..=if is_doubtful { self.width } else { usual.max(self.width) })
    }

    /// Numbers with commas and no quotes make rows wider too, if the last column is empty. They are in one
    /// column, and among many of them some have a zero after the comma.
    fn has_cut_numbers(&self, rows: &[&Sampled]) -> bool {
        let numeric = self.columns.iter().enumerate().filter(|(_, it)| it.is_number != Some(false));
        numeric.take_while(|(place, _)| place + 1 < self.columns.len()).any(|(place, _)| {
            let pairs = rows.iter().filter_map(|row| row.cells.get(place..place + 2));
            let cut = Vec::from_iter(pairs.filter(|it| is_cut_number(&it[0], &it[1])));
            let has_zero = cut.iter().any(|it| it[1].starts_with('0'));
            cut.len() * 2 > rows.len() && (has_zero || cut.len() < MANY_NUMBERS)
        })
    }

    /// Whether the row that was split last is a record. It may be empty, or the header again, as where files
    /// were joined.
    pub fn admit(&mut self, row: &[u8]) -> bool {
        // In a table of one column, a value may well equal the column's name.
        let is_header = row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row) == self.original;
        if self.splitter.is_blank() || is_header && self.columns.len() > 1 {
            return false;
        }
        if self.widths.is_none() {
            self.widths = self.usual_widths(&[Sampled::of(&self.splitter, 0..0)]);
        }
        true
    }

    /// Whether a row has most of the header's names, and some in other places.
    fn is_reordered(&self, cells: &[&str]) -> bool {
        let alike = cells.iter().enumerate().filter(|(_, it)| initial(it) & self.initials != 0);
        let are_most = |count: usize| count > 1 && count * 2 > self.columns.len();
        if !are_most(alike.clone().count()) {
            return false;
        }
        let (mut places, mut has_moved) = (HashSet::new(), false);
        for (place, cell) in alike {
            let is_it =
                |it: &Column| folded(&it.name).eq(folded(cell.trim_start_matches('\u{feff}')));
            if let Some(named) = self.columns.iter().position(is_it) {
                places.insert(named);
                has_moved |= !self.columns.get(place).is_some_and(is_it);
            }
        }
        has_moved && are_most(places.len())
    }

    /// The row that was split last.
    pub fn row<'a>(&'a self, line: u64, options: &'a Options) -> Result<Row<'a>, Problem> {
        let refuse = |cause: &str| Problem::unreadable(format!("line {line}: {cause}"));
        let (found, named) = (self.splitter.cells().len(), self.columns.len());
        let delimiter = char::from(self.splitter.delimiter);
        let mut cells = Vec::with_capacity(found.max(named));
        for cell in self.splitter.cells() {
            cells.push(cell.ok_or_else(|| refuse("it is not UTF-8; check --encoding"))?);
        }
        if self.is_reordered(&cells) {
            return Err(Problem::ambiguous(format!(
                "line {line} is a header with its columns in another order; move it and the rows \
                 after it to a file of their own"
            )));
        }
        let fits = self.widths.as_ref().is_some_and(|widths| widths.contains(&found));
        if !fits || cells.iter().skip(named).any(|cell| !cell.is_empty()) {
            let advice = match found < named {
                true => "add those that are missing, or remove the line".into(),
                false if cells[named..].iter().all(|cell| cell.is_empty()) => format!(
                    "put quotes around a cell that holds {delimiter:?}, or if the row only ends with \
                     one, end the header with one too"
                ),
                false => format!(
                    "name each column, and put quotes around a cell that holds {delimiter:?}"
                ),
            };
            let cells = if found == 1 { "cell" } else { "cells" };
            return Err(refuse(&format!(
                "it has {found} {cells} and the header names {named}; {advice}"
            )));
        }
        cells.resize(named, "");
        let marks = Marks { stated: options.decimal, usual: None, delimiter };
        Ok(Row { columns: &self.columns, cells, line, options, marks, habits: None })
    }
}

/// A bit for a text's first letter in any case, or none if it starts with no letter.
fn initial(text: &str) -> u32 {
    match text.trim_start_matches('\u{feff}').bytes().next() {
        Some(letter) if letter.is_ascii_alphabetic() => 1 << (letter & 31),
        Some(128..) => 1,
        _ => 0,
    }
}

/// Whether two cells may be one number, such as `-1,250.50` or `1250,5`.
fn is_cut_number(before: &str, after: &str) -> bool {
    let before = before.trim_start_matches(|c: char| !c.is_alphanumeric());
    let group = after.split(['.', ')']).next().unwrap_or(after);
    is_digits(before, 1..=3) && is_digits(group, 3..=3)
        || is_digits(&before.replace('.', ""), 1..=usize::MAX) && is_digits(after, 1..=2)
}

fn columns(names: &[String], options: &Options) -> Result<Vec<Column>, String> {
    let (wanted, mut seen, mut columns) = (&options.columns, HashSet::new(), Vec::new());
    for (place, name) in (1..).zip(names) {
        let known = wanted_as(name, wanted);
        let mut column = known.cloned().unwrap_or_else(|| Column::named(name));
        if name.is_empty() && !options.is_typed {
            column.name = format!("column{place}");
        }
        let is_used = known.is_some() || wanted.is_empty() || !options.is_typed;
        if is_used && !column.name.is_empty() && !seen.insert(column.name.clone()) {
            return Err(format!("its header has two columns `{}`; rename one", column.name));
        }
        let declared = options.declared.iter().find(|it| it.name == column.name);
        column.is_number = column.is_number.or(declared.and_then(|it| it.is_number));
        let last_word = name.rsplit([' ', '_', '-']).next().unwrap_or(name);
        if last_word.eq_ignore_ascii_case("id") || name.ends_with("Id") {
            column.is_number.get_or_insert(false);
        }
        columns.push(column);
    }
    match wanted.iter().find(|it| !options.is_typed && !seen.contains(&it.name)) {
        Some(absent) => Err(format!("its header has no column `{}`; check --columns", absent.name)),
        None => Ok(columns),
    }
}
