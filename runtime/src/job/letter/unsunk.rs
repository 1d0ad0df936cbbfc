//! What the dead letter of a record that a sink refused holds: a zero byte, then JSON.
//!
//! The job has had its turn with that record. No step takes this, so the letter can never enter the job.

use serde::{Deserialize, Serialize};

/// Leaves space for the advice in a letter's error.
const MAX_CAUSE_BYTES: usize = 768;

#[derive(Serialize, Deserialize)]
pub(crate) struct Unsunk {
    /// Of the record's topic, since one that is made anew has the same offsets again.
    pub incarnation: String,
    cause: String,
}

impl Unsunk {
    pub fn new(incarnation: &str, cause: &str) -> Self {
        let cause = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].into();
        Self { incarnation: incarnation.into(), cause }
    }

    pub fn encode(&self) -> Vec<u8> {
        [vec![0], serde_json::to_vec(self).expect("texts are JSON")].concat()
    }

    pub fn decode(held: &[u8]) -> Option<Self> {
        serde_json::from_slice(held.strip_prefix(&[0])?).ok()
    }

    /// The letter's error once it has been sent back.
    pub(super) fn refusal(&self) -> String {
        format!(
            "{}. What a sink refused cannot be sent back: store the record yourself or correct the \
             job's input, and dismiss this",
            self.cause.trim_end_matches('.')
        )
    }
}
