//! Groups as records in `__consumer_offsets`.

use std::sync::Arc;

use semel_storage::batch::{BatchBuilder, Compression, RecordBatch, RecordRef};
use semel_storage::encoding;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Groups;
use crate::state::record;

/// The first byte of a classic group's key, where an offset's key has its version.
const GROUP_KEY: u8 = 2;
/// The same for a group of the consumer protocol.
const HEAD_KEY: u8 = 3;
/// The same for one of its members, so that a move writes only those that it concerns.
const MEMBER_KEY: u8 = 4;

impl Groups {
    /// The records of a group that has changed, with tombstones for what is gone.
    pub fn next_record(&mut self, now_ms: i64) -> Option<RecordBatch> {
        let mut builder = BatchBuilder::new();
        if let Some(id) = self.unlogged.pop_first() {
            let mut group = self.groups.get_mut(&id);
            group.iter_mut().for_each(|it| it.logged_ms = now_ms);
            push(&mut builder, now_ms, &(GROUP_KEY, &id), group.as_deref());
        } else {
            let (id, members) = self.unlogged_consumers.pop_first()?;
            let mut group = self.consumers.get_mut(&id);
            group.iter_mut().for_each(|it| it.head.logged_ms = now_ms);
            let group = group.as_deref();
            for member_id in members {
                let member = group.and_then(|it| it.members.get(&member_id));
                push(&mut builder, now_ms, &(MEMBER_KEY, &id, member_id), member);
            }
            push(&mut builder, now_ms, &(HEAD_KEY, &id), group.map(|it| &it.head));
        }
        Some(builder.finish(Compression::None, None))
    }

    /// Takes in the record if it is a group's or a member's, and says whether it was.
    pub fn replay(&mut self, record: &RecordRef<'_>) -> Result<bool, String> {
        match (record.key, record.value) {
            (Some([GROUP_KEY, key @ ..]), None) => _ = self.groups.remove(&decode::<Id>(key)?),
            (Some([GROUP_KEY, key @ ..]), value) => {
                self.groups.insert(decode(key)?, record::decode(value)?);
            }
            (Some([HEAD_KEY, key @ ..]), None) => _ = self.consumers.remove(&decode::<Id>(key)?),
            (Some([HEAD_KEY, key @ ..]), value) => {
                self.consumers.entry(decode(key)?).or_default().head = record::decode(value)?;
            }
            (Some([MEMBER_KEY, key @ ..]), None) => {
                let (id, member_id): (Id, Id) = decode(key)?;
                self.consumers.get_mut(&id).and_then(|it| it.members.remove(&member_id));
            }
            (Some([MEMBER_KEY, key @ ..]), value) => {
                let (id, member_id) = decode(key)?;
                let members = &mut self.consumers.entry(id).or_default().members;
                members.insert(member_id, record::decode(value)?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Follows the last [`replay`](Self::replay).
    pub fn resume(&mut self, now_ms: i64) {
        for id in self.consumers.keys().cloned().collect::<Vec<_>>() {
            // A salvage may have dropped a tombstone, so that a group has both protocols.
            match self.groups.contains_key(&id) {
                true => self.delete(&id),
                false => self.change_consumers(&id, now_ms, |group, _| group.resume()),
            }
        }
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.change(&id, now_ms, |group, _| group.resume());
        }
    }
}

type Id = Arc<str>;

fn push(to: &mut BatchBuilder, now_ms: i64, key: &impl Serialize, value: Option<&impl Serialize>) {
    let mut buffer = Vec::new();
    let value = value.and_then(|it| record::encode(it, &mut buffer));
    to.push(now_ms, Some(&encoding::encode(key)), value, &[]);
}

fn decode<T: DeserializeOwned>(key: &[u8]) -> Result<T, String> {
    encoding::decode(key).map_err(|error| error.to_string())
}
