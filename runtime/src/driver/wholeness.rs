//! When the job's outputs are whole, so that sinks may show them.

use super::Driver;
use crate::Guarantee;

impl Driver {
    /// Nothing is known of the outputs after a setback, or when shards have moved.
    pub(super) fn forget_cuts(&self) {
        let (job, own) =
            (&self.job, self.placement.running().len() + self.placement.coming().len());
        let is_alone = own == 0 || (own == job.shards as usize && !job.settings.keeps_to_topics);
        job.cuts.forget(!is_alone || job.settings.guarantee != Guarantee::ExactlyOnce);
    }

    /// Whether memory holds all the results of the input that has been read.
    pub(super) fn is_whole(&self) -> bool {
        self.intake.shuffles.exchange() == semel_operators::engine::Exchange::Memory
    }
}
