//! Where a job in one process goes on.

use semel_client::Offsets;

use super::manifest::Manifest;
use super::{Deployment, moves, positions};
use crate::Error;
use crate::job::topics::committed_from_start;

pub(crate) struct Resumed {
    /// In every partition that the job reads, but for those of patterns.
    pub positions: Offsets,
    /// Those that its topic of positions or its group does not have yet.
    pub unrecorded: Offsets,
}

impl Deployment {
    /// Holds the input and finds the job's place in it. Fails if input was deleted unread. Earlier runs
    /// must have been fenced, and the manifest not yet replaced.
    pub async fn resume(&self) -> Result<Resumed, Error> {
        let Self { client, id, .. } = self;
        let sources = Vec::from_iter(self.sources().cloned());
        let manifest = Manifest::read(client, id).await?;
        let recorded = positions::read_embedded(client, id, &sources).await?;
        let mut stored = recorded.clone();
        if let Some(manifest) = &manifest {
            stored = positions::with_others(client, id, manifest, &sources, stored).await?;
        }
        let follows_group = manifest.is_some_and(|manifest| manifest.follows_group());
        let [by_group, by_job] = self.hold_inputs(&self.find_matches().await?).await?;
        let held = if follows_group { by_group } else { by_job };

        let partitions = Vec::from_iter(sources.iter().flat_map(|it| &it.partitions).cloned());
        let consumer = client.consumer(committed_from_start()).await?;
        let starts = consumer.start_offsets(&partitions).await?;
        let group = client.admin().group_offsets(id).await?;
        let mut own = Offsets::new();
        for (at, start) in starts.iter() {
            let offset = stored.get(at).or(held.get(at)).unwrap_or(start);
            own.insert_with_metadata(at.clone(), offset, stored.metadata(at).unwrap_or_default());
        }
        let is_input = |topic: &str| self.input_index(topic).is_some();
        let (positions, mut unrecorded) =
            (moves::go_on(id, &own, (&group, &starts), is_input)?, Offsets::new());
        for (at, offset) in positions.iter() {
            let metadata = positions.metadata(at).unwrap_or_default();
            let has_it = |kept: &Offsets| {
                (kept.get(at), kept.metadata(at)) == (Some(offset), Some(metadata))
            };
            if !has_it(&recorded) || !has_it(&group) {
                unrecorded.insert_with_metadata(at.clone(), offset, metadata);
            }
        }
        Ok(Resumed { positions, unrecorded })
    }
}
