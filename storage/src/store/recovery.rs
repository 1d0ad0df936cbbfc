//! Opening a data directory: the last checkpoint, then the journal, then a new checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::directory::Lock;
use super::manifest::{MANIFEST, Manifest, read_snapshot};
use super::{OwnerState, Store, StoreConfig, Unsent, directory};
use crate::batch::{BatchHeader, HEADER_SIZE, RecordBatch};
use crate::disk::{Disk, Overlay, SEGMENTS_DIR};
use crate::encoding;
use crate::error::{Damage, Doing, Result, StorageError};
use crate::journal::{self, Entry, Frames, Generation, JOURNAL, Journal};
use crate::log::{Log, LogId, OpenFiles};

/// A store whose logs are whole again, waiting for its owner to catch up.
pub struct Recovery {
    pub(super) store: Store,
    /// The owner's catalog at the last checkpoint; `None` in a new directory.
    pub catalog: Option<Vec<u8>>,
    /// The owner's snapshot at the last checkpoint, if it is intact.
    pub snapshot: Option<Vec<u8>>,
    /// What happened since, in order.
    pub replayed: Vec<Replayed>,
    pub(super) flaws: Vec<Flaw>,
    pub(super) was_sealed: bool,
    /// `None` unless they are wanted, and the directory may have some.
    pub(super) unsent: Option<Unsent>,
}

/// A change that the journal held.
#[derive(Debug)]
pub enum Replayed {
    /// A change to the owner's catalog.
    Note(Vec<u8>),
    /// A batch was appended.
    Batch(LogId, RecordBatch),
    /// A batch of bulk data was appended.
    Header(LogId, BatchHeader),
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Start,
    Replica,
    Salvage,
}

