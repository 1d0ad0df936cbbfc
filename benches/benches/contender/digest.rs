//! A summary of an output that does not depend on the order of its records, or of their fields.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

#[derive(Default)]
pub struct Digest {
    rows: i64,
    sum: u64,
}

impl Digest {
    pub fn add(&mut self, topic: &str, row: impl Hash) {
        self.add_times(topic, row, 1);
    }

    /// A negative number takes the row back.
    pub fn add_times(&mut self, topic: &str, row: impl Hash, times: i64) {
        self.rows += times;
        self.sum = self.sum.wrapping_add(hash((topic, row)).wrapping_mul(times as u64));
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows, {:016x}", self.rows, self.sum)
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
