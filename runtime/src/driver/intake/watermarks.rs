//! The watermark of each input partition that has event time. It is committed as the metadata of the
//! partition's offset, so the two never disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::Alarms;
use tokio::time::Instant;

use super::backlog::Backlog;
use crate::job::routing::floor_at;
use crate::job::topics::{stored_watermark, watermark_metadata};
use crate::job::{Deployment, Layout, Slot};
use crate::monitor::meter::Waiting;

/// No wait is planned for longer. The driver looks again when it ends.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Partitions that have little to read are taken together, so that all are read in about this many passes.
const PASSES_OVER_ALL: usize = 64;
/// As long as those taken have less than this.
const LITTLE_BYTES: usize = 256 << 10;

pub(crate) struct Watermarks {
    job: Arc<Deployment>,
    layout: Arc<Layout>,
    /// By slot.
    marks: Vec<Option<Mark>>,
    /// By input, for the patterns that are read here.
    floors: BTreeMap<usize, Floor>,
}

/// The least watermark of a pattern's partitions. It is stored, since they may all be deleted.
struct Floor {
    ms: i64,
    stored_ms: i64,
}

struct Mark {
    ms: i64,
    /// How far the last pass that read the partition moved it.
    stride_ms: i64,
    /// When the partition was last known to have records.
    heard_at: Instant,
    /// When a record or idleness last set it.
    set_at: Instant,
    /// What it has been raised to without a record, since the last checkpoint.
    raised_ms: i64,
    is_stored: bool,
    /// If another instance reads it, the offset that was last seen.
    offset: i64,
}

/// A partition that has records to read.
struct Unread {
    ms: i64,
    stride_ms: i64,
    bytes: usize,
}

/// What idle partitions allow now, and when that may change.
#[derive(Default)]
pub(crate) struct Idleness {
    /// Slots and their new watermarks.
    pub raises: Vec<(usize, i64)>,
    pub next_at: Option<Instant>,
}

impl Watermarks {
    pub fn of(job: Arc<Deployment>, layout: Arc<Layout>, committed: &Offsets) -> Self {
        let now = Instant::now();
        let starts = starts(&layout.slots, |slot| stored_watermark(committed, &slot.partition));
        let marks = layout.slots.iter().zip(starts).map(|(slot, (ms, is_stored))| {
            job.plan.is_timed(slot.source).then_some(Mark {
                ms,
                stride_ms: 0,
                raised_ms: i64::MIN,
                heard_at: now,
                set_at: now,
                is_stored: is_stored || !slot.is_own,
                offset: 0,
            })
        });
        Self { marks: marks.collect(), floors: BTreeMap::new(), job, layout }
    }

    /// Starts no partition of a pattern below its floor, so that a new topic reopens nothing that has closed.
    pub fn start_from(&mut self, floors: &BTreeMap<usize, i64>) {
        for (&input, &ms) in floors {
            self.floors.insert(input, Floor { ms, stored_ms: ms });
            for mark in self.marks[self.layout.of_source(input)].iter_mut().flatten() {
                mark.ms = if mark.is_stored { mark.ms.max(ms) } else { ms };
            }
        }
    }

    /// Takes the patterns of the first `stages` as complete, even if they match no topic.
    pub fn finish_floors(&mut self, stages: u32) {
        let finished = self.floors.iter_mut().filter(|(it, _)| self.job.is_finished(**it, stages));
        finished.for_each(|(_, floor)| floor.ms = i64::MAX);
    }

    pub fn has_new_floor(&self) -> bool {
        self.floors.values().any(|floor| floor.ms > floor.stored_ms)
    }

    /// The floors that have risen, for the closing round to commit.
    pub fn take_floors(&mut self) -> Offsets {
        let mut risen = Offsets::new();
        for (&input, floor) in &mut self.floors {
            let marks = self.marks[self.layout.of_source(input)].iter().flatten();
            floor.ms = floor.ms.max(marks.map(|mark| mark.ms).min().unwrap_or(i64::MIN));
            if std::mem::replace(&mut floor.stored_ms, floor.ms) < floor.ms {
                let at = floor_at(&self.job.plan.inputs()[input].name);
                risen.insert_with_metadata(at, 0, watermark_metadata(floor.ms));
            }
        }
        risen
    }

