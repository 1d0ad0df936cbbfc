//! Finds the columns of a type without a value of it, from what its `Deserialize` asks for.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

/// An element of a tuple is reached only past values that the earlier ones accept.
const SAMPLES: [&str; 4] =
    ["1", "00000000-0000-0000-0000-000000000000", "2000-01-01T00:00:00Z", "2000-01-01"];
/// Ends the look into a type that holds itself.
const MAX_DEPTH: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::sink) enum Kind {
    Bool,
    Integer,
    /// An integer type that reaches beyond `i64`.
    Large,
    Float,
    Text,
    Bytes,
    Json,
}

#[derive(Debug, PartialEq)]
pub(super) enum Shape {
    Plain(Kind),
    Struct(Vec<(&'static str, Kind)>),
    /// `()` is an empty one.
    Tuple(Vec<Kind>),
}

pub(super) fn shape_of<T: DeserializeOwned>() -> Shape {
    match look::<T>(Question::default()).0.found {
        Some(Found::Struct(names)) => {
            let mut fields = Vec::new();
            for (index, name) in names.iter().enumerate() {
                // The names include aliases. Given a field twice, the type tells its real name.
                let ask = |sample| Question { part: Some(index), sample, variant: 0 };
                let real = SAMPLES.iter().find_map(|sample| look::<T>(ask(sample)).1);
                let field = (real.unwrap_or(name), kind_of::<T>(Some(index)));
                if !fields.contains(&field) {
                    fields.push(field);
                }
            }
            Shape::Struct(fields)
        }
        Some(Found::Tuple(len)) => {
            Shape::Tuple((0..len).map(|it| kind_of::<T>(Some(it))).collect())
        }
        _ => Shape::Plain(kind_of::<T>(None)),
    }
}

fn kind_of<T: DeserializeOwned>(part: Option<usize>) -> Kind {
    let ask = |sample, variant| look::<T>(Question { part, sample, variant }).0;
    let mut answers = SAMPLES.iter().map(|sample| (sample, ask(sample, 0)));
    let Some((sample, first)) = answers.find(|(_, answer)| answer.found.is_some()) else {
        return Kind::Text;
    };
    let is_alike = (1..first.variants).all(|variant| ask(sample, variant).found == first.found);
    match first.found {
        Some(Found::Plain(kind)) if is_alike => kind,
        Some(Found::Byte) => Kind::Integer,
        _ => Kind::Json,
    }
}

/// Also gives the field that the type said it was given twice.
fn look<T: DeserializeOwned>(question: Question) -> (Answer, Option<&'static str>) {
    let mut answer = Answer::default();
    let outcome = T::deserialize(Probe { question, answer: &mut answer, depth: 0 });
    (answer, outcome.err().and_then(|stop| stop.0))
}

#[derive(Clone, Copy, Default)]
struct Question {
    /// The field or element that it is about, if not the whole.
    part: Option<usize>,
    sample: &'static str,
    variant: usize,
}

#[derive(Default)]
struct Answer {
    found: Option<Found>,
    variants: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Found {
    Plain(Kind),
    Byte,
    Struct(&'static [&'static str]),
    Tuple(usize),
}

#[derive(Debug)]
struct Stop(Option<&'static str>);

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the look at a type has ended")
    }
}

impl std::error::Error for Stop {}

impl de::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(None)
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self(Some(name))
    }
}

struct Probe<'a> {
    question: Question,
    answer: &'a mut Answer,
    depth: u8,
}

impl Probe<'_> {
    fn note(&mut self, found: Found) {
        self.answer.found = Some(found);
    }

    fn end<T>(mut self, found: Found) -> Result<T, Stop> {
        self.note(found);
        Err(Stop(None))
    }

    fn deeper(self) -> Result<Self, Stop> {
        match self.depth < MAX_DEPTH {
            true => Ok(Self { depth: self.depth + 1, ..self }),
            false => self.end(Found::Plain(Kind::Json)),
        }
    }

    /// For a field or an element.
    fn inner<'b>(&self, answer: &'b mut Answer) -> Result<Probe<'b>, Stop> {
        let question = Question { part: None, ..self.question };
        Probe { question, answer, depth: self.depth }.deeper()
    }
}

macro_rules! plain {
    ($($($method:ident)+ => $found:expr, $visit:ident($value:expr);)*) => {$($(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
            self.note($found);
            visitor.$visit($value)
        }
    )+)*};
}

