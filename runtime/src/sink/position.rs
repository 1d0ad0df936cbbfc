//! How far a sink has got, as the text that it stores.

use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    format: u32,
    pub topic: String,
    /// In hexadecimal, since few readers of JSON keep 128 bits of a number.
    pub incarnation: String,
    /// Which restore of the broker's data the offsets came after. 0 before any, and on Kafka.
    #[serde(default, skip_serializing_if = "is_first")]
    pub branch: u32,
    /// The next offset of each partition. One that is not listed yet starts at 0.
    pub offsets: Vec<i64>,
}

impl Position {
    pub fn new(topic: &str, incarnation: u128, offsets: Vec<i64>) -> Self {
        let incarnation = format!("{incarnation:032x}");
        Self { format: FORMAT, topic: topic.into(), incarnation, branch: 0, offsets }
    }

    pub fn moved_to(&self, offsets: &[i64]) -> Self {
        Self { offsets: offsets.into(), ..self.clone() }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data encodes into memory")
    }

    pub fn decode(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable = |error| format!("its stored position cannot be read: {error}");
        match serde_json::from_str::<Versioned>(text).map_err(unreadable)?.format {
            FORMAT => serde_json::from_str(text).map_err(unreadable),
            other => Err(format!(
                "its stored position has format {other} and this release reads format {FORMAT}; \
                 a newer one may read it"
            )),
        }
    }
}

fn is_first(branch: &u32) -> bool {
    *branch == 0
}

/// Whether `offsets` are at or past `ends` in every partition.
pub(super) fn covers(offsets: &[i64], ends: &[i64]) -> bool {
    ends.iter().enumerate().all(|(partition, end)| offsets.get(partition).unwrap_or(&0) >= end)
}
