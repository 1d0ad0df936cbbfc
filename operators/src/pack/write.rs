//! Passes a value on to `rmp_serde`, counting the `Some`s around each nil and adding up its size in memory.

use std::cell::Cell;

use serde::ser::{self, Error, Serialize, Serializer};

use super::{MAX_DEPTH, SOMES};

/// What a string or a collection takes besides its contents: its three words, and the allocator's two.
const ALLOCATION_BYTES: usize = 5 * size_of::<usize>();

/// A value, a serializer or a part of one, with where it is in the whole.
pub(super) struct At<'a, T> {
    inner: T,
    weight: &'a Cell<usize>,
    depth: u16,
    /// How many `Some`s lie directly around it.
    somes: u8,
}

pub(super) fn whole<'a, V>(value: &'a V, weight: &'a Cell<usize>) -> At<'a, &'a V> {
    At { inner: value, weight, depth: 0, somes: 0 }
}

impl<'a, T> At<'a, T> {
    #[inline]
    fn with<U>(&self, inner: U) -> At<'a, U> {
        At { inner, weight: self.weight, depth: self.depth, somes: self.somes }
    }

    #[inline]
    fn weigh(&self, bytes: usize) {
        self.weight.set(self.weight.get() + bytes);
    }

    /// The place of what lies so many levels within.
    #[inline]
    fn within<E: Error>(&self, levels: u16) -> Result<At<'a, ()>, E> {
        if self.depth + levels > MAX_DEPTH {
            return Err(E::custom(format_args!("it nests more than {MAX_DEPTH} deep")));
        }
        Ok(At { inner: (), weight: self.weight, depth: self.depth + levels, somes: 0 })
    }
}

impl<T: Serialize + ?Sized> Serialize for At<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.with(serializer))
    }
}

struct Bytes([u8; 1]);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<S::Ok, S::Error> {
            self.weigh(size_of::<$type>());
            self.inner.$method(value)
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($arg:ident: $type:ty),*) -> $part:ident, $levels:literal, $bytes:expr;)*) => {$(
        type $part = At<'a, S::$part>;

        #[inline]
        fn $method(self, $($arg: $type),*) -> Result<Self::$part, S::Error> {
            self.weigh($bytes);
            Ok(self.within($levels)?.with(self.inner.$method($($arg),*)?))
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for At<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    compounds! {
        serialize_seq(len: Option<usize>) -> SerializeSeq, 1, ALLOCATION_BYTES;
        serialize_map(len: Option<usize>) -> SerializeMap, 1, 2 * ALLOCATION_BYTES;
        serialize_tuple(len: usize) -> SerializeTuple, 1, 0;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct, 1, 0;
        serialize_struct(name: Name, len: usize) -> SerializeStruct, 1, 0;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant, 2, 1;
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant, 2, 1;
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<S::Ok, S::Error> {
        self.weigh(ALLOCATION_BYTES + value.len());
        self.inner.serialize_str(value)
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<S::Ok, S::Error> {
        self.weigh(ALLOCATION_BYTES + value.len());
        self.inner.serialize_bytes(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        if self.somes == 0 {
            return self.inner.serialize_unit();
        }
        let extension = (SOMES as i8, Bytes([self.somes]));
        self.inner.serialize_newtype_struct(rmp_serde::MSGPACK_EXT_STRUCT_NAME, &extension)
    }

    #[inline]
    fn serialize_unit_struct(self, _: Name) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.weigh(size_of::<usize>());
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let too_many = || S::Error::custom("it has more than 255 `Some`s one in another");
        value.serialize(At { somes: self.somes.checked_add(1).ok_or_else(too_many)?, ..self })
    }

    /// The name is not passed on, so no type can write an extension of its own.
    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
    ) -> Result<S::Ok, S::Error> {
        self.weigh(1);
        self.inner.serialize_unit_variant(name, index, variant)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let value = self.within(1)?.with(value);
        self.inner.serialize_newtype_variant(name, index, variant, &value)
    }
}

macro_rules! parts {
    ($($part:ident { $($method:ident($($key:ident)?))* })*) => {$(
        impl<C: ser::$part> ser::$part for At<'_, C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($key: Name,)?
                value: &T,
            ) -> Result<(), C::Error> {
                let value = self.with(value);
                self.inner.$method($($key,)? &value)
            })*

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.inner.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeStruct { serialize_field(key) }
    SerializeTupleVariant { serialize_field() }
    SerializeStructVariant { serialize_field(key) }
}
