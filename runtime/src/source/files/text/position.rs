//! How much of a file has been read.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// It counts records and not bytes, so it holds when the file is compressed or an array grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub records: u64,
    /// A hash chained through all those records, so that any change to them is noticed.
    pub fingerprint: u64,
    /// The same without the last record, which may have been half-written.
    pub before_last: u64,
}

impl Position {
    pub fn after(self, record: &[u8]) -> Self {
        Self {
            records: self.records + 1,
            fingerprint: xxh3_64_with_seed(record, self.fingerprint),
            before_last: self.fingerprint,
        }
    }
}
