//! What a frame holds.

use serde::{Deserialize, Serialize};

use crate::log::{Extent, LogId, LogSpec};
use crate::replica::Link;

#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    CreateLog(LogSpec),
    DropLog(LogId),
    /// The store's owner gives it meaning.
    Note(Vec<u8>),
    /// The log starts a new segment.
    Roll(LogId),
    /// Followed by the whole batch, as it is stored.
    Batch(LogId),
    /// Followed by the header of a batch that is durable in its segment.
    Vouch(LogId),
    /// The log starts at this offset.
    Trim(LogId, i64),
    /// The log's segments take this many bytes from now on.
    SizeSegments(LogId, u64),
    /// A compacted segment, durable in its file, replaces those with the same offsets.
    Replace(LogId, Extent),
    /// The directory has come to this place in its replica.
    Link(Link),
}
