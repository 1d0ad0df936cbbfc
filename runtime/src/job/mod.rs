//! What a job has on its broker: its topics and its manifest.

pub(crate) mod arrivals;
pub(crate) mod change;
pub(crate) mod cluster;
mod creation;
pub(crate) mod cuts;
mod guards;
mod handover;
mod holds;
mod inputs;
mod layout;
pub(crate) mod letter;
pub(crate) mod manifest;
pub(crate) mod moves;
pub(crate) mod notes;
pub(crate) mod positions;
pub(crate) mod progress;
mod refills;
mod reshard;
mod resume;
pub(crate) mod routing;
mod setup;
pub(crate) mod succession;
pub(crate) mod topics;
mod types;
mod unfilled;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use semel_client::{Client, Consumer, Offsets, Producer, ProducerConfig, TopicPartition};
use semel_operators::engine::{Plan, TopicSpec};

use tokio::sync::{Mutex, watch};

pub(crate) use handover::Handover;
pub use holds::input_group;
pub(crate) use holds::{hold_for_sink, hold_input};
pub(crate) use layout::{Layout, Slot};
pub use moves::MOVED_BY_FORCE;
pub(crate) use progress::{Finish, POLL_INTERVAL, group_offsets};
pub use setup::Setup;
pub(crate) use types::misread;

use crate::job::cluster::{Cluster, Instance, Superseded};
use crate::job::topics::{
    JobTopic, OwnTopic, TimeLimits, committed_from_start, ensure_own, transactional_producer,
    true_ends,
};
use crate::monitor::meter::Meter;
use crate::settings::{DEFAULT_SHARDS, Settings};
use crate::{Error, ErrorKind};
use change::{Change, Verdict};
use manifest::{Manifest, Request};
use routing::{Destinations, Match, Matcher};

/// How long the open transaction of an instance that has died holds up its shards' next owner.
const CLUSTER_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(15);

/// A job joined to a broker. It does not change while the job runs.
pub(crate) struct Deployment {
    pub id: String,
    pub plan: Arc<Plan>,
    pub settings: Settings,
    /// It runs ahead of a replica, so what leaves the process must be `confirmed` first.
    pub client: Client,
    /// For users, sinks and the console. It sees only what is confirmed.
    pub outer_client: Client,
    pub shards: u32,
    /// In the order of the plan's inputs. A pattern has none, and its topics are in `matches`.
    pub inputs: Vec<Option<JobTopic>>,
    matcher: Matcher,
    matches: parking_lot::Mutex<Arc<[Match]>>,
    /// Set if it reads by a pattern, or has since it was last reset. It has the job's place in every input.
    pub places: Option<JobTopic>,
    /// Its inputs are those that deploys have removed, which a pattern may match.
    removed: Manifest,
    /// In the order of the plan's outputs, as they were at the start.
    pub outputs: Vec<JobTopic>,
    outputs_now: parking_lot::Mutex<Arc<Destinations>>,
    /// In the order of the plan's stores, with a partition for each shard.
    pub changelogs: Vec<JobTopic>,
    /// Set if the job makes dead letters, or an earlier version of it did.
    pub dead_letters: Option<JobTopic>,
    /// Dead letters come back through it, and so do the rows of a table that has been rebuilt.
    pub returned: Option<JobTopic>,
    pub late_records: Option<JobTopic>,
    /// Set if the job may have several instances.
    pub cluster: Option<Cluster>,
    /// Set otherwise. It has the job's place in each partition.
    pub positions: Option<JobTopic>,
    /// Where a cluster starts in the partitions that none of its shards has a position in.
    first_offsets: Offsets,
    /// Set if tables must be rebuilt before it runs: the manifest that is stored, and its own.
    pub unfilled: Option<(Manifest, Manifest)>,
    /// Set if a running version must hand over before it runs. The error is for when that does not.
    pub replaces: Option<Error>,
    /// What rewinds have left for it to know.
    pub succession: succession::Succession,
    /// Whether a savepoint asks it to stop reading input.
    pub pause: watch::Sender<bool>,
    pub meter: Meter,
    pub arrivals: arrivals::Arrivals,
    pub cuts: Arc<cuts::Cuts>,
    recorded: Mutex<Recorded>,
    /// The built-in broker's version of its topics when the inputs were last found to be the same.
    inputs_checked_at: AtomicU64,
}

/// The manifest that a job runs by, and whether the broker has it yet.
struct Recorded {
    manifest: Manifest,
    is_stored: bool,
    checked_up_to: Offsets,
    request: Option<Request>,
}

