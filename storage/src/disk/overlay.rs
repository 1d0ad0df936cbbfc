//! A view of a directory that keeps its changes to itself, so that recovery can run without a trace.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, DiskFile};

/// Reads come from the directory beneath. Writes stay in memory, and nothing is locked.
#[derive(Debug)]
pub(crate) struct Overlay {
    beneath: Arc<dyn Disk>,
    changed: Mutex<BTreeMap<String, Arc<Mutex<Changes>>>>,
}

#[derive(Debug, Default)]
struct Changes {
    size: u64,
    /// How much of the file beneath shows through.
    kept: u64,
    writes: Vec<(u64, Vec<u8>)>,
}

struct ChangedFile {
    beneath: Option<Box<dyn DiskFile>>,
    changes: Arc<Mutex<Changes>>,
}

impl Overlay {
    pub fn new(beneath: Arc<dyn Disk>) -> Self {
        Self { beneath, changed: Mutex::default() }
    }
}

fn unless_missing<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    match found {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

impl Disk for Overlay {
    fn root(&self) -> &Path {
        self.beneath.root()
    }

    fn lock(&self, _: &str) -> io::Result<Box<dyn Any + Send>> {
        Ok(Box::new(()))
    }

    fn create_dir(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, dir: &str) -> io::Result<Vec<(String, u64)>> {
        let listed = unless_missing(self.beneath.list(dir))?;
        let mut entries: BTreeMap<_, _> = listed.into_iter().flatten().collect();
        for (path, changes) in self.changed.lock().iter() {
            let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
            if parent == dir {
                entries.insert(name.into(), changes.lock().size);
            }
        }
        Ok(entries.into_iter().collect())
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let is_changed = self.changed.lock().contains_key(path);
        if is_changed { self.open_writable(path) } else { self.beneath.open(path) }
    }

    fn open_writable(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let beneath = unless_missing(self.beneath.open(path))?;
        let size = beneath.as_ref().map_or(Ok(0), |file| file.size())?;
        let unchanged = || Arc::new(Mutex::new(Changes { size, kept: size, writes: Vec::new() }));
        let changes = self.changed.lock().entry(path.into()).or_insert_with(unchanged).clone();
        Ok(Box::new(ChangedFile { beneath, changes }))
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync_dir(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

impl DiskFile for ChangedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.changes.lock().size)
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let (changes, end) = (self.changes.lock(), position + buffer.len() as u64);
        if end > changes.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer.fill(0);
        if let Some(file) = self.beneath.as_ref().filter(|_| position < changes.kept) {
            file.read_at(&mut buffer[..(changes.kept.min(end) - position) as usize], position)?;
        }
        for (start, data) in &changes.writes {
            let (from, to) = (position.max(*start), end.min(start + data.len() as u64));
            if from < to {
                buffer[(from - position) as usize..(to - position) as usize]
                    .copy_from_slice(&data[(from - start) as usize..(to - start) as usize]);
            }
        }
        Ok(())
    }

    fn write_at(&self, data: &[u8], position: u64) -> io::Result<()> {
        let mut changes = self.changes.lock();
        changes.size = changes.size.max(position + data.len() as u64);
        changes.writes.push((position, data.into()));
        Ok(())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let changes = &mut *self.changes.lock();
        (changes.size, changes.kept) = (size, changes.kept.min(size));
        for (start, data) in &mut changes.writes {
            data.truncate(size.saturating_sub(*start) as usize);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
