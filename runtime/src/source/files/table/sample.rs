//! Finds a table's header and delimiter among its first lines.

use std::mem;
use std::ops::Range;

use super::cell::folded;
use super::dates;
use super::numbers::{Marks, is_digits, is_evident};
use super::split::Splitter;
use crate::source::files::options::{Column, Options};

/// The header must lie within these.
pub const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 200;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// The first rows, as one delimiter splits them.
pub struct Sample {
    pub delimiter: u8,
    pub rows: Vec<Sampled>,
}

pub struct Sampled {
    pub cells: Vec<String>,
    pub bytes: Range<usize>,
    follows_blank: bool,
}

impl Sampled {
    pub fn of(splitter: &Splitter, bytes: Range<usize>) -> Self {
        let cells = splitter.cells().map(|cell| cell.unwrap_or("\u{fffd}").trim().into());
        Self { cells: cells.collect(), bytes, follows_blank: false }
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Its width without the empty cells at its end.
    pub fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it has a number or a date, and so is no header. A run of years may name columns.
    fn has_values(&self) -> bool {
        let values = Vec::from_iter(self.cells.iter().filter(|it| is_value(it)));
        let year = |cell: &str| cell.parse::<u16>().ok().filter(|_| is_digits(cell, 4..=4));
        let is_next = |pair: &[&String]| matches!((year(pair[0]), year(pair[1])), (Some(one @ 1800..2200), Some(other)) if one.abs_diff(other) == 1);
        values.len() == 1 || !values.windows(2).all(is_next)
    }

    /// Whether its values name the columns of the rows `below`: pandas counts them, and a report has dates above
    /// its numbers.
    fn is_series(&self, below: &[Self]) -> bool {
        let Some(next) = below.first() else { return false };
        let counts = (0..).zip(&self.cells[1..]).all(|(place, it)| *it == format!("{place}"));
        let mut values = self.cells.iter().enumerate().filter(|(_, it)| is_value(it));
        counts && self.cells[0].is_empty() && !next.cells[0].is_empty()
            || values.all(|(place, cell)| {
                let mut column = below.iter().filter_map(|row| row.cells.get(place));
                dates::is_date(cell)
                    && next.cells.get(place).is_some_and(|it| is_value(it))
                    && !column.any(|it| dates::is_date(it))
            })
    }

    fn has_only_names(&self) -> bool {
        self.filled() > 1 && !self.cells[0].starts_with("# ") && !self.has_values()
    }

    /// Whether it has a name above a number or a date, as few rows but a header do.
    fn heads(&self, next: &Self) -> bool {
        let mut pairs = self.cells.iter().zip(&next.cells);
        pairs.any(|(above, below)| !above.is_empty() && is_value(below))
    }
}

fn is_value(cell: &str) -> bool {
    is_evident(cell, Marks::default()) || dates::is_date(cell)
}

impl Sample {
    /// The rows from the header on, or `None` if more of the file is needed.
    pub fn find(data: &[u8], at_end: bool, options: &Options) -> Result<Option<Self>, String> {
        let is_whole = at_end || data.len() >= SAMPLE_BYTES;
        let (at_end, data) =
            (at_end && data.len() <= SAMPLE_BYTES, &data[..data.len().min(SAMPLE_BYTES)]);
        let (start, declared) = match data {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', it, ..] => (5, Some(*it)),
            [b'"', b's', b'e', b'p', b'=', it, b'"', ..] => (7, Some(*it)),
            _ => (0, None),
        };
        let delimiters = match options.delimiter.or(declared.map(char::from)) {
            None => DELIMITERS.to_vec(),
            Some(it) if it.is_ascii() && !"\"\r\n".contains(it) => vec![it as u8],
            Some(it) => return Err(format!("{it:?} cannot be a delimiter; check --delimiter")),
        };
        let mut samples =
            Vec::from_iter(delimiters.into_iter().map(|it| Self::take(data, start, it, at_end)));
        let found = match &options.columns[..] {
            _ if !is_whole && !options.is_typed => return Ok(None),
            [] if !is_whole && !options.follows => return Ok(None),
            [] => by_shape(&samples)?,
            wanted => by_names(&samples, wanted, is_whole || options.follows),
        };
        let Some((place, row)) = found else {
            return if is_whole { Err(no_header(options)) } else { Ok(None) };
        };
        samples[place].rows.drain(..row);
        Ok(Some(samples.swap_remove(place)))
    }

    fn take(data: &[u8], mut start: usize, delimiter: u8, at_end: bool) -> Self {
        let (mut splitter, mut rows) = (Splitter::new(delimiter), Vec::new());
        let mut follows_blank = false;
        while start < data.len() && rows.len() < SAMPLE_ROWS {
            start += 1 + match splitter.split(&data[start..], at_end) {
                Ok(Some(length)) => {
                    let row = Sampled::of(&splitter, start..start + length);
                    if row.filled() > 0 {
                        rows.push(Sampled { follows_blank: mem::take(&mut follows_blank), ..row });
                    } else {
                        follows_blank |= !data[..=start].ends_with(b"\r\n");
                    }
                    length
                }
                Ok(None) => break,
                // A title may use quotes in any way.
                Err(_) => memchr::memchr2(b'\n', b'\r', &data[start..]).unwrap_or(data.len()),
            };
        }
        Self { delimiter, rows }
    }