impl Deployment {
    /// Checks the job against its manifest, and only then creates what it lacks.
    pub async fn prepare(
        id: String,
        plan: Arc<Plan>,
        settings: Settings,
        outer_client: Client,
    ) -> Result<Self, Error> {
        let client = outer_client.ahead();
        let is_cluster = settings.is_cluster || client.is_remote();
        let instance = is_cluster.then(|| Instance::open(&id, &settings)).transpose()?;
        let change = Change {
            client: &client,
            job: &id,
            plan: &plan,
            shards: settings.shards,
            instance: instance.as_ref(),
        };
        let (Verdict { wanted: mut manifest, replaces }, stored) =
            change.check_and_reshard().await?;
        let shards = manifest.shards.unwrap_or(DEFAULT_SHARDS);
        if !stored.as_ref().is_some_and(|stored| creation::has_topics_of(stored, &manifest)) {
            creation::create_missing(&client, &id, &plan, (&manifest, stored.as_ref())).await?;
        }

        let inputs = ensure_all(&client, &named_inputs(&plan), plan.outputs()).await?;
        let mut outputs = ensure_all(&client, plan.outputs(), &[]).await?;
        // The built-in broker has no retention unless it is asked for, and then waits for its readers.
        if client.is_remote() {
            for output in &mut outputs {
                output.times = TimeLimits::of(&client.admin().topic_settings(output.name()).await?);
            }
        }
        let changelogs = manifest
            .stores
            .iter()
            .map(|store| OwnTopic::changelog(store.changelog.clone(), shards));
        let changelogs = ensure_own(&client, changelogs).await?;
        let dead_letters = OwnTopic::dead_letters(&id);
        let dead_letters = ensure_or_find(&client, dead_letters, plan.has_dead_letters()).await?;
        let has_returns = dead_letters.is_some() || manifest.has_unfilled();
        let returned = ensure_or_find(&client, OwnTopic::returned(&id), has_returns).await?;
        let late_records = plan.has_late_records().then(|| OwnTopic::late_records(&id));
        let late_records = ensure_own(&client, late_records).await?.pop();
        let positions = (!is_cluster).then(|| positions::embedded_topic(&id));
        let positions = ensure_own(&client, positions).await?.pop();
        manifest.learn_topics(&inputs, &changelogs);
        if is_cluster
            && stored.as_ref().is_some_and(|stored| stored.cluster_topics.is_empty())
            && JobTopic::find(&client, &positions::embedded_topic(&id).name).await?.is_some()
        {
            // A run in one process must commit nothing after its position has been read.
            transactional_producer(&client, &id, "rounds").await?;
        }
        inputs::carry_over((&client, &id), (&plan, &inputs), stored.as_ref(), &mut manifest)
            .await?;

        let places = routing::has_places(&manifest).then(|| routing::places_topic(&id));
        let places = ensure_own(&client, places).await?.pop();
        places.iter().for_each(|topic| manifest.learn_places(topic));

        let (mut cluster, mut first_offsets) = (None, Offsets::new());
        if let Some(instance) = instance {
            let sources = Vec::from_iter(inputs.iter().chain(&returned).cloned());
            first_offsets = positions::read_embedded(&client, &id, &sources).await?;
            first_offsets.merge(manifest.first_offsets(&inputs));
            let mut topics = ensure_own(&client, cluster::topics(&id, &plan, shards)).await?;
            // A shard without a partition of a timed input promises to send nothing from it, for good.
            let spread = |(index, input): (usize, &notes::Input)| match input.first_partitions {
                manifest::ONE_READER => 1,
                partitions if plan.is_timed(index) => partitions.min(shards),
                _ => shards,
            };
            let spreads = manifest.inputs.iter().enumerate().map(spread).collect();
            let (shards, positions) = (topics.remove(0), topics.remove(0));
            let superseded = manifest.notes.iter().flat_map(|it| it.superseded.clone()).collect();
            cluster = Some(Cluster {
                instance,
                shards,
                positions,
                repartitions: topics,
                spreads,
                superseded,
            });
        }
        let in_use = cluster.as_ref().map(|it| &it.positions).or(positions.as_ref());
        manifest.notes.get_or_insert_default().positions =
            in_use.map(|topic| (topic.name().into(), topic.incarnation));
        let is_stored = stored.as_ref() == Some(&manifest) && manifest.dropped.is_empty();
        let removed = manifest.notes.iter().flat_map(|notes| notes.removed.clone()).collect();
        let named = |spec: &TopicSpec| inputs.iter().find(|it| it.name() == &*spec.name).cloned();
        let inputs = plan.inputs().iter().map(named).collect();
        let job = Self {
            matcher: Matcher::of(&id, &plan)?,
            matches: Default::default(),
            removed: Manifest { inputs: removed, ..Manifest::default() },
            places,
            first_offsets,
            replaces,
            succession: manifest.succession(),
            pause: watch::Sender::new(false),
            outputs_now: Arc::new(Destinations::named(&plan, outputs.clone())).into(),
            unfilled: stored.filter(|_| manifest.has_unfilled()).map(|it| (it, manifest.clone())),
            positions,
            recorded: Mutex::new(Recorded {
                manifest,
                is_stored,
                checked_up_to: Offsets::new(),
                request: None,
            }),
            inputs_checked_at: AtomicU64::new(u64::MAX),
            meter: Meter::default(),
            arrivals: Default::default(),
            cuts: Arc::default(),
            plan,
            id,
            settings,
            client,
            outer_client,
            shards,
            inputs,
            outputs,
            changelogs,
            dead_letters,
            returned,
            late_records,
            cluster,
        };
        if !job.plan.routes().is_empty() {
            job.refresh_outputs().await?;
        }
        Ok(job)
    }

