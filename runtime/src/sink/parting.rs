//! A sink that has stored records which its topic has lost since, to a restore or a salvage.

use semel_client::TopicInfo;

use super::position::Position;

/// Where a stored position and its topic part.
pub(super) struct Parting {
    /// The last position that both have.
    pub shared: Position,
    /// It names this one stored position, so that a flag which is left behind moves no later one.
    pub code: String,
    stored: Vec<i64>,
}

impl Parting {
    /// `None` if the topic has all that the sink has stored, or if it is not known where they part.
    pub fn find(sink: &str, stored: &Position, topic: &TopicInfo) -> Option<Self> {
        let mut shared = Position::new(&topic.name, topic.incarnation, Vec::new());
        if (&stored.topic, &stored.incarnation) != (&shared.topic, &shared.incarnation) {
            return None;
        }
        let history = topic.history.as_ref()?;
        (shared.offsets, shared.branch) =
            (history.shared_part(stored.branch, &stored.offsets)?, history.branch());
        let hash = xxhash_rust::xxh3::xxh3_64(format!("{sink} {}", stored.encode()).as_bytes());
        let code = format!("{:012x}", hash >> 16);
        (shared.offsets != stored.offsets).then(|| Self {
            shared,
            code,
            stored: stored.offsets.clone(),
        })
    }

    /// The records that only the sink has.
    pub fn lost(&self) -> String {
        let pairs = self.shared.offsets.iter().zip(&self.stored).enumerate();
        let ranges = pairs.filter(|(_, (from, end))| from < end).map(|(partition, (from, end))| {
            format!("offsets {from} to {} of {}-{partition}", end - 1, self.shared.topic)
        });
        ranges.collect::<Vec<_>>().join(", ")
    }

    pub fn refusal(&self) -> String {
        format!(
            "it has stored records that topic {} lost when its data was restored from a backup or a \
             replica, or salvaged: {}. To go on from where the two part, delete the rows that came \
             from those records, and start with --move-sink {}",
            self.shared.topic,
            self.lost(),
            self.code
        )
    }
}
