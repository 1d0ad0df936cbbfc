//! Filling an empty directory from a replica's base.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::{self, Lock};
use super::image::Outline;
use super::manifest::Manifest;
use super::{Recovery, Store};
use crate::disk::{Disk, SEGMENTS_DIR};
use crate::error::{Doing, Result};
use crate::journal::Generation;
use crate::log::{Log, LogId};
use crate::replica::Link;

/// While it is there, the directory holds nothing but a part of a restore.
pub(super) const UNFINISHED: &str = "semel.restoring";

/// By name, since a user may keep a `semel.env` beside them.
const DATA_FILES: [&str; 7] = [
    "semel.journal",
    "semel.manifest",
    "semel.manifest.next",
    "semel.reserve",
    "semel.restored",
    "semel.snapshot.0",
    "semel.snapshot.1",
];

/// A locked directory without data. If it is dropped half filled, the next one clears it.
pub struct Refill {
    disk: Arc<dyn Disk>,
    _lock: Lock,
}

/// The segment files of an outline.
pub(crate) struct Files {
    disk: Arc<dyn Disk>,
    paths: BTreeMap<(LogId, i64, u64), String>,
}

impl Refill {
    /// Locks the directory. `None` if it has data.
    pub fn begin(disk: Arc<dyn Disk>) -> Result<Option<Self>> {
        let (lock, has_data) = directory::claim_to_refill(&*disk)?;
        Ok((!has_data).then_some(Self { disk, _lock: lock }))
    }

    /// Marks the directory as half restored, and removes what it holds.
    pub(crate) fn clear(&self) -> Result<()> {
        let disk = &*self.disk;
        disk.open_writable(UNFINISHED).doing("create", disk, UNFINISHED)?;
        disk.create_dir(SEGMENTS_DIR).doing("create", disk, SEGMENTS_DIR)?;
        disk.sync_dir("").doing("sync", disk, "")?;
        let own = disk.list("").doing("list", disk, "")?.into_iter().map(|(name, _)| name);
        let own = own.filter(|name| DATA_FILES.contains(&&**name));
        let segments = disk.list(SEGMENTS_DIR).doing("list", disk, SEGMENTS_DIR)?.into_iter();
        for path in own.chain(segments.map(|(name, _)| format!("{SEGMENTS_DIR}/{name}"))) {
            disk.remove(&path).doing("remove", disk, &path)?;
        }
        [SEGMENTS_DIR, ""].iter().try_for_each(|dir| disk.sync_dir(dir).doing("sync", disk, dir))
    }

    pub(crate) fn files(&self, outline: &Outline) -> Files {
        let mut paths = BTreeMap::new();
        for (spec, start, extents) in &outline.logs {
            for it in Log::new(self.disk.clone(), spec.clone(), *start, extents).whole_segments() {
                let id = (spec.id, it.extent().base_offset, it.extent().revision);
                paths.insert(id, it.path().into());
            }
        }
        Files { disk: self.disk.clone(), paths }
    }

    /// Makes it a directory that was stopped cleanly, and is still marked. Its files must be durable.
    pub(crate) fn finish(self, Outline { link, logs, catalog, snapshot }: Outline) -> Result<()> {
        let generation = Generation { number: 1, salt: 1 };
        let manifest = Manifest { generation, sealed: true, logs, catalog, link: Some(link) };
        manifest.write(&*self.disk, &snapshot)
    }

    /// Leaves the directory empty and marked, and unlocks it.
    pub fn leave_empty(self) -> Result<()> {
        self.clear()
    }

    /// Lets a directory be used, once it has all the commits that it is to have.
    pub fn unmark(disk: &dyn Disk) -> Result<()> {
        disk.remove(UNFINISHED).doing("remove", disk, UNFINISHED)?;
        disk.sync_dir("").doing("sync", disk, "")
    }
}

impl Files {
    pub fn write(&self, segment: (LogId, i64, u64), position: u64, bytes: &[u8]) -> Result<()> {
        let (disk, path) = (&*self.disk, &self.paths[&segment]);
        let file = disk.open_writable(path).doing("create", disk, path)?;
        file.write_at(bytes, position).doing("write", disk, path)?;
        file.start_sync();
        Ok(())
    }

    pub fn sync(self) -> Result<()> {
        let disk = &*self.disk;
        for path in self.paths.values() {
            disk.open_writable(path).and_then(|file| file.sync()).doing("sync", disk, path)?;
        }
        disk.sync_dir(SEGMENTS_DIR).doing("sync", disk, SEGMENTS_DIR)
    }
}

impl Store {
    /// Gives the directory a place in a replica, or none, as of the next checkpoint. All that it
    /// holds must come before that place.
    pub fn set_link(&mut self, link: Option<Link>) {
        (self.link, self.has_unsent) = (link, false);
    }

    /// Deletes all that the directory holds, which must all have come from a replica, and marks it
    /// as half restored.
    pub fn discard(self) -> Result<()> {
        let Self { disk, journal, files, _lock: lock, .. } = self;
        drop((journal, files));
        Refill { disk, _lock: lock }.clear()
    }
}

impl Recovery {
    /// The directory's place in its replica, if it has one.
    pub fn link(&self) -> Option<Link> {
        self.store.link
    }

    /// Gives the directory a place in a replica, or none, as of the checkpoint that follows.
    pub fn set_link(&mut self, link: Option<Link>) {
        self.store.set_link(link);
    }
}
