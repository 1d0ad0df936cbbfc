//! Columns that line up.

use std::fmt::{self, Display};

use semel::cli::escaped;
use unicode_width::UnicodeWidthStr;

pub struct Cell {
    text: String,
    is_number: bool,
}

impl Cell {
    /// Empty text is shown as a dash, so that every row has every column.
    pub fn text(text: impl Display) -> Self {
        let text = text.to_string();
        Self {
            text: if text.is_empty() { "-".into() } else { escaped(&text).into() },
            is_number: false,
        }
    }

    /// Aligned to the right.
    pub fn number(number: impl Display) -> Self {
        Self { is_number: true, ..Self::text(number) }
    }

    pub fn number_if_any(number: Option<impl Display>) -> Self {
        number.map_or(Self::number(""), Self::number)
    }

    pub fn list(items: impl IntoIterator<Item = impl Display>) -> Self {
        Self::text(Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(","))
    }
}

pub struct Table<const COLUMNS: usize> {
    /// The headings come first.
    rows: Vec<[Cell; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(headings: [&str; COLUMNS], rows: impl IntoIterator<Item = [Cell; COLUMNS]>) -> Self {
        Self { rows: [headings.map(Cell::text)].into_iter().chain(rows).collect() }
    }

    /// The table after an empty line, or nothing if it has no rows.
    pub fn section(&self) -> String {
        if self.rows.len() > 1 { format!("\n{self}") } else { String::new() }
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: [_; COLUMNS] = std::array::from_fn(|column| {
            let mut cells = self.rows.iter().map(|row| &row[column]);
            let width = cells.clone().map(|it| it.text.width()).max().unwrap_or(0);
            (width, cells.any(|it| it.is_number))
        });
        for row in &self.rows {
            let cells = row.iter().zip(columns).map(|(Cell { text, .. }, (width, is_number))| {
                let padding = " ".repeat(width - text.width());
                if is_number { padding + text } else { format!("{text}{padding}") }
            });
            writeln!(f, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
        }
        Ok(())
    }
}
