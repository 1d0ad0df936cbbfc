//! Finds a table's header and delimiter among its first lines.

use super::super::input::Charset;
use super::super::options::{Column, Options, Problem};
use super::cell::folded;
use super::{Row, numbers, split, unquote};

/// The header must lie within these.
pub const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_ROWS: usize = 200;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Header {
    pub delimiter: u8,
    /// Up to the last that has a name. One that is looked for is spelled as it was asked for.
    pub(super) columns: Vec<Column>,
    /// Its cells, with any empty ones at the end.
    width: usize,
    original: Vec<u8>,
}

/// One of the first rows, as one delimiter splits it.
struct Sampled {
    cells: Vec<String>,
    start: usize,
    end: usize,
}

impl Sampled {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn matches(&self, wanted: &[Column]) -> usize {
        self.cells.iter().filter(|cell| wanted_as(cell, wanted).is_some()).count()
    }
}

impl Header {
    /// The header and where it ends, or `None` if more of the file is needed.
    pub fn find(
        data: &[u8],
        at_end: bool,
        options: &Options,
    ) -> Result<Option<(Self, usize)>, String> {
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
        let samples: Vec<_> =
            delimiters.into_iter().map(|it| (it, sample(data, start, it, at_end))).collect();
        let found = match &options.columns[..] {
            _ if !is_whole && !options.is_typed => return Ok(None),
            [] if !is_whole && !options.follows => return Ok(None),
            [] => by_shape(&samples)?,
            wanted => by_names(&samples, wanted, is_whole || options.follows),
        };
        let Some((place, row)) = found else {
            return if is_whole { Err(no_header(options)) } else { Ok(None) };
        };
        let (delimiter, rows) = &samples[place];
        let mut header = Self {
            delimiter: *delimiter,
            columns: Vec::new(),
            width: rows[row].cells.len(),
            original: data[rows[row].start..rows[row].end].into(),
        };
        header.name_columns(&rows[row..], options)?;
        Ok(Some((header, rows[row].end)))
    }

    fn name_columns(&mut self, rows: &[Sampled], options: &Options) -> Result<(), String> {
        let (names, wanted) = (&rows[0].cells, &options.columns);
        let count = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut seen = std::collections::HashSet::new();
        for (place, name) in names[..count].iter().enumerate() {
            let known = wanted_as(name, wanted);
            let mut column =
                known.cloned().unwrap_or(Column { name: name.clone(), is_number: None });
            let is_used = known.is_some() || wanted.is_empty() || !options.is_typed;
            if is_used && !name.is_empty() && !seen.insert(column.name.clone()) {
                return Err(format!("its header has two columns `{}`; rename one", column.name));
            }
            if !options.is_typed && column.is_number.is_none() {
                let cells = rows[1..].iter().filter_map(|row| row.cells.get(place));
                let mut cells = cells.filter(|cell| !cell.is_empty() && *cell != name);
                let is_number = |cell: &String| numbers::is_evident(cell, options.decimal);
                column.is_number = Some(
                    !is_id(name) && cells.next().is_some_and(is_number) && cells.all(is_number),
                );
            }
            self.columns.push(column);
        }
        let Some(absent) = wanted.iter().find(|it| !seen.contains(&it.name)) else { return Ok(()) };
        if !options.is_typed {
            return Err(format!("its header has no column `{}`; check --columns", absent.name));
        }
        // A field with a default would hide a misspelt name.
        if let Some(other) =
            names.iter().find(|it| !it.is_empty() && wanted_as(it, wanted).is_none())
        {
            tracing::warn!("there is no column {:?}, and column {other:?} is ignored", absent.name);
        }
        Ok(())
    }

    /// Whether a row is empty, or is the header again, as where files were joined.
    pub fn is_filler(&self, row: &[u8]) -> bool {
        let mut is_empty = true;
        let _ = split(row, self.delimiter, true, |cell| {
            is_empty &= matches!(cell.trim_ascii(), b"" | b"\"\"");
        });
        // In a table of one column, a value may well equal the column's name.
        let unmarked = row.strip_prefix(b"\xef\xbb\xbf").unwrap_or(row);
        is_empty || self.columns.len() > 1 && unmarked == self.original
    }

