//! What a runtime needs to run a job. Not part of the stable API.
//!
//! A round goes through the pipeline in *waves*. In wave 0 any [`Engine`] is [fed](Engine::feed) input
//! records. Each later wave [delivers](Engine::advance) what crossed a shuffle to the engine of the shard
//! that owns its keys. When the round closes, each wave also [releases](Engine::close) what its steps
//! held back, and the stores are sealed.
//!
//! Timers [fire](Engine::advance) and calls [complete](Engine::complete) in passes without input.
//!
//! A *segment* is the part of a round that can be [undone](Engine::undo_segment) on its own. A round has
//! several only if records in it have failed.

mod derivation;
mod key_text;
mod plan;
mod reach;
mod shard;
mod topics;
mod topology;
mod uses;

pub use derivation::{Behind, Derivation};
pub(crate) use key_text::encode_part;
pub use key_text::{KeyPart, encode_key, key_json, parts_of};
pub use plan::{Known, Merging, Plan};
pub use shard::{Engine, Io};
pub use topics::agree_on_topics;
pub use topology::{Link, Role, StepView, Topology};
pub use uses::InputUse;

pub use crate::allowance::{Allowance, Tally};
pub use crate::aside::{Aside, Failure, Held, Late, LateRecord, Point, Reach, Shown, Survived};
pub use crate::call::{Answer, CallPolicy, CallSpec, Completion, Request};
pub use crate::codec::json::write_json;
pub use crate::error::Cause;
pub use crate::graph::{DeclaredChanges, ShuffleSpec, Timing};
pub use crate::key::{shape_of, shape_of_fields, shard_of};
pub use crate::pack::TypePrint;
pub use crate::pass::{Divert, Exchange, Firing, InOrder, Times};
pub use crate::placement::{Placement, Placer, further_keys};
pub use crate::record::{InputId, Inputs, Meta, StoredOrigin};
pub use crate::routing::{
    MAX_TOPICS, PatternSpec, RouteSpec, fixed_start, is_name_character, is_pattern,
};
pub use crate::state::{
    AnyValue, Exposed, KeyRange, Parts, Scanner, Selection, StoreReader, TableOutput,
};
pub use crate::steps::{Outputs, Parcel, Partition, WritePair};
pub use crate::store::{
    BoxError, EncodedEntry, LocalCopy, ScanStep, SliceStats, StoreId, StoreSlice, StoreSpec,
    Stretch, WriteEntry, parts_of_value,
};
pub use crate::time::Alarms;
pub use crate::topic::{EncodedRecord, InputRecord, Preparation, TopicSpec, UNREADABLE};

/// Whose fault an error is.
pub fn cause(error: &crate::StepError) -> Cause {
    error.cause()
}

/// An error with the given cause.
pub fn error(cause: Cause, source: impl Into<BoxError>) -> crate::StepError {
    crate::StepError::with_cause(cause, source)
}

/// Asks to be tried again soon, since an answer is on its way.
pub fn waiting(message: String) -> crate::StepError {
    crate::StepError::waiting(message)
}

/// Whether an error was made by [`waiting`].
pub fn is_waiting(error: &crate::StepError) -> bool {
    error.is_waiting()
}
