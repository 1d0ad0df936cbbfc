//! The channels between a running job and its handles.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_client::{Offsets, TopicPartition};
use tokio::sync::{mpsc, watch};

use super::Question;
use super::queries::MAX_QUESTIONS;
use crate::job::Deployment;

/// What a job has done since it was started. Only committed work counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Input records processed.
    pub records_read: u64,
    /// Dead letters written.
    pub dead_letters: u64,
    /// Rounds committed.
    pub rounds_committed: u64,
    /// Times that the job went back to its last commit.
    pub rounds_aborted: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub committed: BTreeMap<TopicPartition, i64>,
    pub stats: Stats,
}

/// The handles' ends. Dropping it stops the job.
pub(crate) struct Control {
    pub job: Arc<Deployment>,
    pub questions: mpsc::Sender<Question>,
    pub progress: watch::Receiver<Progress>,
    pub stop: watch::Sender<bool>,
}

/// The driver's ends.
pub(super) struct Inbox {
    pub questions: mpsc::Receiver<Question>,
    pub stop: StopSignal,
    progress: watch::Sender<Progress>,
}

pub(super) struct StopSignal(watch::Receiver<bool>);

pub(super) fn channel(job: Arc<Deployment>) -> (Inbox, Control) {
    let questions = mpsc::channel(MAX_QUESTIONS);
    let progress = watch::channel(Progress::default());
    let stop = watch::channel(false);
    (
        Inbox { questions: questions.1, stop: StopSignal(stop.1), progress: progress.0 },
        Control { job, questions: questions.0, progress: progress.1, stop: stop.0 },
    )
}

impl StopSignal {
    pub fn is_requested(&self) -> bool {
        *self.0.borrow() || self.0.has_changed().is_err()
    }

    pub async fn requested(&mut self) {
        // An error means that every handle is gone, which is a request too.
        let _ = self.0.wait_for(|&stop| stop).await;
    }
}

impl Inbox {
    pub fn is_stopping(&self) -> bool {
        self.stop.is_requested()
    }

    /// Tells the handles of newly committed positions, and adds to the statistics.
    pub fn publish(&self, positions: &Offsets, more: &Stats) {
        self.progress.send_modify(|Progress { committed, stats }| {
            committed
                .extend(positions.iter().map(|(partition, offset)| (partition.clone(), offset)));
            stats.records_read += more.records_read;
            stats.dead_letters += more.dead_letters;
            stats.rounds_committed += more.rounds_committed;
            stats.rounds_aborted += more.rounds_aborted;
        });
    }
}
