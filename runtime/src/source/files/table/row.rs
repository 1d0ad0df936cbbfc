//! A row, read into a serde type or into a JSON object.

use std::io::Write;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};
use serde::forward_to_deserialize_any;

use super::cell::{Cell, Offer};
use super::dates::{self, Spelling};
use super::flatten::{FILLER, Probe};
use super::habits::Habits;
use super::numbers::{Marks, Number, is_digits};
use crate::source::files::fault::{Kind, Problem};
use crate::source::files::options::{Column, Options};

pub struct Row<'a> {
    pub(super) columns: &'a [Column],
    /// One for each column.
    pub cells: Vec<&'a str>,
    pub line: u64,
    pub(super) options: &'a Options,
    pub marks: Marks,
    pub habits: Option<&'a Habits>,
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
    ///
    /// Nor does it say what a flattened field wants, or which one has refused its cell. Then all get text, and
    /// the address of the text that is refused tells the cell.
    pub fn to_type<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let (mut respelled, mut offers, mut number) = (Vec::<Respelled>::new(), Vec::new(), None);
        loop {
            let attempt = |probe: Probe<'_>| {
                let mut cells = Cells {
                    row: self,
                    respelled: &respelled,
                    offers: &offers,
                    probe,
                    is_probing: false,
                    next: 0,
                    reading: None,
                    doubt: None,
                };
                (T::deserialize(&mut cells), cells.reading, cells.doubt)
            };
            let outcome = if self.options.columns.is_empty() {
                let ((value, reading, doubt), raised) =
                    Problem::watch(|| attempt(Probe::default()));
                let ask = |probe: Probe<'_>| Problem::watch(|| attempt(probe).0.is_ok());
                if self.learn_fields(value.is_ok(), &raised, &ask) {
                    continue;
                }
                (
                    value.and_then(|it| self.check_options(&raised, &ask).map(|()| it)),
                    reading,
                    doubt,
                )
            } else {
                attempt(Probe::default())
            };
            let (place, problem) = match outcome {
                (Ok(value), _, doubt) => {
                    let of_date =
                        |it: &Respelled| Some((it.place, it.spellings.last()?.doubt.clone()?));
                    return match doubt.or_else(|| respelled.iter().find_map(of_date)) {
                        Some((place, doubt)) => Err(self.in_cell(place, doubt)),
                        None => Ok(value),
                    };
                }
                (Err(Problem { kind: Kind::WrongType(_), .. }), None, _) if offers.is_empty() => {
                    offers = vec![Offer::Text; self.cells.len()];
                    continue;
                }
                (Err(problem), None, doubt) => {
                    let is_refused = |cell: &&str| {
                        !cell.is_empty()
                            && problem.kind == Kind::WrongType(Some(cell.as_ptr().addr()))
                    };
                    let text = self.cells.iter().position(is_refused);
                    match (text, number.take(), doubt) {
                        (Some(place), ..) if offers[place] == Offer::Text => {
                            (offers[place], number) = (Offer::Number, Some(place))
                        }
                        (_, Some(place), _) if problem.kind == Kind::WrongType(None) => {
                            offers[place] = Offer::Bool
                        }
                        (.., Some((place, doubt))) => return Err(self.in_cell(place, doubt)),
                        _ => return Err(problem.at(format_args!("line {}", self.line))),
                    }
                    continue;
                }
                (Err(problem), Some(place), _) if problem.is_ambiguous() => {
                    return Err(self.in_cell(place, problem));
                }
                (Err(_), Some(place), Some((doubted, doubt))) if doubted == place => {
                    return Err(self.in_cell(place, doubt));
                }
                (Err(problem), Some(place), _) => (place, problem),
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

    fn marks_of(&self, place: usize) -> Marks {
        Marks { usual: self.habits.and_then(|it| it.decimal(place)), ..self.marks }
    }

    fn spellings(&self, place: usize) -> Vec<Spelling> {
        let (text, orders) =
            (self.cells[place].trim(), self.habits.and_then(|it| it.orders(place)));
        match Number::parse(text, self.marks_of(place)).and_then(|number| number.integer()) {
            Ok(text) => vec![Spelling { text, doubt: None }],
            Err(_) => dates::spellings(text, self.options, orders).unwrap_or_default(),
        }
    }

    /// A field with a default would hide a misspelt name. Serde lists aliases as fields, and shows one for
    /// what it is only by refusing a row that has both names.
    pub fn warning(&self, mut read: impl FnMut(&Row<'_>) -> Result<(), Problem>) -> Option<String> {
        let is_among =
            |columns: &[Column], it: &Column| columns.iter().any(|other| other.name == it.name);
        let wanted = &self.options.columns;
        let ignored =
            self.columns.iter().find(|it| !it.name.is_empty() && !is_among(wanted, it))?;
        let mut is_alias = |absent: &Column, filler| {
            let columns = [self.columns, std::slice::from_ref(absent)].concat();
            let cells = self.cells.iter().map(|&it| if it.is_empty() { filler } else { it });
            let row = Row { columns: &columns, cells: cells.chain(["0"]).collect(), ..*self };
            read(&row).is_err_and(|problem| problem.kind == Kind::Duplicate)
        };
        let mut absent = wanted.iter().filter(|it| !is_among(self.columns, it));
        let absent = absent.find(|it| !is_alias(it, "") && !is_alias(it, "0"))?;
        Some(format!(
            "there is no column {:?}, and column {:?} is ignored",
            absent.name, ignored.name
        ))
    }

    /// An object without the empty cells.
    pub fn write_json(&self, out: &mut Vec<u8>) -> Result<(), Problem> {
        out.clear();
        out.push(b'{');
        for (place, (column, cell)) in self.columns.iter().zip(&self.cells).enumerate() {
            if cell.is_empty() {
                continue;
            }
            out.extend((out.len() > 1).then_some(b','));
            serde_json::to_writer(&mut *out, &column.name).map_err(Problem::unreadable)?;
            out.push(b':');
            if column.is_number.unwrap_or(self.habits.is_some_and(|it| it.holds_numbers(place))) {
                self.write_number(place, out).map_err(|problem| self.in_cell(place, problem))?;
            } else {
                serde_json::to_writer(&mut *out, cell).map_err(Problem::unreadable)?;
            }
        }
        out.push(b'}');
        Ok(())
    }

    fn write_number(&self, place: usize, out: &mut Vec<u8>) -> Result<(), Problem> {
        let (column, cell) = (&self.columns[place], self.cells[place]);
        let has_zeros = matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]);
        if is_digits(cell, 1..=usize::MAX) && !has_zeros {
            return out.write_all(cell.as_bytes()).map_err(Problem::unreadable);
        }
        let number = match Number::parse(cell, self.marks_of(place)) {
            Ok(_) if has_zeros && column.is_number.is_none() => {
                Err(Problem::unreadable(format!("{cell:?} would lose its zeros as a number")))
            }
            number => number,
        };
        let number = number.map_err(|problem| {
            let message =
                format!("{problem}; to keep it as text, use --columns {}:text", column.name);
            Problem { message, ..problem }
        })?;
        match number.as_integer(cell)? {
            Some(digits) => write!(out, "{digits}"),
            None => write!(out, "{number}"),
        }
        .map_err(Problem::unreadable)
    }

    fn in_cell(&self, place: usize, problem: Problem) -> Problem {
        let (line, name) = (self.line, &self.columns[place].name);
        problem.at(format_args!("line {line}, column {} (`{name:.100}`)", place + 1))
    }
}

