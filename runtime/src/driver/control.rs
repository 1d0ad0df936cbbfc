//! The channels between a running job and its handles.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_client::{Offsets, TopicPartition};
use tokio::sync::{mpsc, oneshot, watch};

use tokio::time::Instant;

use super::Question;
use super::state::queries::MAX_QUESTIONS;
use crate::job::Deployment;
use crate::monitor::meter::{Stats, Waiting};

/// A partition that holds up the others for this long is logged.
const HOLD_UP_WARNING: std::time::Duration = std::time::Duration::from_secs(30);
const LATE_WARNING_INTERVAL: std::time::Duration = std::time::Duration::from_secs(60);

/// A request to be told when the job has nothing left to do but wait for input or for time to pass.
pub(crate) struct Settle {
    /// How many [stages](Deployment::finish_stages) of the input to take as complete first.
    pub finish: u32,
    pub reply: oneshot::Sender<()>,
}

pub(super) struct Settling {
    requests: mpsc::Receiver<Settle>,
    waiting: Vec<Settle>,
}

impl Settling {
    /// Cancel-safe. `None` if there is no room, or no handle.
    pub async fn receive(&mut self) -> Option<()> {
        self.waiting.retain(|settle| !settle.reply.is_closed());
        (self.waiting.len() < MAX_QUESTIONS).then_some(())?;
        self.requests.recv().await.map(|settle| self.waiting.push(settle))
    }

    pub fn stages_to_finish(&self) -> u32 {
        self.waiting.iter().map(|settle| settle.finish).max().unwrap_or(0)
    }

    pub fn answer(&mut self, finished: bool) {
        for settle in self.waiting.extract_if(.., |settle| finished || settle.finish == 0) {
            // The caller may have stopped waiting.
            let _ = settle.reply.send(());
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub waiting: Vec<Waiting>,
    pub committed: BTreeMap<TopicPartition, i64>,
    pub stats: Stats,
    /// Whether the state may reflect commits that still wait for the replica.
    pub is_ahead: bool,
    /// How often the job has found the disk full, and the latest such error.
    pub disk_full: Option<(u64, crate::Error)>,
}

/// The handles' ends. Dropping it stops the job.
pub(crate) struct Control {
    pub job: Arc<Deployment>,
    pub questions: mpsc::Sender<Question>,
    pub settle: mpsc::Sender<Settle>,
    pub progress: watch::Receiver<Progress>,
    pub stop: watch::Sender<bool>,
}

/// The driver's ends.
pub(super) struct Inbox {
    pub questions: mpsc::Receiver<Question>,
    pub settling: Settling,
    pub stop: StopSignal,
    pub pause: watch::Receiver<bool>,
    progress: watch::Sender<Progress>,
    /// The hold-up by one partition that was last seen, since when, and whether it has been logged.
    hold_up: Option<(Waiting, Instant, bool)>,
    warned_of_late_at: Option<Instant>,
}

pub(super) struct StopSignal(watch::Receiver<bool>);

pub(super) fn channel(job: Arc<Deployment>) -> (Inbox, Control) {
    let questions = mpsc::channel(MAX_QUESTIONS);
    let progress = watch::channel(Progress::default());
    let stop = watch::channel(false);
    let (settle, requests) = mpsc::channel(MAX_QUESTIONS);
    let settling = Settling { requests, waiting: Vec::new() };
    (
        Inbox {
            questions: questions.1,
            settling,
            stop: StopSignal(stop.1),
            pause: job.pause.subscribe(),
            progress: progress.0,
            hold_up: None,
            warned_of_late_at: None,
        },
        Control { job, questions: questions.0, settle, progress: progress.1, stop: stop.0 },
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

    pub fn publish_waiting(&mut self, waiting: Vec<Waiting>) {
        match (&mut self.hold_up, waiting.iter().find(|waiting| waiting.others_are_past)) {
            (Some((last, since, is_logged)), Some(present)) if last == present => {
                if since.elapsed() >= HOLD_UP_WARNING && !std::mem::replace(is_logged, true) {
                    tracing::warn!("{present}. An idle timeout would let it go on");
                }
            }
            (last, present) => {
                *last = present.map(|present| (present.clone(), Instant::now(), false))
            }
        }
        // Nobody waits for this to change.
        self.progress.send_if_modified(|progress| {
            progress.waiting = waiting;
            false
        });
    }

    pub fn publish_ahead(&self, is_ahead: bool) {
        self.progress.send_if_modified(|progress| {
            progress.is_ahead = is_ahead;
            false
        });
    }

    /// Logs what the job has kept as late so far, unless it has lately.
    pub fn warn_of_late_records(&mut self, job: &str) {
        if self.warned_of_late_at.is_none_or(|at| at.elapsed() >= LATE_WARNING_INTERVAL)
            && let Some(lateness) = self.progress.borrow().stats.lateness(job)
        {
            tracing::warn!("so far {lateness}");
            self.warned_of_late_at = Some(Instant::now());
        }
    }

    pub fn publish_disk_full(&self, error: &crate::Error) {
        self.progress.send_modify(|Progress { disk_full, .. }| {
            *disk_full = Some((disk_full.as_ref().map_or(0, |it| it.0) + 1, error.clone()));
        });
    }

    pub fn has_met_full_disk(&self) -> bool {
        self.progress.borrow().disk_full.is_some()
    }

    /// Replaces the committed positions, since a topic may have been created again.
    pub fn publish_assigned(&self, positions: &Offsets) {
        let positions = positions.iter().map(|(partition, offset)| (partition.clone(), offset));
        self.progress.send_modify(|progress| progress.committed = positions.collect());
    }

    /// Tells the handles of newly committed positions, and adds to the statistics.
    pub fn publish(&self, positions: &Offsets, more: &Stats) {
        self.progress.send_modify(|Progress { committed, stats, .. }| {
            committed
                .extend(positions.iter().map(|(partition, offset)| (partition.clone(), offset)));
            stats.add(more);
        });
    }
}
