//! How our own records and small files are encoded.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checksum::crc32c;
use crate::disk::{Disk, DiskFile};
use crate::error::{Doing, Result, StorageError};

/// The version of everything in a data directory.
pub const FORMAT_VERSION: u32 = 1;

/// The version of the manifest and the snapshots of a directory that has a replica.
pub(crate) const LINKED_VERSION: u32 = 2;

/// No record or snapshot decodes to more than this.
const MAX_DECODED_BYTES: usize = 1 << 30;

/// Some bytes are not the record that they should be.
#[derive(Debug, thiserror::Error)]
#[error("a record cannot be decoded ({0})")]
pub struct DecodeError(String);

/// Appends `value` to `out`.
pub fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .expect("plain data encodes into memory");
}

/// Encodes `value`.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(value, &mut out);
    out
}

/// Decodes a value that fills `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> std::result::Result<T, DecodeError> {
    match decode_prefix(bytes)? {
        (value, used) if used == bytes.len() => Ok(value),
        _ => Err(DecodeError("bytes follow its end".into())),
    }
}

/// Decodes a value from the front of `bytes`, and says how long it was.
pub(crate) fn decode_prefix<T: DeserializeOwned>(
    bytes: &[u8],
) -> std::result::Result<(T, usize), DecodeError> {
    let config = bincode::config::standard().with_limit::<MAX_DECODED_BYTES>();
    bincode::serde::decode_from_slice(bytes, config).map_err(|error| DecodeError(error.to_string()))
}

/// A kind of file that is read and written whole: eight bytes of magic, the version, the body,
/// and a checksum of all three. That frame is the same in every version.
#[derive(Clone, Copy)]
pub(crate) struct FileKind(pub [u8; 8]);

impl FileKind {
    /// Replaces the file's contents, without a sync.
    pub fn write(self, disk: &dyn Disk, path: &str, body: &[u8]) -> Result<Box<dyn DiskFile>> {
        self.write_as(FORMAT_VERSION, disk, path, body)
    }

    /// As [`write`](Self::write), in a version of the caller's choice.
    pub fn write_as(
        self,
        version: u32,
        disk: &dyn Disk,
        path: &str,
        body: &[u8],
    ) -> Result<Box<dyn DiskFile>> {
        let mut bytes = [&self.0[..], &version.to_le_bytes(), body].concat();
        bytes.extend(crc32c(&bytes).to_le_bytes());
        let file = disk.open_writable(path).doing("create", disk, path)?;
        file.write_at(&bytes, 0).doing("write", disk, path)?;
        file.set_size(bytes.len() as u64).doing("write", disk, path)?;
        Ok(file)
    }

    /// The file's body, or `None` if there is no file.
    pub fn read(self, disk: &dyn Disk, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.read_up_to(FORMAT_VERSION, disk, path)?.map(|(_, body)| body))
    }

    /// As [`read`](Self::read), with the file's version.
    pub fn read_up_to(
        self,
        newest: u32,
        disk: &dyn Disk,
        path: &str,
    ) -> Result<Option<(u32, Vec<u8>)>> {
        let Some(bytes) = read_file(disk, path)? else { return Ok(None) };
        let damaged = |reason| StorageError::damaged(disk, path, 0, reason);
        let (checked, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("it is empty"))?;
        let (version, body) = (checked.strip_prefix(&self.0).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(|| damaged("it does not begin as such a file should"))?;
        if crc32c(checked) != u32::from_le_bytes(*checksum) {
            return Err(damaged("its checksum does not match"));
        }
        match u32::from_le_bytes(*version) {
            version if (1..=newest).contains(&version) => Ok(Some((version, body.into()))),
            version => Err(StorageError::NewerFormat { path: disk.root().join(path), version }),
        }
    }
}

/// A whole file, or `None` if there is none.
pub(crate) fn read_file(disk: &dyn Disk, path: &str) -> Result<Option<Vec<u8>>> {
    let file = match disk.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.doing("open", disk, path)?,
    };
    let size = file.size().doing("read", disk, path)?;
    if size > 2 * MAX_DECODED_BYTES as u64 {
        return Err(StorageError::damaged(disk, path, 0, "it is far too long"));
    }
    let mut bytes = vec![0; size as usize];
    file.read_at(&mut bytes, 0).doing("read", disk, path)?;
    Ok(Some(bytes))
}
