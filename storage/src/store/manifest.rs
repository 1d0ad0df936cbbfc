//! The manifest, which says what the last checkpoint holds, and the snapshot beside it.

use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::encoding::{self, FileKind};
use crate::error::{Doing, Result, StorageError};
use crate::journal::Generation;
use crate::log::{Extent, LogSpec};

pub(super) const MANIFEST: &str = "semel.manifest";
const NEXT_MANIFEST: &str = "semel.manifest.next";
const MANIFEST_FILE: FileKind = FileKind(*b"SEMELMAN");
const SNAPSHOT_FILE: FileKind = FileKind(*b"SEMELSNP");

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The journal's frames of this generation come after the checkpoint.
    pub generation: Generation,
    /// A clean stop wrote it, so there are no such frames.
    pub sealed: bool,
    /// Each with its start offset.
    pub logs: Vec<(LogSpec, i64, Vec<Extent>)>,
    pub catalog: Vec<u8>,
}

impl Manifest {
    pub fn read(disk: &dyn Disk) -> Result<Option<Self>> {
        let body = MANIFEST_FILE.read(disk, MANIFEST)?;
        let manifest = body.map(|body| encoding::decode(&body)).transpose();
        manifest.map_err(|error| StorageError::damaged(disk, MANIFEST, 0, error))
    }

    /// The newest intact copy that a snapshot holds. It may be one checkpoint ahead of the manifest.
    pub fn read_spare(disk: &dyn Disk) -> Option<Self> {
        let spares = (0..2).filter_map(|number| Some(read_with_spare(disk, number)?.0));
        spares.max_by_key(|spare| spare.generation.number)
    }

    /// Writes the snapshot, then durably replaces the manifest in one step.
    pub fn write(&self, disk: &dyn Disk, snapshot: &[u8]) -> Result<()> {
        let (body, path) = (encoding::encode(self), snapshot_path(self.generation.number));
        let file = SNAPSHOT_FILE.write(disk, &path, &[&body, snapshot].concat())?;
        file.sync().doing("sync", disk, &path)?;

        let file = MANIFEST_FILE.write(disk, NEXT_MANIFEST, &body)?;
        file.sync().doing("sync", disk, NEXT_MANIFEST)?;
        drop(file);
        disk.rename(NEXT_MANIFEST, MANIFEST).doing("replace", disk, MANIFEST)?;
        disk.sync_dir("").doing("sync", disk, "")
    }
}

/// Two files take turns, so that the one which the manifest needs is never being overwritten.
fn snapshot_path(generation: u64) -> String {
    format!("semel.snapshot.{}", generation % 2)
}

/// The snapshot that was taken with this generation's checkpoint, if it is intact.
pub(super) fn read_snapshot(disk: &dyn Disk, generation: Generation) -> Option<Vec<u8>> {
    let (spare, snapshot) = read_with_spare(disk, generation.number)?;
    (spare.generation == generation).then_some(snapshot)
}

pub(super) fn check_snapshot(disk: &dyn Disk, generation: u64) -> Result<()> {
    SNAPSHOT_FILE.read(disk, &snapshot_path(generation)).map(drop)
}

fn read_with_spare(disk: &dyn Disk, generation: u64) -> Option<(Manifest, Vec<u8>)> {
    let mut body = SNAPSHOT_FILE.read(disk, &snapshot_path(generation)).ok()??;
    let (spare, size) = encoding::decode_prefix(&body).ok()?;
    Some((spare, body.split_off(size)))
}
