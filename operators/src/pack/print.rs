//! A fingerprint of how a type reads values, taken by letting it read from a probe. Stored values need to be
//! checked against a type only when that changes.
//!
//! One read follows one path through the type, to a field of a variant of a field, and notes all that the type
//! asks for on the way. What comes before the path, such as a tuple's earlier elements, gets made-up values.

use std::any::type_name;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use crate::error::attempt;

const MAX_PATHS: usize = 20_000;
/// Ends a made-up value of a type whose first variant holds itself.
const MAX_MADE_UP_DEPTH: u8 = 32;

/// The fingerprint of some types.
#[derive(Debug)]
pub struct TypePrint {
    hasher: DefaultHasher,
    /// Unset if a type hides part of itself, as one with a flattened field or an untagged enum does. It may
    /// then have changed although its fingerprint has not.
    pub is_complete: bool,
}

impl TypePrint {
    pub(crate) fn of_fields(dropped: &[String]) -> Self {
        let mut hasher = DefaultHasher::new();
        dropped.hash(&mut hasher);
        Self { hasher, is_complete: true }
    }

    /// The fingerprint as a number.
    pub fn digest(&self) -> u64 {
        self.hasher.finish()
    }

    pub(crate) fn add<V: DeserializeOwned>(&mut self) {
        type_name::<V>().hash(&mut self.hasher);
        let mut forks = Vec::new();
        for _ in 0..MAX_PATHS {
            let mut path = Path {
                hasher: &mut self.hasher,
                forks,
                passed: 0,
                within: Vec::new(),
                has_end: false,
            };
            // Each path ends in an error.
            let _ = attempt(|| Ok(V::deserialize(Probe::Along(&mut path)).is_ok()));
            forks = path.forks;
            self.is_complete &= path.has_end;
            let Some(open) = forks.iter().rposition(|(taken, ways)| taken + 1 < *ways) else {
                return;
            };
            forks.truncate(open + 1);
            forks[open].0 += 1;
        }
        self.is_complete = false;
    }
}

struct Path<'a> {
    hasher: &'a mut DefaultHasher,
    /// At each fork, the way to take and how many there are.
    forks: Vec<(usize, usize)>,
    passed: usize,
    /// The visitors that it has come through.
    within: Vec<&'static str>,
    /// Whether it has been followed to its end.
    has_end: bool,
}

impl Path<'_> {
    fn end(&mut self, at: impl Display) -> Error {
        at.to_string().hash(self.hasher);
        self.has_end = true;
        Error::custom("")
    }

    /// Picks one of the ways into what a visitor reads. A type that holds itself is entered once.
    fn enter<V>(&mut self, asked: impl Hash, ways: usize) -> Result<usize, Error> {
        let visitor = type_name::<V>();
        (visitor, asked, ways).hash(self.hasher);
        if ways == 0 || self.within.contains(&visitor) {
            return Err(self.end(""));
        }
        self.within.push(visitor);
        if self.passed == self.forks.len() {
            self.forks.push((0, ways));
        }
        self.passed += 1;
        Ok(self.forks[self.passed - 1].0)
    }
}

enum Probe<'p, 'a> {
    Along(&'p mut Path<'a>),
    /// Makes up a value, this deep within another.
    Beside(u8),
}

impl Probe<'_, '_> {
    /// Two types may ask for the same, and accept different values.
    fn read<'de, S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value, Error> {
        if let Self::Along(path) = &mut self {
            type_name::<S>().hash(path.hasher);
        }
        seed.deserialize(self)
    }

    /// The way that the path takes, if this is on it, and the probe for what lies there.
    fn enter<V>(self, asked: impl Hash, ways: usize) -> Result<(Option<usize>, Self), Error> {
        match self {
            Self::Along(path) => Ok((Some(path.enter::<V>(asked, ways)?), Self::Along(path))),
            Self::Beside(MAX_MADE_UP_DEPTH) => Err(Error::custom("")),
            Self::Beside(depth) => Ok((None, Self::Beside(depth + 1))),
        }
    }
}

type Name = &'static str;
type Names = &'static [Name];

macro_rules! scalars {
    ($($method:ident: $visit:ident($($value:expr)?))*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self {
                Self::Along(path) => Err(path.end([stringify!($method), type_name::<V>()].concat())),
                Self::Beside(_) => visitor.$visit($($value)?),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_, '_> {
    type Error = Error;

    scalars! {
        deserialize_bool: visit_bool(false) deserialize_char: visit_char('1') deserialize_unit: visit_unit()
        deserialize_i8: visit_i8(1) deserialize_i16: visit_i16(1) deserialize_i32: visit_i32(1)
        deserialize_i64: visit_i64(1) deserialize_i128: visit_i128(1) deserialize_f32: visit_f32(1.0)
        deserialize_u8: visit_u8(1) deserialize_u16: visit_u16(1) deserialize_u32: visit_u32(1)
        deserialize_u64: visit_u64(1) deserialize_u128: visit_u128(1) deserialize_f64: visit_f64(1.0)
        deserialize_str: visit_str("1") deserialize_string: visit_str("1")
        deserialize_bytes: visit_bytes(&[]) deserialize_byte_buf: visit_bytes(&[])
    }

    /// What the type makes of the value is decided out of sight.
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom(""))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.enter::<V>("option", 1)? {
            (Some(_), inner) => visitor.visit_some(inner),
            (None, _) => visitor.visit_none(),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self.enter::<V>("newtype", 1)?.1)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (way, inner) = self.enter::<V>("sequence", 1)?;
        visitor.visit_seq(Parts::new(way, 0, inner))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (way, inner) = self.enter::<V>("map", 2)?;
        visitor.visit_map(Parts::new(way, 0, inner))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        let (way, inner) = self.enter::<V>("tuple", len)?;
        visitor.visit_seq(Parts::new(way, len, inner))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    /// One way leads to each field. Another offers only the fields before it, which shows if it has a default.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.enter::<V>(fields, 2 * fields.len())? {
            (Some(way), inner) if way < fields.len() => {
                visitor.visit_map(Named(fields[way], Some(inner)))
            }
            (Some(way), Probe::Along(path)) => {
                let mut earlier = Parts::new(None, way - fields.len(), Probe::Beside(0));
                let missing = visitor.visit_seq(&mut earlier).err().map(|error| error.to_string());
                Err(if earlier.has_failed {
                    Error::custom("")
                } else {
                    path.end(missing.unwrap_or_default())
                })
            }
            (_, inner) => visitor.visit_seq(Parts::new(None, fields.len(), inner)),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: Name,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (way, inner) = self.enter::<V>(variants, variants.len())?;
        visitor.visit_enum(Named(variants.get(way.unwrap_or(0)).unwrap_or(&""), Some(inner)))
    }
}