    /// Stores the manifest if it has changed. This must come before the first round.
    pub async fn record_manifest(&self) -> Result<(), Error> {
        let recorded = &mut *self.recorded.lock().await;
        if !recorded.is_stored {
            recorded.manifest.write(&self.client, &self.id).await?;
            recorded.is_stored = true;
        }
        if self.cluster.is_some() { self.hold_for_cluster().await } else { Ok(()) }
    }

    /// Fails if the job has been changed or reset since it recorded its manifest.
    pub async fn check_manifest(&self) -> Result<(), Error> {
        let recorded = &mut *self.recorded.lock().await;
        if !recorded.is_stored {
            return Ok(());
        }
        let topic = TopicPartition::new(manifest::topic(&self.id).name, 0);
        let end = true_ends(&self.client, &[topic]).await?;
        if end == recorded.checked_up_to {
            return Ok(());
        }
        let (stored, request) = Manifest::read_with_request(&self.client, &self.id).await?;
        if !stored.is_some_and(|stored| stored.same_state_as(&recorded.manifest)) {
            let message =
                format!("job `{}` has been reset, or started in another version", self.id);
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        // A request that has come since the last look is fresh, whatever its sender's clock says.
        recorded.request = match (request, recorded.checked_up_to.iter().next()) {
            (Some(mut new), Some((_, seen))) if new.offset >= seen => {
                new.timestamp_ms = self.client.now_ms();
                Some(new)
            }
            (_, Some(_)) => recorded.request,
            (first, None) => first,
        };
        recorded.checked_up_to = end;
        Ok(())
    }

    /// Whether the last look at the manifest found another version waiting for this one to stop.
    pub async fn is_wanted_by_successor(&self) -> bool {
        let recorded = self.recorded.lock().await;
        recorded.request.is_some_and(|it| it.concerns(&recorded.manifest, self.client.now_ms()))
    }

    /// Kafka refuses a timestamp that is far ahead, as that of a window closed early can be.
    pub fn latest_timestamp_ms(&self, now_ms: i64) -> i64 {
        if self.cluster.is_some() { now_ms } else { i64::MAX }
    }

    /// For what only an instance of several does.
    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().expect("the job runs as a cluster")
    }

    /// From wave 1 on. A job in one process has none.
    pub fn repartitions(&self) -> &[JobTopic] {
        self.cluster.as_ref().map_or(&[], |cluster| &cluster.repartitions)
    }

    pub fn superseded(&self) -> &[Superseded] {
        self.cluster.as_ref().map_or(&[], |cluster| &cluster.superseded)
    }

    /// See [`Cluster::promise_number`].
    pub fn promise_number(&self, shuffle: usize) -> usize {
        self.cluster.as_ref().map_or(shuffle, |cluster| cluster.promise_number(&self.plan, shuffle))
    }

    /// A producer that has fenced this instance's earlier one, and aborted its open transaction.
    pub async fn rounds_producer(&self) -> Result<Producer, Error> {
        match &self.cluster {
            Some(cluster) => self.rounds_producer_of(&cluster.instance.id).await,
            None => self.transactional_producer("rounds").await,
        }
    }

    /// The same for any instance of a cluster.
    pub async fn rounds_producer_of(&self, instance: &str) -> Result<Producer, Error> {
        let config = ProducerConfig::new()
            .transactional_id(format!("{}-rounds-{instance}", self.id))
            .transaction_timeout(CLUSTER_TRANSACTION_TIMEOUT);
        let producer = self.client.producer(config).await?;
        producer.init_transactions().await?;
        Ok(producer)
    }

