//! What an instance tells the others, as the metadata of its shards' offsets.

use semel_client::Offsets;

use super::Cluster;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    /// Whether it has timers due or calls pending.
    pub is_busy: bool,
    /// The first event timer of each of the plan's waiting steps.
    pub timers_ms: Vec<i64>,
    /// The instance's id and name.
    pub id: String,
    pub name: String,
}

impl Status {
    pub fn encode(&self) -> String {
        let timers: Vec<_> = self.timers_ms.iter().map(i64::to_string).collect();
        format!(
            "busy={} timers={} id={} name={}",
            self.is_busy,
            timers.join(","),
            self.id,
            self.name
        )
    }

    fn decode(metadata: &str) -> Option<Self> {
        let mut fields = metadata.splitn(4, ' ');
        let mut field = |name| fields.next()?.strip_prefix(name);
        Some(Self {
            is_busy: field("busy=")?.parse().ok()?,
            timers_ms: field("timers=")?.split(',').filter_map(|ms| ms.parse().ok()).collect(),
            id: field("id=")?.into(),
            name: field("name=")?.into(),
        })
    }

    /// That of each shard's last owner, if it has had one.
    pub fn of_shards(cluster: &Cluster, group: &Offsets) -> Vec<Option<Self>> {
        cluster.shards.partitions.iter().map(|shard| Self::decode(group.metadata(shard)?)).collect()
    }
}
