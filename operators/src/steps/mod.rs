//! The steps that a pipeline is made of. Each is boxed once and works on whole batches.

mod aggregate;
mod calls;
mod combine;
mod contribute;
mod enrich;
mod expire;
pub(crate) mod foreign;
mod key_by;
mod merge;
mod number;
mod process;
mod rank;
mod read;
mod route;
mod shuffle;
mod split;
mod stamp;
mod sweep;
mod transform;
mod write;
mod zip;

use std::any::Any;

pub(crate) use aggregate::{Aggregate, TableEdges};
pub(crate) use calls::{Calls, Pending};
pub(crate) use combine::Combine;
pub(crate) use contribute::{Contribute, Contribution, Move};
pub(crate) use enrich::{JoinTable, JoinTables, LookUp, Past};
pub(crate) use expire::Expire;
pub(crate) use key_by::KeyBy;
pub(crate) use merge::Merge;
pub use number::Number;
pub(crate) use number::add_to;
pub(crate) use process::{OutputCodec, Process};
pub(crate) use rank::Rank;
pub(crate) use read::Read;
pub(crate) use route::{Choose, Route};
pub(crate) use shuffle::Shuffle;
pub use shuffle::{Parcel, Payload, WritePair};
pub(crate) use split::Split;
pub use stamp::Partition;
pub(crate) use stamp::{Stamp, check_version_time};
pub(crate) use sweep::{Keep, Sweep};
pub(crate) use transform::Transform;
pub(crate) use write::{Decorate, Decoration, Write};
pub use write::{Outgoing, Outputs};
pub(crate) use zip::Zip;

pub(crate) use crate::aside::Failure;

use crate::StepError;
use crate::allowance::Tally;
use crate::aside::{Failures, Held, Late};
use crate::call::{Completion, Request};
use crate::edges::Edges;
use crate::pass::Times;
use crate::record::{InputId, Inputs, Meta};
use crate::store::Stores;
use crate::time::Alarms;
use crate::topic::InputRecord;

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
        _meta: Meta,
        _pair: [&[u8]; 2],
        _edges: &mut Edges,
    ) -> Result<(), StepError> {
        Ok(())
    }

    /// Goes on with what a dead letter held.
    fn take_back(&mut self, _: &Held, input: InputId, run: &mut Run<'_>) -> Result<(), Failure> {
        run.failures.refuse_letter(input, &"the step is of another kind now".into());
        Ok(())
    }

    /// The size of what the step holds back until the round closes; zero only if there is nothing.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Passes on what the step held back.
    fn close(&mut self, _run: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Finds the timers and calls that its stores hold. It is called once, before any other work.
    fn resume(&mut self, _run: &mut Run<'_>) {}

    /// Says that what it has done so far is not part of the next segment that is undone.
    fn begin_segment(&mut self) {}

    /// Forgets the present segment, and says so. Otherwise the step is built anew, and resumes.
    fn undo_segment(&mut self) -> bool {
        false
    }

    fn alarms(&self) -> Alarms {
        Alarms::NONE
    }

    /// The time of the event timer that follows the first `count`, if it is before `until_ms`.
    fn timer_after(&self, _stores: &mut Stores, _count: usize, _until_ms: i64) -> Option<i64> {
        None
    }

    /// Handles the timers that the pass fires, the earliest first.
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
    pub late: &'a mut Vec<Late>,
    pub diverted: &'a mut Vec<Held>,
    /// A step counts here what can be far larger than the values that it took.
    pub tally: &'a mut Tally,
    pub times: &'a Times,
    /// The input partition that is being read. Outside wave 0 its index is the shard's.
    pub partition: &'a mut Partition,
    pub shard: u32,
    pub shards: u32,
}
