use super::{Failure, Run, Step};
use crate::edges::{Edge, Input};
use crate::record::restore_input_order;

/// Joins two streams into one, in the order of their input records.
pub(crate) struct Merge<T> {
    pub inputs: [Input<T>; 2],
    pub output: Edge<T>,
}

impl<T: 'static> Step for Merge<T> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        for input in self.inputs {
            let mut batch = run.edges.take(input);
            run.edges.buffer(self.output).append(&mut batch);
            run.edges.recycle(input, batch);
        }
        restore_input_order(run.edges.buffer(self.output));
        Ok(())
    }
}
