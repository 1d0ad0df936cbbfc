//! What the cleaner is told of each log, and the changes that it may ask for.
//!
//! It decides without the state's lock, so each change is checked again here.

use std::sync::Arc;

use semel_storage::log::{LogId, Rewritten};

use super::State;
use super::compacted::{Compacted, Progress};
use super::holds::Holder;
use crate::api::{Rules, TopicPartition};

/// A log as the state has it at one moment.
pub(crate) struct Subject {
    pub id: LogId,
    pub partition: TopicPartition,
    pub rules: Rules,
    pub start_offset: i64,
    pub compacted: Compacted,
    /// The earliest first.
    pub holders: Vec<Holder>,
}

impl Subject {
    /// The earliest hold on whole records.
    pub fn holder(&self) -> Option<&Holder> {
        self.holders.iter().find(|it| !it.only_tombstones)
    }

    pub fn held_from(&self) -> i64 {
        self.holder().map_or(i64::MAX, |it| it.offset)
    }

    pub fn tombstones_held_from(&self) -> i64 {
        self.holders.first().map_or(i64::MAX, |it| it.offset)
    }

    /// Whether what was decided from `self` may still be done to the records before `offset`.
    fn allows(&self, now: &Self, offset: i64) -> bool {
        (self.id, self.rules, self.start_offset) == (now.id, now.rules, now.start_offset)
            && offset <= now.held_from()
    }
}

/// A rewritten segment that waits to take its place.
pub(crate) struct Swap {
    /// As it was when the pass began.
    pub subject: Arc<Subject>,
    pub segment: Rewritten,
    pub progress: Progress,
}

impl State {
    /// The logs of the topics whose rules are `wanted`, by name.
    pub fn subjects(&self, wanted: impl Fn(&Rules) -> bool) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for (name, topic) in &self.logs.catalog.topics {
            let rules = topic.config.rules();
            for (number, &id) in (0..).zip(&topic.logs).filter(|_| wanted(&rules)) {
                subjects.push(self.describe_log(
                    TopicPartition::new(name.clone(), number),
                    id,
                    rules,
                ));
            }
        }
        subjects
    }

    pub fn subject(&self, partition: &TopicPartition) -> Option<Subject> {
        let (id, topic) = self.logs.catalog.log(partition).ok()?;
        Some(self.describe_log(partition.clone(), id, topic.config.rules()))
    }

    /// Deletes the records before `offset`, which must not be past the stable offset.
    pub fn expire_records(&mut self, subject: &Subject, offset: i64) {
        if self.subject(&subject.partition).is_some_and(|now| subject.allows(&now, offset)) {
            self.logs.trim(subject.id, offset);
        }
    }

    pub fn roll(&mut self, log: LogId) {
        if self.logs.partitions.contains_key(&log) {
            self.logs.roll(log);
        }
    }

    /// Whether a pass that began on `subject` may go on.
    pub fn allows_pass(&self, subject: &Subject, progress: &Progress) -> bool {
        self.subject(&subject.partition).is_some_and(|now| {
            subject.allows(&now, progress.mapped_before.max(progress.end_offset))
                && progress.expired_before <= now.tombstones_held_from().max(0)
        })
    }

    /// Takes in a rewritten segment, unless its pass may not go on. Then the later ones of that pass
    /// must be given up too, since they count on the older records being gone.
    pub fn swap(&mut self, swap: Swap) -> Result<(), Box<Swap>> {
        if !self.allows_pass(&swap.subject, &swap.progress) {
            return Err(swap.into());
        }
        let Swap { subject, segment, progress } = swap;
        let mut compacted =
            self.logs.catalog.compacted.get(&subject.id).cloned().unwrap_or_default();
        compacted.advance(progress, subject.rules.delete_retention_ms, self.logs.now_ms);
        self.logs.replace(subject.id, segment, compacted);
        Ok(())
    }

    fn describe_log(&self, partition: TopicPartition, id: LogId, mut rules: Rules) -> Subject {
        rules.segment_bytes = rules.segment_bytes.min(self.config.max_file_bytes());
        Subject {
            id,
            rules,
            start_offset: self.logs.partitions[&id].start_offset,
            compacted: self.logs.catalog.compacted.get(&id).cloned().unwrap_or_default(),
            holders: self.logs.holders(&partition.topic, id),
            partition,
        }
    }
}
