//! Reading records.

mod batch;
mod config;
mod cursors;
mod group;
mod handle;
mod member;
mod record;
mod subscription;

pub use batch::{FetchedBatch, FetchedRecords};
pub(crate) use config::MemberSettings;
pub use config::{Assignor, ConsumerConfig, Isolation, MissingOffset};
pub use group::GroupMetadata;
pub use handle::Consumer;
pub use member::{Member, MemberChange};
pub use record::{ConsumerRecord, Header};
pub use subscription::ConsumerEvent;
