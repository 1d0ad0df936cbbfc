//! A simulated disk that can fill up, and let others act in the middle of a read.

use std::any::Any;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use semel_broker::api::ManualClock;
use semel_broker::{Broker, BrokerConfig, OpenError};
use semel_storage::disk::{Disk, DiskFile, SimDisk, Space};

use crate::support::Rig;

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    BeforeOpening,
    AfterOpening,
}

type Hook = Box<dyn FnMut(When, &str) + Send>;

#[derive(Clone)]
pub struct Meddled {
    pub disk: SimDisk,
    hook: Arc<Mutex<Option<Hook>>>,
    capacity: Arc<AtomicU64>,
    /// Whether it says how much room is left, which a quota does not.
    pub tells_space: bool,
    /// How a write that does not fit fails.
    pub refusal: io::ErrorKind,
}

impl Meddled {
    pub fn new(disk: SimDisk) -> Self {
        let (capacity, refusal) = (Arc::new(u64::MAX.into()), io::ErrorKind::StorageFull);
        Self { disk, hook: Arc::default(), capacity, tells_space: false, refusal }
    }

    pub fn start(&self, config: &BrokerConfig) -> Result<Rig, OpenError> {
        let clock = ManualClock::default();
        let broker =
            Broker::open_with(Arc::new(self.clone()), Arc::new(clock.clone()), config.clone())?;
        Ok(Rig { disk: self.disk.clone(), clock, config: config.clone(), broker, is_ahead: false })
    }

    /// Runs around each opening of a file for reading, but for those that it causes itself.
    pub fn on_open(&self, hook: impl FnMut(When, &str) + Send + 'static) {
        *self.hook.lock().unwrap() = Some(Box::new(hook));
    }

    pub fn set_capacity(&self, bytes: u64) {
        self.capacity.store(bytes, Ordering::Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.disk.used_bytes().unwrap_or(0)
    }

    fn free(&self) -> u64 {
        self.capacity.load(Ordering::Relaxed).saturating_sub(self.used())
    }

    fn reach(&self, point: When, path: &str) {
        if let Ok(Some(hook)) = self.hook.try_lock().as_deref_mut() {
            hook(point, path);
        }
    }
}

impl fmt::Debug for Meddled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.disk.fmt(f)
    }
}

impl Disk for Meddled {
    fn root(&self) -> &Path {
        self.disk.root()
    }

    fn lock(&self, path: &str) -> io::Result<Box<dyn Any + Send>> {
        self.disk.lock(path)
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.disk.create_dir(dir)
    }

    fn list(&self, dir: &str) -> io::Result<Vec<(String, u64)>> {
        self.disk.list(dir)
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        self.reach(When::BeforeOpening, path);
        let file = self.disk.open(path);
        self.reach(When::AfterOpening, path);
        file
    }

    fn open_writable(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Cramped(self.disk.open_writable(path)?, self.clone())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        self.disk.sync_dir(dir)
    }

    fn space(&self) -> Option<Space> {
        let total = self.capacity.load(Ordering::Relaxed);
        self.tells_space.then(|| Space { total, free: self.free() })
    }
}

struct Cramped(Box<dyn DiskFile>, Meddled);

impl DiskFile for Cramped {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_at(buffer, position)
    }

    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()> {
        let fits = self.size()?.saturating_add(self.1.free()).saturating_sub(position);
        if fits >= data.len() as u64 {
            return self.0.write_at(data, position);
        }
        if fits > 0 {
            self.0.write_at(&data[..fits as usize], position)?;
        }
        Err(self.1.refusal.into())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_size(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}
