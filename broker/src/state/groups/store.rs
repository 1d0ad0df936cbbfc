//! Groups as records in `__consumer_offsets`.

use std::sync::Arc;

use semel_storage::batch::{BatchBuilder, Compression, RecordBatch, RecordRef};
use semel_storage::encoding;

use super::Groups;
use crate::state::record;

/// The first byte of a group's key, where an offset's key has its version.
const GROUP_KEY: u8 = 2;

impl Groups {
    /// The record of a group that has changed, or the tombstone of one that is gone.
    pub fn next_record(&mut self, now_ms: i64) -> Option<RecordBatch> {
        let id = self.unlogged.pop_first()?;
        let (mut key, mut value) = (vec![GROUP_KEY], Vec::new());
        encoding::encode_into(&id, &mut key);
        let value = self.groups.get_mut(&id).and_then(|group| {
            group.logged_ms = now_ms;
            record::encode(group, &mut value)
        });
        let mut builder = BatchBuilder::new();
        builder.push(now_ms, Some(&key), value, &[]);
        Some(builder.finish(Compression::None, None))
    }

    /// Takes in the record if it is a group's, and says whether it was.
    pub fn replay(&mut self, record: &RecordRef<'_>) -> Result<bool, String> {
        let Some([GROUP_KEY, key @ ..]) = record.key else { return Ok(false) };
        let id: Arc<str> = encoding::decode(key).map_err(|error| error.to_string())?;
        match record.value {
            Some(_) => self.groups.insert(id, record::decode(record.value)?),
            None => self.groups.remove(&id),
        };
        Ok(true)
    }

    /// Follows the last [`replay`](Self::replay).
    pub fn resume(&mut self, now_ms: i64) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.change(&id, now_ms, |group, _| group.resume());
        }
    }
}
