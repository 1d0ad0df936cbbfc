//! The groups of the consumer protocol at the end of a snapshot: a version byte and a map, or
//! nothing if there are none. So a snapshot from before there were any is read as it is.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use semel_storage::encoding;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Groups;
use super::consumer::ConsumerGroup;

const VERSION: u8 = 1;

#[derive(Default)]
pub(in crate::state) struct SavedConsumers(BTreeMap<Arc<str>, ConsumerGroup>);

impl Groups {
    pub fn save_consumers(&self, snapshot: &mut Vec<u8>) {
        if !self.consumers.is_empty() {
            encoding::encode_into(&(VERSION, &self.consumers), snapshot);
        }
    }

    pub fn restore_consumers(&mut self, saved: SavedConsumers) {
        self.consumers = saved.0;
    }
}

impl<'de> Deserialize<'de> for SavedConsumers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(2, Self::default())
    }
}

impl<'de> Visitor<'de> for SavedConsumers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a version and a map of groups")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        // Reading one byte can only fail at the end.
        match fields.next_element::<u8>() {
            Ok(Some(VERSION)) => Ok(Self(fields.next_element()?.unwrap_or_default())),
            Ok(Some(version)) => Err(Error::custom(format!("its groups have version {version}"))),
            _ => Ok(self),
        }
    }
}