struct Cells<'a> {
    row: &'a Row<'a>,
    respelled: &'a [Respelled],
    /// One for each cell, or none.
    offers: &'a [Offer],
    probe: Probe<'a>,
    /// The last key was the probe's.
    is_probing: bool,
    next: usize,
    /// The cell whose field is at work, and so is to blame for an error.
    reading: Option<usize>,
    /// The first cell that another number stood in for.
    doubt: Option<(usize, Problem)>,
}

impl<'de> Cells<'de> {
    fn read<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        let (place, mut doubt) = (self.next, None);
        let written =
            self.row.cells.get(place).ok_or_else(|| Problem::unreadable("it is short"))?;
        let respelled = self.respelled.iter().find(|it| it.place == place);
        let text = respelled.and_then(|it| it.spellings.last()).map_or(*written, |it| &it.text);
        let offer = self.offers.get(place).copied().unwrap_or(Offer::Evident);
        self.reading = Some(place);
        let value = seed.deserialize(Cell {
            text,
            marks: self.row.marks_of(place),
            offer,
            doubt: &mut doubt,
        });
        self.doubt = self.doubt.take().or(doubt.map(|doubt| (place, doubt)));
        value.inspect(|_| (self.reading, self.next) = (None, place + 1))
    }
}

impl<'de> MapAccess<'de> for Cells<'de> {
    type Error = Problem;

    /// An empty cell is left out, so that its field is `None`, has its default, or is missed.
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.next += self.row.cells[self.next..].iter().take_while(|it| it.is_empty()).count();
        let column = self.row.columns.get(self.next).map(Column::key);
        let extra = self.probe.next_key(column.is_none());
        self.is_probing = extra.is_some();
        extra.or(column).map(|key| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        if self.is_probing { seed.deserialize(FILLER.into_deserializer()) } else { self.read(seed) }
    }
}

impl<'de> SeqAccess<'de> for Cells<'de> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        (self.next < self.row.cells.len()).then(|| self.read(seed)).transpose()
    }
}

impl<'de> Deserializer<'de> for &mut Cells<'de> {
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

#[test]
fn a_misspelt_column_is_warned_of_and_one_named_by_an_alias_is_not() {
    #[derive(serde::Deserialize)]
    struct Payment {
        #[serde(default, rename = "cents", alias = "amount")]
        _cents: i64,
    }
    let columns = |names: [&str; 2]| names.map(|it| it.parse::<Column>().unwrap());
    let options = Options { columns: columns(["amount", "cents"]).into(), ..Options::default() };
    for (name, cell, warns) in [("amount", "5", false), ("cents", "", false), ("cets", "5", true)] {
        let (columns, cells, marks) = (&columns([name, "note"]), vec![cell, "x"], Marks::default());
        let row = Row { columns, cells, line: 2, options: &options, marks, habits: None };
        assert_eq!(
            row.warning(|row| row.to_type::<Payment>().map(drop)).is_some(),
            warns,
            "{name}"
        );
    }
}
