//! Tells the sinks of this process up to where the job's outputs are whole.
//!
//! A **cut** is an offset in each output partition such that the records before them are all the results of some
//! input, and of no part of a source's transaction. The log cannot show that, since a reader meets the
//! partitions of a transaction one by one. The driver knows it, as long as it has every shard.

use std::collections::HashSet;

use semel_client::{Offsets, TopicPartition};
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Cuts(watch::Sender<State>);

#[derive(Debug, PartialEq)]
pub(crate) enum Cut {
    /// It may lie before a cut that was given earlier.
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
}

impl Cuts {
    /// The log may hold anything, until the next [`settle`](Self::settle).
    pub fn forget(&self, is_shared: bool) {
        self.0.send_modify(|it| *it = State { epoch: it.epoch + 1, is_shared, ..State::default() });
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
            false
        });
    }

    /// What is committed is whole, and no commit is under way.
    pub fn settle(&self) {
        self.0.send_if_modified(|state| {
            let is_news = !state.has_settled || !state.open.is_empty();
            state.whole.merge(std::mem::take(&mut state.since));
            state.open.clear();
            state.has_settled = true;
            is_news
        });
    }

    /// The latest cut of the partitions whose ends `look_up` gives. Records of other writers lie before it
    /// wherever the job is not writing.
    pub async fn latest<E>(
        &self,
        look_up: impl Future<Output = Result<Offsets, E>>,
    ) -> Result<Cut, E> {
        let settled_in = |state: &State| state.has_settled.then_some(state.epoch);
        let before = settled_in(&self.0.borrow());
        // The ends come first: whatever the job has put before them is then whole, or in an open partition.
        let ends = look_up.await?;
        let state = self.0.borrow();
        if state.is_shared {
            return Ok(Cut::Never);
        }
        if before.is_none() || before != settled_in(&state) {
            return Ok(Cut::NotYet);
        }
        let offsets = ends.iter().map(|(partition, end)| {
            let whole = state.whole.get(partition);
            let offset = if state.open.contains(partition) { whole } else { whole.max(Some(end)) };
            Some((partition.clone(), offset?))
        });
        Ok(offsets.collect::<Option<Offsets>>().map_or(Cut::NotYet, Cut::At))
    }

    /// Ends when [`latest`](Self::latest) may have a later answer than it would have now.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.0.subscribe();
        async move { drop(changes.changed().await) }
    }
}
