//! A slice, and the threads that write its tree.

use std::mem;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::Resources;
use super::ceiling::Ceiling;
use super::tree::{self, Tree};
use crate::state::{Changes, Entry, Position, StateError, StateSlice};

/// How many new runs start a merge. Each slows a lookup, so a slice that is seldom read has more.
const NEW_RUNS_WHILE_READ: u8 = 4;
const NEW_RUNS_OTHERWISE: u8 = 8;
/// A slice with less than one read for so many bytes written is seldom read.
const BYTES_PER_READ: usize = 128;

type Outcome = Result<(), StateError>;

pub(super) struct LsmSlice {
    resources: Arc<Resources>,
    folder: PathBuf,
    /// An empty slice has no folder.
    tree: Option<Arc<Tree>>,
    opened_at: Option<Position>,
    ceiling: Ceiling,
    entries: usize,
    /// Tells how the write ends that is under way.
    writing: Option<mpsc::Receiver<Outcome>>,
    /// Each makes one write, and then merges.
    writers: Vec<JoinHandle<Outcome>>,
    /// A write has failed, so any later one would leave a gap.
    has_gap: bool,
    /// Since the last write.
    reads: usize,
    buffer: Vec<u8>,
}

/// One of the threads that the slices share.
struct Permit(Arc<Resources>);

impl Permit {
    fn take(resources: &Arc<Resources>) -> Option<Self> {
        let taken =
            resources.spare_threads.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1));
        taken.ok().map(|_| Self(resources.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.spare_threads.fetch_add(1, Relaxed);
    }
}

impl LsmSlice {
    pub fn open(resources: Arc<Resources>, folder: PathBuf) -> Self {
        let recover = || Tree::recover(&resources, &folder).and_then(|it| Ok((it.position()?, it)));
        let recovered = folder.exists().then(recover).transpose().unwrap_or_else(|error| {
            tracing::warn!(%error, "a slice of local state will be rebuilt");
            None
        });
        let (position, tree) = recovered.unzip();
        let (opened_at, ceiling) = position.flatten().unzip();
        Self {
            entries: tree.as_ref().map_or(0, Tree::entries),
            tree: tree.map(Arc::new),
            opened_at,
            // Without a position it is cleared before any use.
            ceiling: ceiling.unwrap_or_else(Ceiling::of_empty_tree),
            resources,
            folder,
            writing: None,
            writers: Vec::new(),
            has_gap: false,
            reads: 0,
            buffer: Vec::new(),
        }
    }

    fn start_write(&mut self, changes: Changes, position: Option<Position>) -> Outcome {
        let tree = match &self.tree {
            Some(tree) => tree.clone(),
            None => self.tree.insert(Arc::new(Tree::open(&self.resources, &self.folder)?)).clone(),
        };
        let was_read = mem::take(&mut self.reads) > changes.size() / BYTES_PER_READ;
        let new_runs = if was_read { NEW_RUNS_WHILE_READ } else { NEW_RUNS_OTHERWISE };
        self.entries = tree.entries();
        changes.last_key().inspect(|key| self.ceiling.raise_to(key));
        let position = position.map(|position| (position, self.ceiling.clone()));
        let Some(permit) = Permit::take(&self.resources) else {
            return tree.write(&changes, position).and_then(|()| tree.merge(new_runs));
        };
        let (report, writing) = mpsc::sync_channel(1);
        let write = move || {
            let (_permit, written) = (permit, tree.write(&changes, position));
            let is_written = written.is_ok();
            drop((changes, report.send(written)));
            if is_written { tree.merge(new_runs) } else { Ok(()) }
        };
        let writer = thread::Builder::new().name("semel-state".into()).spawn(write);
        self.writers.push(writer.map_err(|source| StateError::io(&self.folder, source))?);
        self.writing = Some(writing);
        Ok(())
    }

    fn lost_write(&self) -> StateError {
        StateError::damaged(&self.folder, "a write has failed")
    }

    /// How the merges went that have ended.
    fn reap(&mut self) -> Outcome {
        let ended: Vec<_> = self.writers.extract_if(.., |writer| writer.is_finished()).collect();
        ended.into_iter().try_for_each(|it| it.join().unwrap_or_else(|_| Err(self.lost_write())))
    }

    fn close(&mut self) {
        self.tree.take().inspect(|tree| tree.is_closing.store(true, Relaxed));
        // A failed write or merge leaves the tree as it was.
        self.writers.drain(..).for_each(|writer| drop(writer.join()));
    }
}

impl StateSlice for LsmSlice {
    fn opened_at(&self) -> Option<Position> {
        self.opened_at
    }

    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        self.settle()?;
        if self.ceiling.is_below(key) {
            return Ok(None);
        }
        self.reads += 1;
        self.tree.as_ref().map_or(Ok(None), |tree| tree.get(key, &mut self.buffer))
    }

    fn scan(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<Entry>, StateError> {
        self.settle()?;
        if self.ceiling.is_below(start) {
            return Ok(Vec::new());
        }
        self.reads += 1;
        self.tree.as_ref().map_or(Ok(Vec::new()), |tree| tree.scan(start, end, limit))
    }

    fn apply(&mut self, changes: Changes, position: Option<Position>) -> Outcome {
        let started = self.settle().and_then(|()| self.reap());
        let started = started.and_then(|()| self.start_write(changes, position));
        started.inspect_err(|_| self.has_gap = true)
    }

    #[inline]
    fn settle(&mut self) -> Outcome {
        let written = match self.writing.take() {
            Some(writing) => writing.recv().unwrap_or_else(|_| Err(self.lost_write())),
            None if self.has_gap => Err(self.lost_write()),
            None => Ok(()),
        };
        written.inspect_err(|_| self.has_gap = true)
    }

    fn clear(&mut self) -> Outcome {
        self.close();
        (self.writing, self.entries, self.ceiling) = (None, 0, Ceiling::of_empty_tree());
        let removed = tree::remove(&self.folder);
        self.has_gap = removed.is_err();
        removed
    }

    fn entries(&self) -> usize {
        self.entries
    }
}

impl Drop for LsmSlice {
    fn drop(&mut self) {
        self.close();
    }
}
