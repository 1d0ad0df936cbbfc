//! What a table's other rows say about a cell that could be read in two ways.

use super::dates::{self, Orders};
use super::numbers::{Marks, Number, is_evident};
use crate::source::files::options::DecimalMark;

#[derive(Clone, Default)]
pub struct Habits {
    columns: Vec<Habit>,
    /// The decimal marks in the columns that hold nothing but numbers.
    common: Shown,
}

#[derive(Clone, Default)]
struct Habit {
    has_text: bool,
    has_numbers: bool,
    marks: Shown,
    orders: Orders,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Shown {
    point: bool,
    comma: bool,
}

impl Habits {
    pub fn observe(&mut self, cells: &[&str], line: u64, marks: Marks) {
        self.columns.resize_with(cells.len(), Habit::default);
        self.common = Shown::default();
        // Any usual mark will do: a number that needs it shows none.
        let marks = Marks { usual: Some(DecimalMark::Point), ..marks };
        for (habit, cell) in self.columns.iter_mut().zip(cells) {
            if !cell.is_empty() && !habit.has_text {
                habit.has_numbers = is_evident(cell, marks);
                habit.has_text = !habit.has_numbers;
            }
            if cell.contains(['.', ',']) {
                let shown = Number::read(cell, marks).and_then(|number| number.shows);
                habit.marks.point |= shown == Some(DecimalMark::Point);
                habit.marks.comma |= shown == Some(DecimalMark::Comma);
            }
            if habit.has_text {
                dates::observe(cell, line, &mut habit.orders);
            } else {
                // Where commas could start fractions, `1.2` in another column may be a version.
                self.common.point |= habit.marks.point && marks.delimiter != ';';
                self.common.comma |= habit.marks.comma;
            }
        }
    }

    pub fn holds_numbers(&self, place: usize) -> bool {
        self.columns.get(place).is_some_and(|it| it.has_numbers)
    }

    /// The one decimal mark that a column shows, or if it shows none, that the others do.
    pub fn decimal(&self, place: usize) -> Option<DecimalMark> {
        let own = Some(self.columns.get(place)?.marks).filter(|it| *it != Shown::default());
        match own.unwrap_or(self.common) {
            Shown { point: true, comma: false } => Some(DecimalMark::Point),
            Shown { point: false, comma: true } => Some(DecimalMark::Comma),
            _ => None,
        }
    }

    pub fn orders(&self, place: usize) -> Option<&Orders> {
        self.columns.get(place).map(|it| &it.orders)
    }
}
