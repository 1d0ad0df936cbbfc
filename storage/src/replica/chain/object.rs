//! The name and the format of an object in the chain.

use bytes::{Buf, BufMut, Bytes};

use super::WINDOW;
use crate::replica::access::seal;
use crate::replica::error::Result;
use crate::replica::{Link, Replica, ReplicaError};

pub const FOLDER: &str = "chain";
const MAGIC: &[u8; 8] = b"SEMELCHN";
const HEADER_BYTES: usize = 65;

/// A commit is always longer, so a listing tells the two apart.
pub const CLAIM_BYTES: u64 = HEADER_BYTES as u64 + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Commit = 0,
    Claim = 1,
    /// The first claim, by a directory that was empty.
    BeginEmpty = 2,
    /// The first claim, by a directory whose data only a base can give.
    BeginWithData = 3,
    /// A commit whose writer acknowledges before it uploads.
    LaggingCommit = 4,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub kind: Kind,
    pub replica: u128,
    /// Drawn anew by each process.
    pub writer: u128,
    pub number: u64,
    /// In a commit, how many came before it.
    pub commits: u64,
    /// In a commit, its writer knew every object before this number to be stored.
    pub stored_before: u64,
    pub time_ms: i64,
}

/// What a replica's first object says.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The replica's id.
    pub replica: u128,
    /// Whether the chain alone holds everything, until its first objects are deleted.
    pub began_empty: bool,
    /// When it began.
    pub time_ms: i64,
}

pub fn name(number: u64) -> String {
    format!("{FOLDER}/{number:020}")
}

pub fn number(name: &str) -> Option<u64> {
    name.strip_prefix(FOLDER)?.strip_prefix('/')?.parse().ok()
}

impl Kind {
    pub fn is_commit(self) -> bool {
        matches!(self, Self::Commit | Self::LaggingCommit)
    }
}

impl Header {
    pub fn seal(&self, write_body: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        seal(MAGIC, |out| {
            out.put_u8(self.kind as u8);
            out.put_u128_le(self.replica);
            out.put_u128_le(self.writer);
            out.put_u64_le(self.number);
            out.put_u64_le(self.commits);
            out.put_u64_le(self.stored_before);
            out.put_i64_le(self.time_ms);
            write_body(out);
        })
    }

    fn take(bytes: &mut Bytes) -> Option<Self> {
        let kinds =
            [Kind::Commit, Kind::Claim, Kind::BeginEmpty, Kind::BeginWithData, Kind::LaggingCommit];
        let mut fields = (bytes.len() >= HEADER_BYTES).then(|| bytes.split_to(HEADER_BYTES))?;
        Some(Self {
            kind: *kinds.get(usize::from(fields.get_u8()))?,
            replica: fields.get_u128_le(),
            writer: fields.get_u128_le(),
            number: fields.get_u64_le(),
            commits: fields.get_u64_le(),
            stored_before: fields.get_u64_le(),
            time_ms: fields.get_i64_le(),
        })
    }

    /// The place behind this object, which must be the next at `link`.
    pub fn follow(&self, link: Link, body_bytes: usize) -> Link {
        let link = Link { last: Some(self.number), writer: self.writer, ..link };
        match self.kind {
            Kind::Commit | Kind::LaggingCommit => Link {
                may_lag: self.kind == Kind::LaggingCommit,
                is_ahead: false,
                next: self.number.saturating_add(1),
                commits: link.commits.saturating_add(1),
                bytes: link.bytes.saturating_add(body_bytes as u64),
                time_ms: self.time_ms,
                ..link
            },
            Kind::Claim => Link { next: self.number.saturating_add(WINDOW), ..link },
            Kind::BeginEmpty | Kind::BeginWithData => {
                Link { next: WINDOW, time_ms: self.time_ms, ..link }
            }
        }
    }
}

impl Replica {
    pub(super) fn object(&self, number: u64) -> Result<Option<(Header, Bytes)>> {
        self.get(&name(number))?.map(|bytes| self.open_object(number, &bytes)).transpose()
    }

    pub(super) fn open_object(&self, number: u64, bytes: &Bytes) -> Result<(Header, Bytes)> {
        let name = name(number);
        let mut body = self.unseal(&name, MAGIC, bytes)?;
        let header = Header::take(&mut body).filter(|header| header.number == number);
        let header = header.ok_or_else(|| self.damaged(&name, "it is another object"))?;
        Ok((header, body))
    }

    /// Fails unless this replica is still there. Every commit would succeed in a bucket that someone has emptied.
    pub(in crate::replica) fn check_origin(&self, id: u128) -> Result<()> {
        match self.object(0) {
            Ok(Some((header, _))) if header.replica == id => Ok(()),
            Err(error @ (ReplicaError::Request { .. } | ReplicaError::Cancelled)) => Err(error),
            _ => Err(ReplicaError::Lost { url: self.url() }),
        }
    }

    /// How the replica began, or `None` if there is none yet.
    pub fn origin(&self) -> Result<Option<Origin>> {
        let mut first = self.object(0)?;
        if first.is_none() && !self.list(FOLDER, FOLDER, 1)?.is_empty() {
            // It may have begun only now.
            first = Some(self.object(0)?.ok_or_else(|| self.missing(&name(0)))?);
        }
        Ok(first.map(|(Header { kind, replica, time_ms, .. }, _)| Origin {
            replica,
            began_empty: kind == Kind::BeginEmpty,
            time_ms,
        }))
    }
}
