use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::codec::SCHEMA_HEADERS;
use crate::edges::Input;
use crate::error::attempt;
use crate::record::{Item, Meta};
use crate::topic::EncodedRecord;
use crate::{Metadata, StepError, Topic};

/// Takes the records that a round writes.
pub trait Outputs {
    /// Adds a record for the plan's output topic with this index. If it has no key, `lane` chooses its
    /// partition. An error, such as the record being too large, is the writing step's.
    fn write(
        &mut self,
        topic: usize,
        lane: u32,
        meta: &Meta,
        record: &EncodedRecord,
    ) -> Result<(), StepError>;

    /// How many partitions the topic with this index has.
    fn partitions(&self, _topic: usize) -> u32 {
        1
    }

    /// The index under which to write to a topic of one of the plan's routes. `None` if the topic must be
    /// created first, in which case the round is replayed. An error says why the name is not allowed.
    fn route(&mut self, _route: usize, _name: &str, _: &Meta) -> Result<Option<usize>, StepError> {
        Ok(None)
    }

    /// Has the round replayed, since a record was left out for a codec that waits for an answer.
    fn postpone(&mut self, _cause: &StepError) {}
}

/// A record that is about to be written; see [`Stream::write_with`](crate::Stream::write_with).
#[derive(Debug)]
pub struct Outgoing<'a> {
    source: Metadata<'a>,
    record: &'a mut EncodedRecord,
    has_schema: [bool; 2],
    partitions: u32,
}

impl<'a> Outgoing<'a> {
    /// The timestamp, origin and headers of the value that is being written.
    pub fn source(&self) -> Metadata<'a> {
        self.source
    }

    /// How many partitions the record's topic has.
    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    /// Sends the record to this partition, counted from 0, whatever its key. If the topic has no such
    /// partition, the record fails.
    pub fn set_partition(&mut self, partition: u32) {
        self.record.partition = Some(partition);
    }

    /// Adds a header.
    pub fn add_header(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        self.record.headers.push((name.into(), Some(value.into())));
    }

    /// Adds a header whose value is null.
    pub fn add_null_header(&mut self, name: impl Into<String>) {
        self.record.headers.push((name.into(), None));
    }

    /// Adds the headers of the input record behind this one. One that names the input's schema is left out
    /// if the output has a schema of its own.
    pub fn forward_headers(&mut self) {
        let owned = |(name, value): (&str, Option<&[u8]>)| (name.into(), value.map(Vec::from));
        let mut headers = self.source.headers();
        for (name, _) in SCHEMA_HEADERS.iter().zip(self.has_schema).filter(|it| it.1) {
            headers.retain(|header| header.0 != *name);
        }
        self.record.headers.extend(headers.into_iter().map(owned));
    }
}

pub(crate) type Decorate<T> = dyn Fn(&T, &mut Outgoing<'_>) + Send + Sync;

/// What a program does to each record after its codecs.
pub(crate) struct Decoration<T> {
    decorate: Arc<Decorate<T>>,
    /// Whether the key's codec, and the value's, name a schema in a registry.
    has_schema: [bool; 2],
}

impl<T> Decoration<T> {
    pub fn of<K: 'static, V: 'static>(
        decorate: Option<Arc<Decorate<T>>>,
        topic: &Topic<K, V>,
    ) -> Option<Self> {
        Some(Self { decorate: decorate?, has_schema: topic.registries().map(|it| it.is_some()) })
    }

    pub fn apply(
        &self,
        item: &Item<T>,
        topic: usize,
        record: &mut EncodedRecord,
        run: &Run<'_>,
    ) -> Result<(), StepError> {
        record.partition = None;
        let source = Metadata { meta: item.meta, inputs: run.inputs };
        let (has_schema, partitions) = (self.has_schema, run.outputs.partitions(topic));
        attempt(|| {
            (self.decorate)(&item.value, &mut Outgoing { source, record, has_schema, partitions });
            Ok(())
        })
    }
}

impl<T> Clone for Decoration<T> {
    fn clone(&self) -> Self {
        Self { decorate: self.decorate.clone(), ..*self }
    }
}

/// Encodes values as the records of an output topic.
pub(crate) struct Write<T, K, V, F> {
    pub input: Input<T>,
    pub topic: Topic<K, V>,
    pub topic_index: usize,
    /// No value means a tombstone.
    pub key_and_value: F,
    pub decoration: Option<Decoration<T>>,
    pub record: EncodedRecord,
}

impl<T, K, V, F> Step for Write<T, K, V, F>
where
    T: 'static,
    K: 'static,
    V: 'static,
    F: Fn(&T) -> (&K, Option<&V>) + Send,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        for item in &batch {
            let (key, value) = (self.key_and_value)(&item.value);
            let written = self.topic.encode(key, value, &mut self.record).and_then(|()| {
                if let Some(decoration) = &self.decoration {
                    decoration.apply(item, self.topic_index, &mut self.record, run)?;
                }
                run.outputs.write(self.topic_index, run.partition.index, &item.meta, &self.record)
            });
            if let Err(error) = written {
                run.failures.report(item.meta.input, error)?;
            }
            run.failures.require(item.meta.input, run.tally.add(self.record.size()))?;
        }
        batch.clear();
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
