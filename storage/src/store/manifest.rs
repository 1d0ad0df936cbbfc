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

    /// Durably replaces the manifest, in one step.
    pub fn write(&self, disk: &dyn Disk) -> Result<()> {
        let file = MANIFEST_FILE.write(disk, NEXT_MANIFEST, &encoding::encode(self))?;
        file.sync().doing("sync", disk, NEXT_MANIFEST)?;
        drop(file);
        disk.rename(NEXT_MANIFEST, MANIFEST).doing("replace", disk, MANIFEST)?;
        disk.sync_dir("").doing("sync", disk, "")
    }
}

/// Two files take turns, so that the one which the manifest needs is never being overwritten.
fn snapshot_path(generation: Generation) -> String {
    format!("semel.snapshot.{}", generation.number % 2)
}

pub(super) fn write_snapshot(disk: &dyn Disk, generation: Generation, state: &[u8]) -> Result<()> {
    let path = snapshot_path(generation);
    let body = [&encoding::encode(&generation), state].concat();
    SNAPSHOT_FILE.write(disk, &path, &body)?.sync().doing("sync", disk, &path)
}

/// The snapshot that was taken with this generation's checkpoint, if it is intact.
pub(super) fn read_snapshot(disk: &dyn Disk, generation: Generation) -> Option<Vec<u8>> {
    let body = SNAPSHOT_FILE.read(disk, &snapshot_path(generation)).ok()??;
    body.strip_prefix(encoding::encode(&generation).as_slice()).map(Vec::from)
}
