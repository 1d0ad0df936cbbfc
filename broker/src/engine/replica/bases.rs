//! Writing bases beside the commits, one at a time.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use semel_storage::replica::{Keeper, Link, Origin, ReplicaError};
use semel_storage::store::{Image, OwnerState, Store};

use crate::OpenError;
use crate::replica::ReplicaConfig;

/// After a base has failed, the next is not begun for this long.
const RETRY_MS: u64 = 10_000;

pub(super) struct BaseWriter {
    shared: Arc<Shared>,
    /// `None` in a simulation.
    thread: Option<Mutex<Option<JoinHandle<()>>>>,
}

struct Shared {
    /// Locked while a base is written.
    keeper: Mutex<Keeper>,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    is_writing: bool,
    began_ms: i64,
    is_restorable: bool,
    failure: Option<String>,
    is_fatal: bool,
}

impl BaseWriter {
    /// Begins the first base at once, if the replica cannot be restored without one. It waits for a
    /// small one, which costs no more than a request or two.
    pub fn new(
        config: &ReplicaConfig,
        origin: &Origin,
        store: &Store,
        owner: impl FnOnce() -> OwnerState,
    ) -> Result<Self, OpenError> {
        let mut keeper = Keeper::new(config.replica.clone(), origin, config.limits)?;
        let mut image = keeper.is_needed().then(|| store.image(owner()));
        if let Some(small) = image.take_if(|it| it.bytes() <= config.limits.pack_bytes as u64) {
            keeper.write(small)?;
        }
        let status = Mutex::new(Status { is_restorable: image.is_none(), ..Status::default() });
        let shared = Arc::new(Shared { keeper: Mutex::new(keeper), status });
        let writer = Self { shared, thread: (!config.replica.is_simulated()).then(Mutex::default) };
        if let Some(image) = image {
            tracing::warn!("the replica cannot be restored until the directory is copied to it");
            writer.start(image, 0);
        }
        Ok(writer)
    }

    /// Whether the group that is sent next should become a base. It never is while one is being
    /// written, which is the order that [`Keeper::write`] needs.
    pub fn is_due(&self, sent: &Link, now_ms: i64) -> bool {
        let status = self.shared.status.lock();
        let is_resting = status.failure.is_some() && now_ms.abs_diff(status.began_ms) < RETRY_MS;
        !status.is_writing && !is_resting && self.shared.keeper.lock().is_due(sent)
    }

    pub fn start(&self, image: Image, now_ms: i64) {
        let mut status = self.shared.status.lock();
        (status.is_writing, status.began_ms) = (true, now_ms);
        drop(status);
        let shared = self.shared.clone();
        let Some(slot) = &self.thread else { return shared.write(image) };
        match thread::Builder::new().name("semel-base".into()).spawn(move || shared.write(image)) {
            Ok(thread) => *slot.lock() = Some(thread),
            Err(error) => {
                let mut status = self.shared.status.lock();
                (status.is_writing, status.failure) = (false, Some(error.to_string()));
            }
        }
    }

    /// Waits for the base that is being written. Otherwise a program that only ever runs for a
    /// moment would never finish one.
    pub fn finish(&self) {
        if let Some(thread) = self.thread.as_ref().and_then(|slot| slot.lock().take()) {
            let _ = thread.join();
        }
    }

    pub fn is_restorable(&self) -> bool {
        self.shared.status.lock().is_restorable
    }

    /// Why the last base, or the deletion that followed it, failed.
    pub fn failure(&self) -> Option<String> {
        self.shared.status.lock().failure.clone()
    }

    /// Why no further commit could be restored.
    pub fn fatal_error(&self) -> Option<String> {
        let status = self.shared.status.lock();
        status.failure.as_ref().filter(|_| status.is_fatal).cloned()
    }
}

impl Shared {
    fn write(&self, image: Image) {
        let mut keeper = self.keeper.lock();
        let (outcome, is_restorable) = (keeper.write(image), !keeper.is_needed());
        drop(keeper);
        let mut status = self.status.lock();
        if is_restorable && !status.is_restorable {
            tracing::info!("the replica holds the whole directory");
        }
        (status.is_writing, status.is_restorable) = (false, is_restorable);
        status.is_fatal |= matches!(outcome, Err(OpenError::Replica(ReplicaError::Lost { .. })));
        status.failure = outcome.err().map(|error| error.to_string());
        if let Some(cause) = &status.failure {
            tracing::warn!(cause, "cannot merge the replica's objects; they pile up meanwhile");
        }
    }
}
