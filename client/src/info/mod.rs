//! What the admin client tells of groups, storage and transactions.

mod group;
mod storage;
mod transaction;

pub use group::{GroupInfo, GroupListing, GroupState, MemberInfo};
pub use storage::{HeldPartition, Hold, PartitionStorage};
pub use transaction::{ProducerInfo, TransactionInfo, TransactionState};
