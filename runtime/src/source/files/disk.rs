//! Files that may be renamed, replaced or cut back while they are being read.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::paths::{Age, rotated_from, series};

/// How much of what was read last is checked again with each read.
const WITNESS_BYTES: usize = 256;
/// Within this, two changes may give a directory the same time.
const CLOCK_STEP: Duration = Duration::from_secs(2);

/// What stays the same when a file is renamed: its device, its inode and, since inodes are used again, when it
/// was created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Identity(u64, u64, Option<u64>);

/// While this stays the same, a file needs no other look.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    pub identity: Identity,
    pub length: u64,
    pub modified_ns: Option<u64>,
}

impl Stamp {
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(Metadata::is_file).map(|it| Self::of(path, &it))
    }

    #[cfg_attr(unix, expect(unused_variables))]
    fn of(path: &Path, metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let (device, inode) = {
            use std::os::unix::fs::MetadataExt;
            (metadata.dev(), metadata.ino())
        };
        // A renamed file is then known by its content alone.
        #[cfg(not(unix))]
        let (device, inode) = (0, xxhash_rust::xxh3::xxh3_64(path.as_os_str().as_encoded_bytes()));
        let nanos = |at: io::Result<SystemTime>| {
            Some(at.ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64)
        };
        let identity = Identity(device, inode, nanos(metadata.created()));
        Self { identity, length: metadata.len(), modified_ns: nanos(metadata.modified()) }
    }
}

#[derive(Clone)]
pub(super) struct OpenFile {
    /// As the user would call it.
    pub name: PathBuf,
    /// Canonical.
    pub path: PathBuf,
    /// From before anything was read.
    pub stamp: Stamp,
    file: Arc<File>,
}

impl OpenFile {
    pub fn open(name: &Path) -> io::Result<Self> {
        let (path, file) = (name.canonicalize()?, File::open(name)?);
        let stamp = Stamp::of(&path, &file.metadata()?);
        Ok(Self { name: name.into(), path, stamp, file: file.into() })
    }

    /// Reads from the start, whatever its other readers do.
    pub fn reader(&self) -> Box<dyn Read + Send> {
        Box::new(Witnessed { file: self.file.clone(), offset: 0, witness: Vec::new() })
    }

    pub fn stamp_now(&self) -> Stamp {
        self.file.metadata().map_or(self.stamp, |it| Stamp::of(&self.path, &it))
    }

    /// Its name, if that leads to it through a link.
    pub fn link(&self) -> Option<PathBuf> {
        std::path::absolute(&self.name).ok().filter(|it| *it != self.path)
    }

    /// Where its last read began.
    pub fn offset(&self) -> u64 {
        (&*self.file).stream_position().unwrap_or(0)
    }

    #[cfg(unix)]
    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 0)
    }

    #[cfg(not(unix))]
    pub fn is_deleted(&self) -> bool {
        Stamp::at(&self.path).is_none_or(|it| it.identity != self.stamp.identity)
    }
}

/// Fails once its file no longer holds what was read from it.
struct Witnessed {
    file: Arc<File>,
    offset: u64,
    /// The bytes just before `offset`.
    witness: Vec<u8>,
}

impl Read for Witnessed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let count = self.file.read(buffer)?;
        let found = &mut [0; WITNESS_BYTES][..self.witness.len()];
        self.file.seek(SeekFrom::Start(self.offset - found.len() as u64))?;
        match self.file.read_exact(found) {
            Ok(()) if *found == self.witness => {}
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => return Err(io::ErrorKind::StaleNetworkFileHandle.into()),
        }
        self.offset += count as u64;
        self.witness.extend(&buffer[count.saturating_sub(WITNESS_BYTES)..count]);
        self.witness.drain(..self.witness.len().saturating_sub(WITNESS_BYTES));
        Ok(count)
    }
}

