//! A disk in memory that fails as real ones do, under a seed.

mod contents;
mod machine;
mod report;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::contents::Contents;
use self::machine::Machine;
pub use self::report::{DiskFault, Losses, Strike, WriteFailure};
use super::{Disk, DiskFile};

/// A simulated [`Disk`], as one process sees it. Clones are the same process.
///
/// A power cut keeps what was synced. Of the rest, each sector of each write and each change of
/// name is kept or lost on its own, so later ones can survive earlier ones.
///
/// ```
/// use semel_storage::disk::{Disk, SimDisk};
///
/// let disk = SimDisk::new(7);
/// let file = disk.open_writable("ledger")?;
/// file.write_at(b"kept", 0)?;
/// file.sync()?;
/// disk.sync_dir("")?;
///
/// let rebooted = disk.reboot();
/// assert!(file.sync().is_err(), "the old process is gone");
/// assert_eq!(rebooted.open("ledger")?.size()?, 4);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct SimDisk {
    machine: Arc<Mutex<Machine>>,
    process: u64,
}

impl SimDisk {
    /// An empty disk. The seed decides what each power cut loses.
    pub fn new(seed: u64) -> Self {
        Self { machine: Arc::new(Mutex::new(Machine::new(seed))), process: 0 }
    }

    /// Cuts the power, and returns the disk as the next process finds it.
    /// Everything fails from now on for this handle, its clones and its files.
    #[must_use]
    pub fn reboot(&self) -> Self {
        self.machine.lock().lose_unsynced();
        self.kill_process()
    }

    /// As [`reboot`](Self::reboot), but like `kill -9` it keeps unsynced data, still unsynced.
    #[must_use]
    pub fn kill_process(&self) -> Self {
        Self { machine: self.machine.clone(), process: self.machine.lock().next_process() }
    }

    /// Lets this many more changes or syncs succeed, then fails everything until
    /// [`reboot`](Self::reboot) or [`kill_process`](Self::kill_process).
    pub fn cut_power_after(&self, operations: u64) {
        let faults = &mut self.machine.lock().faults;
        (faults.power, faults.power_at_sync) = (Some(operations), false);
    }

    /// As [`cut_power_after`](Self::cut_power_after), counting syncs alone. So the power goes as a
    /// sync begins, when the most is at stake.
    pub fn cut_power_after_syncs(&self, syncs: u64) {
        let faults = &mut self.machine.lock().faults;
        (faults.power, faults.power_at_sync) = (Some(syncs), true);
    }

    /// Lets this many more writes succeed, then fails one part-way, as a full disk does.
    pub fn fail_write_after(&self, writes: u64) {
        self.fail_write_as(WriteFailure::NoRoom, writes);
    }

    /// As [`fail_write_after`](Self::fail_write_after), in the given way.
    pub fn fail_write_as(&self, failure: WriteFailure, after_writes: u64) {
        let faults = &mut self.machine.lock().faults;
        (faults.write, faults.write_failure) = (Some(after_writes), failure);
    }

    /// Lets this many more syncs succeed, then fails one. As on Linux, the data stays readable
    /// but no later sync will write it.
    pub fn fail_sync_after(&self, syncs: u64) {
        self.machine.lock().faults.sync = Some(syncs);
    }

    /// Holds back the faults that are due: their counting starts with the first operation on a path
    /// that is accepted.
    pub fn count_from(&self, accepts: impl Fn(&str) -> bool + Send + 'static) {
        self.machine.lock().faults.from_path = Some(Box::new(accepts));
    }

    /// Forgets the faults that are due, and makes room on a full disk.
    pub fn clear_faults(&self) {
        self.machine.lock().faults = Default::default();
    }

    /// The fault that this process has met since the last call, if any.
    pub fn take_strike(&self) -> Option<Strike> {
        self.machine.lock().strike.take()
    }

    /// What power cuts and failed syncs have lost so far.
    pub fn losses(&self) -> Losses {
        self.machine.lock().losses
    }

    /// The files that this process has opened for reading.
    pub fn read_paths(&self) -> Vec<String> {
        self.machine.lock().read_paths.iter().cloned().collect()
    }

