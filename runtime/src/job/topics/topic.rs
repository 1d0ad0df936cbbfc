//! Finds or creates the topics that a job uses.

use semel_client::{
    Action, Client, ErrorKind as ClientErrorKind, NewTopic, RecordBuffer, TopicInfo,
    TopicPartition, TopicSetting,
};
use semel_operators::engine::{TopicSpec, is_pattern};

use super::times::TimeLimits;
use crate::{Error, ErrorKind};

/// The `delete.retention.ms` of a job's own topics on the built-in broker. It can be short, since a
/// restore holds the tombstones and is told exactly which are gone.
pub(crate) const TOMBSTONES_KEPT_MS: &str = "600000";

const RECORDS_LOST: &str = "semel.records.lost";
/// Kafka's default for `delete.retention.ms`.
const USUAL_TOMBSTONES_KEPT_MS: i64 = 24 * 3600 * 1000;
const DEFAULT_PARTITIONS: u32 = 4;
const MAX_RECORD_BYTES: usize = 32 << 20;
/// The limit on a job's own records: a state entry, or the largest input as a dead letter.
const MAX_INTERNAL_BYTES: usize = MAX_RECORD_BYTES + (1 << 20);
/// What a job's own topics ask for in turn, since hosted clusters cap it. The last is the cluster's default.
const INTERNAL_SIZES: [Option<usize>; 3] = [Some(MAX_INTERNAL_BYTES), Some(8 << 20), None];
pub(crate) const MAX_BYTES_SETTING: &str = "max.message.bytes";
/// As on the built-in broker. Kafka deletes by timestamp, and those of a backfill are old.
const FOR_EVER: (&str, &str) = ("retention.ms", "-1");
/// Kafka compacts only full segments, by default of 1 GiB. Hosted clusters allow no less than this.
const SHORT_SEGMENTS: (&str, &str) = ("segment.bytes", "52428800");
/// A shuffled value must fit in a dead letter.
pub(crate) const MAX_SHUFFLED_BYTES: usize = MAX_INTERNAL_BYTES - (8 << 10);

/// A topic as it was when the job started.
#[derive(Clone, Debug)]
pub(crate) struct JobTopic {
    /// Never empty.
    pub partitions: Vec<TopicPartition>,
    pub incarnation: u128,
    /// Changes when the broker's data is restored or salvaged.
    pub branch: u32,
    pub max_batch_bytes: usize,
    pub compacted: bool,
    /// Looked up only for a job's own topics.
    pub tombstones_kept_ms: i64,
    /// Looked up only for a job's own topics, and for its outputs on a remote broker.
    pub times: TimeLimits,
    replicas: u16,
}

