//! A type with `#[serde(flatten)]` does not list its fields, and turns a flattened `Option` that fails into
//! `None`. Both are found out by giving it a key twice, which a struct refuses if it has that field.

use super::cell::folded;
use super::row::Row;
use crate::source::files::fault::{Kind, Problem};

/// The value of a probe's keys. No cell has it, so what a field says about it stands out.
pub const FILLER: &str = "\0probe";

/// Keys to give a type before a row's own, and after them.
#[derive(Default)]
pub struct Probe<'a> {
    before: [Option<&'a str>; 2],
    after: Option<&'a str>,
}

impl<'a> Probe<'a> {
    pub fn next_key(&mut self, is_row_over: bool) -> Option<&'a str> {
        self.before
            .iter_mut()
            .find_map(Option::take)
            .or_else(|| self.after.take_if(|_| is_row_over))
    }
}

/// Reads the row with a probe. Gives whether that worked, and the problems that were raised.
type Ask<'a> = dyn Fn(Probe<'_>) -> (bool, Vec<Problem>) + 'a;

impl Row<'_> {
    /// Matches columns to fields, once for each. Returns whether a column has got another name.
    pub(super) fn learn_fields(&self, is_read: bool, raised: &[Problem], ask: &Ask<'_>) -> bool {
        for problem in raised {
            if let Kind::Missing(field) = problem.kind
                && self.columns.iter().all(|it| it.key() != field)
                && let Some(column) =
                    self.columns.iter().find(|it| folded(&it.name).eq(folded(field)))
                && column.field.set(field.into()).is_ok()
            {
                return true;
            }
        }
        // Only in a row that can be read does every field get its turn.
        for (column, cell) in self.columns.iter().zip(&self.cells).filter(|_| is_read) {
            if cell.is_empty() || column.is_optional.get().is_some() {
                continue;
            }
            let found = spellings(column.key()).into_iter().find_map(|key| {
                let (is_read, now) = ask(Probe { before: [Some(&key); 2], after: None });
                (!is_read || now != raised).then_some((key, is_read))
            });
            let (key, is_optional) = found.unwrap_or_else(|| (column.key().into(), false));
            column.is_optional.get_or_init(|| is_optional);
            if key != column.key() && column.field.set(key).is_ok() {
                return true;
            }
        }
        false
    }

    /// Fails if a flattened `Option` is `None` although it has a cell.
    pub(super) fn check_options(&self, raised: &[Problem], ask: &Ask<'_>) -> Result<(), Problem> {
        let is_missing = |it: &&Problem| matches!(it.kind, Kind::Missing(_));
        for (column, cell) in self.columns.iter().zip(&self.cells) {
            if raised.is_empty() || cell.is_empty() || column.is_optional.get() != Some(&true) {
                continue;
            }
            // A struct gets to a last key unless it fails on a cell, and only then would it miss a field.
            let (_, now) = ask(Probe { after: Some(column.key()), ..Probe::default() });
            let problem = match now != raised {
                true => raised.iter().filter(is_missing).find(|it| !now.contains(it)),
                false => raised.iter().rfind(|it| !is_missing(it)),
            };
            if let Some(problem) = problem {
                return Err(problem.clone());
            }
        }
        Ok(())
    }
}

/// A name as it is, and then as fields are usually spelled.
fn spellings(name: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for c in name.chars() {
        spaced.extend((c.is_uppercase() && last.is_lowercase()).then_some(' '));
        spaced.extend(if c == '_' || c == '-' { ' ' } else { c }.to_lowercase());
        last = c;
    }
    let words = Vec::from_iter(spaced.split_whitespace());
    let capital = |word: &&str| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        first.to_uppercase() + rest
    };
    let capitals = Vec::from_iter(words.iter().map(capital));
    let mut all = vec![name.to_owned()];
    for mark in ["_", "", "-", " "] {
        all.extend([words.join(mark), words.join(mark).to_uppercase(), capitals.join(mark)]);
    }
    all.extend(words.first().map(|first| [first, &*capitals[1..].concat()].concat()));
    // `ZIPCODE` does not show where its words meet.
    if let [word] = words[..] {
        all.extend(
            word.char_indices()
                .skip(1)
                .take(32)
                .map(|(at, _)| [&word[..at], &word[at..]].join("_")),
        );
    }
    all
}
