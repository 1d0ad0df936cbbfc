use std::fmt::Write as _;
use std::sync::Arc;

use super::write::Decoration;
use super::{Failure, Run, Step};
use crate::edges::Input;
use crate::error::attempt;
use crate::record::Item;
use crate::topic::EncodedRecord;
use crate::{StepError, Topic};

/// Appends the part of a topic's name that a value chooses.
pub(crate) type Choose<T> = dyn Fn(&T, &mut String) -> std::fmt::Result + Send + Sync;

/// Encodes each value as a record of the topic that it chooses.
pub(crate) struct Route<T, K, V, F> {
    pub input: Input<T>,
    pub template: Topic<K, V>,
    pub route_index: usize,
    pub choose: Arc<Choose<T>>,
    /// No value means a tombstone.
    pub key_and_value: F,
    pub decoration: Option<Decoration<T>>,
    pub name: String,
    pub record: EncodedRecord,
}

impl<T, K: 'static, V: 'static, F: Fn(&T) -> (&K, Option<&V>)> Route<T, K, V, F> {
    /// Gives the size of what it has written.
    fn write(&mut self, item: &Item<T>, run: &mut Run<'_>) -> Result<usize, StepError> {
        self.name.clear();
        self.name.write_str(self.template.name())?;
        attempt(|| Ok((self.choose)(&item.value, &mut self.name)?))?;
        // Before the codecs, which may register a schema under the name.
        let Some(topic) = run.outputs.route(self.route_index, &self.name, &item.meta)? else {
            return Ok(0);
        };
        let (key, value) = (self.key_and_value)(&item.value);
        self.template.encode_for(&self.name, key, value, &mut self.record)?;
        if let Some(decoration) = &self.decoration {
            decoration.apply(item, topic, &mut self.record, run)?;
        }
        run.outputs.write(topic, run.partition.index, &item.meta, &self.record)?;
        Ok(self.record.size())
    }
}

impl<T, K, V, F> Step for Route<T, K, V, F>
where
    T: 'static,
    K: 'static,
    V: 'static,
    F: Fn(&T) -> (&K, Option<&V>) + Send,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        for item in &batch {
            match self.write(item, run) {
                Ok(bytes) => run.failures.require(item.meta.input, run.tally.add(bytes))?,
                // The round goes on, so that one replay is enough for the schemas of all its topics.
                Err(error) if error.is_waiting() => run.outputs.postpone(&error),
                Err(error) => run.failures.report(item.meta.input, error)?,
            }
        }
        batch.clear();
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