    pub fn get(&self, slot: usize) -> Option<i64> {
        self.marks[slot].as_ref().map(|mark| mark.ms)
    }

    /// The least watermark of our partitions of each input. Having none of them holds nothing up,
    /// unless a pattern may find some.
    pub fn of_inputs(&self) -> Vec<i64> {
        let own =
            |input| self.layout.of_source(input).filter(|&slot| self.layout.slots[slot].is_own);
        let least = |input| own(input).map(|slot| self.get(slot).unwrap_or(i64::MIN)).min();
        let floor = |input| self.floors.get(&input).map_or(i64::MAX, |floor| floor.ms);
        (0..self.job.inputs.len())
            .map(|input| least(input).unwrap_or_else(|| floor(input)))
            .collect()
    }

    /// Takes what another instance has committed of one of its partitions.
    pub fn observe(&mut self, slot: usize, ms: i64, offset: i64, has_unread: bool) {
        let Some(mark) = &mut self.marks[slot] else { return };
        if std::mem::replace(&mut mark.offset, offset) != offset || has_unread {
            (mark.heard_at, mark.set_at) = (Instant::now(), Instant::now());
        }
        self.raise(slot, ms);
    }

    /// Takes a partition's watermark after a pass has read from it.
    pub fn read_up_to(&mut self, slot: usize, ms: i64) {
        let Some(mark) = &mut self.marks[slot] else { return };
        mark.stride_ms = if mark.ms == i64::MIN { 0 } else { ms.saturating_sub(mark.ms) };
        (mark.ms, mark.heard_at, mark.set_at) = (ms, Instant::now(), Instant::now());
    }

    /// Notes that a partition holds records that cannot be read yet.
    pub fn heard_from(&mut self, slot: usize) {
        self.marks[slot].iter_mut().for_each(|mark| mark.heard_at = Instant::now());
    }

    /// Says whether the watermark moved.
    pub fn raise(&mut self, slot: usize, ms: i64) -> bool {
        let mark = self.marks[slot].as_mut().filter(|mark| mark.ms < ms);
        mark.map(|mark| (mark.ms, mark.raised_ms, mark.set_at) = (ms, ms, Instant::now())).is_some()
    }

    /// Each slot's watermark, to [go back](Self::go_back) to.
    pub fn checkpoint(&mut self) -> Vec<i64> {
        self.marks.iter_mut().flatten().for_each(|mark| mark.raised_ms = i64::MIN);
        self.marks.iter().flatten().map(|mark| mark.ms).collect()
    }

    /// Returns the raises since then, which running the same records again would not bring back.
    pub fn go_back(&mut self, checkpoint: &[i64]) -> Vec<(usize, i64)> {
        let marks =
            self.marks.iter_mut().enumerate().filter_map(|(slot, it)| Some((slot, it.as_mut()?)));
        let raises = marks.zip(checkpoint).map(|((slot, mark), &ms)| {
            mark.ms = ms;
            (slot, std::mem::replace(&mut mark.raised_ms, i64::MIN))
        });
        raises.collect()
    }

    /// Closes the slots that are ahead of the slowest one with unread records by more than its stride.
    /// Those that are merged by their timestamps have an order already.
    pub fn close_those_ahead(&self, open: &mut [bool], backlog: &Backlog) {
        let unmerged =
            || self.marks.iter().enumerate().filter(|(slot, _)| !backlog.is_merged(*slot));
        let marks = || unmerged().filter_map(|(slot, mark)| Some((slot, mark.as_ref()?)));
        let unread = marks().filter(|&(slot, _)| open[slot] && backlog.has_unread(slot));
        let unread = unread.map(|(slot, mark)| Unread {
            ms: mark.ms,
            stride_ms: mark.stride_ms,
            bytes: backlog.unread_bytes(slot).unwrap_or(usize::MAX),
        });
        let Some(limit_ms) = limit_ms(unread.collect(), self.marks.len()) else { return };
        marks().filter(|(_, mark)| mark.ms > limit_ms).for_each(|(slot, _)| open[slot] = false);
    }

