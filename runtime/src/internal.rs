//! What the `semel` command and the tests share with this crate. It may change in any release.

pub use semel_client::partition_for_key;
pub use semel_operators::engine::is_waiting;
#[cfg(feature = "registry")]
pub use semel_registry::{Format, FromJson, Written};

pub use crate::job::letter::{Resent, Story};
pub use crate::job::topics::returned_topic;
pub use crate::job::{MOVED_BY_FORCE, input_group};
#[cfg(feature = "http")]
pub use crate::monitor::HttpServer;
pub use crate::source::files::{Column, UntypedFile};
pub use crate::stored::state::{Printed, StoredState, WrittenScan};
pub use crate::support::POLL_INTERVAL;
pub use crate::support::hidden::is_hidden;

/// Whether an error is the record's fault, so that others may do better.
pub fn is_record_fault(error: &crate::StepError) -> bool {
    semel_operators::engine::cause(error) == semel_operators::engine::Cause::Record
}
