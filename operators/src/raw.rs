//! An encoded key inside a value. A key's type need not be a serde type.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Key;
use crate::error::misuse;
use crate::store::KeyBytes;

#[derive(Clone, PartialEq)]
pub(crate) struct Raw(pub KeyBytes);

impl Raw {
    pub fn of(key: &impl Key, buffer: &mut Vec<u8>) -> Self {
        buffer.clear();
        key.encode(buffer);
        Self(KeyBytes::from_slice(buffer))
    }
}

/// Reads a key that this job has stored from the front of `bytes`.
pub(crate) fn stored_key<K: Key>(bytes: &mut &[u8]) -> K {
    let type_name = std::any::type_name::<K>;
    K::decode(bytes).unwrap_or_else(|| misuse(format!("a stored key is not a `{}`", type_name())))
}

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl de::Visitor<'_> for Bytes {
            type Value = Raw;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Raw, E> {
                Ok(Raw(bytes.into()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}
