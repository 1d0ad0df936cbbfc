//! The frozen, order-preserving encoding of keys, and the shard that a key belongs to.

use std::hash::{BuildHasher, Hash, Hasher};

use bytes::Bytes;

use crate::Text;

/// A type that state can be keyed by.
///
/// The encoding is stored, so it must never change. It is independent of any topic's codec. Encoded
/// keys sort as the keys do, and none is a prefix of another.
///
/// Integers, `bool`, `char`, text, bytes, `Option` and tuples of up to four keys are keys.
/// [`key!`](crate::key!) makes a struct one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of state",
    note = "key by text, an integer or a tuple of those, or by a struct with `semel::key!`"
)]
pub trait Key: Clone + Eq + Hash + Send + Sync + 'static {
    /// Appends the key. Equal keys must give equal bytes, and different keys different ones.
    fn encode(&self, out: &mut Vec<u8>);

    /// Reads one key from the front of `input` and moves past it; `None` if there is none.
    fn decode(input: &mut &[u8]) -> Option<Self>;

    /// Names the encoding. A job refuses to start on state whose keys had another shape. State can move
    /// to another number of shards only if this is the shape of built-in keys that encode the same way.
    fn shape() -> String;

    /// As `Hash`, without having to agree with a borrowed form of the key.
    #[doc(hidden)]
    #[inline]
    fn hash_owned(&self, state: &mut impl Hasher) {
        self.hash(state);
    }
}

#[inline(always)]
pub(crate) fn quick_hash(hasher: &impl BuildHasher, key: &impl Key) -> u64 {
    let mut state = hasher.build_hasher();
    key.hash_owned(&mut state);
    state.finish()
}

/// Makes a struct a [`Key`], given all its fields. It then sorts, and is stored, as a tuple of them in that order.
///
/// ```
/// # use semel_operators::{Text, key};
/// #[derive(Clone, PartialEq, Eq, Hash)]
/// struct Account {
///     branch: u32,
///     name: Text,
/// }
/// key!(Account { branch, name });
///
/// #[derive(Clone, PartialEq, Eq, Hash)]
/// struct OrderId(u64);
/// key!(OrderId { 0 });
/// ```
#[macro_export]
macro_rules! key {
    ($name:ty { $($field:tt),+ $(,)? }) => {
        impl $crate::Key for $name {
            fn encode(&self, out: &mut ::std::vec::Vec<u8>) {
                $($crate::Key::encode(&self.$field, out);)+
            }
            fn decode(input: &mut &[u8]) -> ::std::option::Option<Self> {
                ::std::option::Option::Some(Self { $($field: $crate::Key::decode(input)?),+ })
            }
            fn shape() -> ::std::string::String {
                $crate::engine::shape_of_fields(&[$($crate::engine::shape_of(|it: &Self| &it.$field)),+])
            }
        }
    };
}

/// The shape of a struct's field.
pub fn shape_of<S, K: Key>(_field: fn(&S) -> &K) -> String {
    K::shape()
}

/// That of a tuple, or of the one field.
pub fn shape_of_fields(fields: &[String]) -> String {
    match fields {
        [only] => only.clone(),
        _ => format!("({})", fields.join(", ")),
    }
}

/// Something that can stand for a key of type `K` in a look-up, such as `str` for [`Text`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand for a key of type `{K}`",
    note = "pass one reference to a `{K}`, or a `&str` for a key that is text"
)]
pub trait AsKey<K> {
    /// Appends what [`Key::encode`] would append for the key that this stands for.
    fn encode_key(&self, out: &mut Vec<u8>);
}

impl Key for Text {
    #[inline(always)]
    fn encode(&self, out: &mut Vec<u8>) {
        match self.append_if_plain(out) {
            true => out.push(END),
            false => encode_bytes(self.as_bytes(), out),
        }
    }
    fn decode(input: &mut &[u8]) -> Option<Self> {
        let plain = input.iter().position(|&byte| byte <= ESCAPE).filter(|&at| input[at] == END);
        let Some(end) = plain else { return String::decode(input).map(Self::from) };
        str::from_utf8(&input.split_off(..=end)?[..end]).ok().map(Self::from)
    }
    fn shape() -> String {
        String::shape()
    }
    #[inline(always)]
    fn hash_owned(&self, state: &mut impl Hasher) {
        self.hash_words(state);
    }
}

impl AsKey<Text> for str {
    #[inline]
    fn encode_key(&self, out: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), out);
    }
}

impl AsKey<Text> for String {
    #[inline]
    fn encode_key(&self, out: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), out);
    }
}

impl<K: Key> AsKey<K> for K {
    #[inline(always)]
    fn encode_key(&self, out: &mut Vec<u8>) {
        self.encode(out);
    }
}

/// The shard of an encoded key, whatever its type. Without its end, text goes where Kafka's Java client
/// would partition it.
#[inline]
pub fn shard_of(encoded: &[u8], shards: u32) -> u32 {
    let hashed = encoded.strip_suffix(&[END]).unwrap_or(encoded);
    (murmur2::murmur2(hashed, murmur2::KAFKA_SEED) & 0x7fff_ffff) % shards
}

const END: u8 = 0;
const ESCAPE: u8 = 1;

/// Bytes 0 and 1 become `1 1` and `1 2`, which frees 0 to end the string and keeps the order.
fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    if bytes.iter().all(|&byte| byte > ESCAPE) {
        out.extend_from_slice(bytes);
    } else {
        for &byte in bytes {
            match byte {
                END | ESCAPE => out.extend([ESCAPE, byte + 1]),
                _ => out.push(byte),
            }
        }
    }
    out.push(END);
}

