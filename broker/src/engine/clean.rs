//! Running retention and compaction in steps, between which commits go on.
//!
//! A *check* looks at every log that forgets anything: it deletes and rolls at once, and queues the
//! logs for compaction. Only the short changes at the end of a pass go through a group commit.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use semel_storage::error::StorageError;
use semel_storage::log::{Extent, LogId};

use super::Engine;
use crate::api::{PartitionStorage, Rules, TopicPartition};
use crate::cleaner::{Budget, Facts, Pass, Verdict};
use crate::state::{State, Subject, Swap};
use crate::view::Readable;

/// Commits wait while files are removed, so one step frees about this much at most.
const MAX_FREED_BYTES: u64 = 256 << 20;
const MAX_FREED_SEGMENTS: usize = 256;

/// Rewritten segments wait to share a checkpoint until there are this many, or this much.
const MAX_WAITING_SWAPS: usize = 64;
const MAX_WAITING_BYTES: u64 = 32 << 20;

/// A log whose compaction failed is left alone for this long.
const RETRY_MS: i64 = 60_000;

/// What the cleaner is in the middle of.
#[derive(Default)]
pub(super) struct Work {
    /// A check has left something for the next step.
    check_again: bool,
    queue: VecDeque<TopicPartition>,
    pass: Option<Pass>,
    swaps: Vec<Swap>,
    /// The groups that a warning has named, each with the topic.
    warned: BTreeSet<(Arc<str>, Arc<str>)>,
}

struct Judged {
    subject: Subject,
    readable: Readable,
    segments: Vec<Extent>,
    verdict: Verdict,
}

impl Work {
    pub fn is_idle(&self) -> bool {
        !self.check_again && self.queue.is_empty() && self.pass.is_none() && self.swaps.is_empty()
    }

    pub fn ask_for_check(&mut self) {
        self.check_again = true;
    }

    fn is_compacting(&self, log: LogId) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.subject.id == log)
    }

    fn should_swap(&self, max_bytes: u64) -> bool {
        let bytes = self.swaps.iter().map(|it| it.segment.extent().size).sum::<u64>();
        // What follows a swap must see its result.
        let is_last = self.check_again || self.pass.is_none() && self.queue.is_empty();
        !self.swaps.is_empty()
            && (is_last || self.swaps.len() >= MAX_WAITING_SWAPS || bytes >= max_bytes)
    }
}

impl Engine {
    /// Does one bounded piece of the work. This may block.
    pub(super) fn clean_step(&self, work: &mut Work) {
        if self.front.lock().refusal().is_some() {
            // On a full disk this frees the files of a pass. The next commit brings another check.
            *work = Work::default();
            self.schedule.begin_check(self.clock.now_ms());
        } else if work.should_swap(MAX_WAITING_BYTES.min(self.config.max_file_bytes())) {
            self.swap(work);
        } else if std::mem::take(&mut work.check_again) {
            self.check(work);
        } else if let Some(mut pass) = work.pass.take() {
            match pass.step() {
                Ok(swap) => work.swaps.extend(swap),
                Err(error) => return self.give_up(&pass, &error),
            }
            work.pass = (!pass.is_done()).then_some(pass);
        } else if let Some(partition) = work.queue.pop_front() {
            work.pass = self.plan(&partition, work);
        }
    }

