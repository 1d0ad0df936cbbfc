//! Taking in a group that another broker has made.

use std::collections::BTreeMap;

use semel_storage::batch::RecordBatch;
use semel_storage::encoding;
use semel_storage::log::LogId;
use semel_storage::store::{Group, Told};

use super::State;
use super::catalog::{Note, OFFSETS_LOG, TRANSACTION_LOG};
use crate::api::TopicPartition;

impl State {
    /// Gives a new directory the id that every other follower of its replica gives theirs.
    pub fn name_cluster(&mut self, id: u128) {
        self.logs.catalog.cluster = id;
    }

    /// The end of each partition in which no transaction is open.
    pub fn settled_ends(&self) -> BTreeMap<TopicPartition, i64> {
        let ends = self.logs.catalog.partitions().filter_map(|(log, name)| {
            let watermarks = self.logs.partitions.get(&log)?.watermarks();
            (watermarks.stable == watermarks.high).then_some((name, watermarks.high))
        });
        ends.collect()
    }

    /// Updates the state as recovery would, and fits the group's notes to this directory.
    pub fn follow(&mut self, group: &mut Group, time_ms: i64) -> Result<(), String> {
        self.logs.now_ms = time_ms;
        group.tell(|told| match told {
            Told::Batch(log, batch) => self.follow_batch(log, batch),
            Told::Note(bytes) => {
                let note = encoding::decode(bytes).map_err(|error| error.to_string())?;
                let note = self.own_note(note);
                *bytes = note.as_ref().map_or_else(Vec::new, encoding::encode);
                note.into_iter().for_each(|note| self.logs.apply_note(note));
                Ok(())
            }
        })
    }

    fn follow_batch(&mut self, log: LogId, batch: &RecordBatch) -> Result<(), String> {
        let partition = self.logs.partitions.get(&log).ok_or("it names a log that no topic has")?;
        if !matches!(log, TRANSACTION_LOG | OFFSETS_LOG) {
            return self.replay_batch(log, batch);
        }
        // The state reads these records, and which of two is the later goes by their offsets.
        self.replay_batch(log, &batch.clone().with_base_offset(partition.watermarks().high))
    }

    /// Each directory compacts by itself, so what a note says of compaction holds only for its writer.
    fn own_note(&self, note: Note) -> Option<Note> {
        match note {
            Note::Compacted(..) => None,
            Note::Trimmed(log, start_offset, _) if self.logs.partitions.contains_key(&log) => {
                Some(self.logs.trim_note(log, start_offset))
            }
            note => Some(note),
        }
    }
}
