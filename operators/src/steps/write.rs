use super::{Failure, Input, Run, Step};
use crate::topic::EncodedRecord;
use crate::{StepError, Topic};

/// Takes the records that a round writes.
pub trait Outputs {
    /// Adds a record for the plan's output topic with this index. If it has no key, `lane` chooses its
    /// partition. An error, such as the record being too large, is the writing step's.
    fn write(
        &mut self,
        topic: usize,
        lane: u32,
        timestamp_ms: i64,
        record: &EncodedRecord,
    ) -> Result<(), StepError>;
}

/// Encodes values as the records of an output topic.
pub(crate) struct Write<T, K, V, F> {
    pub input: Input<T>,
    pub topic: Topic<K, V>,
    pub topic_index: usize,
    pub key_and_value: F,
    pub record: EncodedRecord,
}

impl<T, K, V, F> Step for Write<T, K, V, F>
where
    T: 'static,
    K: 'static,
    V: 'static,
    F: Fn(&T) -> (&K, &V) + Send,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        for item in &batch {
            let (key, value) = (self.key_and_value)(&item.value);
            let written = self.topic.encode(key, value, &mut self.record).and_then(|()| {
                run.outputs.write(self.topic_index, run.lane, item.meta.timestamp_ms, &self.record)
            });
            if let Err(error) = written {
                run.failures.report(item.meta.input, error)?;
            }
        }
        batch.clear();
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