    /// A producer that has fenced any earlier one with this role, and aborted its open transaction.
    pub async fn transactional_producer(&self, role: &str) -> Result<Producer, Error> {
        transactional_producer(&self.client, &self.id, role).await
    }

    /// A consumer of committed records in the job's group.
    pub async fn group_consumer(&self) -> Result<Consumer, Error> {
        Ok(self.client.consumer(committed_from_start().group(&self.id)).await?)
    }

    /// What rounds read: the inputs, the returned dead letters, then any repartition topics. A source is an
    /// index in this, and a pattern has no topic.
    fn numbered_sources(&self) -> impl Iterator<Item = Option<&JobTopic>> {
        let own = self.returned.iter().chain(self.repartitions());
        self.inputs.iter().map(Option::as_ref).chain(own.map(Some))
    }

    /// The topics that rounds read, but for those that patterns match.
    pub fn sources(&self) -> impl Iterator<Item = &JobTopic> {
        self.numbered_sources().flatten()
    }

    pub fn named_inputs(&self) -> impl Iterator<Item = &JobTopic> {
        self.inputs.iter().flatten()
    }

    pub fn is_pattern(&self, source: usize) -> bool {
        self.inputs.get(source).is_some_and(Option::is_none)
    }

    /// Where the job stood in those of these topics that an earlier version read by name.
    pub fn removed_offsets(&self, topics: &[JobTopic]) -> Offsets {
        self.removed.first_offsets(topics)
    }

    /// The source that dead letters come back through.
    pub fn returned_source(&self) -> Option<usize> {
        self.returned.is_some().then_some(self.inputs.len())
    }

    /// The topics of what the job has set aside.
    pub fn set_aside(&self) -> impl Iterator<Item = &JobTopic> {
        self.dead_letters.iter().chain(&self.late_records)
    }

    /// The topic of a source that is not a pattern.
    pub fn source(&self, source: usize) -> &JobTopic {
        self.numbered_sources().nth(source).flatten().expect("the source has one topic")
    }

    pub fn input_index(&self, topic: &str) -> Option<usize> {
        self.source_named(topic).filter(|&source| source < self.inputs.len())
    }

    pub fn source_index(&self, partition: &TopicPartition) -> Option<usize> {
        self.source_named(partition.topic())
    }

    fn source_named(&self, name: &str) -> Option<usize> {
        let named = self.numbered_sources().position(|it| it.is_some_and(|it| it.name() == name));
        named.or_else(|| self.matcher.input_of(name))
    }

    /// The wave that a source's records enter: 0, unless it is a repartition topic.
    pub fn wave_of(&self, source: usize) -> usize {
        (source + 1).saturating_sub(self.inputs.len() + self.returned.iter().len())
    }

    /// The input is finished in stages: first the topics that come from outside, then one by one those
    /// that the job feeds itself, which by then have had all that the earlier ones made.
    pub fn finish_stages(&self) -> u32 {
        1 + (0..self.inputs.len()).filter(|&input| self.feeds(input)).count() as u32
    }

    /// Whether a source has event time and is in one of the first `stages`.
    pub fn is_finished(&self, source: usize, stages: u32) -> bool {
        let fed_so_far = || (0..=source).filter(|&input| self.feeds(input)).count() as u32;
        self.plan.is_timed(source) && stages > if self.feeds(source) { fed_so_far() } else { 0 }
    }

    fn feeds(&self, input: usize) -> bool {
        match &self.inputs[input] {
            Some(topic) => self.outputs.iter().any(|output| output.name() == topic.name()),
            None => self.plan.patterns()[&input].reads_outputs,
        }
    }
}

fn named_inputs(plan: &Plan) -> Vec<TopicSpec> {
    plan.named_inputs().cloned().collect()
}

/// One of the job's own topics, if it needs that or has had it.
async fn ensure_or_find(
    client: &Client,
    topic: OwnTopic,
    is_needed: bool,
) -> Result<Option<JobTopic>, Error> {
    let is_there = is_needed || JobTopic::find(client, &topic.name).await?.is_some();
    Ok(ensure_own(client, is_there.then_some(topic)).await?.pop())
}

async fn ensure_all(
    client: &Client,
    specs: &[TopicSpec],
    other_uses: &[TopicSpec],
) -> Result<Vec<JobTopic>, Error> {
    let mut topics = Vec::new();
    for spec in specs {
        let mut merged = spec.clone();
        other_uses
            .iter()
            .filter(|other| other.name == spec.name)
            .for_each(|other| merged.merge(other));
        topics.push(JobTopic::ensure(client, &merged).await?);
    }
    Ok(topics)
}
