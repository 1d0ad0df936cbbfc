//! Keeps the built-in broker from forgetting what a job still needs. Kafka has no such thing.

use semel_client::{Client, Hold, Offsets};

use super::routing::Match;
use super::{Deployment, positions};
use crate::Error;
use crate::job::topics::JobTopic;
use crate::stored::savepoints::catalog::Catalog;

/// The group at whose offsets retention waits for a job. Any consumer may move the job's own group.
pub fn input_group(job: &str) -> String {
    format!("{job}:input")
}

/// Makes retention and compaction wait for a job, and its offsets and fences last. Gives where its own
/// group and its [`input_group`] hold each partition.
pub(crate) async fn hold_input(
    client: &Client,
    job: &str,
    inputs: &[JobTopic],
) -> Result<[Offsets; 2], Error> {
    let hold = async |group: &str| {
        let hold = Hold::topics(inputs.iter().map(JobTopic::name))
            .transactional_id(format!("{job}-rounds"))
            .transactional_id(format!("{job}-sources"));
        let held = client.admin().hold(group, hold).await?;
        Ok::<_, Error>(held.into_iter().map(|it| (it.partition, it.offset)).collect())
    };
    Ok([hold(job).await?, hold(&input_group(job)).await?])
}

impl Deployment {
    /// As [`hold_input`], for the named inputs and these.
    pub async fn hold_inputs(&self, matches: &[Match]) -> Result<[Offsets; 2], Error> {
        let inputs = self.named_inputs().chain(matches.iter().map(|it| &it.topic));
        let inputs = Vec::from_iter(inputs.cloned());
        let savepoints = Catalog::read(&self.client, &self.id).await?;
        if !savepoints.entries.is_empty() {
            Box::pin(savepoints.hold_inputs(&self.client, &self.id, &inputs)).await?;
        }
        hold_input(&self.client, &self.id, &inputs).await
    }

    /// A cluster on a remote broker cannot move a hold, so it ends one from when it ran in that broker.
    pub(super) async fn hold_for_cluster(&self) -> Result<(), Error> {
        let Self { client, id, .. } = self;
        if !client.is_remote() {
            return self.hold_inputs(&self.find_matches().await?).await.map(drop);
        }
        if JobTopic::find(client, &positions::embedded_topic(id).name).await?.is_some()
            && let Err(error) = client.admin().delete_group(&input_group(id)).await
        {
            tracing::debug!(%error, "there is no hold to end, or it stays");
        }
        Ok(())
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

    /// The time since which a changelog is sure to have all its tombstones, as far as holds do not see to
    /// that. Half of the time for which it keeps them is left for a restore, and for clocks that differ.
    pub fn has_tombstones_since_ms(&self, changelog: &JobTopic) -> i64 {
        let since_ms = self.client.now_ms() - changelog.tombstones_kept_ms / 2;
        if self.cluster.is_some() { since_ms } else { i64::MIN }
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
