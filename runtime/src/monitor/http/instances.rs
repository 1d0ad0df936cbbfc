//! All instances of a job on Kafka, as their group knows them. No instance asks another.

use std::collections::BTreeMap;

use semel_client::{GroupInfo, GroupState};
use serde_json::{Value, json};

use crate::Error;
use crate::job::cluster::{Cluster, Instance, Status};
use crate::job::{Deployment, Layout, group_offsets};
use crate::monitor::lag;

/// One instance, or with neither a member nor a name, the shards that nobody has had.
#[derive(Default)]
struct Row {
    name: Option<String>,
    /// Where it is, if it is in the group.
    host: Option<String>,
    is_worker: bool,
    is_self: bool,
    shards: Vec<u32>,
    /// Whether it has yet to commit for some of them.
    is_taking_over: bool,
    is_retiring: bool,
}

pub(super) async fn of(job: &Deployment) -> Result<Value, Error> {
    let Some(cluster) = &job.cluster else { return Ok(json!([])) };
    let group = job.client.admin().describe_group(&job.id).await?;
    let (layout, offsets) = (Layout::describe(job).await?, group_offsets(job).await?);
    let extents = lag::extents(&job.client, &layout.partitions(|_| true)).await?;
    let rows = rows(cluster, &group, &Status::of_shards(cluster, &offsets));
    Ok(Value::from_iter(rows.iter().map(|(id, row)| {
        let (mut lag, mut held, mut position) = (0, 0, 0);
        for slot in layout.slots.iter().filter(|slot| row.shards.contains(&slot.shard)) {
            let extent = extents.get(&slot.partition).copied().unwrap_or_default();
            let offset = offsets.get(&slot.partition).unwrap_or(0);
            (lag, held) = (lag + extent.lag(offset), held + extent.held());
            position = offset.saturating_add(position);
        }
        json!({
            "id": id, "name": row.name, "host": row.host, "isSelf": row.is_self,
            "role": row.role(group.state), "shards": row.shards,
            "lag": lag, "held": held, "position": position,
        })
    })))
}

/// By id. A shard that the group has given to nobody stays with its last owner.
fn rows(cluster: &Cluster, group: &GroupInfo, last: &[Option<Status>]) -> BTreeMap<String, Row> {
    let (mut rows, mut owners) = (BTreeMap::<String, Row>::new(), BTreeMap::new());
    let last_of = |shard: u32| last.get(shard as usize).and_then(Option::as_ref);
    let named = group.members.iter().filter_map(|member| member.instance_id.as_deref());
    let named = Vec::from_iter(named.map(|name| Instance::of_member(name).0));
    for member in &group.members {
        let own = member.partitions.iter().filter(|at| at.topic() == cluster.shards.name());
        let shards = Vec::from_iter(own.map(|at| at.partition()));
        // One without a directory has no name in the group, and is known by what it has committed.
        let told = shards.iter().filter_map(|&shard| Some(&*last_of(shard)?.id));
        let told = told.filter(|id| !named.contains(id)).find(|id| !rows.contains_key(*id));
        let unnamed = (told.unwrap_or(&member.id), true);
        let (id, is_worker) = member.instance_id.as_deref().map_or(unnamed, Instance::of_member);
        owners.extend(shards.into_iter().map(|shard| (shard, id)));
        let row = rows.entry(id.into()).or_default();
        row.host = Some(member.host.trim_start_matches('/').into());
        row.is_worker |= is_worker;
    }
    for (shard, status) in (0..).zip(last) {
        let last_id = status.as_ref().map(|status| &*status.id);
        let id = owners.get(&shard).copied().or(last_id).unwrap_or_default();
        let row = rows.entry(id.into()).or_default();
        row.shards.push(shard);
        match status.as_ref().filter(|status| status.id == id) {
            Some(it) => (row.name, row.is_retiring) = (Some(it.name.clone()), it.is_retiring),
            None => row.is_taking_over = true,
        }
    }
    if let Some(own) = rows.get_mut(&cluster.instance.id) {
        (own.name, own.is_self) = (Some(cluster.instance.name.clone()), true);
    }
    rows
}

impl Row {
    fn role(&self, state: GroupState) -> &'static str {
        let is_settled = matches!(state, GroupState::Stable | GroupState::Empty);
        match self {
            Self { host: Some(_), is_worker: false, .. } => "standby",
            _ if !is_settled => "rebalancing",
            Self { host: None, .. } => "gone",
            Self { is_taking_over: true, .. } => "taking over",
            Self { is_retiring: true, .. } => "handing over",
            Self { shards, .. } if shards.is_empty() => "spare",
            _ => "working",
        }
    }
}
