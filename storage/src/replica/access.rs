//! Requests to a replica's store: counted, tried again, and made side by side.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::FORMAT_VERSION;
use super::bucket::{self, Bucket};
use super::error::{ReplicaError, Result};
use crate::checksum::crc32c;

/// With their pauses, these take about 10 s against a store that refuses connections.
const ATTEMPTS: u32 = 12;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SLEEP_STEP: Duration = Duration::from_millis(500);

/// What S3 lists, or deletes, in one request.
pub(super) const PAGE: usize = 1000;

/// A handle on a replica. Its methods block, and clones share their counts.
#[derive(Clone, Debug)]
pub struct Replica {
    bucket: Arc<dyn Bucket>,
    traffic: Arc<Mutex<Traffic>>,
    is_cancelled: Arc<AtomicBool>,
}

/// The requests that were sent to a replica's store.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// Attempts to write an object.
    pub writes: u64,
    /// Attempts to read one.
    pub reads: u64,
    /// Attempts to list some.
    pub lists: u64,
    /// Attempts to delete some.
    pub deletes: u64,
    /// Attempts of any kind that failed.
    pub failures: u64,
    /// How many of the latest attempts failed.
    pub failures_in_a_row: u64,
    /// The size of the objects that were written.
    pub written_bytes: u64,
}

impl Replica {
    /// The replica at a URL such as `s3://bucket/prefix`. No request is sent yet.
    pub fn at(url: &str) -> Result<Self> {
        bucket::open(url).map(Self::on)
    }

    /// A replica in any store.
    pub fn on(bucket: Arc<dyn Bucket>) -> Self {
        Self { bucket, traffic: Arc::default(), is_cancelled: Arc::default() }
    }

    /// Where it is.
    pub fn url(&self) -> String {
        self.bucket.url().into()
    }

    /// The requests so far.
    pub fn traffic(&self) -> Traffic {
        self.traffic.lock().clone()
    }

    /// Makes all further work with this handle and its clones fail, so that a start can be given up.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether its users must do without threads and sleeps.
    pub fn is_simulated(&self) -> bool {
        self.bucket.is_simulated()
    }

    /// One attempt to create an object. Says whether the name now holds these bytes, so they must
    /// be unique to their writer: an earlier attempt whose reply was lost may have put them there.
    pub(super) fn try_create(&self, name: &str, bytes: &Bytes) -> Result<bool> {
        self.traffic.lock().writes += 1;
        if self.judge("write", name, self.bucket.create(name, bytes.clone()))? {
            self.traffic.lock().written_bytes += bytes.len() as u64;
            return Ok(true);
        }
        // S3 also refuses a write that only overlaps another, which may then fail.
        let found = self.try_get(name)?.ok_or_else(|| io::Error::other("it met another write"));
        Ok(self.judge("write", name, found)? == bytes)
    }

    /// As [`try_create`](Self::try_create), with further attempts.
    pub(super) fn create(&self, name: &str, bytes: &Bytes) -> Result<bool> {
        self.persist(|| self.try_create(name, bytes))
    }

    /// Creates an object whose name nobody else has a reason to take.
    pub(super) fn create_own(&self, name: &str, bytes: &Bytes) -> Result<()> {
        let is_ours = self.create(name, bytes)?;
        is_ours.then_some(()).ok_or_else(|| self.damaged(name, "something else has written it"))
    }

