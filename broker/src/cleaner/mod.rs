//! Retention and compaction: what is due in a log, and the pass that compacts it.
//!
//! The engine runs these, in steps, and brings their results into a group commit.

mod keys;
mod pass;
mod verdict;

pub(crate) use self::pass::Pass;
pub(crate) use self::verdict::{Facts, Verdict};
