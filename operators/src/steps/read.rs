use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::StepError;
use crate::edges::Edge;
use crate::error::attempt;
use crate::record::{Inputs, Item, Meta, append};
use crate::topic::InputRecord;

/// Decodes the records of an input topic.
pub(crate) struct Read<T, F> {
    pub output: Edge<T>,
    pub decode: Arc<F>,
}

impl<T, F> Step for Read<T, F>
where
    T: 'static,
    F: Fn(&InputRecord<'_>, &dyn Inputs) -> Result<T, StepError> + Send + Sync,
{
    fn run(&mut self, _: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn read(&mut self, records: &[InputRecord<'_>], run: &mut Run<'_>) -> Result<(), Failure> {
        let out = run.edges.buffer(self.output);
        for (index, record) in records.iter().enumerate() {
            let meta = Meta::untimed(record.id, record.timestamp_ms);
            match attempt(|| (self.decode)(record, run.inputs)) {
                Ok(value) => append(out, Item { meta, value }),
                Err(error) => {
                    // So the codec asks for all that the batch needs, and one replay is enough.
                    for later in records[index + 1..].iter().take_while(|_| error.is_waiting()) {
                        let _ = attempt(|| (self.decode)(later, run.inputs));
                    }
                    run.failures.report(record.id, error)?;
                }
            }
        }
        Ok(())
    }
}
