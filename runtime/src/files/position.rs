//! How much of a file has been loaded into a topic.

use std::path::Path;

use serde::{Deserialize, Serialize};

pub(super) const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct FilePosition {
    /// The incarnation of the topic. A topic that was created again holds none of the file.
    pub topic: u128,
    pub bytes: u64,
    pub lines: u64,
    /// XXH3-128 of all those bytes, so that any change to them is noticed.
    pub fingerprint: u128,
    /// Whether the last line had no line end yet.
    pub mid_line: bool,
}

/// The key of a position's record. A topic's name cannot hold a colon.
pub(super) fn key(topic: &str, canonical_path: &Path) -> Vec<u8> {
    [topic.as_bytes(), b":", canonical_path.as_os_str().as_encoded_bytes()].concat()
}