    fn check(&self, work: &mut Work) {
        let now_ms = self.clock.now_ms();
        self.schedule.begin_check(now_ms);
        let subjects = self.front.lock().state.subjects(Rules::forget_anything);
        let judged: Vec<_> = subjects.into_iter().filter_map(|it| self.judge(it, now_ms)).collect();
        self.schedule.retain_failures(judged.iter().map(|it| it.subject.id).collect());
        warn_once(&judged, &mut work.warned);

        let mut queued: BTreeSet<_> = work.queue.iter().cloned().collect();
        let (mut trims, mut rolls, mut freed) = (Vec::new(), Vec::new(), (0, 0));
        for Judged { subject, segments, verdict, .. } in &judged {
            // Moving its start would void the pass. It is looked at again after that.
            let expired = if work.is_compacting(subject.id) { 0 } else { verdict.expired_segments };
            let mut start_offset = None;
            for segment in &segments[..expired] {
                if freed.0 >= MAX_FREED_BYTES || freed.1 >= MAX_FREED_SEGMENTS {
                    work.check_again = true;
                    break;
                }
                (start_offset, freed) =
                    (Some(segment.end_offset), (freed.0 + segment.size, freed.1 + 1));
            }
            trims.extend(
                start_offset.filter(|it| *it > subject.start_offset).map(|it| (subject, it)),
            );
            rolls.extend(verdict.roll.then_some(subject.id));
            let may_be_due = verdict.roll || expired > 0 || verdict.compact_segments > 0;
            if subject.rules.compacts && may_be_due && queued.insert(subject.partition.clone()) {
                work.queue.push_back(subject.partition.clone());
            }
        }
        if !trims.is_empty() || !rolls.is_empty() {
            self.commit_cleaning(|state| {
                rolls.into_iter().for_each(|log| state.roll(log));
                trims
                    .into_iter()
                    .for_each(|(subject, offset)| state.expire_records(subject, offset));
            });
        }
    }

    fn plan(&self, partition: &TopicPartition, work: &Work) -> Option<Pass> {
        let now_ms = self.clock.now_ms();
        let subject = self.front.lock().state.subject(partition)?;
        if work.swaps.iter().any(|swap| swap.subject.id == subject.id) {
            return None;
        }
        if let Some((failed_ms, _)) = self.schedule.failure(subject.id)
            && (0..RETRY_MS).contains(&now_ms.saturating_sub(failed_ms))
        {
            self.schedule.review_at(failed_ms.saturating_add(RETRY_MS));
            return None;
        }
        let Judged { subject, readable, mut segments, verdict } = self.judge(subject, now_ms)?;
        segments.truncate(verdict.compact_segments);
        // The state runs ahead: a deletion may have yet to reach the log.
        if segments.is_empty() || readable.watermarks.start != subject.start_offset {
            return None;
        }
        let source = (readable.log, readable.aborted);
        Some(Pass::new(subject, source, segments, verdict.expired_before, self.budget()))
    }

    fn budget(&self) -> Budget {
        // Writers need the disk too. A cap keeps more than two segments' worth free for compaction.
        let spare_bytes = self.disk.space().map_or(u64::MAX, |space| space.free / 2);
        let disk_bytes = spare_bytes.min(self.config.max_file_bytes().saturating_mul(2));
        Budget { memory_bytes: self.config.compaction_memory, disk_bytes }
    }

    fn swap(&self, work: &mut Work) {
        let (mut refused, mut swapped) = (Vec::<Swap>::new(), BTreeSet::new());
        self.commit_cleaning(|state| {
            for swap in work.swaps.drain(..) {
                let (id, partition) = (swap.subject.id, swap.subject.partition.clone());
                let is_void = refused.iter().any(|it| it.subject.id == id);
                match if is_void { Err(swap.into()) } else { state.swap(swap) } {
                    Ok(()) => drop(swapped.insert((id, partition))),
                    Err(swap) => refused.push(*swap),
                }
            }
        });
        if refused.iter().any(|swap| work.is_compacting(swap.subject.id)) {
            work.pass = None;
        }
        for (id, partition) in swapped {
            self.schedule.set_failure(id, None);
            if let Some(readable) = self.view.readable(id) {
                readable.aborted.forget_before(readable.log.rewritten_end());
            }
            // The pass may have had no room for all the keys.
            if !work.is_compacting(id) && !work.queue.contains(&partition) {
                work.queue.push_back(partition);
            }
        }
    }

