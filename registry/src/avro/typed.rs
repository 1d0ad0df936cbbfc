//! Gives a decoded value to a serde type.

use serde::de::value::{Error, MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::plan::Action;
use super::raw::Raw;
use super::view::{Seen, View};

impl<'de> View<'_> {
    /// A time is a count in the reader's unit, and a decimal must be whole.
    #[inline]
    fn integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let view = self.chosen().map_err(Error::custom)?;
        match (&view.step.action, view.raw) {
            (Action::Same, Raw::Int(it)) => visitor.visit_i64(*it),
            (Action::Time { from, to: Some(to) }, Raw::Int(count)) => {
                visitor.visit_i64(to.count(to.floor(from.nanos(*count))).map_err(Error::custom)?)
            }
            (Action::Time { to: None, .. }, _) => Err(Error::custom(
                "a time as a number needs a reader's schema to fix its unit; or read it as a time",
            )),
            (Action::Decimal { scale: 0 }, _) if let Ok(Seen::Text(text)) = view.seen() => {
                let number: i128 = text.parse().map_err(Error::custom)?;
                match i64::try_from(number) {
                    Ok(number) => visitor.visit_i64(number),
                    Err(_) => visitor.visit_i128(number),
                }
            }
            _ => view.deserialize_any(visitor),
        }
    }

    fn float<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let view = self.chosen().map_err(Error::custom)?;
        match view.step.action {
            Action::Decimal { .. } if let Ok(Seen::Text(text)) = view.seen() => {
                visitor.visit_f64(text.parse().map_err(Error::custom)?)
            }
            _ => view.deserialize_any(visitor),
        }
    }

    #[inline]
    fn text_or_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let (Action::Same, Raw::Text(text)) = (&self.step.action, self.raw) {
            return visitor.visit_str(text);
        }
        match self.seen().map_err(Error::custom)? {
            Seen::Text(it) => visitor.visit_str(&it),
            Seen::Bytes(it) => visitor.visit_bytes(it),
            _ => self.deserialize_any(visitor),
        }
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for View<'_> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.seen().map_err(Error::custom)? {
            Seen::Null => visitor.visit_unit(),
            Seen::Bool(it) => visitor.visit_bool(it),
            Seen::Int(it) => visitor.visit_i64(it),
            Seen::Float(it) => visitor.visit_f32(it),
            Seen::Double(it) => visitor.visit_f64(it),
            Seen::Text(it) => visitor.visit_str(&it),
            Seen::Bytes(it) => SeqDeserializer::new(it.iter().copied()).deserialize_any(visitor),
            Seen::Array(items, step) => {
                SeqDeserializer::new(items.iter().map(|it| self.part(it, step)))
                    .deserialize_any(visitor)
            }
            Seen::Map(entries, step) => {
                let entries = entries.iter().map(|(key, it)| (&**key, self.part(it, step)));
                visitor.visit_map(Entries { entries, next: None })
            }
            Seen::Record(written, fields) => {
                let entries = fields.iter().map(|(name, it)| (&**name, self.field(written, it)));
                visitor.visit_map(Entries { entries, next: None })
            }
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // Serde would fill the fields by their order.
        match self.seen().map_err(Error::custom)? {
            Seen::Array(..) | Seen::Bytes(_) => Err(Error::custom("expected a record")),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.chosen().map_err(Error::custom)? {
            View { raw: Raw::Null, .. } => visitor.visit_none(),
            view => visitor.visit_some(view),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// A variant that is named for the value's type takes the value. Otherwise text names a variant.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let view = self.chosen().map_err(Error::custom)?;
        let find = |label: &String| variants.iter().find(|it| it.eq_ignore_ascii_case(label));
        let name = match view.step.labels.iter().rev().find_map(find) {
            Some(name) => *name,
            None => match view.seen().map_err(Error::custom)? {
                Seen::Text(symbol) => return visitor.visit_enum(StrDeserializer::new(&symbol)),
                _ => &view.step.labels[0],
            },
        };
        let entries = Entries { entries: [(name, view)].into_iter(), next: None };
        visitor.visit_enum(MapAccessDeserializer::new(entries))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward! {
        integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }
    forward!(float: deserialize_f32 deserialize_f64);
    forward!(text_or_bytes: deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf);
    forward_to_deserialize_any!(bool char unit unit_struct seq tuple tuple_struct map identifier);
}

impl IntoDeserializer<'_, Error> for View<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Unlike serde's own, it says in which field an error lies.
struct Entries<'a, I> {
    entries: I,
    next: Option<(&'a str, View<'a>)>,
}

impl<'de, 'a, I: Iterator<Item = (&'a str, View<'a>)>> MapAccess<'de> for Entries<'a, I> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.next = self.entries.next();
        self.next.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, view) = self.next.ok_or_else(|| Error::custom("a value has no key"))?;
        seed.deserialize(view).map_err(|it| Error::custom(format_args!("in `{name:.100}`: {it}")))
    }
}
