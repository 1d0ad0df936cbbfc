//! The steps that a pipeline is made of. Each is boxed once and works on whole batches.

mod aggregate;
mod combine;
mod edges;
mod merge;
mod number;
mod process;
mod read;
mod shuffle;
mod split;
mod transform;
mod write;

use std::any::Any;

pub(crate) use aggregate::Aggregate;
pub(crate) use combine::Combine;
pub(crate) use edges::{Edge, EdgeSpec, Edges, Input};
pub(crate) use merge::Merge;
pub use number::Number;
pub(crate) use process::Process;
pub(crate) use read::Read;
pub use shuffle::Parcel;
pub(crate) use shuffle::Shuffle;
pub(crate) use split::Split;
pub(crate) use transform::Transform;
pub use write::Outputs;
pub(crate) use write::Write;

use crate::error::Cause;
use crate::record::{InputId, Inputs};
use crate::store::Stores;
use crate::topic::InputRecord;
use crate::{OnError, StepError};

pub(crate) trait Step: Send {
    /// Works through what waits on the step's input edges.
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure>;

    /// Takes records of the topic that the step reads.
    fn read(&mut self, _records: &[InputRecord<'_>], _run: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Hands over what the step has for other shards.
    fn send(&mut self, _step: usize, _parcels: &mut Vec<Parcel>) {}

    /// Takes what its twin on some shard sent.
    fn receive(&mut self, _items: Box<dyn Any + Send>, _edges: &mut Edges) {}

    /// The size of what the step holds back until the round closes; zero only if there is nothing.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Passes on what the step held back.
    fn close(&mut self, _run: &mut Run<'_>) {}
}

/// What a step works with.
pub(crate) struct Run<'a> {
    pub edges: &'a mut Edges,
    pub stores: &'a mut Stores,
    pub inputs: &'a dyn Inputs,
    pub outputs: &'a mut dyn Outputs,
    pub failures: Failures<'a>,
    pub shards: u32,
    /// The input partition or the shard that the batch belongs to. It places outputs without a key.
    pub lane: u32,
}

/// A step's failure.
#[derive(Debug)]
pub struct Failure {
    /// The step's index in its plan.
    pub step: usize,
    /// The input record behind the value that it failed on, if the failure belongs to one.
    pub input: Option<InputId>,
    /// What went wrong.
    pub error: StepError,
}

pub(crate) struct Failures<'a> {
    pub step: usize,
    pub on_error: OnError,
    pub dead_letters: &'a mut Vec<Failure>,
}

impl Failures<'_> {
    /// Whether a record's changes to state must be kept apart, so that they can be undone.
    #[inline]
    pub fn survives(&self) -> bool {
        self.on_error == OnError::DeadLetter
    }

    /// Notes a dead letter, or returns the failure that ends the round.
    #[cold]
    pub fn report(&mut self, input: InputId, error: StepError) -> Result<(), Failure> {
        let survivable = self.survives() && error.cause() == Cause::Record;
        let failure = Failure { step: self.step, input: Some(input), error };
        if survivable {
            self.dead_letters.push(failure);
            Ok(())
        } else {
            Err(failure)
        }
    }
}
