//! The steps that a pipeline is made of. Each is boxed once and works on whole batches.

mod aggregate;
mod calls;
mod combine;
mod enrich;
mod expire;
mod merge;
mod number;
mod process;
mod read;
mod shuffle;
mod split;
mod stamp;
mod sweep;
mod transform;
mod write;

use std::any::Any;

pub(crate) use aggregate::{Aggregate, TableEdges};
pub(crate) use calls::{Calls, Pending};
pub(crate) use combine::Combine;
pub(crate) use enrich::{JoinTable, JoinTables, LookUp};
pub(crate) use expire::Expire;
pub(crate) use merge::Merge;
pub use number::Number;
pub(crate) use number::add_to;
pub(crate) use process::Process;
pub(crate) use read::Read;
pub(crate) use shuffle::Shuffle;
pub use shuffle::{Parcel, Payload, WritePair};
pub(crate) use split::Split;
pub(crate) use stamp::Stamp;
pub(crate) use sweep::{Keep, Sweep};
pub(crate) use transform::Transform;
pub(crate) use write::{Decorate, Write};
pub use write::{Outgoing, Outputs};

use crate::call::{Completion, Request};
use crate::edges::Edges;
use crate::error::Cause;
use crate::record::{InputId, Inputs};
use crate::store::Stores;
use crate::time::{Alarms, StepTime};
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

    /// Takes a pair that its twin in some process encoded.
    fn receive_encoded(
        &mut self,
        _record: &InputRecord<'_>,
        _edges: &mut Edges,
    ) -> Result<(), StepError> {
        Ok(())
    }

    /// The size of what the step holds back until the round closes; zero only if there is nothing.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Passes on what the step held back.
    fn close(&mut self, _run: &mut Run<'_>) {}

    /// Finds the timers and calls that its stores hold. It is called once, before any other work.
    fn resume(&mut self, _run: &mut Run<'_>) {}

    fn alarms(&self) -> Alarms {
        Alarms::NONE
    }

    /// Handles some of the timers that are due, the earliest first.
    fn fire(&mut self, _run: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Hands over the calls that it has stored or found since it was last asked.
    fn take_requests(&mut self, _requests: &mut Vec<Request>) {}

    /// Takes the end of one of its calls.
    fn complete(&mut self, _completion: Completion, _run: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

/// What a step works with.
pub(crate) struct Run<'a> {
    pub edges: &'a mut Edges,
    pub stores: &'a mut Stores,
    pub inputs: &'a dyn Inputs,
    pub outputs: &'a mut dyn Outputs,
    pub failures: Failures<'a>,
    pub time: StepTime,
    /// The watermark of the input partition that is being read.
    pub partition_watermark: &'a mut i64,
    pub shard: u32,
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
        let input = Some(input).filter(|&input| input != InputId::NONE);
        let error = match (error.cause(), self.on_error) {
            (Cause::Record, OnError::DeadLetter) if input.is_some() => {
                self.dead_letters.push(Failure { step: self.step, input, error });
                return Ok(());
            }
            (Cause::Record, OnError::DeadLetter) => {
                format!("{error}; no input record is behind this, so it cannot be a dead letter")
                    .into()
            }
            (Cause::Record, OnError::Retry) => StepError::try_again(error.into_inner()),
            _ => error,
        };
        Err(Failure { step: self.step, input, error })
    }
}
