//! The simulated machine: file names, faults that are due, and counters.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::Mutex;

use super::contents::Contents;
use super::{DiskFault, Losses, Strike, WriteFailure};

type File = Arc<Mutex<Contents>>;
type PathFilter = Box<dyn Fn(&str) -> bool + Send>;

#[derive(Default)]
pub(super) struct Machine {
    pub rng: Rng,
    pub faults: Faults,
    pub lock: Weak<()>,
    pub names: BTreeMap<String, File>,
    pub syncs: u64,
    pub operations: u64,
    pub bytes_written: u64,
    pub bytes_read: u64,
    pub open_files: usize,
    pub losses: Losses,
    /// The latest fault, until it is asked for.
    pub strike: Option<Strike>,
    /// The files that this process has opened for reading.
    pub read_paths: BTreeSet<String>,
    process: u64,
    powered_off: bool,
    dirs: BTreeSet<String>,
    durable_dirs: BTreeSet<String>,
    durable_names: BTreeMap<String, File>,
    unsynced_names: Vec<NameChange>,
}

/// How many operations of each kind succeed before one fails.
#[derive(Default)]
pub(super) struct Faults {
    pub power: Option<u64>,
    /// Whether `power` counts syncs alone.
    pub power_at_sync: bool,
    pub write: Option<u64>,
    pub write_failure: WriteFailure,
    /// No file can grow.
    is_full: bool,
    pub sync: Option<u64>,
    /// Nothing is counted before an operation on a path that this accepts.
    pub from_path: Option<PathFilter>,
}

/// A creation, a removal or, with both names, a rename.
struct NameChange {
    from: Option<String>,
    to: Option<(String, File)>,
}

impl NameChange {
    fn is_in(&self, dir: &str) -> bool {
        let path = self.from.as_ref().or(self.to.as_ref().map(|(path, _)| path));
        path.is_some_and(|path| split(path).0 == dir)
    }

