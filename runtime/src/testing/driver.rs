use std::fmt;
use std::time::Duration;

use semel_client::ProducerConfig;
use semel_operators::engine::{EncodedRecord, InputRecord};
use semel_operators::{AsKey, Job, Queryable, StepError, Topic};

use super::letters;
use super::rig::{Rig, answered, prepare};
use super::{DeadLetter, Input, LateRecord, Output};
use crate::app::records::decode_into;
use crate::job::topics::{JobTopic, encode, to_record};
use crate::shard::RoundInputs;
use crate::{Error, ErrorKind, Runtime, Stats, Waiting};

/// Runs a job in a plain `#[test]`; see [the module](super). It has a tokio runtime of its own, so it
/// cannot be used inside another.
///
/// Each call returns once the job has done and committed all that it can, or with the error that stopped
/// it. The clock starts at 1,700,000,000,000 ms. It moves with [`advance`](Self::advance), and for as long
/// as an asynchronous call sleeps or a retry pauses.
pub struct TestDriver {
    rig: Rig,
    tokio: tokio::runtime::Runtime,
    id: String,
}

impl TestDriver {
    /// Starts a job on an empty broker.
    pub fn start(job: &Job) -> Result<Self, Error> {
        Self::start_with(job, |runtime| runtime)
    }

    /// As [`start`](Self::start), with other settings, such as the number of shards.
    pub fn start_with(
        job: &Job,
        configure: impl Fn(Runtime) -> Runtime + 'static,
    ) -> Result<Self, Error> {
        let tokio =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let tokio = tokio.map_err(|error| Error::new(ErrorKind::Internal, error))?;
        let rig = tokio.block_on(async {
            let mut rig = Rig::new(job.clone(), Box::new(configure));
            rig.start().await.map(|()| rig)
        })?;
        Ok(Self { id: rig.app()?.job_id().into(), rig, tokio })
    }