    /// The offsets that a round commits. The first round also stores the partitions that it did not read,
    /// which tells them from those that are added later.
    pub fn offsets(&mut self, moved: &BTreeSet<usize>, backlog: &Backlog) -> Offsets {
        let mut offsets = Offsets::new();
        for (slot, mark) in self.marks.iter_mut().enumerate() {
            if moved.contains(&slot) || mark.as_ref().is_some_and(|mark| !mark.is_stored) {
                let metadata = mark.as_mut().map_or_else(String::new, |mark| {
                    mark.is_stored = true;
                    watermark_metadata(mark.ms)
                });
                let partition = self.layout.slots[slot].partition.clone();
                offsets.insert_with_metadata(partition, backlog.position(slot), metadata);
            }
        }
        offsets
    }

    /// Watermarks move for idleness only when that fires a timer, so an idle job writes nothing.
    pub fn idleness(&self, alarms: &[Alarms], backlog: &Backlog, now: Instant) -> Idleness {
        let mut idleness = Idleness::default();
        let mut look_at =
            |at: Instant| idleness.next_at = Some(idleness.next_at.unwrap_or(at).min(at));
        let idle_at = |slot: usize, mark: &Mark| {
            let timeout = self.job.plan.timing(self.layout.slots[slot].source)?.idle_timeout?;
            (!backlog.has_unread(slot)).then(|| mark.heard_at + timeout)
        };
        // A record that is stamped now must not be late, whatever other partitions say.
        let now_ms = self.job.client.now_ms();
        let limit_ms = |slot: usize| {
            let timing = self.job.plan.timing(self.layout.slots[slot].source);
            now_ms - timing.map_or(0, |timing| timing.lateness_ms)
        };
        let mut raises = Vec::new();
        for (_, timer_ms, marks) in self.pending(alarms) {
            let behind = marks.iter().filter(|(_, mark)| mark.ms <= timer_ms);
            let idle_ats: Option<Vec<_>> =
                behind.map(|&(slot, mark)| idle_at(slot, mark)).collect();
            let Some(all_idle_at) = idle_ats.and_then(|ats| ats.into_iter().max()) else {
                continue;
            };
            if all_idle_at > now {
                look_at(all_idle_at);
                continue;
            }
            let (idle, active): (Vec<_>, Vec<_>) = (marks.into_iter())
                .partition(|&(slot, mark)| idle_at(slot, mark).is_some_and(|at| at <= now));
            let drifted = idle.iter().filter(|(_, mark)| mark.ms > i64::MIN).map(|(_, mark)| {
                mark.ms.saturating_add(now.duration_since(mark.set_at).as_millis() as i64)
            });
            let behind = idle.iter().filter(|(_, mark)| mark.ms <= timer_ms);
            let most_ms = behind.map(|&(slot, _)| limit_ms(slot)).min().unwrap_or(i64::MAX);
            let followed = active.iter().map(|(_, mark)| mark.ms).min().or(drifted.max());
            match followed.map(|ms| ms.min(most_ms)) {
                Some(ms) if ms > timer_ms => {
                    raises.extend(idle.iter().map(|&(slot, _)| (slot, ms.min(limit_ms(slot)))))
                }
                Some(ms) => {
                    look_at(
                        now + Duration::from_millis(timer_ms.abs_diff(ms) + 1).min(LONGEST_WAIT),
                    );
                }
                None => {}
            }
        }
        Idleness { raises, ..idleness }
    }

    /// For each step with event timers, the partition that is furthest behind them.
    pub fn waiting(&self, alarms: &[Alarms]) -> Vec<Waiting> {
        let waiting = self.pending(alarms).filter_map(|(step, timer_ms, marks)| {
            let &(slot, mark) = marks.iter().min_by_key(|(_, mark)| mark.ms)?;
            (mark.ms <= timer_ms).then(|| Waiting {
                step: self.job.plan.step_name(step).into(),
                partition: self.layout.slots[slot].partition.clone(),
                watermark_ms: (mark.ms > i64::MIN).then_some(mark.ms),
                timer_ms,
                others_are_past: marks.iter().any(|(_, mark)| mark.ms > timer_ms),
            })
        });
        waiting.collect()
    }

