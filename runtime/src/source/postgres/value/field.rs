//! One value in PostgreSQL's text, as whatever type asks for it.

use std::borrow::Cow;

use serde::de::value::{Error, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};

use super::{Base, Kind, array, number};

pub(super) struct Field<'a> {
    pub text: Option<&'a str>,
    pub kind: Kind,
}

type Json<'a> = serde_json::Deserializer<serde_json::de::IoRead<&'a [u8]>>;

impl<'a> Field<'a> {
    #[inline]
    fn text(&self) -> Result<&'a str, Error> {
        self.text.ok_or_else(|| Error::custom("it is null, and its field is no `Option`"))
    }

    /// `None` for an array.
    #[inline]
    fn scalar(&self) -> Option<Base> {
        (self.kind.arrays == 0).then_some(self.kind.base)
    }

    fn json<T>(
        &self,
        read: impl FnOnce(&mut Json<'a>) -> serde_json::Result<T>,
    ) -> Result<T, Error> {
        read(&mut Json::from_reader(self.text()?.as_bytes())).map_err(Error::custom)
    }

    fn bytes(&self) -> Result<Vec<u8>, Error> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let hex = self.text()?.strip_prefix("\\x");
        let bytes = hex.and_then(|hex| hex.as_bytes().chunks(2).map(byte).collect());
        bytes.ok_or_else(|| Error::custom("it is not in hex"))
    }

    /// The text, with a timestamp as in RFC 3339. `infinity` and years BC stay as they are.
    #[inline]
    fn string(&self) -> Result<Cow<'a, str>, Error> {
        let text = self.text()?;
        let is_timestamp = self.scalar() == Some(Base::Timestamp) && !text.ends_with("BC");
        let Some((date, time)) = is_timestamp.then(|| text.split_once(' ')).flatten() else {
            return Ok(text.into());
        };
        let (time, zone) = time.strip_suffix("+00").map_or((time, ""), |time| (time, "Z"));
        Ok([date, "T", time, zone].concat().into())
    }

    /// As its own type has it. It is for a type that has said what it wants, so null is an error.
    fn natural<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text()?;
        match self.scalar() {
            None => array::visit(text, self.kind, visitor),
            Some(Base::Bool) => visitor.visit_bool(text == "t"),
            Some(Base::Integer) => number::visit_whole(text, visitor),
            Some(Base::Float) => match text.parse::<f64>() {
                Ok(float) if float.is_finite() => visitor.visit_f64(float),
                // JSON's own type would turn NaN into null.
                _ => visitor.visit_str(text),
            },
            Some(Base::Bytes) => {
                SeqDeserializer::new(self.bytes()?.into_iter()).deserialize_any(visitor)
            }
            Some(Base::Json) => {
                number::check_json(text)?;
                self.json(|json| json.deserialize_any(visitor))
            }
            Some(_) => visitor.visit_str(&self.string()?),
        }
    }
}

/// Methods that pass JSON on, give some bases their own treatment, and leave the rest to `natural`.
macro_rules! methods {
    ($($method:ident($($argument:ident: $type:ty),*))* => |$field:ident, $visitor:ident| { $($arms:tt)* }) => {
        methods!(@each [$field, $visitor, { $($arms)* }] $($method($($argument: $type),*))*);
    };
    (@each $shared:tt $($method:ident($($argument:ident: $type:ty),*))*) => {
        $(methods!(@one $shared $method($($argument: $type),*));)*
    };
    (@one [$field:ident, $visitor:ident, { $($arms:tt)* }] $method:ident($($argument:ident: $type:ty),*)) => {
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* $visitor: V) -> Result<V::Value, Error> {
            let $field = self;
            match $field.scalar() {
                Some(Base::Json) => $field.json(|json| json.$method($($argument,)* $visitor)),
                $($arms)*
                _ => $field.natural($visitor),
            }
        }
    };
}

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.text.is_some() { self.natural(visitor) } else { visitor.visit_unit() }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (self.text, self.scalar()) {
            (None, _) | (Some("null"), Some(Base::Json)) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.string()? {
            Cow::Borrowed(text) => visitor.visit_str(text),
            Cow::Owned(text) => visitor.visit_string(text),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    methods! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        => |field, visitor| {
            Some(Base::Integer | Base::Numeric | Base::Float) => number::visit_whole(field.text()?, visitor),
        }
    }

    methods! {
        deserialize_f64() => |field, visitor| {
            Some(Base::Float) => visitor.visit_f64(field.text()?.parse().map_err(Error::custom)?),
            Some(Base::Integer | Base::Numeric) => visitor.visit_f64(number::float(field.text()?)?),
        }
    }

    methods! {
        deserialize_f32() => |field, visitor| {
            Some(Base::Integer | Base::Numeric | Base::Float) => visitor.visit_f32(number::float(field.text()?)?),
        }
    }

    methods! {
        deserialize_bytes() deserialize_byte_buf() => |field, visitor| {
            Some(Base::Bytes) => visitor.visit_byte_buf(field.bytes()?),
        }
    }

    methods! {
        deserialize_enum(name: &'static str, variants: &'static [&'static str]) => |field, visitor| {
            Some(Base::Text) => visitor.visit_enum(field.text()?.into_deserializer()),
        }
    }

    methods! {
        deserialize_bool() deserialize_char() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_unit_struct(name: &'static str)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        => |field, visitor| {}
    }
}
