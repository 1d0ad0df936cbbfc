//! What a consumer and its backends share.

mod batch;
mod config;
mod group;
mod record;

#[doc(hidden)]
pub use batch::{FetchedBatch, FetchedRecords};
pub(crate) use config::MemberSettings;
pub use config::{Assignor, ConsumerConfig, Isolation, MissingOffset};
pub use group::GroupMetadata;
pub(crate) use group::{Proof, Unsent};
pub use record::{ConsumerEvent, ConsumerRecord, Header};