    /// A pass has changed nothing that matters, so the broker goes on without it.
    fn give_up(&self, pass: &Pass, error: &StorageError) {
        let Subject { id, partition, .. } = &*pass.subject;
        // Otherwise its files were deleted under it.
        if self.front.lock().state.allows_pass(&pass.subject, &pass.progress) {
            let (now_ms, cause) = (self.clock.now_ms(), error.to_string());
            if self.schedule.failure(*id).is_none_or(|(_, earlier)| earlier != cause) {
                tracing::warn!(%partition, cause, "cannot compact a partition; it grows meanwhile");
            }
            self.schedule.set_failure(*id, Some((now_ms, cause)));
            self.schedule.review_at(now_ms.saturating_add(RETRY_MS));
        }
    }

    fn commit_cleaning(&self, change: impl FnOnce(&mut State)) {
        let mut front = self.front.lock();
        if front.refusal().is_none() {
            front.state.advance(self.clock.now_ms());
            change(&mut front.state);
            if self.shipping.is_some() && front.state.has_writes() {
                front.sent.expect_cleaning();
                // The change may have to wait for its turn, and then only the flusher sends it.
                self.work.notify_one();
            }
            drop(front);
            self.flush();
        }
    }

    /// `None` for a log that is not yet durable, or deleted.
    fn judge(&self, subject: Subject, now_ms: i64) -> Option<Judged> {
        let readable = self.view.readable(subject.id)?;
        readable.log.date(now_ms);
        // A snapshot that was taken with a swap still lists them.
        readable.aborted.forget_before(readable.log.rewritten_end());
        let judged = self.look_at(subject, readable, now_ms);
        judged.verdict.review_at_ms.into_iter().for_each(|at_ms| self.schedule.review_at(at_ms));
        Some(judged)
    }

    fn look_at(&self, subject: Subject, readable: Readable, now_ms: i64) -> Judged {
        let segments = readable.log.extents();
        let facts = Facts {
            subject: &subject,
            segments: &segments,
            stable_offset: readable.watermarks.stable,
            min_roll_bytes: self.config.min_compaction_bytes.min(self.config.max_file_bytes() / 4),
            grace_end_ms: self.schedule.grace_end_ms(now_ms),
            now_ms,
        };
        let verdict = facts.verdict();
        Judged { subject, readable, segments, verdict }
    }

    /// It goes on working after the disk has failed.
    pub(super) fn describe_storage(&self) -> Vec<PartitionStorage> {
        let now_ms = self.clock.now_ms();
        let subjects = self.front.lock().state.subjects(|_| true);
        let describe = |subject: Subject| {
            let readable = self.view.readable(subject.id)?;
            let Judged { subject, readable, segments, verdict } =
                self.look_at(subject, readable, now_ms);
            Some(PartitionStorage {
                partition: subject.partition,
                start_offset: readable.watermarks.start,
                end_offset: readable.watermarks.high,
                bytes: segments.iter().map(|it| it.size).sum(),
                segments: segments.len(),
                compacted_before: subject.compacted.unique_before,
                aborted_transactions: readable.aborted.count(),
                holders: subject.holders.into_iter().map(|it| (it.group, it.offset)).collect(),
                waits_for: verdict.waits_for,
                compaction_error: self.schedule.failure(subject.id).map(|(_, cause)| cause),
            })
        };
        subjects.into_iter().filter_map(describe).collect()
    }
}

fn warn_once(judged: &[Judged], warned: &mut BTreeSet<(Arc<str>, Arc<str>)>) {
    let mut still_held = BTreeSet::new();
    for Judged { subject, verdict, .. } in judged {
        let pair = |group: &Arc<str>| (group.clone(), subject.partition.topic.clone());
        still_held.extend(subject.holders.iter().map(|it| pair(&it.group)));
        if let Some(group) = verdict.waits_for.as_ref().filter(|group| warned.insert(pair(group))) {
            tracing::warn!(
                "{} keeps records that it would have removed, since group {group:?} has not read \
                 them: run its job, or delete the group if the job is gone for good",
                subject.partition
            );
        }
    }
    warned.retain(|pair| still_held.contains(pair));
}
