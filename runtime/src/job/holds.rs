//! Keeps the built-in broker from forgetting what a job still needs. Kafka has no such thing.

use semel_client::{Client, Hold, Offsets};

use super::Deployment;
use crate::topics::JobTopic;
use crate::{Error, ErrorKind};

impl Deployment {
    /// Makes retention and compaction wait for the job, and its offsets and fences last. Fails if
    /// input was deleted all the same.
    pub(super) async fn hold_input(&self) -> Result<(), Error> {
        if self.client.is_remote() {
            return Ok(());
        }
        let id = &self.id;
        let hold = Hold::topics(self.inputs.iter().map(JobTopic::name))
            .transactional_id(format!("{id}-rounds"))
            .transactional_id(format!("{id}-sources"));
        let held = self.client.admin().hold(id, hold).await?;
        let Some(gap) = held.iter().find(|it| it.offset < it.start_offset) else { return Ok(()) };
        let message = format!(
            "offsets {} to {} of {} were deleted before job `{id}` read them. To go on without \
             them, move the offsets of group `{id}` with `semel group reset --force`",
            gap.offset,
            gap.start_offset - 1,
            gap.partition
        );
        Err(Error::new(ErrorKind::Broker, message))
    }

    /// Keeps the changelogs' tombstones until they are [released](Self::release_tombstones), and
    /// raises `starts` to the offsets that a local state must have reached to have missed none.
    /// Gives how far they were gone already.
    pub async fn hold_tombstones(&self, starts: &mut Offsets) -> Result<Offsets, Error> {
        let hold = Hold::topics(self.changelogs.iter().map(JobTopic::name)).only_tombstones();
        let mut gone = Offsets::new();
        for held in self.hold_for_restore(hold).await? {
            if starts.get(&held.partition).is_some_and(|start| start < held.tombstones_from) {
                starts.insert(held.partition.clone(), held.tombstones_from);
            }
            gone.insert(held.partition, held.tombstones_from);
        }
        Ok(gone)
    }

    /// Says whether no more have gone meanwhile. The hold is the job's and not the instance's, so
    /// one that this has replaced may have released it.
    pub async fn release_tombstones(&self, gone: &Offsets) -> Result<bool, Error> {
        let were_kept = self.hold_tombstones(&mut Offsets::new()).await? == *gone;
        self.hold_for_restore(Hold::default()).await?;
        Ok(were_kept)
    }

    /// A cluster goes by time instead: its instances restore side by side, and mostly on Kafka.
    async fn hold_for_restore(
        &self,
        hold: Hold,
    ) -> Result<Vec<semel_client::HeldPartition>, Error> {
        match self.cluster {
            Some(_) => Ok(Vec::new()),
            // No job's id has a colon.
            None => Ok(self.client.admin().hold(&format!("{}:restore", self.id), hold).await?),
        }
    }
}

/// Makes retention and compaction of a sink's topic wait for a group of the sink's, and names that.
pub(crate) async fn hold_for_sink(
    client: &Client,
    (job, sink): (&str, &str),
    topic: &str,
) -> Result<Option<String>, Error> {
    if client.is_remote() {
        return Ok(None);
    }
    let group = format!("{job}:sink:{sink}");
    client.admin().hold(&group, Hold::topics([topic])).await?;
    Ok(Some(group))
}
