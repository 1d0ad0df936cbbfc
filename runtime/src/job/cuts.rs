//! Tells the sinks of this process up to where the job's outputs are whole.
//!
//! A **cut** is an offset in each output partition such that the records before them are all the results of some
//! input, and of no part of a source's transaction. The log cannot show that, since a reader meets the
//! partitions of a transaction one by one. The driver knows it, as long as it has every shard.

use std::collections::HashSet;
use std::time::Duration;

use semel_client::{Offsets, TopicPartition};
use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Cuts(watch::Sender<State>);

#[derive(Debug, PartialEq)]
pub(crate) enum Cut {
    /// After a setback it may lie before a cut that was given earlier.
    At(Offsets),
    /// The job is starting, or is in the middle of something, or another instance runs it.
    NotYet,
    /// Several instances write, or rounds are not transactions.
    Never,
}

#[derive(Default)]
struct State {
    /// It grows whenever all that is here is forgotten.
    epoch: u64,
    is_shared: bool,
    /// Whether the outputs have been whole in this epoch.
    has_settled: bool,
    /// The offsets after what this epoch had written by the last time that they were whole.
    whole: Offsets,
    /// The same for the commits since then.
    since: Offsets,
    /// The partitions that have been written to since then, or are about to be.
    open: HashSet<TopicPartition>,
    forgotten_at: Option<Instant>,
    /// When the first commit since the outputs were last whole ended.
    midway_since: Option<Instant>,
}

impl Cuts {
    /// The log may hold anything, until the next [`settle`](Self::settle).
    pub fn forget(&self, is_shared: bool) {
        let forgotten_at = Some(Instant::now());
        self.0.send_modify(|it| {
            *it = State { epoch: it.epoch + 1, is_shared, forgotten_at, ..State::default() }
        });
    }

    /// Comes before a commit that writes to these partitions.
    pub fn open<'a>(&self, partitions: impl Iterator<Item = &'a TopicPartition>) {
        self.0.send_if_modified(|state| {
            state.open.extend(partitions.cloned());
            false
        });
    }

    /// Takes the offsets after a commit's records.
    pub fn committed(&self, ends: &Offsets) {
        self.0.send_if_modified(|state| {
            state.since.merge(ends.clone());
            state.midway_since.get_or_insert_with(Instant::now);
            false
        });
    }

    /// What is committed is whole, and no commit is under way.
    pub fn settle(&self) {
        self.0.send_if_modified(|state| {
            let is_news = !state.has_settled || !state.open.is_empty();
            state.whole.merge(std::mem::take(&mut state.since));
            state.open.clear();
            (state.has_settled, state.midway_since) = (true, None);
            is_news
        });
    }

    /// The latest cut of the partitions whose ends `look_up` gives. Records of other writers lie before it
    /// wherever the job is not writing.
    pub async fn latest<E>(
        &self,
        look_up: impl Future<Output = Result<Offsets, E>>,
    ) -> Result<Cut, E> {
        let (before, is_shared) = {
            let state = self.0.borrow();
            (state.settled_in(), state.is_shared)
        };
        if is_shared {
            return Ok(Cut::Never);
        }
        // The ends come first: whatever the job has put before them is then whole, or in an open partition.
        let (ends, mut cut) = (look_up.await?, Cut::NotYet);
        self.0.send_if_modified(|state| {
            if before.is_some() && before == state.settled_in() {
                cut = state.cut(&ends).map_or(Cut::NotYet, Cut::At);
            }
            false
        });
        Ok(cut)
    }

    /// For how long the job has been in the middle of something. Before its first commit, that cannot be
    /// told from another instance running it, unless this one `is_working`.
    pub fn time_midway(&self, is_working: bool) -> Duration {
        let state = self.0.borrow();
        let unsettled_since = state.forgotten_at.filter(|_| is_working && !state.has_settled);
        let since = unsettled_since.or(state.midway_since).filter(|_| !state.is_shared);
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Ends when [`latest`](Self::latest) may have a later answer than it would have now.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.0.subscribe();
        async move { drop(changes.changed().await) }
    }
}

impl State {
    fn settled_in(&self) -> Option<u64> {
        self.has_settled.then_some(self.epoch)
    }

    fn cut(&mut self, ends: &Offsets) -> Option<Offsets> {
        // Remembered, so that there still is a cut once the job begins to write there.
        for (partition, end) in ends.iter().filter(|(at, _)| !self.open.contains(at)) {
            self.whole.insert(partition.clone(), self.whole.get(partition).unwrap_or(0).max(end));
        }
        ends.iter().map(|(at, _)| Some((at.clone(), self.whole.get(at)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(both: [i64; 2]) -> Offsets {
        (0..).map(|number| TopicPartition::new("t", number)).zip(both).collect()
    }

    async fn latest(cuts: &Cuts, ends: [i64; 2], meanwhile: impl FnOnce()) -> Cut {
        let look_up = async {
            meanwhile();
            Ok::<_, ()>(offsets(ends))
        };
        cuts.latest(look_up).await.unwrap()
    }

    fn commit(cuts: &Cuts, ends: [i64; 2]) {
        cuts.open(offsets(ends).iter().map(|(partition, _)| partition));
        cuts.committed(&offsets(ends));
    }

    #[tokio::test(start_paused = true)]
    async fn a_cut_stays_where_it_is_until_the_outputs_are_whole_again() {
        let cuts = Cuts::default();
        assert_eq!(latest(&cuts, [3, 4], || cuts.settle()).await, Cut::NotYet);
        assert_eq!(latest(&cuts, [3, 4], || ()).await, Cut::At(offsets([3, 4])));
        commit(&cuts, [5, 6]);
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(latest(&cuts, [6, 4], || ()).await, Cut::At(offsets([3, 4])));
        assert_eq!(cuts.time_midway(false), Duration::from_secs(3));
        // The ends can show a part of a commit that has ended since.
        assert_eq!(latest(&cuts, [6, 4], || cuts.settle()).await, Cut::At(offsets([6, 6])));
        assert_eq!(cuts.time_midway(true), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn there_is_no_cut_across_a_setback_or_with_several_writers() {
        let cuts = Cuts::default();
        cuts.settle();
        let setback = || {
            cuts.forget(false);
            cuts.settle();
        };
        assert_eq!(latest(&cuts, [1, 0], setback).await, Cut::NotYet);
        commit(&cuts, [5, 6]);
        assert_eq!(latest(&cuts, [6, 7], || ()).await, Cut::NotYet);
        cuts.forget(true);
        assert_eq!(latest(&cuts, [6, 7], || ()).await, Cut::Never);
    }
}