/// Whether a path can be read only once.
pub(super) fn is_pipe(path: &Path) -> bool {
    path.as_os_str() == "-" || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

pub(super) fn open_pipe(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// A file that is named as a rotated form of another. There may be more of them than can be open at once.
#[derive(Clone)]
pub(super) struct Generation {
    pub age: Age,
    pub identity: Identity,
    pub path: PathBuf,
}

impl Generation {
    /// `None` if it has moved.
    pub fn stamp(&self) -> Option<Stamp> {
        Stamp::at(&self.path).filter(|it| it.identity == self.identity)
    }

    pub fn open(&self) -> Result<OpenFile, Fault> {
        match OpenFile::open(&self.path) {
            Ok(file) if file.stamp.identity == self.identity => Ok(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(format!("cannot open {}: {error}", self.path.display()).into())
            }
            _ => Err(Fault::Moved),
        }
    }
}

/// Finds the files beside a path. It keeps its lists, or each file of a large directory would list it again.
#[derive(Default)]
pub(super) struct Folders(HashMap<PathBuf, Folder>);

#[derive(Default)]
struct Folder {
    /// When it was last changed, if the next change is sure to show.
    modified: Option<SystemTime>,
    files: HashMap<Identity, PathBuf>,
    /// By the path that they are named after.
    rotated: HashMap<PathBuf, Vec<Generation>>,
}

impl Folders {
    /// The file with an identity, in the directory of `path`.
    pub fn find(&mut self, path: &Path, identity: Identity) -> Option<OpenFile> {
        let open =
            |path: &Path| OpenFile::open(path).ok().filter(|it| it.stamp.identity == identity);
        let is_in_place = Stamp::at(path).is_some_and(|it| it.identity == identity);
        open(if is_in_place { path } else { self.of(path).files.get(&identity)? })
    }

    /// All the files in the directory of `path`.
    pub fn beside(&mut self, path: &Path) -> impl Iterator<Item = &PathBuf> {
        self.of(path).files.values()
    }

    /// The files that are named as rotated forms of `path`, oldest first.
    pub fn generations(&mut self, path: &Path) -> Vec<Generation> {
        self.listed_generations(path, &mut HashSet::new())
    }

    /// The same, but a directory among those `listed` is not listed again.
    pub fn listed_generations(
        &mut self,
        path: &Path,
        listed: &mut HashSet<PathBuf>,
    ) -> Vec<Generation> {
        let directory = path.parent().unwrap_or(path);
        if listed.insert(directory.into()) {
            self.of(path);
        }
        let rotated = self.0.get(directory).and_then(|it| it.rotated.get(path));
        let mut rotated = rotated.cloned().unwrap_or_default();
        // While a file is being compressed both forms exist, and the plain one sorts first.
        rotated.sort_by(|one, other| (&one.age, &one.path).cmp(&(&other.age, &other.path)));
        rotated.dedup_by_key(|it| (it.age.clone(), series(&it.path)));
        rotated
    }

    fn of(&mut self, path: &Path) -> &Folder {
        let directory = path.parent().unwrap_or(path);
        let modified = || directory.metadata().and_then(|it| it.modified()).ok();
        let folder = self.0.entry(directory.into()).or_default();
        // A list that was made during a rename may lack the file.
        for _ in 0..3 {
            let before = modified();
            if before.is_some() && before == folder.modified {
                break;
            }
            let is_old = |at: &SystemTime| at.elapsed().is_ok_and(|age| age > CLOCK_STEP);
            *folder = Folder { modified: before.filter(is_old), ..Folder::default() };
            for file in fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path())
            {
                let Some(Stamp { identity, .. }) = Stamp::at(&file) else { continue };
                if let Some((base, age)) = rotated_from(&file) {
                    folder.rotated.entry(base).or_default().push(Generation {
                        age,
                        identity,
                        path: file.clone(),
                    });
                }
                folder.files.insert(identity, file);
            }
            if before == modified() {
                break;
            }
        }
        folder
    }
}
