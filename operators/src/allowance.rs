//! Counts what the steps make in one pass, so that the pass can give up before it runs out of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

use crate::error::attempt;
use crate::{StepError, pack};

/// A thread tells the others what it has made in parts of this size.
const REPORT_BYTES: usize = 32 << 10;
/// One value in so many is measured. A prime, so that it seldom falls in step with the input.
const SAMPLE_STRIDE: usize = 31;

/// What all shards may make in one pass, and what they have made. Both are estimates, in bytes.
#[derive(Debug, Default)]
pub struct Allowance {
    limit: Option<usize>,
    made: AtomicUsize,
    /// What joins on a foreign key have made of changes to their right rows.
    fanned_out: AtomicUsize,
}

impl Allowance {
    /// Without a limit it only counts.
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit, ..Self::default() }
    }

    /// What the pass has made so far.
    pub fn made(&self) -> usize {
        self.made.load(Ordering::Relaxed)
    }

    /// Whether that is more than it may.
    pub fn is_exceeded(&self) -> bool {
        self.limit.is_some_and(|limit| self.made() > limit)
    }
}

/// One task's use of an [`Allowance`].
#[derive(Default)]
pub struct Tally {
    allowance: Arc<Allowance>,
    unreported: usize,
    unsampled: usize,
}

impl Tally {
    /// It has reported all that it counted once it is dropped.
    pub fn new(allowance: Arc<Allowance>) -> Self {
        Self { allowance, unreported: 0, unsampled: 0 }
    }

    /// Counts bytes. The error undoes the round, and makes no dead letter.
    #[inline]
    pub(crate) fn add(&mut self, bytes: usize) -> Result<(), StepError> {
        self.unreported += bytes;
        if self.unreported < REPORT_BYTES { Ok(()) } else { self.check() }
    }

    /// Counts the memory that a value owns.
    #[inline]
    pub(crate) fn add_owned<V: Serialize>(&mut self, value: &V) -> Result<(), StepError> {
        self.add_sampled(value, |value| attempt(|| pack::write(value, std::io::sink())))
    }

    /// The same, for a value that only `measure` can see into.
    #[inline]
    pub(crate) fn add_sampled<V>(
        &mut self,
        value: &V,
        measure: impl FnOnce(&V) -> Result<usize, StepError>,
    ) -> Result<(), StepError> {
        if !std::mem::needs_drop::<V>() {
            return Ok(());
        }
        self.unsampled += 1;
        if self.unsampled < SAMPLE_STRIDE {
            return Ok(());
        }
        self.unsampled = 0;
        // A value that cannot be encoded fails where it has to be.
        let bytes = measure(value).unwrap_or(0).saturating_mul(SAMPLE_STRIDE);
        // One large value among small ones must not end the pass.
        self.add(self.allowance.limit.map_or(bytes, |limit| bytes.min(limit / 3)))
    }

    /// What all shards have [fanned out](Self::fan_out) in this pass.
    pub(crate) fn fanned_out(&self) -> usize {
        self.allowance.fanned_out.load(Ordering::Relaxed)
    }

    /// Counts bytes that a step has made, and that it would have left for later if there were too many.
    pub(crate) fn fan_out(&mut self, bytes: usize) {
        self.allowance.fanned_out.fetch_add(bytes, Ordering::Relaxed);
    }

    fn report(&mut self) {
        self.allowance.made.fetch_add(std::mem::take(&mut self.unreported), Ordering::Relaxed);
    }

    #[cold]
    fn check(&mut self) -> Result<(), StepError> {
        self.report();
        if !self.allowance.is_exceeded() {
            return Ok(());
        }
        let mib = self.allowance.made() >> 20;
        Err(StepError::try_again(format!(
            "the steps have made {mib} MiB at once, so the job will take its work in smaller parts"
        )))
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.report();
    }
}
