//! What the `semel` command and the tests share with this crate. It may change in any release.

pub use semel_client::partition_for_key;

pub use crate::job::letter::{Resent, Story};
pub use crate::job::topics::returned_topic;
pub use crate::job::{MOVED_BY_FORCE, input_group};
#[cfg(feature = "http")]
pub use crate::monitor::HttpServer;
pub use crate::source::files::{Column, UntypedFile};
pub use crate::support::hidden::is_hidden;