impl Recovery {
    /// Locks the directory and brings every log to what the journal vouches for.
    pub fn begin(disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Self> {
        Self::begin_for(Purpose::Start, disk, config)
    }

    /// As [`begin`](Self::begin), and reads the groups that the replica may lack into memory.
    pub fn with_unsent(disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Self> {
        Self::begin_for(Purpose::Replica, disk, config)
    }

    fn begin_for(purpose: Purpose, disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Self> {
        let (lock, manifest) = match purpose {
            Purpose::Replica => directory::claim_to_follow(&*disk)?,
            _ => directory::claim(&*disk)?,
        };
        let frames = frames_since(&*disk, manifest.as_ref())?;
        if let Some((damage, _)) = frames.damage {
            return Err(StorageError::Damaged(damage));
        }
        Self::replay(disk, config, lock, (manifest, frames), purpose)
    }

    /// As [`begin`](Self::begin), but no byte of the directory changes. The store keeps what is
    /// committed to it in memory, and loses it when it is dropped.
    pub fn dry_run(disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Self> {
        let lock = directory::lock_to_read(&*disk)?;
        let mut recovery = Self::begin(Arc::new(Overlay::new(disk)), config)?;
        (recovery.store._lock, recovery.store.is_dry_run) = (lock, true);
        Ok(recovery)
    }

    /// As [`begin`](Self::begin), for a directory that has data and may be damaged. Whatever a
    /// segment lacks becomes zeros, and every batch is then in a [whole segment](Log::whole_segments).
    pub fn despite_damage(disk: Arc<dyn Disk>, config: StoreConfig) -> Result<Self> {
        let (lock, (manifest, damage)) = directory::claim_despite_damage(&*disk)?;
        let frames = frames_since(&*disk, Some(&manifest))?;
        let flaw = frames.damage.clone().map(|(damage, groups)| Flaw::Journal { damage, groups });
        let mut recovery =
            Self::replay(disk, config, lock, (Some(manifest), frames), Purpose::Salvage)?;
        recovery.flaws.extend(damage.map(Flaw::Manifest).into_iter().chain(flaw));
        let Store { logs, files, .. } = &mut recovery.store;
        logs.values().try_for_each(|log| log.spill(files))?;
        files.close_all()?;
        Ok(recovery)
    }

    /// Whether it came from [`despite_damage`](Self::despite_damage).
    pub fn tolerates_damage(&self) -> bool {
        self.store.files.allows_holes
    }

    fn replay(
        disk: Arc<dyn Disk>,
        config: StoreConfig,
        lock: Lock,
        (manifest, frames): (Option<Manifest>, Frames),
        purpose: Purpose,
    ) -> Result<Self> {
        let generation =
            manifest.as_ref().map_or(Generation { number: 0, salt: 0 }, |it| it.generation);
        let was_sealed = manifest.as_ref().is_some_and(|it| it.sealed);
        let is_journal_lost = frames.damage.is_some() && frames.whole.is_empty();
        let is_journal_unused = manifest.is_none() || was_sealed || is_journal_lost;
        let snapshot = read_snapshot(&*disk, generation);
        let link = manifest.as_ref().and_then(|it| it.link);
        let is_ahead = link.is_some_and(|link| link.is_ahead);
        let (logs, catalog) = manifest.map(|it| (it.logs, it.catalog)).unzip();
        let logs = (logs.into_iter().flatten())
            .map(|(spec, start, extents)| {
                (spec.id, Arc::new(Log::new(disk.clone(), spec, start, &extents)))
            })
            .collect();

        disk.create_dir(SEGMENTS_DIR).doing("create", &*disk, SEGMENTS_DIR)?;
        let journal = Journal::open(disk.clone(), generation, is_journal_unused)?;
        // No manifest may outlive the names that it relies on.
        disk.sync_dir("").doing("sync", &*disk, "")?;
        let mut files = OpenFiles::new(disk.clone());
        files.allows_holes = purpose == Purpose::Salvage;
        let store = Store {
            disk,
            config,
            journal,
            logs,
            files,
            garbage: Vec::new(),
            pin: Arc::default(),
            link,
            has_unsent: is_ahead && !frames.whole.is_empty(),
            steps_done: 0,
            reserve: Default::default(),
            is_dry_run: false,
            _lock: lock,
        };

        let unsent = (is_ahead && purpose == Purpose::Replica).then(Unsent::default);
        let (replayed, flaws) = Default::default();
        let mut recovery = Self { store, catalog, snapshot, replayed, flaws, was_sealed, unsent };
        for (position, mut payload) in frames.whole {
            recovery.unsent.iter_mut().for_each(Unsent::begin_group);
            while payload.has_remaining() {
                recovery.replay_entry(&mut payload, position)?;
            }
            recovery.unsent.iter_mut().for_each(Unsent::end_group);
        }
        recovery.reconcile_files()?;
        Ok(recovery)
    }

    /// A log, for reading.
    pub fn log(&self, id: LogId) -> Option<&Arc<Log>> {
        self.store.log(id)
    }

    /// A number that is greater each time a directory is opened.
    pub fn generation(&self) -> u64 {
        self.store.journal.generation().number
    }

    /// The error for a catalog or note that makes no sense to its owner.
    pub fn unreadable_catalog(&self, reason: impl ToString) -> StorageError {
        StorageError::damaged(&*self.store.disk, MANIFEST, 0, reason)
    }

    /// Makes all that was recovered durable, before anyone sees it.
    pub fn finish(mut self, owner: OwnerState) -> Result<Store> {
        self.store.checkpoint(owner)?;
        Ok(self.store)
    }

    fn replay_entry(&mut self, payload: &mut Bytes, frame_position: u64) -> Result<()> {
        let store = &mut self.store;
        let disk = store.disk.clone();
        let damaged = |reason: &dyn ToString| {
            StorageError::damaged(&*disk, JOURNAL, frame_position, reason.to_string())
        };
        let log = |id| store.logs.get(&id).ok_or_else(|| damaged(&"it names an unknown log"));
        let next_header = |log: &Log, payload: &[u8]| match BatchHeader::parse(payload) {
            Ok(header) if header.base_offset == log.end_offset() && log.has_segment() => Ok(header),
            _ => Err(damaged(&"a batch does not follow on from its log")),
        };

        let (entry, size) = encoding::decode_prefix(payload).map_err(|error| damaged(&error))?;
        payload.advance(size);
        self.unsent.iter_mut().for_each(|unsent| unsent.add(&entry));
        match entry {
            Entry::CreateLog(spec) => store.create_log(spec),
            Entry::DropLog(id) => drop(store.logs.remove(&id)),
            Entry::Note(note) => self.replayed.push(Replayed::Note(note)),
            Entry::Link(link) => store.link = Some(link),
            Entry::Roll(id) => log(id)?.roll(&mut store.files)?,
            // Its files are found again as garbage.
            Entry::Trim(id, offset) => drop(log(id)?.trim(offset, &mut store.files)?),
            Entry::Replace(id, extent) => (log(id)?.replay_replacement(extent))
                .ok_or_else(|| damaged(&"it replaces segments that the log does not have"))?,
            Entry::SizeSegments(id, bytes) => log(id)?.size_segments(bytes),
            Entry::Batch(id) => {
                let size = next_header(log(id)?, payload)?.total_size.min(payload.len());
                let batch =
                    RecordBatch::parse(payload.split_to(size)).map_err(|it| damaged(&it))?;
                log(id)?.append(&batch, &mut store.files)?;
                if let Some(unsent) = &mut self.unsent {
                    unsent.add_batch((id, log(id)?), batch.header(), false)?;
                }
                self.replayed.push(Replayed::Batch(id, batch));
            }
            Entry::Vouch(id) => {
                let header = next_header(log(id)?, payload)?;
                payload.advance(HEADER_SIZE);
                log(id)?.append_stored(&header, &mut store.files)?;
                if let Some(unsent) = &mut self.unsent {
                    unsent.add_batch((id, log(id)?), &header, true)?;
                }
                self.replayed.push(Replayed::Header(id, header));
            }
        }
        Ok(())
    }

    /// Cuts what nothing vouches for, and makes sure that the rest is there.
    fn reconcile_files(&mut self) -> Result<()> {
        let disk = &*self.store.disk;
        let listed = disk.list(SEGMENTS_DIR).doing("list", disk, SEGMENTS_DIR)?;
        let mut found: BTreeMap<String, u64> = listed
            .into_iter()
            .map(|(name, size)| (format!("{SEGMENTS_DIR}/{name}"), size))
            .collect();
        for (path, index_path, size) in self.store.logs.values().flat_map(|log| log.files()) {
            found.remove(&index_path);
            match found.remove(&path) {
                actual if actual.unwrap_or(0) < size && self.tolerates_damage() => {
                    let grown = disk.open_writable(&path).and_then(|file| file.set_size(size));
                    grown.doing("extend", disk, &path)?;
                }
                None if size > 0 => {
                    return Err(StorageError::damaged(disk, &path, 0, "the file is missing"));
                }
                Some(actual) if actual < size => {
                    return Err(StorageError::damaged(
                        disk,
                        &path,
                        actual,
                        "the file ends too soon",
                    ));
                }
                Some(actual) if actual > size => {
                    // No sync: if the cut is lost, the next recovery makes it again.
                    let cut = disk.open_writable(&path).and_then(|file| file.set_size(size));
                    cut.doing("cut", disk, &path)?;
                }
                _ => {}
            }
        }
        let unused = found.into_keys().filter(|it| it.ends_with(".log") || it.ends_with(".index"));
        self.store.garbage.extend(unused);
        Ok(())
    }
}

fn frames_since(disk: &dyn Disk, manifest: Option<&Manifest>) -> Result<Frames> {
    match manifest {
        Some(manifest) if !manifest.sealed => journal::read_frames(disk, manifest.generation),
        _ => Ok(Frames::default()),
    }
}

/// Damage that [`Recovery::despite_damage`] has got past.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The manifest's spare, in the snapshot, has taken its place.
    Manifest(Damage),
    /// The journal ends early, which takes everything back to an earlier instant.
    Journal {
        /// Where it ends now.
        damage: Damage,
        /// At least this many groups are dropped.
        groups: usize,
    },
}