/// The elements of a sequence, or the keys and values of a map: some that are made up, and then the path.
struct Parts<'p, 'a> {
    made_up: usize,
    depth: u8,
    last: Option<Probe<'p, 'a>>,
    has_failed: bool,
}

impl<'p, 'a> Parts<'p, 'a> {
    /// Beside the path there are `len` of them.
    fn new(way: Option<usize>, len: usize, inner: Probe<'p, 'a>) -> Self {
        let depth = if let Probe::Beside(depth) = inner { depth } else { 0 };
        Self { made_up: way.unwrap_or(len), depth, last: way.map(|_| inner), has_failed: false }
    }
}

impl<'de> SeqAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(fewer) = self.made_up.checked_sub(1) else {
            return self.last.take().map(|probe| probe.read(seed)).transpose();
        };
        self.made_up = fewer;
        seed.deserialize(Probe::Beside(self.depth))
            .map(Some)
            .inspect_err(|_| self.has_failed = true)
    }
}

impl<'de> MapAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next_element_seed(seed)?.ok_or_else(|| Error::custom(""))
    }
}

/// One field of a struct, or one variant of an enum.
struct Named<'p, 'a>(Name, Option<Probe<'p, 'a>>);

impl<'de> MapAccess<'de> for Named<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.1.as_ref().map(|_| seed.deserialize(StrDeserializer::new(self.0))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.1.take().ok_or_else(|| Error::custom(""))?.read(seed)
    }
}

impl<'de, 'p, 'a> EnumAccess<'de> for Named<'p, 'a> {
    type Error = Error;
    type Variant = Probe<'p, 'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), Error> {
        let variant = seed.deserialize(StrDeserializer::new(self.0))?;
        Ok((variant, self.1.ok_or_else(|| Error::custom(""))?))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        serde::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        self.read(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use serde::Deserialize;

    use super::*;

    /// Every version has the same names, as in two builds of one program.
    macro_rules! version {
        ($($inner:tt)*) => {{
            #[derive(Deserialize)]
            #[allow(dead_code, reason = "only its shape matters")]
            $($inner)*
            #[derive(Deserialize)]
            #[allow(dead_code, reason = "only its shape matters")]
            enum Tree { Leaf(u8, BTreeMap<String, Option<Inner>>), Fork { both: Vec<Tree> } }
            let mut print = TypePrint::of_fields(&[]);
            print.add::<(String, Tree)>();
            (print.digest(), print.is_complete)
        }};
    }

    #[test]
    fn each_change_deep_within_a_type_changes_its_print() {
        let first = version!(
            struct Inner {
                id: String,
                cents: i64,
            }
        );
        assert_eq!(
            first,
            version!(
                struct Inner {
                    id: String,
                    cents: i64,
                }
            )
        );
        let prints = [
            first,
            version!(
                struct Inner {
                    id: String,
                    cents: i32,
                }
            ),
            version!(
                struct Inner {
                    id: String,
                    balance: i64,
                }
            ),
            version!(
                struct Inner {
                    id: String,
                    cents: Option<i64>,
                }
            ),
            version!(
                struct Inner {
                    id: String,
                    #[serde(default)]
                    cents: i64,
                }
            ),
            version!(
                struct Inner {
                    id: String,
                    cents: std::num::NonZero<i64>,
                }
            ),
            version!(
                struct Inner {
                    id: String,
                }
            ),
            version!(
                enum Inner {
                    Open,
                    Closed(i64),
                }
            ),
            version!(
                enum Inner {
                    Open,
                    Closed(u64),
                }
            ),
            version!(
                enum Inner {
                    Open(i64),
                    Closed(i64),
                }
            ),
            version!(
                enum Inner {
                    Open,
                }
            ),
        ];
        assert!(prints.iter().all(|(_, is_complete)| *is_complete));
        assert_eq!(BTreeSet::from_iter(prints).len(), prints.len());
    }

    #[test]
    fn a_type_that_hides_part_of_itself_says_so() {
        let prints = [
            version!(
                struct Inner {
                    #[serde(flatten)]
                    rest: BTreeMap<String, i64>,
                }
            ),
            version!(
                #[serde(untagged)]
                enum Inner {
                    Number(i64),
                }
            ),
            version!(
                #[serde(tag = "kind")]
                enum Inner {
                    Open { cents: i64 },
                }
            ),
            version!(
                struct Inner {
                    address: std::net::IpAddr,
                    cents: i64,
                }
            ),
        ];
        assert!(prints.iter().all(|(_, is_complete)| !is_complete));
    }
}
