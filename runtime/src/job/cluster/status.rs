//! What an instance tells the others, as the metadata of its shards' offsets.

use semel_client::Offsets;

use super::Cluster;

const RETIRING: &str = "retiring";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    /// Whether it has timers due or calls pending.
    pub is_busy: bool,
    /// Whether it has stopped taking input, for another version of the job. That counts as busy.
    pub is_retiring: bool,
    /// Its first wall-clock timer, which comes due even while the shard has no owner.
    pub wall_ms: i64,
    /// The first event timer of each of the plan's waiting steps.
    pub timers_ms: Vec<i64>,
    /// The instance's id and name.
    pub id: String,
    pub name: String,
}

impl Status {
    pub fn encode(&self) -> String {
        let timers: Vec<_> = self.timers_ms.iter().map(i64::to_string).collect();
        let Self { is_busy, is_retiring, wall_ms, id, name, .. } = self;
        let busy = if *is_retiring { RETIRING.into() } else { is_busy.to_string() };
        format!("busy={busy} wall={wall_ms} timers={} id={id} name={name}", timers.join(","))
    }

    fn decode(metadata: &str) -> Option<Self> {
        let mut fields = metadata.splitn(5, ' ');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let busy = field("busy=")?;
        Some(Self {
            is_busy: busy != "false",
            is_retiring: busy == RETIRING,
            wall_ms: field("wall=")?.parse().ok()?,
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