impl JobTopic {
    /// Deletes a topic, unless it is gone already.
    pub async fn delete(client: &Client, name: &str) -> Result<(), Error> {
        match client.admin().delete_topic(name).await {
            Err(error) if error.kind() != ClientErrorKind::UnknownTopic => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub async fn find(client: &Client, name: &str) -> Result<Option<Self>, Error> {
        // A manifest has its patterns among the names of its inputs.
        if is_pattern(name) {
            return Ok(None);
        }
        match client.admin().describe_topic(name).await {
            Ok(info) => Ok(Some(Self::of(info))),
            Err(error) if error.kind() == ClientErrorKind::UnknownTopic => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// One of the user's topics.
    pub async fn ensure(client: &Client, spec: &TopicSpec) -> Result<Self, Error> {
        if spec.max_record_bytes > Some(MAX_RECORD_BYTES) {
            let message = format!("the records of topic {} can have at most 32 MiB", spec.name);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let (partitions, settings) = user_topic_settings(spec, client.is_remote());
        Ok(Self::of(
            client.admin().ensure_topic(new_topic(&spec.name, partitions, settings)).await?,
        ))
    }

    pub fn of(info: TopicInfo) -> Self {
        Self {
            partitions: info.topic_partitions(),
            incarnation: info.incarnation,
            branch: info.history.as_ref().map_or(0, |history| history.branch()),
            max_batch_bytes: info.max_batch_bytes,
            compacted: info.compacted,
            tombstones_kept_ms: USUAL_TOMBSTONES_KEPT_MS,
            times: TimeLimits::default(),
            replicas: info.replication_factor,
        }
    }

    /// What an offset that is kept outside the broker must be stored with.
    pub fn lineage(&self) -> u128 {
        self.incarnation ^ u128::from(self.branch)
    }

    pub fn name(&self) -> &str {
        self.partitions[0].topic()
    }

    pub fn new_buffer(&self) -> RecordBuffer {
        RecordBuffer::new(self.max_batch_bytes)
    }

    /// The index of the partition that Kafka's Java client would choose for a key.
    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> usize {
        semel_client::partition_for_key(key, self.partitions.len() as u32) as usize
    }
}

type Settings = Vec<(&'static str, String)>;

/// The partitions and settings that one of the user's topics is created with.
pub(crate) fn user_topic_settings(spec: &TopicSpec, is_remote: bool) -> (u32, Settings) {
    let retention = is_remote.then(|| (FOR_EVER.0, FOR_EVER.1.to_owned()));
    let size = spec.max_record_bytes.map(|bytes| (MAX_BYTES_SETTING, bytes.to_string()));
    (spec.partitions.unwrap_or(DEFAULT_PARTITIONS), retention.into_iter().chain(size).collect())
}

fn new_topic(name: &str, partitions: u32, settings: Settings) -> NewTopic {
    let new = NewTopic::new(name).partitions(partitions);
    settings.into_iter().fold(new, |new, (name, value)| new.setting(name, value))
}

/// A topic that a job keeps for itself.
pub(crate) struct OwnTopic {
    pub name: String,
    pub partitions: u32,
    pub keep: Keep,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    /// The last record of each key.
    Latest,
    /// The same, for a topic that every round writes to, and that is read whole.
    Positions,
    /// Everything, until the job deletes it.
    UntilRead,
    /// Everything, unless the user has said otherwise. Its records have the timestamps of old input.
    ForTheUser,
}

impl OwnTopic {
    pub fn changelog_name(job: &str, store: &str) -> String {
        format!("{job}-changelog.{store}")
    }

    pub fn changelog(name: String, shards: u32) -> Self {
        Self { name, partitions: shards, keep: Keep::Latest }
    }

    pub fn dead_letters(job: &str) -> Self {
        Self { name: format!("{job}-dead-letters"), partitions: 1, keep: Keep::ForTheUser }
    }

    pub fn returned(job: &str) -> Self {
        Self { name: format!("{job}-dead-letters-returned"), partitions: 1, keep: Keep::UntilRead }
    }

    /// `semel dead-letters` writes it, and the job only reads it.
    pub fn resent(job: &str) -> Self {
        Self { name: crate::job::letter::Resent::topic(job), partitions: 1, keep: Keep::Latest }
    }

    pub fn late_records(job: &str) -> Self {
        Self { name: format!("{job}-late-records"), partitions: 1, keep: Keep::ForTheUser }
    }

    pub fn sources(job: &str) -> Self {
        Self { name: format!("{job}-sources"), partitions: 1, keep: Keep::Latest }
    }

    pub fn savepoints(job: &str) -> Self {
        Self { name: format!("{job}-savepoints"), partitions: 1, keep: Keep::Latest }
    }

    pub fn savepoint_data(job: &str) -> Self {
        Self { name: format!("{job}-savepoints.data"), partitions: 1, keep: Keep::Latest }
    }

    /// The positions of the files in one of the user's topics. Its keys have that topic's whole name.
    pub fn loaded_files(topic: &str) -> Self {
        Self { name: format!("{topic:.236}-loaded-files"), partitions: 1, keep: Keep::Latest }
    }

    pub fn settings(&self) -> Settings {
        self.settings_for(INTERNAL_SIZES[0])
    }

    fn settings_for(&self, max_bytes: Option<usize>) -> Settings {
        let size = max_bytes.map(|bytes| (MAX_BYTES_SETTING, bytes.to_string()));
        let advised = (self.keep == Keep::ForTheUser).then_some(&FOR_EVER);
        let segments = (self.keep == Keep::Positions && size.is_some()).then_some(&SHORT_SEGMENTS);
        let settings = self.needed().iter().chain(advised).chain(segments);
        settings.map(|&(name, value)| (name, value.into())).chain(size).collect()
    }

    /// The settings without which the broker would delete what the job still needs.
    fn needed(&self) -> &'static [(&'static str, &'static str)] {
        match self.keep {
            Keep::Latest | Keep::Positions => &[("cleanup.policy", "compact")],
            Keep::UntilRead => {
                &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")]
            }
            Keep::ForTheUser => &[],
        }
    }

    /// Creates it, or checks the one that there is.
    pub async fn ensure(&self, client: &Client) -> Result<JobTopic, Error> {
        let Self { name, partitions, keep } = self;
        let topic = JobTopic::of(self.find_or_create(client).await?);
        let unfit = |problem| {
            Err(Error::new(ErrorKind::Incompatible, format!("topic {name} has {problem}")))
        };
        if *keep != Keep::ForTheUser && topic.partitions.len() != *partitions as usize {
            let found = topic.partitions.len();
            return unfit(format!(
                "{found} partitions where the job needs {partitions}: use another job id"
            ));
        }
        let mut settings = client.admin().topic_settings(name).await?;
        match keep {
            Keep::ForTheUser => end_default_retention(client, name, &mut settings).await?,
            _ => check_nothing_lost(name, &settings)?,
        }
        for (setting, needed) in self.needed() {
            if let Some(found) =
                settings.iter().find(|found| found.name == *setting && found.value != *needed)
            {
                return unfit(format!(
                    "{setting}={}, which would lose the job's data: set it to {needed}",
                    found.value
                ));
            }
        }
        if topic.replicas >= 3
            && settings.iter().any(|it| it.name == "min.insync.replicas" && it.value == "1")
        {
            tracing::warn!(
                "topic {name} has {} replicas but min.insync.replicas=1, so one broker's failure can \
                 lose what the job has committed: set it to 2",
                topic.replicas
            );
        }
        let (tombstones_kept_ms, times) =
            (tombstones_kept_ms(&settings), TimeLimits::of(&settings));
        Ok(JobTopic { tombstones_kept_ms, times, ..topic })
    }

    async fn find_or_create(&self, client: &Client) -> Result<TopicInfo, semel_client::Error> {
        let (admin, mut sizes) = (client.admin(), INTERNAL_SIZES.into_iter());
        loop {
            let size = sizes.next().flatten();
            let mut new = new_topic(&self.name, self.partitions, self.settings_for(size));
            if self.keep == Keep::Latest && !client.is_remote() {
                new = new.setting("delete.retention.ms", TOMBSTONES_KEPT_MS);
            }
            match admin.ensure_topic(new).await {
                Err(error)
                    if size.is_some()
                        && client.is_remote()
                        && matches!(
                            error.kind(),
                            ClientErrorKind::Protected | ClientErrorKind::Config
                        ) => {}
                ensured => return ensured,
            }
        }
    }
}

/// An earlier release left what a job sets aside to the cluster's retention, which nobody chose for it.
async fn end_default_retention(
    client: &Client,
    topic: &str,
    settings: &mut [TopicSetting],
) -> Result<(), Error> {
    let (name, for_ever) = FOR_EVER;
    let is_unchosen =
        |it: &&mut TopicSetting| it.name == name && it.is_default && it.value != for_ever;
    let Some(retention) = settings.iter_mut().find(is_unchosen) else { return Ok(()) };
    match client.admin().alter_topic(topic, &[(name, Some(for_ever))]).await {
        Ok(()) => retention.value = for_ever.into(),
        Err(error) if error.action() == Action::Fatal => tracing::warn!(
            %error,
            "topic {topic} deletes records after {} ms, even if nobody has dealt with them: set its \
             {name} to {for_ever}",
            retention.value
        ),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub(crate) fn tombstones_kept_ms(settings: &[TopicSetting]) -> i64 {
    let kept = settings.iter().find(|setting| setting.name == "delete.retention.ms");
    kept.and_then(|kept| kept.value.parse().ok()).unwrap_or(USUAL_TOMBSTONES_KEPT_MS)
}

/// Whether a salvage has dropped records of the topic, and nobody has accepted that.
pub(crate) fn has_lost_records(settings: &[TopicSetting]) -> bool {
    settings.iter().any(|it| it.name == RECORDS_LOST && it.value == "true")
}

/// For one of a job's own topics.
pub(crate) fn check_nothing_lost(topic: &str, settings: &[TopicSetting]) -> Result<(), Error> {
    if !has_lost_records(settings) {
        return Ok(());
    }
    let message = format!(
        "a salvage dropped records of topic {topic}, so what the job keeps there is wrong. Restore a \
         backup, rebuild the job's state with `semel job reset`, or accept the loss with \
         `semel topic alter {topic} --unset {RECORDS_LOST}`"
    );
    Err(Error::new(ErrorKind::Incompatible, message))
}

/// The name and the settings of the topic that a job's dead letters come back through.
pub fn returned_topic(job: &str) -> (String, Vec<(&'static str, String)>) {
    let topic = OwnTopic::returned(job);
    (topic.name.clone(), topic.settings())
}

/// Records for partitions, in order. A partition may appear more than once.
pub(crate) type Writes = Vec<(TopicPartition, RecordBuffer)>;

pub(crate) async fn ensure_own(
    client: &Client,
    topics: impl IntoIterator<Item = OwnTopic>,
) -> Result<Vec<JobTopic>, Error> {
    let topics = Vec::from_iter(topics);
    futures::future::try_join_all(topics.iter().map(|topic| topic.ensure(client))).await
}
