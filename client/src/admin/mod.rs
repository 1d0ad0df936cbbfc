//! Managing topics, groups and transactions.

mod group;
mod handle;
mod storage;
mod transaction;

pub use group::{GroupInfo, GroupListing, GroupState, MemberInfo};
pub use handle::Admin;
pub use storage::{HeldPartition, Hold, PartitionStorage};
pub use transaction::{ProducerInfo, TransactionInfo, TransactionState};
