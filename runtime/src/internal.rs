//! What the `semel` command and the tests share with this crate. It may change in any release.

pub use semel_client::partition_for_key;

pub use crate::files::{Column, UntypedFile};
pub use crate::hidden::is_hidden;
pub use crate::job::{MOVED_BY_FORCE, input_group};
pub use crate::letter::{Resent, Story};
#[cfg(feature = "http")]
pub use crate::monitor::HttpServer;
pub use crate::topics::returned_topic;