    /// How many syncs of files and directories have been asked for.
    pub fn syncs(&self) -> u64 {
        self.machine.lock().syncs
    }

    /// How many changes and syncs have been asked for.
    pub fn operations(&self) -> u64 {
        self.machine.lock().operations
    }

    /// How many bytes have been written.
    pub fn bytes_written(&self) -> u64 {
        self.machine.lock().bytes_written
    }

    /// How many bytes have been read.
    pub fn bytes_read(&self) -> u64 {
        self.machine.lock().bytes_read
    }

    /// How many files are open.
    pub fn open_files(&self) -> usize {
        self.machine.lock().open_files
    }

    /// The path and contents of every file, by path.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let machine = self.machine.lock();
        machine.names.iter().map(|(path, file)| (path.clone(), file.lock().read().into())).collect()
    }

    /// Durably creates or replaces a file, from outside any process: for planting damage.
    pub fn put(&self, path: &str, contents: &[u8]) {
        self.machine.lock().put(path, contents);
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        machine.check_alive(self.process)?;
        Ok(machine)
    }

    fn operate(&self, path: &str) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.alive()?;
        machine.count_operation(path, false)?;
        Ok(machine)
    }

    fn begin_sync(&self, path: &str) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.alive()?;
        machine.count_operation(path, true)?;
        Ok(machine)
    }

    fn file(
        &self,
        machine: &mut Machine,
        path: &str,
        contents: Arc<Mutex<Contents>>,
    ) -> Box<dyn DiskFile> {
        machine.open_files += 1;
        Box::new(SimFile { disk: self.clone(), path: path.into(), contents })
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimDisk").field("process", &self.process).finish_non_exhaustive()
    }
}

impl Disk for SimDisk {
    fn root(&self) -> &Path {
        Path::new("simulated")
    }

    fn lock(&self, path: &str) -> io::Result<Box<dyn Any + Send>> {
        self.open_writable(path)?;
        let mut machine = self.alive()?;
        if machine.lock.strong_count() > 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let guard = Arc::new(());
        machine.lock = Arc::downgrade(&guard);
        Ok(Box::new(guard))
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.operate(dir)?.create_dir(dir);
        Ok(())
    }

    fn list(&self, dir: &str) -> io::Result<Vec<(String, u64)>> {
        self.alive()?.list(dir)
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.alive()?;
        let contents = machine.names.get(path).ok_or(io::ErrorKind::NotFound)?.clone();
        machine.read_paths.insert(path.into());
        Ok(self.file(&mut machine, path, contents))
    }

    fn open_writable(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.operate(path)?;
        let contents = machine.create(path)?;
        Ok(self.file(&mut machine, path, contents))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.operate(from)?.rename(from, Some(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.operate(path)?.rename(path, None)
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        let mut machine = self.begin_sync(dir)?;
        machine.count_sync(dir)?;
        machine.sync_dir(dir);
        Ok(())
    }
}

struct SimFile {
    disk: SimDisk,
    /// The name that it was opened by.
    path: String,
    contents: Arc<Mutex<Contents>>,
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        let _machine = self.disk.alive()?;
        Ok(self.contents.lock().read().len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let mut machine = self.disk.alive()?;
        machine.bytes_read += buffer.len() as u64;
        let contents = self.contents.lock();
        let found = contents.read().get(position as usize..position as usize + buffer.len());
        buffer.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()> {
        let mut machine = self.disk.operate(&self.path)?;
        let mut contents = self.contents.lock();
        let inside = contents.read().len().saturating_sub(position as usize);
        let (written, result) = machine.count_write(&self.path, data.len(), inside);
        contents.write(&data[..written], position as usize);
        result
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let _machine = self.disk.operate(&self.path)?;
        self.contents.lock().resize(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.disk.begin_sync(&self.path)?;
        let mut contents = self.contents.lock();
        let result = machine.count_sync(&self.path);
        match result {
            Ok(()) => contents.sync(),
            Err(_) => contents.write_back_some(&mut machine.rng, &mut machine.losses),
        }
        result
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.disk.machine.lock().open_files -= 1;
    }
}
