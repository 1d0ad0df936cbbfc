//! The file that a job is exported to.
//!
//! It is eight bytes of magic, a version and frames. A frame is its length, its bincode and a checksum of
//! everything in the file so far, so frames cannot be lost or swapped unnoticed. Integers are little-endian.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use semel_client::{Offsets, TopicPartition};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::job::letter::OwnedRecord;
use crate::job::manifest::Manifest;
use crate::job::notes::Notes;
use crate::job::topics::watermark_metadata;
use crate::source::StoredPosition;
use crate::support::blocking::Blocking;
use crate::{Error, ErrorKind};

const MAGIC: &[u8; 8] = b"SEMELJOB";
const VERSION: u32 = 1;
/// Twice the largest batch that a topic can hold, as a frame ends after the record that fills it.
const MAX_FRAME_BYTES: usize = 128 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Frame {
    Head(Box<Head>),
    /// A source's name in its topic, and how far it was loaded.
    Source(Vec<u8>, StoredPosition),
    Changes(Changes),
    End,
    /// Some of the dead letters that wait. Format 1 has no such frame; later files have at least one.
    Letters(Vec<OwnedRecord>),
    /// What the job's manifest keeps in a record of its own.
    Notes(Notes),
}

impl Frame {
    pub fn encode(&self) -> Vec<u8> {
        let encoded = bincode::serde::encode_to_vec(self, bincode::config::standard());
        encoded.expect("plain data encodes into memory")
    }

    pub fn decode(body: &[u8]) -> Result<Self, bincode::error::DecodeError> {
        let config = bincode::config::standard().with_limit::<{ 8 * MAX_FRAME_BYTES }>();
        Ok(bincode::serde::decode_from_slice(body, config)?.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub job: String,
    pub manifest: Manifest,
    pub inputs: Vec<InputTopic>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct InputTopic {
    pub name: String,
    pub incarnation: u128,
    pub branch: u32,
    pub max_batch_bytes: usize,
    pub compacted: bool,
    pub partitions: Vec<Place>,
}

impl InputTopic {
    /// Each with its watermark.
    pub fn offsets(&self) -> Offsets {
        let mut offsets = Offsets::new();
        for (index, place) in (0..).zip(&self.partitions) {
            let metadata = place.watermark_ms.map(watermark_metadata).unwrap_or_default();
            offsets.insert_with_metadata(
                TopicPartition::new(&*self.name, index),
                place.offset,
                metadata,
            );
        }
        offsets
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    pub offset: i64,
    pub watermark_ms: Option<i64>,
    pub has_unread: bool,
}

/// A stretch of one partition of a changelog.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Changes {
    /// Its index in the manifest.
    pub store: usize,
    pub shard: u32,
    pub entries: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// Writes beside the path, and takes its name only when it is whole.
pub(super) struct Writer {
    path: PathBuf,
    partial: PathBuf,
    file: Blocking<(File, Xxh3)>,
}

impl Writer {
    pub async fn create(path: &Path) -> Result<Self, Error> {
        let mut partial = path.as_os_str().to_owned();
        partial.push(format!(".{:08x}.part", fastrand::u32(..)));
        let (path, partial) = (path.to_owned(), PathBuf::from(partial));
        let paths = Blocking::new([path.clone(), partial.clone()]);
        let file = paths.run(|[path, partial]| {
            if path.exists() {
                return Err("it exists already".into());
            }
            let mut file = File::create_new(partial)?;
            file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
            Ok(file)
        });
        let file = file.await.map_err(|cause| failed("write", &path, cause))?;
        Ok(Self { path, partial, file: Blocking::new((file, Xxh3::new())) })
    }

    pub async fn write(&self, frame: Frame) -> Result<(), Error> {
        let written = self.file.run(move |(file, sum)| {
            let body = frame.encode();
            sum.update(&body);
            let length = u32::try_from(body.len())?.to_le_bytes();
            Ok(file.write_all(&[&length[..], &body, &sum.digest().to_le_bytes()].concat())?)
        });
        written.await.map_err(|cause| failed("write", &self.path, cause))
    }

    pub async fn finish(self) -> Result<(), Error> {
        self.write(Frame::End).await?;
        let (path, partial) = (self.path.clone(), self.partial.clone());
        let finished = self.file.run(move |(file, _)| {
            file.sync_all()?;
            fs::rename(partial, &path)?;
            if cfg!(unix) {
                File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()?;
            }
            Ok(())
        });
        finished.await.map_err(|cause| failed("write", &self.path, cause))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.partial);
    }
}

pub(super) struct Reader {
    path: PathBuf,
    file: Blocking<(BufReader<File>, Xxh3)>,
}

impl Reader {
    pub async fn open(path: &Path) -> Result<(Self, Head), Error> {
        let owned = Blocking::new(path.to_owned());
        let file = owned.run(|path| {
            let mut file = BufReader::new(File::open(path)?);
            if array(&mut file).ok().as_ref() != Some(MAGIC) {
                return Err("it is not a file from `semel job export`".into());
            }
            match u32::from_le_bytes(array(&mut file).map_err(cut_short)?) {
                VERSION => Ok(file),
                other => Err(format!(
                    "it has format {other} and this release reads format {VERSION}; a newer one may read it"
                )
                .into()),
            }
        });
        let file = file.await.map_err(|cause| failed("read", path, cause))?;
        let reader = Self { path: path.into(), file: Blocking::new((file, Xxh3::new())) };
        match reader.next().await? {
            Some(Frame::Head(head)) => Ok((reader, *head)),
            _ => Err(reader.error("it does not start with a job's manifest")),
        }
    }

    /// `None` at the end of a whole file.
    pub async fn next(&self) -> Result<Option<Frame>, Error> {
        let frame = self.file.run(|(file, sum)| {
            let length = u32::from_le_bytes(array(file).map_err(cut_short)?) as usize;
            let mut body = Vec::new();
            file.take(length.min(MAX_FRAME_BYTES) as u64).read_to_end(&mut body)?;
            sum.update(&body);
            if u64::from_le_bytes(array(file).map_err(cut_short)?) != sum.digest() {
                return Err("it is damaged: a checksum does not match".into());
            }
            Ok(Frame::decode(&body)?)
        });
        let frame = frame.await.map_err(|cause| self.error(cause))?;
        Ok(Some(frame).filter(|frame| !matches!(frame, Frame::End)))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        failed("read", &self.path, cause)
    }
}

fn array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn cut_short(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it is damaged or cut short"),
        _ => error,
    }
}

fn failed(verb: &str, path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::File, format!("cannot {verb} {}: {cause}", path.display()))
}
