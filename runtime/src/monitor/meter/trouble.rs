//! Runs of failures, and how something outside the job fares.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// An error's text can quote a record.
const MAX_CAUSE_BYTES: usize = 1024;
/// A failure comes sooner than this after the call that it ended.
const VERDICT_TIME: Duration = Duration::from_secs(1);

/// Failures with no success between them.
#[derive(Clone)]
pub(crate) struct Trouble {
    pub since: Instant,
    pub last_at: Instant,
    pub count: u64,
    /// The words of the last, and the step that it came from.
    pub cause: String,
    pub step: Option<String>,
}

impl Trouble {
    pub fn add(run: &mut Option<Self>, mut cause: String, step: Option<&str>) {
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        let last_at = Instant::now();
        let (since, count) = run.as_ref().map_or((last_at, 1), |run| (run.since, run.count + 1));
        *run = Some(Self { since, last_at, count, cause, step: step.map(String::from) });
    }
}

/// How a sink, or a step's calls, fare.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<Record>>);

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub failures: u64,
    pub trouble: Option<Trouble>,
    pub calling_since: Option<Instant>,
    /// When the last call ended, unless it failed.
    answered_at: Option<Instant>,
}

impl Record {
    /// A sink with nothing to store shows that it is back only by answering and then being quiet.
    fn forget_what_is_over(&mut self) {
        if self.answered_at.is_some_and(|at| at.elapsed() >= VERDICT_TIME) {
            self.trouble = None;
        }
    }
}

/// Marks a sink's call as under way, until it is dropped.
pub(crate) struct Calling(Health);

impl Drop for Calling {
    fn drop(&mut self) {
        let mut record = self.0.0.lock();
        (record.calling_since, record.answered_at) = (None, Some(Instant::now()));
    }
}

impl Health {
    pub fn calling(&self) -> Calling {
        let mut record = self.0.lock();
        record.forget_what_is_over();
        (record.calling_since, record.answered_at) = (Some(Instant::now()), None);
        Calling(self.clone())
    }

    pub fn failed(&self, cause: &(impl ToString + ?Sized)) {
        let record = &mut *self.0.lock();
        (record.failures, record.answered_at) = (record.failures + 1, None);
        Trouble::add(&mut record.trouble, cause.to_string(), None);
    }

    /// Says whether that ends a run of failures.
    pub fn worked(&self) -> bool {
        self.0.lock().trouble.take().is_some()
    }

    pub(crate) fn read(&self) -> Record {
        let mut record = self.0.lock();
        record.forget_what_is_over();
        record.clone()
    }
}