fn decode_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match *input.split_off_first()? {
            END => return Some(bytes),
            ESCAPE => bytes.push(input.split_off_first()?.checked_sub(1).filter(|&b| b <= ESCAPE)?),
            byte => bytes.push(byte),
        }
    }
}

macro_rules! string_keys {
    ($($owned:ty, $borrowed:ty, $shape:literal, $from_bytes:expr;)*) => {$(
        impl Key for $owned {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                <$borrowed as AsKey<$owned>>::encode_key(self, out);
            }
            fn decode(input: &mut &[u8]) -> Option<Self> {
                decode_bytes(input).and_then($from_bytes).map(Into::into)
            }
            fn shape() -> String {
                $shape.into()
            }
        }

        impl AsKey<$owned> for $borrowed {
            #[inline]
            fn encode_key(&self, out: &mut Vec<u8>) {
                encode_bytes(self.as_ref(), out);
            }
        }
    )*};
}

string_keys! {
    String, str, "text", |bytes| String::from_utf8(bytes).ok();
    Bytes, [u8], "bytes", Some;
    Vec<u8>, [u8], "bytes", Some;
}

macro_rules! integer_keys {
    ($($integer:ty)*) => {$(
        /// Big-endian, with the sign bit flipped so that negative numbers sort first.
        impl Key for $integer {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&(self ^ Self::MIN).to_be_bytes());
            }
            fn decode(input: &mut &[u8]) -> Option<Self> {
                let bytes = input.split_off(..size_of::<Self>())?;
                Some(Self::from_be_bytes(bytes.try_into().ok()?) ^ Self::MIN)
            }
            fn shape() -> String {
                stringify!($integer).into()
            }
        }
    )*};
}

integer_keys!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128);

impl Key for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
    fn decode(input: &mut &[u8]) -> Option<Self> {
        u8::decode(input)?.try_into().ok()
    }
    fn shape() -> String {
        "bool".into()
    }
}

impl Key for char {
    fn encode(&self, out: &mut Vec<u8>) {
        u32::from(*self).encode(out);
    }
    fn decode(input: &mut &[u8]) -> Option<Self> {
        char::from_u32(u32::decode(input)?)
    }
    fn shape() -> String {
        "char".into()
    }
}

impl Key for () {
    fn encode(&self, _: &mut Vec<u8>) {}
    fn decode(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
    fn shape() -> String {
        "()".into()
    }
}

impl<K: Key> Key for Option<K> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        if let Some(key) = self {
            key.encode(out);
        }
    }
    fn decode(input: &mut &[u8]) -> Option<Self> {
        if bool::decode(input)? { K::decode(input).map(Some) } else { Some(None) }
    }
    fn shape() -> String {
        format!("{}?", K::shape())
    }
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(out);)*
            }
            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(($($part::decode(input)?,)*))
            }
            fn shape() -> String {
                format!("({})", [$($part::shape()),*].join(", "))
            }
            #[inline]
            fn hash_owned(&self, state: &mut impl Hasher) {
                $(self.$index.hash_owned(state);)*
            }
        }
    )*};
}

tuple_keys!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(key: &impl Key) -> Vec<u8> {
        let mut out = Vec::new();
        key.encode(&mut out);
        out
    }

    #[test]
    fn the_encoding_is_frozen() {
        assert_eq!(encoded(&Text::from("a\0\u{1}b")), b"a\x01\x01\x01\x02b\0");
        assert_eq!(encoded(&(-2i16, 258u32)), [0x7f, 0xfe, 0, 0, 1, 2]);
        assert_eq!(encoded(&(Some(true), None::<u8>, 'A', ())), [1, 1, 0, 0, 0, 0, 65]);
        assert_eq!(<(Option<String>, Bytes, i64)>::shape(), "(text?, bytes, i64)");
    }

    #[test]
    fn a_struct_is_stored_as_the_tuple_of_its_fields() {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        struct Id(u16);
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        struct Account {
            name: Text,
            id: Id,
        }
        key!(Id { 0 });
        key!(Account { id, name });
        let account = Account { name: "ann".into(), id: Id(7) };
        assert_eq!(encoded(&account), encoded(&(7u16, Text::from("ann"))));
        assert_eq!(Account::decode(&mut &encoded(&account)[..]), Some(account));
        assert_eq!(Account::shape(), "(u16, text)");
    }

    #[test]
    fn text_goes_to_the_shard_that_kafka_would_partition_it_to() {
        // Kafka's murmur2 of "foobar" is -790332482.
        let expected = (-790_332_482i32 & 0x7fff_ffff) as u32 % 1000;
        assert_eq!(shard_of(&encoded(&Text::from("foobar")), 1000), expected);
    }

    #[test]
    fn keys_round_trip_and_keep_their_order() {
        type Sample = (Vec<u8>, Option<i16>, Vec<u8>);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sample = || -> Sample {
            let mut bytes = || (0..rng.usize(..4)).map(|_| rng.u8(..4)).collect();
            (bytes(), None, bytes())
        };
        for round in 0..20_000i32 {
            let (mut a, mut b) = (sample(), sample());
            a.1 = (round % 3 > 0).then_some((round % 7 - 3) as i16);
            b.1 = (round % 5 > 0).then_some((round % 11 - 5) as i16);
            assert_eq!(encoded(&a).cmp(&encoded(&b)), a.cmp(&b), "{a:?} {b:?}");
            let bytes = encoded(&a);
            assert_eq!(Sample::decode(&mut &bytes[..]), Some(a));
            assert_eq!(Sample::decode(&mut &bytes[..bytes.len() - 1]), None);
        }
    }
}
