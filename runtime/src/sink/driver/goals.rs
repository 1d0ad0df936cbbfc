//! Chooses the cut that a database's next transaction goes to.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_client::{Consumer, Offsets, TopicPartition};

use crate::Error;
use crate::job::Deployment;
use crate::job::cuts::Cut;
use crate::job::topics::{JobTopic, committed_from_start};
use crate::sink::setback::Setback;

/// A transaction takes no more offsets than this, if an earlier cut is known.
const STRIDE: i64 = 1 << 16;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_EARLIER_CUTS: usize = 256;
/// How long a drain waits for the rest of a transaction that the job has a part of.
const STALL_TIME: Duration = Duration::from_secs(2);

pub(super) struct Goals {
    job: Arc<Deployment>,
    ends: Consumer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    partitions: BTreeSet<TopicPartition>,
    /// Whether the job writes any of them.
    has_outputs: bool,
    has_others: bool,
    /// Compaction that does not wait for the sinks may have taken what an earlier cut needs.
    needs_newest: bool,
    has_warned: bool,
    earlier: Earlier,
}

impl Goals {
    pub async fn new(job: Arc<Deployment>) -> Result<Self, Error> {
        let ends = job.outer_client.consumer(committed_from_start()).await?;
        Ok(Self { job, ends, state: Mutex::default() })
    }

    pub fn add(&self, sink: &str, topic: &JobTopic) {
        let (job, state) = (&self.job, &mut *self.state.lock());
        let is_output = job.may_write(topic.name());
        let was_mixed = state.has_outputs && state.has_others;
        if !is_output && job.client.is_remote() {
            tracing::warn!(
                sink,
                topic = topic.name(),
                "the job does not write this topic, so the database may show a part of a \
                 transaction of its writer's"
            );
        }
        state.partitions.extend(topic.partitions.iter().cloned());
        state.has_outputs |= is_output;
        state.has_others |= !is_output;
        if state.has_outputs && state.has_others && !was_mixed {
            tracing::warn!(
                sink,
                "the database gets topics that the job writes and topics that it does not, so the \
                 tables of the latter may be ahead. To keep them together, let the job write them all"
            );
        }
        state.needs_newest |= topic.compacted && job.client.is_remote();
        // Compaction has not been waiting for the new sink.
        state.earlier = Earlier::default();
    }

    /// A cut for readers that are at these offsets.
    pub async fn next(&self, readers: &[Offsets]) -> Result<Cut, Setback> {
        let partitions = || readers.iter().flat_map(Offsets::iter).map(|(at, _)| at);
        self.state.lock().partitions.extend(partitions().cloned());
        let (cut, outputs) = (self.newest().await?, self.job.outputs_now());
        let state = &mut *self.state.lock();
        let Cut::At(newest) = cut else {
            if cut == Cut::Never && !std::mem::replace(&mut state.has_warned, true) {
                tracing::warn!(
                    "the database may show a part of a transaction: it gets whole ones only while \
                     one instance runs the whole job, with exactly-once"
                );
            }
            return Ok(cut);
        };
        // A cut that lacks a new partition of the job's is none.
        let is_followed = |it: &&JobTopic| partitions().any(|at| at.topic() == it.name());
        let mut lasts = outputs.iter().filter(is_followed).filter_map(|it| it.partitions.last());
        if let Some(new) = lasts.find(|last| !partitions().any(|at| at == *last)) {
            return Err(Setback::TryAgain(format!("partition {new} is new")));
        }
        Ok(Cut::At(state.earlier.choose(readers, newest)))
    }

    /// Whether the job has stopped in the middle of a transaction, as when its source has.
    pub fn is_stalled(&self) -> bool {
        let time = self.job.cuts.time_midway(*self.job.arrivals.is_working.borrow());
        self.state.lock().has_outputs && time >= STALL_TIME
    }

    /// Notes cuts while the database is slow or down, so that it can catch up in steps.
    pub async fn keep_sampling(&self) -> Infallible {
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            let needs_newest = self.state.lock().needs_newest;
            if !needs_newest && let Ok(Cut::At(cut)) = self.newest().await {
                self.state.lock().earlier.push(cut);
            }
        }
    }

    async fn newest(&self) -> Result<Cut, semel_client::Error> {
        let (partitions, has_outputs) = {
            let state = self.state.lock();
            (Vec::from_iter(state.partitions.iter().cloned()), state.has_outputs)
        };
        // The built-in broker looks all ends up under one lock.
        let ends = self.ends.end_offsets(&partitions);
        if has_outputs { self.job.cuts.latest(ends).await } else { ends.await.map(Cut::At) }
    }
}

/// Cuts that the readers have not reached, oldest first.
#[derive(Default)]
struct Earlier(Vec<Offsets>);

impl Earlier {
    fn push(&mut self, cut: Offsets) {
        let cuts = &mut self.0;
        if cuts.last() != Some(&cut) {
            cuts.push(cut);
        }
        if cuts.len() > MAX_EARLIER_CUTS {
            let total = |at: usize| cuts[at].iter().map(|(_, offset)| offset).sum::<i64>();
            let least_missed = (1..cuts.len() - 1).min_by_key(|at| total(at + 1) - total(at - 1));
            cuts.remove(least_missed.unwrap_or(0));
        }
    }

    /// The furthest cut within a stride, or else the nearest.
    fn choose(&mut self, readers: &[Offsets], newest: Offsets) -> Offsets {
        let distance = |cut: &Offsets| -> Option<i64> {
            let offsets = readers.iter().flat_map(Offsets::iter);
            offsets.map(|(at, offset)| Some(cut.get(at)? - offset).filter(|it| *it >= 0)).sum()
        };
        self.0.retain(|cut| distance(cut) > Some(0));
        if distance(&newest) <= Some(STRIDE) {
            return newest;
        }
        let near = self.0.iter().rfind(|cut| distance(cut) <= Some(STRIDE));
        near.or(self.0.first()).cloned().unwrap_or(newest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: i64) -> Offsets {
        [(TopicPartition::new("t", 0), offset)].into()
    }

    #[test]
    fn a_long_outage_leaves_few_cuts_that_are_spread_evenly() {
        let (mut earlier, end) = (Earlier::default(), 2000 * STRIDE);
        (1..=2000).for_each(|step| earlier.push(at(step * STRIDE)));
        assert_eq!(earlier.0.len(), MAX_EARLIER_CUTS);
        let mut reached = 0;
        while reached < end {
            let next = earlier.choose(&[at(reached)], at(end)).iter().next().unwrap().1;
            assert!((1..=16 * STRIDE).contains(&(next - reached)), "from {reached} to {next}");
            reached = next;
        }
    }

    #[test]
    fn no_cut_is_chosen_that_one_of_the_readers_has_passed() {
        let mut earlier = Earlier(vec![at(10), at(3 * STRIDE)]);
        assert_eq!(earlier.choose(&[at(0), at(20)], at(4 * STRIDE)), at(3 * STRIDE));
    }
}
