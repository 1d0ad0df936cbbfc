//! A cell, read as whatever its field asks for. A text field gets it as it is written.

use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::numbers::{Marks, Number, is_evident};
use crate::source::files::fault::Problem;

/// What a field gets that does not say which type it wants, as under `#[serde(flatten)]`.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    /// A number if the cell is evidently one, and else text.
    Evident,
    Text,
    Number,
    Bool,
}

pub(super) struct Cell<'de, 'a> {
    pub text: &'de str,
    pub marks: Marks,
    pub offer: Offer,
    /// What is wrong with the number that stood in for it, should its field take a number.
    pub doubt: &'a mut Option<Problem>,
}

impl<'de> Cell<'de, '_> {
    fn number(&self) -> Result<Number<'de>, Problem> {
        Number::parse(self.text, self.marks)
    }

    fn out_of_range(&self) -> Problem {
        Problem::unreadable(format!("{:?} is out of range", self.text))
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            visitor.$visit(match self.text.parse() {
                Ok(plain) => plain,
                Err(_) => self.number()?.integer()?.parse().map_err(|_| self.out_of_range())?,
            })
        }
    )*};
}

macro_rules! floats {
    ($($method:ident $visit:ident $type:ty)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            let value = self.number()?.to_string().parse::<$type>().ok().filter(|it| it.is_finite());
            visitor.$visit(value.ok_or_else(|| self.out_of_range())?)
        }
    )*};
}

macro_rules! texts {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            visitor.visit_str(self.text)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'de, '_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.offer {
            Offer::Evident if is_evident(self.text, self.marks) => {}
            Offer::Number if Number::read(self.text, self.marks).is_some() => {}
            Offer::Number | Offer::Bool => return self.deserialize_bool(visitor),
            _ => return visitor.visit_borrowed_str(self.text),
        }
        match self.number().and_then(|number| number.as_integer(self.text)) {
            Ok(digits) => match digits.and_then(|digits| digits.parse::<i128>().ok()) {
                Some(integer) if i64::try_from(integer).is_ok() => {
                    visitor.visit_i64(integer as i64)
                }
                Some(integer) if u64::try_from(integer).is_ok() => {
                    visitor.visit_u64(integer as u64)
                }
                _ => self.deserialize_f64(visitor),
            },
            Err(problem) => {
                *self.doubt = Some(problem);
                visitor.visit_i64(1)
            }
        }
    }

    integers! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
        deserialize_i64 visit_i64 deserialize_i128 visit_i128
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32
        deserialize_u64 visit_u64 deserialize_u128 visit_u128
    }
    floats! { deserialize_f32 visit_f32 f32 deserialize_f64 visit_f64 f64 }
    texts! {
        deserialize_str deserialize_string deserialize_char deserialize_identifier
        deserialize_bytes deserialize_byte_buf deserialize_ignored_any
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &*self.text.trim().to_ascii_lowercase() {
            "true" | "t" | "yes" | "y" | "1" => visitor.visit_bool(true),
            "false" | "f" | "no" | "n" | "0" => visitor.visit_bool(false),
            _ => Err(Problem::unreadable(format!("{:?} is neither true nor false", self.text))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let mut alike = variants.iter().filter(|name| folded(name).eq(folded(self.text)));
        let name = match (alike.next(), alike.next()) {
            (Some(only), None) => *only,
            _ => self.text,
        };
        visitor.visit_enum(name.into_deserializer())
    }

    forward_to_deserialize_any! { unit unit_struct seq tuple tuple_struct map struct }
}

pub fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|&c| !c.is_whitespace() && c != '_' && c != '-')
        .flat_map(char::to_lowercase)
}
