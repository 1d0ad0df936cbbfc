//! Managing topics, groups and transactions.

mod group;
mod handle;
mod transaction;

pub use group::{GroupInfo, GroupListing, GroupState, MemberInfo};
pub use handle::Admin;
pub use transaction::{ProducerInfo, TransactionInfo, TransactionState};
