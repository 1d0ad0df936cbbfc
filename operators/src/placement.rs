//! Which shard a stored entry belongs to, told without the job's code.

use serde::{Deserialize, Serialize};

use crate::Key;
use crate::key::shard_of;
use crate::key_shape::Shape;
use crate::store::parts_of_value;

/// How a store's entries are spread over the shards. A job's manifest keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// An entry follows the key that lies inside its own.
    ByKey {
        /// That key's [shape](crate::Key::shape).
        shape: String,
        /// How many bytes come before it.
        after: usize,
    },
    /// Every shard has every entry.
    Everywhere,
    /// Pending calls, whose idempotency keys depend on where they are stored.
    Pinned,
    /// What a shard can do without, once it has no pinned entries.
    Scratch,
}

impl Placement {
    /// For entries whose keys start with a `K`.
    pub(crate) fn by<K: Key>() -> Self {
        Self::ByKey { shape: K::shape(), after: 0 }
    }
}

/// The keys that share a timer with the one in its own key, by the timer's stored value. Each comes after its
/// length, in two bytes.
pub fn further_keys(stored: &[u8]) -> Vec<&[u8]> {
    let mut body = parts_of_value(stored).map_or(&[][..], |(.., body)| body);
    rmp::decode::read_bin_len(&mut body).map_or(Vec::new(), |_| split_keys(body).collect())
}

pub(crate) fn split_keys(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let key;
        (key, bytes) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        Some(key)
    })
}

/// Finds the shard of each entry of a store that is placed by key.
#[derive(Debug)]
pub struct Placer {
    shape: Shape,
    after: usize,
}

impl Placer {
    /// `None` if the shape is not made of the built-in ones.
    pub fn new(shape: &str, after: usize) -> Option<Self> {
        Some(Self { shape: Shape::of(shape)?, after })
    }

    /// How many of an entry's first bytes it takes to tell its shard, if it has them all.
    pub fn length(&self, entry: &[u8]) -> Option<usize> {
        Some(self.after + self.shape.length(entry.get(self.after..)?)?)
    }

    /// The entry that a timer would have for another key.
    pub fn with_key(&self, timer: &[u8], key: &[u8]) -> Vec<u8> {
        [timer.get(..self.after).unwrap_or(timer), key].concat()
    }

    /// `None` if the entry's key does not have the shape.
    pub fn shard(&self, entry: &[u8], shards: u32) -> Option<u32> {
        let key = entry.get(self.after..)?;
        Some(shard_of(&key[..self.shape.length(key)?], shards))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Text;

    fn check<K: Key>(key: K) {
        let (mut alone, mut entry) = (Vec::new(), vec![7, 0]);
        key.encode(&mut alone);
        (key, Text::from("more")).encode(&mut entry);
        let placer = Placer::new(&K::shape(), 2).unwrap();
        assert_eq!(placer.shard(&entry, 1021), Some(shard_of(&alone, 1021)), "{}", K::shape());
        assert_eq!(placer.shard(&entry[..1 + alone.len()], 1021), None, "{}", K::shape());
    }

    #[test]
    fn a_shape_finds_the_end_of_its_key() {
        check(());
        check(Text::from("a\0b"));
        check((-5i16, 'x', true, 7u128));
        check((Some((vec![0u8, 1], None::<u64>)), Some(Some(3u32)), ((), 9i64)));
    }

    #[test]
    fn a_shape_of_the_users_own_making_is_not_guessed() {
        for shape in ["", "uuid", "(text", "(text, uuid)", "text)", "(,)", &"(".repeat(100_000)] {
            assert!(Placer::new(shape, 0).is_none(), "{shape}");
        }
    }
}
