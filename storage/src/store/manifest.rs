//! The manifest, which says what the last checkpoint holds, and the snapshot beside it.

use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::encoding::{self, DecodeError, FORMAT_VERSION, FileKind, LINKED_VERSION};
use crate::error::{Doing, Result, StorageError};
use crate::journal::Generation;
use crate::log::{Extent, LogSpec};
use crate::replica::Link;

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
    /// It follows the rest, in a version that a release without replicas refuses.
    #[serde(skip)]
    pub link: Option<Link>,
}

impl Manifest {
    pub fn read(disk: &dyn Disk) -> Result<Option<Self>> {
        let file = MANIFEST_FILE.read_up_to(LINKED_VERSION, disk, MANIFEST)?;
        let manifest = file.map(|(version, body)| Ok(Self::decode(version, &body)?.0)).transpose();
        manifest.map_err(|error: DecodeError| StorageError::damaged(disk, MANIFEST, 0, error))
    }

    /// Decodes one from the front of `body`, and says how long it was.
    fn decode(version: u32, body: &[u8]) -> std::result::Result<(Self, usize), DecodeError> {
        if version < LINKED_VERSION {
            return encoding::decode_prefix(body);
        }
        let ((manifest, link), size) = encoding::decode_prefix(body)?;
        Ok((Self { link: Some(link), ..manifest }, size))
    }

    /// The newest intact copy that a snapshot holds. It may be one checkpoint ahead of the manifest.
    pub fn read_spare(disk: &dyn Disk) -> Option<Self> {
        let spares = (0..2).filter_map(|number| Some(read_with_spare(disk, number)?.0));
        spares.max_by_key(|spare| spare.generation.number)
    }

    /// Writes the snapshot, then durably replaces the manifest in one step.
    pub fn write(&self, disk: &dyn Disk, snapshot: &[u8]) -> Result<()> {
        let (version, body) = match self.link {
            Some(link) => (LINKED_VERSION, encoding::encode(&(self, link))),
            None => (FORMAT_VERSION, encoding::encode(self)),
        };
        let path = snapshot_path(self.generation.number);
        let file = SNAPSHOT_FILE.write_as(version, disk, &path, &[&body, snapshot].concat())?;
        file.sync().doing("sync", disk, &path)?;

        let file = MANIFEST_FILE.write_as(version, disk, NEXT_MANIFEST, &body)?;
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
    SNAPSHOT_FILE.read_up_to(LINKED_VERSION, disk, &snapshot_path(generation)).map(drop)
}

fn read_with_spare(disk: &dyn Disk, generation: u64) -> Option<(Manifest, Vec<u8>)> {
    let path = snapshot_path(generation);
    let (version, mut body) = SNAPSHOT_FILE.read_up_to(LINKED_VERSION, disk, &path).ok()??;
    let (spare, size) = Manifest::decode(version, &body).ok()?;
    Some((spare, body.split_off(size)))
}
