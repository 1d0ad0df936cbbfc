//! What a sink's task shares with the job's handle.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use super::position::covers;
use crate::monitor::meter::Health;

pub(super) struct Link {
    /// `JOB.NAME`
    pub name: Arc<str>,
    pub topic: Arc<str>,
    /// The offsets that are known to be stored, once the position has been read.
    pub stored: watch::Sender<Option<Vec<i64>>>,
    /// The offsets that the latest drain waits for.
    pub wanted: watch::Sender<Vec<i64>>,
    /// Wanted offsets of which all is stored but a transaction that the job has only a part of.
    pub excused: watch::Sender<Option<Vec<i64>>>,
    /// Held during a commit, which a shutdown lets finish.
    pub committing: Mutex<()>,
    /// The sinks of one database share it.
    pub health: Health,
}

impl Link {
    /// Waits until what lies before `ends` is stored, as far as it can be.
    pub async fn drain(&self, ends: Vec<i64>) {
        let (mut stored, mut excused) = (self.stored.subscribe(), self.excused.subscribe());
        self.excused.send_replace(None);
        self.wanted.send_replace(ends.clone());
        let reached = |at: &Option<Vec<i64>>| at.as_ref().is_some_and(|at| covers(at, &ends));
        tokio::select! {
            biased;
            _ = stored.wait_for(reached) => {}
            _ = excused.wait_for(reached) => {}
        }
    }
}
