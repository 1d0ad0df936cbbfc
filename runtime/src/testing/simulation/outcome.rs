use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;

use semel_client::testing::machine::Process;
use semel_operators::engine::InputRecord;
use semel_operators::{Queryable, StepError, Topic};

use super::history::{Content, Logs};
use super::world::Handles;
use crate::app::records::decode_into;
use crate::job::topics::read_batches;
use crate::shard::RoundInputs;
use crate::testing::{DeadLetter, Output};
use crate::{App, Error, ErrorKind};

/// What one run of a [`Simulation`](super::Simulation) has left: all that the job committed, and its state
/// as a restart finds it.
pub struct Outcome {
    remains: Remains,
    tokio: tokio::runtime::Runtime,
}

impl Outcome {
    pub(super) fn new(remains: Remains, tokio: tokio::runtime::Runtime) -> Self {
        Self { remains, tokio }
    }

    /// The keys and values that the job has written to a topic, in order within each partition.
    pub fn read<K: 'static, V: 'static>(&self, topic: &Topic<K, V>) -> Result<Vec<(K, V)>, Error> {
        self.decode(topic.name(), |record, inputs| topic.decode(record, inputs))
    }

    /// As [`read`](Self::read), with tombstones, partitions, timestamps and headers.
    pub fn read_records<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
    ) -> Result<Vec<Output<K, V>>, Error> {
        self.decode(topic.name(), |record, inputs| Output::decode(topic, record, inputs))
    }

    /// The job's dead letters.
    pub fn dead_letters(&self) -> Result<Vec<DeadLetter>, Error> {
        let Some(topic) = &self.remains.app.deployment().dead_letters else {
            return Ok(Vec::new());
        };
        self.decode(topic.name(), |record, inputs| DeadLetter::decode(record, inputs))
    }

    /// All entries of a table or a store, in the order of their keys.
    #[expect(clippy::type_complexity, reason = "an alias would only hide the pair")]
    pub fn entries<S: Queryable>(&self, state: &S) -> Result<Vec<(S::Key, S::Value)>, Error> {
        self.tokio.block_on(self.remains.app.query(state).entries())
    }

    pub(super) fn handles(&self) -> &dyn Any {
        &*self.remains.handles
    }

    /// For each output, how often it holds each record that timing has no say in.
    pub(super) fn essence(&self) -> BTreeMap<&str, BTreeMap<&Content, usize>> {
        let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (partition, log) in &self.remains.logs {
            let mut records: Vec<_> = log.committed.iter().map(|(_, content)| content).collect();
            if self.remains.with_passing_values.iter().any(|topic| topic == partition.topic()) {
                let latest: BTreeMap<_, _> = records.iter().map(|it| (&it.key, *it)).collect();
                let is_row = |it: &&Content| it.key.is_some() && it.value.is_some();
                records = latest.into_values().filter(is_row).collect();
            }
            let counts = topics.entry(partition.topic()).or_default();
            records.into_iter().for_each(|content| *counts.entry(content).or_default() += 1);
        }
        topics
    }

    fn decode<T>(
        &self,
        name: &str,
        decode: impl Fn(&InputRecord<'_>, &RoundInputs) -> Result<T, StepError>,
    ) -> Result<Vec<T>, Error> {
        let job = self.remains.app.deployment();
        let mut outputs = job.outputs.iter().chain(job.set_aside());
        let Some(topic) = outputs.find(|topic| topic.name() == name) else {
            let message = format!("the job does not write topic {name}");
            return Err(Error::new(ErrorKind::Invalid, message));
        };
        let mut decoded = Vec::new();
        let visit = |batch| decode_into(&mut decoded, batch, &decode);
        self.tokio.block_on(read_batches(&job.client, topic, visit))?;
        Ok(decoded)
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outcome").field(&self.remains.app.job_id()).finish()
    }
}

/// The job as it was started after the last power cut, and what it has written.
pub(super) struct Remains {
    pub app: App,
    pub handles: Handles,
    pub logs: Logs,
    pub with_passing_values: Vec<String>,
    pub _process: Process,
}