type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    plain! {
        deserialize_bool => Found::Plain(Kind::Bool), visit_bool(true);
        deserialize_u8 => Found::Byte, visit_u8(1);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u16 deserialize_u32
            => Found::Plain(Kind::Integer), visit_u8(1);
        deserialize_u64 deserialize_i128 deserialize_u128 => Found::Plain(Kind::Large), visit_u8(1);
        deserialize_f32 deserialize_f64 => Found::Plain(Kind::Float), visit_f64(1.0);
        deserialize_char => Found::Plain(Kind::Text), visit_char('1');
        deserialize_bytes deserialize_byte_buf => Found::Plain(Kind::Bytes), visit_bytes(&[]);
        deserialize_any deserialize_map deserialize_identifier deserialize_ignored_any
            => Found::Plain(Kind::Json), visit_u8(1);
    }

    fn deserialize_str<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
        self.note(Found::Plain(Kind::Text));
        visitor.visit_str(self.question.sample)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_str(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Stop> {
        self.note(Found::Tuple(0));
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self.deeper()?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_newtype_struct(self.deeper()?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let mut element = Answer::default();
        let outcome = self
            .inner(&mut element)
            .and_then(|probe| visitor.visit_seq(Parts { probe, before: 0, name: "", left: 1 }));
        let kind = if element.found == Some(Found::Byte) { Kind::Bytes } else { Kind::Json };
        *self.answer = Answer { found: Some(Found::Plain(kind)), variants: 0 };
        outcome
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        let Some(before) = self.question.part else { return self.end(Found::Tuple(len)) };
        visitor.visit_seq(Parts { probe: self, before, name: "", left: 1 })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let Some(name) = self.question.part.and_then(|part| names.get(part)) else {
            return self.end(Found::Struct(names));
        };
        visitor.visit_map(Parts { probe: self, before: 0, name, left: 2 })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.answer.variants = variants.len();
        let name = variants.get(self.question.variant).copied().unwrap_or_default();
        // A bare name gives only a variant without content.
        let outcome = visitor.visit_enum(StrDeserializer::new(name));
        self.note(Found::Plain(if outcome.is_ok() { Kind::Text } else { Kind::Json }));
        outcome
    }
}

/// Gives `before` elements that are of no interest, then the one in question `left` times.
struct Parts<'a> {
    probe: Probe<'a>,
    before: usize,
    name: &'static str,
    left: u8,
}

impl Parts<'_> {
    fn next<'de, T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Stop> {
        let mut answer = Answer::default();
        let outcome = self.probe.inner(&mut answer).and_then(|probe| seed.deserialize(probe));
        match self.before.checked_sub(1) {
            Some(before) => self.before = before,
            None => (*self.probe.answer, self.left) = (answer, self.left.saturating_sub(1)),
        }
        outcome
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Stop;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Stop> {
        (self.left > 0).then(|| self.next(seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Stop;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Stop> {
        (self.left > 0).then(|| seed.deserialize(StrDeserializer::new(self.name))).transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Stop> {
        self.next(seed)
    }
}

#[cfg(test)]
#[allow(dead_code, reason = "only the types are looked at")]
mod tests {
    use std::collections::BTreeMap;
    use std::net::IpAddr;

    use serde::Deserialize;

    use super::Kind::*;
    use super::*;

    #[derive(Deserialize)]
    enum Colour {
        Red,
        Green,
    }

    #[derive(Deserialize)]
    enum Paint {
        Bare,
        Coat(Colour),
    }

    #[derive(Deserialize)]
    struct Tree(Vec<Tree>);

    #[derive(Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    struct Row {
        address: IpAddr,
        #[serde(alias = "AMOUNT")]
        cents: Option<i64>,
        count: u64,
        level: u8,
        blob: Vec<u8>,
        colour: Colour,
        paint: Paint,
        tree: Tree,
        tags: BTreeMap<u8, u8>,
        pair: (u8, u8),
    }

    #[test]
    fn each_field_has_its_name_and_kind() {
        let expected = vec![
            ("ADDRESS", Text),
            ("CENTS", Integer),
            ("COUNT", Large),
            ("LEVEL", Integer),
            ("BLOB", Bytes),
            ("COLOUR", Text),
            ("PAINT", Json),
            ("TREE", Json),
            ("TAGS", Json),
            ("PAIR", Json),
        ];
        assert_eq!(shape_of::<Option<Row>>(), Shape::Struct(expected));
        assert_eq!(shape_of::<(String, f32, bool)>(), Shape::Tuple(vec![Text, Float, Bool]));
        assert_eq!(shape_of::<()>(), Shape::Tuple(Vec::new()));
        assert_eq!(shape_of::<Tree>(), Shape::Plain(Json));
    }
}
