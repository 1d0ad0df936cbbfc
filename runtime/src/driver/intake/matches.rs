//! Takes up the topics that patterns match, and lets go of those that have been deleted.
//!
//! It happens between rounds, at every assignment, and starts from the log alone.

use std::collections::{BTreeMap, BTreeSet};

use semel_client::Offsets;

use super::Intake;
use crate::Error;
use crate::job::routing::Places;
use crate::job::topics::committed_from_start;
use crate::job::{Layout, moves};

#[derive(Default)]
pub(super) struct Following {
    pub places: Places,
    /// For each pattern with event time that is read here, the watermark that its new topics start with.
    pub floors: BTreeMap<usize, i64>,
    /// The slots whose positions the log lacks. Once it has them, records that retention takes are missed.
    pub unrecorded: Vec<usize>,
    /// Whether the last look around found other topics than those being read.
    pub has_changed: bool,
}

impl Intake {
    /// Comes before the consumer is given the partitions of `layout`.
    pub(super) async fn leave_topics(&mut self, layout: &Layout) -> Result<(), Error> {
        let present = BTreeSet::from_iter(layout.matches.iter().map(|it| it.topic.incarnation));
        let mut gone = self.job.matches().to_vec();
        gone.retain(|it| !present.contains(&it.topic.incarnation));
        if !gone.is_empty() {
            // It may have read ahead in a topic whose name another now has.
            self.consumer = self.job.client.consumer(committed_from_start()).await?;
        }
        for topic in gone.into_iter().map(|it| it.topic) {
            tracing::info!(topic = topic.name(), "a topic that matched has been deleted");
            self.job.arrivals.forget(&topic.partitions);
        }
        Ok(())
    }

    /// Finds the positions in our partitions of the matching topics. Fails if input was deleted unread.
    pub(super) async fn join_topics(
        &mut self,
        layout: &Layout,
        has_first_shard: bool,
    ) -> Result<(), Error> {
        let (job, following) = (&*self.job, &mut self.following);
        if !job.client.is_remote() {
            job.hold_inputs(&layout.matches).await?;
        }
        let slots = layout.own_indexes().filter(|&slot| job.is_pattern(layout.slots[slot].source));
        let slots = Vec::from_iter(slots.map(|slot| (slot, &layout.slots[slot].partition)));
        let start = |at| self.consumer.position(at).unwrap_or(0);
        let starts = Offsets::from_iter(slots.iter().map(|&(_, at)| (at.clone(), start(at))));

        following.places.catch_up(job).await?;
        let topics = Vec::from_iter(layout.matches.iter().map(|it| it.topic.clone()));
        let (recorded, mut stored) = (following.places.of(&topics), job.removed_offsets(&topics));
        stored.merge(recorded.clone());
        let mut own = Offsets::new();
        for (at, start) in starts.iter() {
            let metadata = stored.metadata(at).unwrap_or_default();
            own.insert_with_metadata(at.clone(), stored.get(at).unwrap_or(start), metadata);
        }
        let group = job.client.admin().group_offsets(&job.id).await?;
        let positions = moves::go_on(&job.id, &own, (&group, &starts), |_| true)?;
        let is_unrecorded = |at| {
            recorded.get(at) != positions.get(at)
                || group.metadata(at) == Some(moves::MOVED_BY_FORCE)
        };
        following.unrecorded =
            slots.iter().filter(|(_, at)| is_unrecorded(at)).map(|(slot, _)| *slot).collect();
        self.committed.merge(positions);

        let timed =
            job.plan.patterns().keys().filter(|&&it| has_first_shard && job.plan.is_timed(it));
        let floor =
            |&input: &usize| (input, following.places.floor_ms(&job.plan.inputs()[input].name));
        following.floors = timed.map(floor).collect();
        let mut matches = layout.matches.clone();
        for found in &mut matches {
            let (name, incarnation) = (found.topic.name(), found.topic.incarnation);
            if job.matched(name).is_none_or(|known| known.topic.incarnation != incarnation) {
                tracing::info!(topic = name, "a topic matches");
            }
            found.has_namesake = following.places.incarnations(name).any(|it| it != incarnation);
        }
        job.set_matches(matches);
        following.has_changed = false;
        Ok(())
    }

    /// Where the log says that the job stands in the matching topics.
    pub async fn stored_matches(&mut self) -> Result<Offsets, Error> {
        self.following.places.catch_up(&self.job).await?;
        let topics = Vec::from_iter(self.layout.matches.iter().map(|it| it.topic.clone()));
        Ok(self.following.places.of(&topics))
    }
}