    /// Sends a record.
    pub fn send<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
        key: K,
        value: V,
    ) -> Result<(), Error> {
        self.send_all(topic, [(key, value)])
    }

    /// Sends pairs of key and value, or [`Input`]s, which the job may take in one round. While the job is
    /// [crashed](Self::crash) they wait in their topic.
    pub fn send_all<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
        records: impl IntoIterator<Item = impl Into<Input<K, V>>>,
    ) -> Result<(), Error> {
        self.tokio.block_on(async {
            let client = &self.rig.client;
            prepare(topic.name(), || topic.prepare(true))?;
            JobTopic::ensure(client, topic.spec()).await?;
            let producer = client.producer(ProducerConfig::new()).await?;
            let (mut encoded, mut deliveries) = (EncodedRecord::default(), Vec::new());
            for Input { key, value, partition, timestamp_ms, headers } in
                records.into_iter().map(Into::into)
            {
                encode(topic, &key, value.as_ref(), &mut encoded)?;
                let mut record = to_record(topic.name(), &encoded)
                    .timestamp_ms(timestamp_ms.unwrap_or(client.now_ms()));
                if let Some(partition) = partition {
                    record = record.partition(partition);
                }
                let record = headers.iter().fold(record, |record, (name, value)| match value {
                    Some(value) => record.header(name, value),
                    None => record.null_header(name),
                });
                deliveries.push(producer.send(record).await?);
            }
            for delivery in deliveries {
                delivery.await?;
            }
            self.rig.settle(false).await
        })
    }

    /// The keys and values that the job has written to a topic since it was last read. They are in order
    /// within a partition, and in the order of the calls that caused them.
    pub fn read<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
    ) -> Result<Vec<(K, V)>, Error> {
        self.take(topic.name(), |record, inputs| topic.decode(record, inputs))
    }

    /// As [`read`](Self::read), without the keys.
    pub fn read_values<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
    ) -> Result<Vec<V>, Error> {
        Ok(self.read(topic)?.into_iter().map(|(_, value)| value).collect())
    }

    /// As [`read`](Self::read), with tombstones, partitions, timestamps and headers.
    pub fn read_records<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
    ) -> Result<Vec<Output<K, V>>, Error> {
        self.take(topic.name(), |record, inputs| Output::decode(topic, record, inputs))
    }

    /// The dead letters since they were last read.
    pub fn dead_letters(&mut self) -> Result<Vec<DeadLetter>, Error> {
        let topic = format!("{}-dead-letters", self.id);
        self.take(&topic, |record, inputs| DeadLetter::decode(record, inputs))
    }

    /// Sends back each dead letter that has not been yet, as `semel dead-letters resend` does.
    pub fn resend_dead_letters(&mut self) -> Result<(), Error> {
        self.tokio.block_on(async {
            letters::resend(&self.rig.client, &self.id).await?;
            self.rig.settle(false).await
        })
    }

    /// The records that came too late for a step, since they were last read.
    pub fn late_records(&mut self) -> Result<Vec<LateRecord>, Error> {
        let topic = format!("{}-late-records", self.id);
        self.take(&topic, |record, inputs| LateRecord::decode(record, inputs))
    }

    /// The value of one key of a table or a store.
    pub fn get<S: Queryable>(
        &self,
        state: &S,
        key: &(impl AsKey<S::Key> + ?Sized),
    ) -> Result<Option<S::Value>, Error> {
        self.tokio.block_on(self.rig.app()?.query(state).get(key))
    }

    /// All entries of a table or a store, in the order of their keys.
    #[expect(clippy::type_complexity, reason = "an alias would only hide the pair")]
    pub fn entries<S: Queryable>(&self, state: &S) -> Result<Vec<(S::Key, S::Value)>, Error> {
        self.tokio.block_on(self.rig.app()?.query(state).entries())
    }

    /// How many entries the job's stores hold together, windows, buffers and timers included. It shows
    /// whether state is freed.
    pub fn stored_entries(&self) -> Result<usize, Error> {
        self.tokio.block_on(self.rig.stored_entries())
    }

    /// As [`App::stats`](crate::App::stats). A restart begins them again.
    pub fn stats(&self) -> Result<Stats, Error> {
        Ok(self.rig.app()?.stats())
    }

    /// As [`App::waiting`](crate::App::waiting).
    pub fn waiting(&self) -> Result<Vec<Waiting>, Error> {
        Ok(self.rig.app()?.waiting())
    }

    /// The test's wall clock, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.tokio.block_on(async { self.rig.client.now_ms() })
    }

    /// Moves the wall clock on in one jump. Event time moves with records, not with this, unless there is
    /// an idle timeout.
    pub fn advance(&mut self, time: Duration) -> Result<(), Error> {
        self.tokio.block_on(async {
            tokio::time::advance(time).await;
            self.rig.settle(false).await
        })
    }

    /// As [`App::finish`](crate::App::finish).
    pub fn finish(&mut self) -> Result<(), Error> {
        self.rig.app()?;
        self.tokio.block_on(self.rig.settle(true))
    }

    /// Cuts the power. The broker comes back, and the job stays down until [`restart`](Self::restart).
    pub fn crash(&mut self) -> Result<(), Error> {
        self.tokio.block_on(self.rig.crash())
    }

    /// Cuts the power, and starts the job again from what was stored.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.restart_as(&self.rig.job.clone())
    }

    /// As [`restart`](Self::restart), with a changed job.
    pub fn restart_as(&mut self, job: &Job) -> Result<(), Error> {
        self.rig.job = job.clone();
        self.tokio.block_on(async {
            self.rig.crash().await?;
            self.rig.start().await?;
            self.rig.settle(false).await
        })
    }

    /// From now on, cuts the power and restarts at random moments while the job works. The same seed
    /// gives the same moments. A job's results must not change.
    pub fn crash_at_random(&mut self, seed: u64) {
        self.rig.crashes = Some(fastrand::Rng::with_seed(seed));
    }

    fn take<T>(
        &mut self,
        topic: &str,
        decode: impl Fn(&InputRecord<'_>, &RoundInputs) -> Result<T, StepError>,
    ) -> Result<Vec<T>, Error> {
        if self.rig.prefixes.iter().any(|prefix| topic.starts_with(prefix)) {
            self.rig.unread.entry(topic.into()).or_default();
        }
        // A misspelt topic must not pass for one that got nothing.
        let Some(batches) = self.rig.unread.get_mut(topic) else {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("the job does not write topic {topic}"),
            ));
        };
        let mut decoded = Vec::new();
        let decode =
            |record: &InputRecord<'_>, inputs: &RoundInputs| answered(|| decode(record, inputs));
        batches.drain(..).try_for_each(|batch| decode_into(&mut decoded, batch, decode))?;
        Ok(decoded)
    }
}

impl fmt::Debug for TestDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestDriver").field(&self.id).finish()
    }
}
