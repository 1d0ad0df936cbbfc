//! Reading records.

mod cursors;
mod handle;
mod member;
mod subscription;

pub use crate::reading::ConsumerEvent;
pub use handle::Consumer;
pub use member::{Member, MemberChange};
