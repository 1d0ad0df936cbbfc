//! Tells input that is lost from input that another instance has dealt with.
//!
//! Retention and the trimming of shuffles follow the job's commits. So an instance that has been replaced,
//! and has not heard of it yet, can find its next records deleted.

use semel_client::ErrorKind as ClientErrorKind;

use crate::driver::Driver;
use crate::shard::Setback;
use crate::{Error, ErrorKind};

pub(crate) fn is_out_of_range(error: &Error) -> bool {
    error.client_error().is_some_and(|error| error.kind() == ClientErrorKind::OffsetOutOfRange)
}

impl Driver {
    /// What it means that the next records are gone, or `None` if nobody has read them.
    pub(crate) async fn explain_gap(&mut self) -> Result<Option<Setback>, Error> {
        let layout = self.intake.layout.clone();
        let mut stored = self.placement.stored_positions().await?;
        stored.merge(self.intake.stored_matches().await?);
        let is_passed = |slot: usize| {
            stored.get(&layout.slots[slot].partition) > Some(self.intake.backlog.position(slot))
        };
        if !layout.own_indexes().any(is_passed) {
            return Ok(None);
        }
        let message =
            format!("another instance of job `{}` has read on past this one", self.job.id);
        let error = Error::new(ErrorKind::Fenced, message);
        Ok(Some(match self.placement.survives_fencing() {
            true => Setback::Rebuild(error),
            false => Setback::Fatal(error),
        }))
    }
}
