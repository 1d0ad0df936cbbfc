//! A cell, read as whatever its field asks for. A text field gets it as it is written.

use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::super::DecimalMark;
use super::super::options::Problem;
use super::numbers::{self, Number};

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub text: &'a str,
    pub decimal: Option<DecimalMark>,
}

impl Cell<'_> {
    fn number(self) -> Result<Number, Problem> {
        Number::parse(self.text, self.decimal)
    }

    fn out_of_range(self) -> Problem {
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
            let value = self.number()?.decimal().parse::<$type>().ok().filter(|it| it.is_finite());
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

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if !numbers::is_evident(self.text, self.decimal) {
            return visitor.visit_str(self.text);
        }
        match self.number()?.integer().map(|digits| digits.parse()) {
            Ok(Ok(integer)) => visitor.visit_i64(integer),
            Err(problem) if problem.is_ambiguous => Err(problem),
            _ => self.deserialize_f64(visitor),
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

pub(in crate::files) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|&c| !c.is_whitespace() && c != '_' && c != '-')
        .flat_map(char::to_lowercase)
}
