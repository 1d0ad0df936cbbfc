//! What ties a transaction's offsets to the consumer that read up to them.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, ErrorKind, Result};

/// A group, and for a subscribed consumer its place there at one moment. With it,
/// [`send_offsets`](crate::Producer::send_offsets) is refused if the partitions may have moved.
///
/// It comes from [`Consumer::group_metadata`](crate::Consumer::group_metadata) or, for a group
/// whose consumers assign their own partitions, from the group's name.
#[derive(Clone)]
pub struct GroupMetadata {
    pub(crate) group: Arc<str>,
    member: Option<(Proof, Arc<Unsent>)>,
}

impl GroupMetadata {
    pub(crate) fn of_member(group: &str, proof: Proof, unsent: Arc<Unsent>) -> Self {
        Self { group: group.into(), member: Some((proof, unsent)) }
    }

    /// Notes that the consumer's offsets are being sent, and gives what the broker must check.
    pub(crate) fn claim(&self) -> Result<Option<&Proof>> {
        let Some((proof, unsent)) = &self.member else { return Ok(None) };
        if unsent.stranded.load(Relaxed) {
            let cause = format!(
                "group {:?} took partitions from the consumer before their offsets were sent, so \
                 others will read those records again; rewind the consumer",
                self.group
            );
            return Err(Error::new(ErrorKind::Rebalanced, cause));
        }
        unsent.records.store(false, Relaxed);
        Ok(Some(proof))
    }
}

impl From<&str> for GroupMetadata {
    fn from(group: &str) -> Self {
        Self { group: group.into(), member: None }
    }
}

impl fmt::Debug for GroupMetadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupMetadata").field("group", &self.group).finish_non_exhaustive()
    }
}

/// Tracks records that were handed out and whose offsets have not been sent.
///
/// The broker cannot see this hazard: a consumer that lets go of a partition in the middle of a
/// transaction is a member in good standing, whose positions no longer cover its output.
#[derive(Default)]
pub(crate) struct Unsent {
    records: AtomicBool,
    /// Partitions went away while there were such records.
    stranded: AtomicBool,
}

impl Unsent {
    pub fn note_record(&self) {
        self.records.store(true, Relaxed);
    }

    pub fn note_departure(&self) {
        self.stranded.fetch_or(self.records.load(Relaxed), Relaxed);
    }

    pub fn clear(&self) {
        self.records.store(false, Relaxed);
        self.stranded.store(false, Relaxed);
    }
}

/// A member's id and generation at one moment, in the form that its backend's writer needs.
pub(crate) type Proof = Arc<dyn Any + Send + Sync>;
