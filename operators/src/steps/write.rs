use std::sync::Arc;

use super::{Failure, Run, Step};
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

    /// Adds the headers of the input record behind this one.
    pub fn forward_headers(&mut self) {
        let owned = |(name, value): (&str, Option<&[u8]>)| (name.into(), value.map(Vec::from));
        self.record.headers.extend(self.source.headers().into_iter().map(owned));
    }
}

pub(crate) type Decorate<T> = dyn Fn(&T, &mut Outgoing<'_>) + Send + Sync;

/// Encodes values as the records of an output topic.
pub(crate) struct Write<T, K, V, F> {
    pub input: Input<T>,
    pub topic: Topic<K, V>,
    pub topic_index: usize,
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
                        decorate(&item.value, &mut Outgoing { source, record: &mut self.record });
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
