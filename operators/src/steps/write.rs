use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::codec::SCHEMA_HEADERS;
use crate::edges::Input;
use crate::error::attempt;
use crate::record::Meta;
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
}

/// A record that is about to be written; see [`Stream::write_with`](crate::Stream::write_with).
#[derive(Debug)]
pub struct Outgoing<'a> {
    source: Metadata<'a>,
    record: &'a mut EncodedRecord,
    has_schema: [bool; 2],
}

impl<'a> Outgoing<'a> {
    /// The timestamp, origin and headers of the value that is being written.
    pub fn source(&self) -> Metadata<'a> {
        self.source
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

/// Encodes values as the records of an output topic.
pub(crate) struct Write<T, K, V, F> {
    pub input: Input<T>,
    pub topic: Topic<K, V>,
    pub topic_index: usize,
    /// Whether the key's codec, and the value's, name a schema in a registry.
    pub has_schema: [bool; 2],
    /// No value means a tombstone.
    pub key_and_value: F,
    pub decorate: Option<Arc<Decorate<T>>>,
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
                if let Some(decorate) = &self.decorate {
                    let source = Metadata { meta: item.meta, inputs: run.inputs };
                    attempt(|| {
                        let (record, has_schema) = (&mut self.record, self.has_schema);
                        decorate(&item.value, &mut Outgoing { source, record, has_schema });
                        Ok(())
                    })?;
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