    fn apply(&self, names: &mut BTreeMap<String, File>) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        names.extend(self.to.clone());
    }
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), ..Self::default() }
    }

    pub fn next_process(&mut self) -> u64 {
        self.faults = Faults::default();
        self.powered_off = false;
        self.strike = None;
        self.read_paths.clear();
        self.lock = Weak::new();
        self.process += 1;
        self.process
    }

    pub fn check_alive(&self, process: u64) -> io::Result<()> {
        if self.powered_off || process != self.process {
            return Err(io::Error::other("simulated power cut"));
        }
        Ok(())
    }

    pub fn count_operation(&mut self, path: &str, is_sync: bool) -> io::Result<()> {
        self.operations += 1;
        self.faults.from_path.take_if(|accepts| accepts(path));
        self.powered_off =
            (is_sync || !self.faults.power_at_sync) && self.strikes(DiskFault::Power, path);
        self.check_alive(self.process)
    }

    /// Says how much of a write goes through, of which `inside` bytes would not make its file grow.
    pub fn count_write(
        &mut self,
        path: &str,
        bytes: usize,
        inside: usize,
    ) -> (usize, io::Result<()>) {
        if self.strikes(DiskFault::Write, path) {
            self.faults.is_full = self.faults.write_failure == WriteFailure::Full;
            let error = match self.faults.write_failure {
                WriteFailure::NoRoom | WriteFailure::Full => io::ErrorKind::StorageFull.into(),
                WriteFailure::Error => io::Error::other("simulated write failure"),
            };
            return (self.rng.usize(..=bytes), Err(error));
        }
        if self.faults.is_full && inside < bytes {
            return (inside, Err(io::ErrorKind::StorageFull.into()));
        }
        self.bytes_written += bytes as u64;
        (bytes, Ok(()))
    }

    pub fn count_sync(&mut self, path: &str) -> io::Result<()> {
        self.syncs += 1;
        if self.strikes(DiskFault::Sync, path) {
            return Err(io::Error::other("simulated sync failure"));
        }
        Ok(())
    }

    pub fn create_dir(&mut self, dir: &str) {
        self.dirs.insert(dir.into());
    }

    pub fn list(&self, dir: &str) -> io::Result<Vec<(String, u64)>> {
        self.check_dir(dir)?;
        let files = self.names.iter().map(|(path, file)| (path, file.lock().read().len() as u64));
        let all = files.chain(self.dirs.iter().map(|path| (path, 0)));
        let inside = all.filter(|(path, _)| split(path).0 == dir);
        let mut entries: Vec<_> = inside.map(|(path, size)| (split(path).1.into(), size)).collect();
        entries.sort();
        Ok(entries)
    }

    pub fn create(&mut self, path: &str) -> io::Result<File> {
        self.check_dir(split(path).0)?;
        if let Some(file) = self.names.get(path) {
            return Ok(file.clone());
        }
        let file = File::default();
        self.change(NameChange { from: None, to: Some((path.into(), file.clone())) });
        Ok(file)
    }

    pub fn rename(&mut self, from: &str, to: Option<&str>) -> io::Result<()> {
        let file = self.names.get(from).ok_or(io::ErrorKind::NotFound)?.clone();
        self.change(NameChange { from: Some(from.into()), to: to.map(|to| (to.into(), file)) });
        Ok(())
    }

    pub fn put(&mut self, path: &str, contents: &[u8]) {
        let dir = split(path).0;
        if !dir.is_empty() {
            self.dirs.insert(dir.into());
            self.durable_dirs.insert(dir.into());
        }
        // Or a later sync of the directory would bring back the file that this replaces.
        for change in &mut self.unsynced_names {
            change.from.take_if(|from| from == path);
            change.to.take_if(|(to, _)| to == path);
        }
        let file = Arc::new(Mutex::new(Contents::durable(contents)));
        self.names.insert(path.into(), file.clone());
        self.durable_names.insert(path.into(), file);
    }

    pub fn sync_dir(&mut self, dir: &str) {
        for change in self.unsynced_names.extract_if(.., |change| change.is_in(dir)) {
            change.apply(&mut self.durable_names);
        }
        self.durable_dirs.extend(self.dirs.iter().filter(|path| split(path).0 == dir).cloned());
    }

    pub fn lose_unsynced(&mut self) {
        let mut has_gap = false;
        for change in self.unsynced_names.drain(..) {
            if self.rng.bool() {
                change.apply(&mut self.durable_names);
                self.losses.reordered_names += u64::from(has_gap);
            } else {
                self.losses.dropped_names += 1;
                has_gap = true;
            }
        }
        self.dirs.retain(|dir| self.durable_dirs.contains(dir) || self.rng.bool());
        self.durable_dirs.clone_from(&self.dirs);
        self.durable_names.retain(|path, _| {
            let dir = split(path).0;
            dir.is_empty() || self.dirs.contains(dir)
        });
        self.names.clone_from(&self.durable_names);
        for file in self.names.values() {
            file.lock().lose_unsynced(&mut self.rng, &mut self.losses);
        }
    }

    fn strikes(&mut self, fault: DiskFault, path: &str) -> bool {
        let countdown = match fault {
            _ if self.faults.from_path.is_some() => return false,
            DiskFault::Power => &mut self.faults.power,
            DiskFault::Write => &mut self.faults.write,
            DiskFault::Sync => &mut self.faults.sync,
        };
        let strikes = is_due(countdown);
        if strikes {
            self.strike = Some(Strike { fault, path: path.into() });
        }
        strikes
    }

    fn change(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn check_dir(&self, dir: &str) -> io::Result<()> {
        if dir.is_empty() || self.dirs.contains(dir) {
            return Ok(());
        }
        Err(io::ErrorKind::NotFound.into())
    }
}

fn is_due(countdown: &mut Option<u64>) -> bool {
    let due = *countdown == Some(0);
    *countdown = countdown.and_then(|left| left.checked_sub(1));
    due
}

/// A path's directory and name.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
