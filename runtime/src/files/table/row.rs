//! A row, read into a serde type or into a JSON object.

use std::borrow::Cow;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};
use serde::forward_to_deserialize_any;

use super::super::options::{Column, Options, Problem};
use super::cell::Cell;
use super::dates::{self, Spelling};
use super::numbers::Number;

pub struct Row<'a> {
    pub(super) columns: &'a [Column],
    /// One for each column.
    pub(super) cells: Vec<Cow<'a, str>>,
    pub line: u64,
    pub(super) options: &'a Options,
}

/// A cell that its field refused as it was written.
struct Respelled {
    place: usize,
    refusal: Problem,
    /// The last is being tried.
    spellings: Vec<Spelling>,
}

impl Row<'_> {
    /// Serde does not say that a field is a date. So a cell is offered as written, and only one that is
    /// refused is offered in other spellings. Text is never touched.
    pub fn to_type<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let mut respelled = Vec::<Respelled>::new();
        loop {
            let mut cells = Cells { row: self, respelled: &respelled, next: 0, reading: None };
            let (place, problem) = match (T::deserialize(&mut cells), cells.reading) {
                (Ok(value), _) => {
                    let doubt = respelled
                        .iter()
                        .find_map(|it| Some((it.place, it.spellings.last()?.doubt.as_ref()?)));
                    return match doubt {
                        Some((place, doubt)) => Err(self.in_cell(place, Problem::ambiguous(doubt))),
                        None => Ok(value),
                    };
                }
                (Err(problem), None) => return Err(problem.at(format_args!("line {}", self.line))),
                (Err(problem), Some(place)) if problem.is_ambiguous => {
                    return Err(self.in_cell(place, problem));
                }
                (Err(problem), Some(place)) => (place, problem),
            };
            match respelled.iter_mut().find(|it| it.place == place) {
                Some(tried) => drop(tried.spellings.pop()),
                None => {
                    let spellings = self.spellings(place).into_iter().rev().collect();
                    respelled.push(Respelled { place, refusal: problem, spellings });
                }
            }
            if let Some(spent) = respelled.iter().find(|it| it.spellings.is_empty()) {
                return Err(self.in_cell(spent.place, spent.refusal.clone()));
            }
        }
    }

    fn spellings(&self, place: usize) -> Vec<Spelling> {
        let text = self.cells[place].trim();
        match Number::parse(text, self.options.decimal).and_then(|number| number.integer()) {
            Ok(text) => vec![Spelling { text, doubt: None }],
            Err(_) => dates::spellings(text, self.options).unwrap_or_default(),
        }
    }

    /// An object without the empty cells.
    pub fn to_json(&self) -> Result<Vec<u8>, Problem> {
        let mut members = Vec::new();
        for (place, (column, cell)) in self.columns.iter().zip(&self.cells).enumerate() {
            let value = if cell.is_empty() {
                continue;
            } else if column.name.is_empty() {
                Err(Problem::unreadable("it has a value but no name in the header"))
            } else if column.is_number == Some(true) {
                self.json_number(column, cell)
            } else {
                Ok(serde_json::Value::from(&**cell).to_string())
            };
            let value = value.map_err(|problem| self.in_cell(place, problem))?;
            members.push(format!("{}:{value}", serde_json::Value::from(&*column.name)));
        }
        Ok(format!("{{{}}}", members.join(",")).into_bytes())
    }

    fn json_number(&self, column: &Column, cell: &str) -> Result<String, Problem> {
        let is_declared =
            self.options.columns.iter().any(|it| it.name == column.name && it.is_number.is_some());
        let number = match Number::parse(cell, self.options.decimal) {
            Ok(_) if !is_declared && matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]) => {
                Err(Problem::unreadable(format!("{cell:?} would lose its zeros as a number")))
            }
            number => number,
        };
        let number = number.map_err(|Problem { message, .. }| {
            let name = &column.name;
            Problem::unreadable(format!("{message}; to keep it as text, use --columns {name}:text"))
        })?;
        number.integer().or_else(|it| if it.is_ambiguous { Err(it) } else { Ok(number.decimal()) })
    }

    fn in_cell(&self, place: usize, problem: Problem) -> Problem {
        let (line, name) = (self.line, &self.columns[place].name);
        problem.at(format_args!("line {line}, column {} (`{name}`)", place + 1))
    }
}

struct Cells<'a> {
    row: &'a Row<'a>,
    respelled: &'a [Respelled],
    next: usize,
    /// The cell whose field is at work, and so is to blame for an error.
    reading: Option<usize>,
}

impl Cells<'_> {
    fn read<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        let place = self.next;
        let written =
            self.row.cells.get(place).ok_or_else(|| Problem::unreadable("it is short"))?;
        let respelled = self.respelled.iter().find(|it| it.place == place);
        let text = respelled.and_then(|it| it.spellings.last()).map_or(&**written, |it| &it.text);
        self.reading = Some(place);
        let value = seed.deserialize(Cell { text, decimal: self.row.options.decimal })?;
        (self.reading, self.next) = (None, place + 1);
        Ok(value)
    }
}

impl<'de> MapAccess<'de> for Cells<'_> {
    type Error = Problem;

    /// An empty cell is left out, so that its field is `None`, has its default, or is missed.
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.next += self.row.cells[self.next..].iter().take_while(|it| it.is_empty()).count();
        let column = self.row.columns.get(self.next);
        column.map(|column| seed.deserialize(column.name.as_str().into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        self.read(seed)
    }
}

impl<'de> SeqAccess<'de> for Cells<'_> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        (self.next < self.row.cells.len()).then(|| self.read(seed)).transpose()
    }
}

impl<'de> Deserializer<'de> for &mut Cells<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_map(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if length != self.row.cells.len() {
            return Err(Problem::unreadable(format!("{length} cells are expected")));
        }
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct map struct enum identifier ignored_any
    }
}