    pub fn row<'a>(
        &'a self,
        bytes: &'a [u8],
        line: u64,
        options: &'a Options,
    ) -> Result<Row<'a>, Problem> {
        let refuse = |cause: &str| Problem::unreadable(format!("line {line}: {cause}"));
        let (mut cells, mut is_text) = (Vec::with_capacity(self.columns.len()), true);
        split(bytes, self.delimiter, true, |cell| match str::from_utf8(cell) {
            Ok(cell) => cells.push(unquote(cell)),
            Err(_) => is_text = false,
        })
        .map_err(refuse)?;
        if !is_text {
            return Err(refuse("it is not UTF-8; check --encoding"));
        }
        let (found, expected) = (cells.len(), self.columns.len());
        // Even an empty cell too many may mean that the others have shifted.
        if !(expected..=self.width).contains(&found)
            || cells[expected..].iter().any(|cell| !cell.is_empty())
        {
            return Err(refuse(&format!(
                "it has {found} cells and the header names {expected}; a cell that holds {:?} \
                 needs quotes",
                char::from(self.delimiter)
            )));
        }
        cells.truncate(expected);
        Ok(Row { columns: &self.columns, cells, line, options })
    }
}

fn sample(data: &[u8], mut start: usize, delimiter: u8, at_end: bool) -> Vec<Sampled> {
    let mut rows = Vec::new();
    while start < data.len() && rows.len() < SAMPLE_ROWS {
        let mut cells = Vec::new();
        let length = split(&data[start..], delimiter, at_end, |cell| {
            let cell = Charset::default().decode(cell).unwrap_or(cell.into());
            cells.push(unquote(&String::from_utf8_lossy(&cell)).trim().to_owned());
        });
        match length {
            Ok(Some(length)) => {
                let row = Sampled { cells, start, end: start + length };
                rows.extend((row.filled() > 0).then_some(row));
                start += length + 1;
            }
            Ok(None) => break,
            // A title may use quotes in any way.
            Err(_) => {
                start += memchr::memchr2(b'\n', b'\r', &data[start..]).unwrap_or(data.len()) + 1;
            }
        }
    }
    rows
}

type Samples = [(u8, Vec<Sampled>)];

/// The first row that names most of the columns, or else the one that names the most.
fn by_names(samples: &Samples, wanted: &[Column], takes_few: bool) -> Option<(usize, usize)> {
    let rows = samples.iter().enumerate().flat_map(|(place, (_, rows))| {
        rows.iter().enumerate().map(move |(number, row)| (row, (place, number)))
    });
    let scored = rows.map(|(row, found)| (row.matches(wanted), row.start, found));
    let most = wanted.len() / 2 + 1;
    scored
        .filter(|&(matches, ..)| matches >= most || takes_few && matches > 0)
        .min_by_key(|&(matches, start, _)| (most.saturating_sub(matches), start))
        .map(|(.., found)| found)
}

/// With no names to look for: the first row that is about as wide as the table.
fn by_shape(samples: &Samples) -> Result<Option<(usize, usize)>, String> {
    let mut found = Vec::new();
    for (place, (_, rows)) in samples.iter().enumerate() {
        let width = rows.iter().map(Sampled::filled).max().unwrap_or(0);
        let is_header = |row: &Sampled| row.filled() * 2 > width && !row.cells[0].starts_with("# ");
        let Some(number) = rows.iter().position(is_header) else { continue };
        let cells = rows[number].cells.len();
        let even = rows[number..].iter().filter(|row| row.cells.len() == cells).count();
        // A delimiter that a few rows happen to hold is none.
        if cells > 1 && even * 2 > rows.len() - number {
            found.push((rows[number].start, place, number));
        }
    }
    found.sort_unstable();
    let (place, number) = match found[..] {
        [] if samples[0].1.is_empty() => return Ok(None),
        [] if samples.iter().all(|(_, rows)| rows.first().is_none_or(|it| it.cells.len() == 1)) => {
            (0, 0)
        }
        [] => return Err("its rows differ in width; check them, or use --delimiter".into()),
        [first, second, ..] if first.0 == second.0 => {
            let [one, other] = [first, second].map(|it| char::from(samples[it.1].0));
            return Err(format!("both {one:?} and {other:?} split it; choose with --delimiter"));
        }
        [(_, place, number), ..] => (place, number),
    };
    let rows = &samples[place].1;
    // Nothing that could be a row of the table may be passed over as a title.
    let is_doubtful = number * 2 > rows.len() + 2
        || rows[number].cells.iter().any(|cell| numbers::is_evident(cell, None));
    Ok((!is_doubtful).then_some((place, number)))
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
fn wanted_as<'a>(name: &str, wanted: &'a [Column]) -> Option<&'a Column> {
    let exact = wanted.iter().find(|column| column.name == name);
    exact.or_else(|| wanted.iter().find(|column| folded(&column.name).eq(folded(name))))
}

fn is_id(name: &str) -> bool {
    let last_word = name.rsplit([' ', '_', '-']).next().unwrap_or(name);
    last_word.eq_ignore_ascii_case("id") || name.ends_with("Id")
}