    /// Each step that has event timers, the first of them, and the partitions that it follows.
    fn pending(
        &self,
        alarms: &[Alarms],
    ) -> impl Iterator<Item = (usize, i64, Vec<(usize, &Mark)>)> {
        let steps = self.job.plan.waiting_steps().iter().zip(alarms);
        steps.filter(|(_, alarms)| alarms.event_ms < i64::MAX).filter_map(|(&step, alarms)| {
            let slots =
                self.job.plan.clocks(step)?.iter().flat_map(|&input| self.layout.of_source(input));
            let marks = slots.filter_map(|slot| Some((slot, self.marks[slot].as_ref()?)));
            Some((step, alarms.event_ms, marks.collect()))
        })
    }
}

/// The greatest watermark at which a pass reads a partition. A pass looks at all `slots`, so one pass for
/// each partition would take quadratic time.
fn limit_ms(mut unread: Vec<Unread>, slots: usize) -> Option<i64> {
    let slowest = unread.iter().min_by_key(|it| it.ms)?;
    let (limit_ms, mut bytes) = (slowest.ms.saturating_add(slowest.stride_ms), 0usize);
    let last = (slots / PASSES_OVER_ALL).min(unread.len() - 1);
    unread.select_nth_unstable_by_key(last, |it| it.ms);
    unread[..last].sort_unstable_by_key(|it| it.ms);
    let fills_the_pass = unread[..last].iter().position(|it| {
        bytes = bytes.saturating_add(it.bytes);
        bytes >= LITTLE_BYTES
    });
    Some(limit_ms.max(unread[fills_the_pass.unwrap_or(last)].ms))
}

/// The watermark that each slot starts with, and whether it is its own. A partition that was added must not
/// bring records for windows that have closed, so it takes the least of its source on its shard.
fn starts(slots: &[Slot], stored: impl Fn(&Slot) -> Option<i64>) -> Vec<(i64, bool)> {
    let (stored, mut least) = (Vec::from_iter(slots.iter().map(stored)), BTreeMap::new());
    for (slot, ms) in slots.iter().zip(&stored).filter_map(|(slot, ms)| Some((slot, (*ms)?))) {
        let least = least.entry((slot.source, slot.shard)).or_insert(ms);
        *least = ms.min(*least);
    }
    let start = |(slot, ms): (&Slot, Option<i64>)| {
        let inherited = || least.get(&(slot.source, slot.shard)).copied();
        (ms.or_else(inherited).unwrap_or(i64::MIN), ms.is_some())
    };
    slots.iter().zip(stored).map(start).collect()
}

#[test]
fn a_start_looks_up_each_partition_once() {
    let slot = |index: u32| {
        let partition = semel_client::TopicPartition::new("in", index);
        Slot { source: 0, partition, shard: index % 3, is_own: true }
    };
    let lookups = std::cell::Cell::new(0);
    let starts = starts(&Vec::from_iter((0..900).map(slot)), |slot| {
        lookups.set(lookups.get() + 1);
        [Some(70), Some(50), None, Some(60)].get(slot.partition.partition() as usize).copied()?
    });
    let none = (i64::MIN, false);
    assert_eq!(
        starts[..7],
        [(70, true), (50, true), none, (60, true), (50, false), none, (60, false)]
    );
    assert_eq!(lookups.get(), 900);
}

#[test]
fn many_short_partitions_take_few_passes_and_a_long_one_is_not_overtaken() {
    let unread = |from_ms: i64, bytes| {
        Vec::from_iter((from_ms..9000).rev().map(|ms| Unread { ms, stride_ms: 0, bytes }))
    };
    let passes = std::iter::successors(Some(-1), |ms| limit_ms(unread(ms + 1, 100), 9000));
    assert_eq!(passes.skip(1).take(100).count(), PASSES_OVER_ALL);
    assert_eq!(limit_ms(unread(0, usize::MAX), 9000), Some(0));
}
