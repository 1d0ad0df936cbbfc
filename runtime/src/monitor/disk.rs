//! Measures directories, away from the job's thread and not too often.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_client::{Client, DiskReadings};
use tokio::time::{Instant, timeout};

const INTERVAL: Duration = Duration::from_secs(5);
/// A disk that takes longer is reported as it was last time.
const PATIENCE: Duration = Duration::from_millis(500);
const MAX_DEPTH: u32 = 8;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct DiskUse {
    pub broker: DiskReadings,
    pub state: Option<u64>,
}

#[derive(Default)]
pub(super) struct Gauge(Arc<Mutex<Last>>);

#[derive(Default)]
struct Last {
    reading: DiskUse,
    due_at: Option<Instant>,
    is_measuring: bool,
}

impl Gauge {
    pub async fn read(&self, client: Option<&Client>, state_dir: Option<PathBuf>) -> DiskUse {
        if let Some(client) = client.filter(|_| self.claim()).cloned() {
            let last = self.0.clone();
            let measure = tokio::task::spawn_blocking(move || {
                let (broker, state) = (client.broker_disk(), state_dir.map(|it| size(&it, 0)));
                let last = &mut *last.lock();
                (last.reading, last.is_measuring) = (DiskUse { broker, state }, false);
            });
            let _ = timeout(PATIENCE, measure).await;
        }
        self.0.lock().reading
    }

    /// Whether it is the caller's turn to measure.
    fn claim(&self) -> bool {
        let (now, mut last) = (Instant::now(), self.0.lock());
        let is_due = !last.is_measuring && last.due_at.is_none_or(|at| at <= now);
        if is_due {
            (last.is_measuring, last.due_at) = (true, Some(now + INTERVAL));
        }
        is_due
    }
}

/// Files that come and go meanwhile are left out.
fn size(dir: &Path, depth: u32) -> u64 {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let sizes = entries.filter_map(|entry| match entry.metadata().ok()? {
        found if found.is_dir() => (depth < MAX_DEPTH).then(|| size(&entry.path(), depth + 1)),
        found => Some(found.len()),
    });
    sizes.sum()
}