    /// The first row that is about as wide as the table, and whether most rows after it differ in width.
    fn likely_header(&self) -> Option<(usize, bool)> {
        let widest = self.rows.iter().map(Sampled::filled).max()?;
        let mut widths = Vec::from_iter(self.rows.iter().map(Sampled::used));
        let usual = *widths.select_nth_unstable(self.rows.len() / 2).1;
        let number = self.rows.iter().position(|row| {
            // A column of row numbers often has no name.
            let named = row.filled() + usize::from(row.cells[0].is_empty());
            let is_title = row.cells[0].starts_with("# ") || row.used() < usual && row.has_values();
            named * 2 > widest && !is_title
        })?;
        let (width, rest) = (self.rows[number].cells.len(), &self.rows[number + 1..]);
        let are_most = |is: &dyn Fn(&Sampled) -> bool| {
            rest.iter().filter(|row| is(row)).count() * 2 >= rest.len()
        };
        // A delimiter that a title or a few rows happen to hold is none.
        let splits = |row: &Sampled| row.cells.len() > 1 && row.cells.len() * 2 > width;
        let is_table =
            width > 1 && rest.first().is_none_or(|it| it.cells.len() > 1) && are_most(&splits);
        is_table
            .then(|| (number, !are_most(&|row| (row.used()..=row.cells.len()).contains(&width))))
    }
}

/// The first row that names most of the columns, or else the one that names the most.
fn by_names(samples: &[Sample], wanted: &[Column], takes_few: bool) -> Option<(usize, usize)> {
    let rows = samples.iter().enumerate().flat_map(|(place, sample)| {
        sample.rows.iter().enumerate().map(move |(number, row)| (row, (place, number)))
    });
    let matches = |row: &Sampled| row.cells.iter().filter_map(|it| wanted_as(it, wanted)).count();
    let most = wanted.len() / 2 + 1;
    (rows.map(|(row, found)| (matches(row), row.bytes.start, found)))
        .filter(|&(matches, ..)| matches >= most || takes_few && matches > 0)
        .min_by_key(|&(matches, start, _)| (most.saturating_sub(matches), start))
        .map(|(.., found)| found)
}

/// With no names to look for, the delimiter whose table starts first.
fn by_shape(samples: &[Sample]) -> Result<Option<(usize, usize)>, String> {
    let mut found = Vec::from_iter(samples.iter().enumerate().filter_map(|(place, sample)| {
        let (number, is_uneven) = sample.likely_header()?;
        Some(((sample.rows[number].bytes.start, is_uneven), place, number))
    }));
    found.sort_unstable();
    let (place, number) = match found[..] {
        [] if samples[0].rows.is_empty() => return Ok(None),
        [] if samples.iter().all(|it| it.rows.first().is_none_or(|row| row.cells.len() == 1)) => {
            (0, 0)
        }
        [] => return Err("its rows differ in width; check them, or use --delimiter".into()),
        [first, second, ..] if first.0 == second.0 => {
            let [one, other] = [first, second].map(|it| char::from(samples[it.1].delimiter));
            return Err(format!("both {one:?} and {other:?} split it; choose with --delimiter"));
        }
        [(_, place, number), ..] => (place, number),
    };
    let rows = &samples[place].rows;
    let (above, header, below) = (&rows[..number], &rows[number], &rows[number + 1..]);
    // Nothing that could be a row of the table may be passed over as a title.
    let is_evident = below.first().is_some_and(|next| header.heads(next));
    if number * 2 > rows.len() + 2
        || !is_evident && above.len() > below.len()
        || header.has_values() && !header.is_series(below)
    {
        return Ok(None);
    }
    let earlier = above.iter().find(|it| !is_evident && it.has_only_names());
    let later = below.windows(2).find_map(|pair| {
        let (row, next) = (&pair[0], &pair[1]);
        let starts_table = row.follows_blank && row.has_only_names() && row.heads(next);
        (starts_table && row.cells != header.cells).then_some(row)
    });
    match earlier.map(|it| [it, header]).or(later.map(|it| [header, it])) {
        None => Ok(Some((place, number))),
        Some(rivals) => {
            let [one, other] = rivals.map(|it| format!("{:.80}", it.cells[..it.used()].join(", ")));
            Err(format!(
                "both {one:?} and {other:?} may be its header; name each column in the header and remove \
                 what is not the table, or give its columns with --columns"
            ))
        }
    }
}

fn no_header(options: &Options) -> String {
    if options.columns.is_empty() {
        return "no line is clearly its header; add one, or name its columns with --columns".into();
    }
    let names: Vec<_> = options.columns.iter().map(|column| &*column.name).collect();
    format!(
        "it is not JSON, and none of its first lines is a header with the columns {}; add one, or \
         check --format and --delimiter",
        names.join(", ")
    )
}

/// `Order ID`, `order_id` and `orderId` are one name.
pub fn wanted_as<'a>(name: &str, wanted: &'a [Column]) -> Option<&'a Column> {
    let exact = wanted.iter().find(|column| column.name == name);
    exact.or_else(|| wanted.iter().find(|column| folded(&column.name).eq(folded(name))))
}