    pub(super) fn try_put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.traffic.lock().writes += 1;
        self.judge("write", name, self.bucket.put(name, bytes))
    }

    pub(super) fn try_get(&self, name: &str) -> Result<Option<Bytes>> {
        self.traffic.lock().reads += 1;
        self.judge("read", name, self.bucket.get(name))
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.persist(|| self.try_get(name))
    }

    pub(super) fn list(
        &self,
        folder: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, u64)>> {
        self.persist(|| {
            self.traffic.lock().lists += 1;
            self.judge("list", folder, self.bucket.list(folder, after, limit))
        })
    }

    pub(super) fn list_all(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        self.list(folder, folder, usize::MAX)
    }

    pub(super) fn delete(&self, names: &[String]) -> Result<()> {
        names.chunks(PAGE).try_for_each(|names| {
            self.persist(|| {
                self.traffic.lock().deletes += 1;
                self.judge("delete", &names[0], self.bucket.delete(names))
            })
        })
    }

    /// Lets time pass, in steps between which it can be [cancelled](Self::cancel).
    pub fn sleep(&self, mut time: Duration) -> Result<()> {
        while !time.is_zero() {
            self.check_wanted()?;
            self.bucket.sleep(time.min(SLEEP_STEP));
            time = time.saturating_sub(SLEEP_STEP);
        }
        Ok(())
    }

    fn check_wanted(&self) -> Result<()> {
        (!self.is_cancelled.load(Ordering::Relaxed)).then_some(()).ok_or(ReplicaError::Cancelled)
    }

    /// Waits before the next attempt, after this many have failed.
    pub(super) fn pause(&self, failures: u32) {
        if !self.is_simulated() {
            thread::sleep((FIRST_PAUSE * (1 << failures.min(10))).min(LONGEST_PAUSE));
        }
    }

    /// Does the work for each item, on up to `width` threads, and gives the results in order.
    pub(super) fn side_by_side<I: Sync, T: Send, E: Send>(
        &self,
        width: usize,
        items: &[I],
        work: impl Fn(&I) -> std::result::Result<T, E> + Sync,
    ) -> std::result::Result<Vec<T>, E> {
        let (taken, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let worker = || {
            let mut at = taken.fetch_add(1, Ordering::Relaxed);
            while let Some(outcome) = items.get(at).map(&work) {
                if outcome.is_err() {
                    taken.store(items.len(), Ordering::Relaxed);
                }
                done.lock().push((at, outcome));
                at = taken.fetch_add(1, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            for _ in (1..width.min(items.len())).filter(|_| !self.is_simulated()) {
                // The other threads do the share of one that cannot be started.
                let _ = thread::Builder::new().spawn_scoped(scope, worker);
            }
            worker();
        });
        let mut done = done.into_inner();
        done.sort_by_key(|(at, _)| *at);
        done.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// The body of an object that [`seal`] made.
    pub(super) fn unseal(&self, name: &str, magic: &[u8; 8], bytes: &Bytes) -> Result<Bytes> {
        let damaged = |reason| self.damaged(name, reason);
        let (checked, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("it is empty"))?;
        let (version, body) = (checked.strip_prefix(magic).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(|| damaged("it does not begin as such an object should"))?;
        if crc32c(checked) != u32::from_le_bytes(*checksum) {
            return Err(damaged("its checksum does not match"));
        }
        match u32::from_le_bytes(*version) {
            FORMAT_VERSION => Ok(bytes.slice_ref(body)),
            version => Err(ReplicaError::NewerFormat { object: self.url_of(name), version }),
        }
    }

    pub(super) fn damaged(&self, name: &str, reason: impl ToString) -> ReplicaError {
        ReplicaError::Damaged { object: self.url_of(name), reason: reason.to_string() }
    }

    pub(super) fn missing(&self, name: &str) -> ReplicaError {
        ReplicaError::Missing { object: self.url_of(name) }
    }

    pub(super) fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.bucket.url())
    }

    fn judge<T>(&self, action: &'static str, name: &str, outcome: io::Result<T>) -> Result<T> {
        let traffic = &mut *self.traffic.lock();
        traffic.failures += u64::from(outcome.is_err());
        traffic.failures_in_a_row =
            if outcome.is_err() { traffic.failures_in_a_row + 1 } else { 0 };
        outcome.map_err(|cause| ReplicaError::Request { action, object: self.url_of(name), cause })
    }

    fn persist<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        use io::ErrorKind::{NotFound, PermissionDenied, Unsupported};
        for failures in 0..ATTEMPTS - 1 {
            self.check_wanted()?;
            match attempt() {
                Err(ReplicaError::Request { cause, .. })
                    if !matches!(cause.kind(), NotFound | PermissionDenied | Unsupported) =>
                {
                    self.pause(failures);
                }
                outcome => return outcome,
            }
        }
        attempt()
    }
}

/// Frames an object as our small files are: magic, version, body, and a checksum of all three.
pub(super) fn seal(magic: &[u8; 8], write_body: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = [&magic[..], &FORMAT_VERSION.to_le_bytes()].concat();
    write_body(&mut bytes);
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes.into()
}
