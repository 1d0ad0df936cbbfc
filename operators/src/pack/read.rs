//! Lets `rmp_serde` read a value, apart from its options, which are decided here by a look at the input.

use std::cell::Cell;
use std::marker::PhantomData;
use std::{fmt, io};

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::{F64, FIXEXT_1, MayDrop, NIL, SOMES};

/// The bytes, shared with `rmp_serde`. It never reads beyond the value that it was asked for.
pub(super) struct Input<'a> {
    bytes: &'a [u8],
    at: Cell<usize>,
    /// Where the last key of a map starts.
    key_at: Cell<usize>,
    lost_at: Cell<Option<usize>>,
    was_buffered: Cell<bool>,
    may_drop: MayDrop<'a>,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8], may_drop: MayDrop<'a>) -> Self {
        let (at, key_at, lost_at, was_buffered) = Default::default();
        Self { bytes, at, key_at, lost_at, was_buffered, may_drop }
    }

    pub fn reader<T>(&'a self, inner: T) -> Reader<'a, T> {
        Reader { inner, input: self }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at.get()..]
    }

    /// The field that the type wanted to ignore.
    pub fn lost_field(&self) -> Option<&'a str> {
        self.lost_at.get().map(|at| field_name(&self.bytes[at..]))
    }

    /// Whether the type took some value without saying what it expected.
    pub fn was_buffered(&self) -> bool {
        self.was_buffered.get()
    }

    #[inline]
    fn advance(&self, bytes: usize) {
        self.at.set(self.at.get() + bytes);
    }

    #[inline]
    fn take_somes<E>(&self) -> Option<Somes<E>> {
        let &[FIXEXT_1, SOMES, count, ..] = self.rest() else { return None };
        self.advance(3);
        Some(Somes(count, PhantomData))
    }
}

pub(super) fn field_name(key: &[u8]) -> &str {
    rmp_serde::from_slice(key).unwrap_or("?")
}

impl io::Read for &Input<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.rest().read(buffer).inspect(|&count| self.advance(count))
    }

    #[inline]
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.rest().read_exact(buffer).inspect(|()| self.advance(buffer.len()))
    }
}

/// So many `Some`s around nil.
struct Somes<E>(u8, PhantomData<E>);

impl<'de, E: Error> Deserializer<'de> for Somes<E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        if self.0 == 0 { visitor.visit_unit() } else { self.deserialize_option(visitor) }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match self.0.checked_sub(1) {
            Some(fewer) => visitor.visit_some(Self(fewer, PhantomData)),
            None => visitor.visit_none(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, E> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// A deserializer, or anything that hands one on.
pub(super) struct Reader<'a, T> {
    inner: T,
    input: &'a Input<'a>,
}

type Name = &'static str;
type Names = &'static [Name];

macro_rules! scalars {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
            self.inner.$method(visitor)
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($arg:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($arg: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.inner.$method($($arg,)* self.input.reader(visitor))
        }
    )*};
}

/// Fails if an integer comes next that has too many bits for a float.
fn check_exact<E: Error>(mut next: &[u8], bits: u32) -> Result<(), E> {
    match rmp::decode::read_int::<i128, _>(&mut next) {
        Ok(integer) if integer.unsigned_abs() > 1 << bits => {
            Err(E::custom(format_args!("the integer {integer} would be rounded to a float")))
        }
        _ => Ok(()),
    }
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Reader<'_, D> {
    type Error = D::Error;

    scalars! {
        deserialize_bool deserialize_char deserialize_unit
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf deserialize_identifier
    }

    compounds! {
        deserialize_seq()
        deserialize_map()
        deserialize_tuple(len: usize)
        deserialize_unit_struct(name: Name)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: Names)
        deserialize_enum(name: Name, variants: Names)
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if self.input.rest().first() == Some(&F64) {
            return Err(D::Error::custom("an `f64` would be rounded to an `f32`"));
        }
        check_exact(self.input.rest(), f32::MANTISSA_DIGITS)?;
        self.inner.deserialize_f32(visitor)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if self.input.rest().first() != Some(&F64) {
            check_exact(self.input.rest(), f64::MANTISSA_DIGITS)?;
        }
        self.inner.deserialize_f64(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.input.was_buffered.set(true);
        match self.input.take_somes() {
            Some(somes) => somes.deserialize_any(visitor),
            None => self.inner.deserialize_any(self.input.reader(visitor)),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        if let Some(somes) = self.input.take_somes() {
            somes.deserialize_option(visitor)
        } else if self.input.rest().first() == Some(&NIL) {
            self.input.advance(1);
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let key_at = self.input.key_at.get();
        if (self.input.may_drop)(field_name(&self.input.bytes[key_at..])) {
            return self.inner.deserialize_ignored_any(visitor);
        }
        self.input.lost_at.set(Some(key_at));
        Err(D::Error::custom("a field would be lost"))
    }
}

macro_rules! visits {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method<E: Error>(self, value: $type) -> Result<V::Value, E> {
            self.inner.$method(value)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Reader<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    // The other visits of scalars end in these.
    visits! {
        visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f32(f32) visit_f64(f64)
        visit_str(&str) visit_bytes(&[u8])
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.input.reader(access))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.input.reader(access))
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.input.reader(access))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Reader<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.input.reader(deserializer))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Reader<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.input.reader(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Reader<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.input.key_at.set(self.input.at.get());
        self.inner.next_key_seed(self.input.reader(seed))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.input.reader(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Reader<'a, A> {
    type Error = A::Error;
    type Variant = Reader<'a, A::Variant>;

    /// The name is left to `rmp_serde`, which may have taken its first byte already.
    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.inner.variant_seed(seed).map(|(name, access)| (name, self.input.reader(access)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Reader<'_, A> {
    type Error = A::Error;

    compounds! {
        tuple_variant(len: usize)
        struct_variant(fields: Names)
    }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.input.reader(seed))
    }
}
