//! How much input a pass takes, and how finely that is cut.

use std::time::Duration;

use super::throttle::limit_bytes;
use crate::settings::Settings;

const MAX_LANE_BYTES: usize = 2 << 20;
const MAX_PARTS: usize = 4;
/// More than one, so that a thread which is held up leaves its share to the others.
const STRETCHES_PER_LANE: usize = 2;
/// Less work than this is not worth waking a thread for.
const GRAIN: Duration = Duration::from_micros(100);
/// Less than so many of those for each thread would make the shards' turns too short.
const GRAINS_PER_PART: usize = 64;
/// However quick the steps have been, since the next records may be slow.
const MAX_GRAIN_BYTES: usize = 16 << 10;

/// What a pass took and made.
pub(crate) struct PassCost {
    pub input_bytes: usize,
    pub made_bytes: usize,
    /// What counted against its allowance, which includes values that only went from step to step.
    pub counted_bytes: usize,
    pub time: Duration,
    /// That of all its tasks together.
    pub work: Duration,
}

/// Sizes passes so that each uses a small part of a round's limits, however slow or prolific the steps.
pub(crate) struct PassSizer {
    budget: usize,
    max_budget: usize,
    lanes: usize,
    /// The input that makes a [`GRAIN`] of work.
    grain_bytes: usize,
    max_grain_bytes: usize,
    part_grains: usize,
    target_bytes: usize,
    target_counted_bytes: usize,
    target_time: Duration,
}

impl PassSizer {
    pub fn new(settings: &Settings, lanes: usize) -> Self {
        let (max_grain_bytes, part_grains) = match settings.threads {
            // Even small input is cut, so that tests take the same path as production.
            0 => (16, 2),
            _ => (MAX_GRAIN_BYTES, lanes * GRAINS_PER_PART),
        };
        Self {
            lanes,
            grain_bytes: max_grain_bytes,
            max_grain_bytes,
            part_grains,
            // One record, until something is known about the steps.
            budget: 1,
            max_budget: (lanes * MAX_LANE_BYTES).min(settings.max_round_bytes.div_ceil(4)),
            target_bytes: settings.max_round_bytes.min(settings.state_memory / 4).div_ceil(2),
            target_counted_bytes: limit_bytes(settings) / 2,
            target_time: (settings.max_round_time / 4).max(Duration::from_millis(1)),
        }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// Into how many parts to cut so much input, and each of those into how many stretches.
    pub fn cut(&self, bytes: usize, may_have_parts: bool) -> (usize, usize) {
        let (grains, max_parts) =
            (bytes / self.grain_bytes, if may_have_parts { MAX_PARTS } else { 1 });
        let parts = (grains / self.part_grains).clamp(1, max_parts);
        (parts, (grains / parts).clamp(1, self.lanes * STRETCHES_PER_LANE))
    }

    pub fn adjust(&mut self, cost: &PassCost) {
        if cost.input_bytes == 0 {
            return;
        }
        let grain_bytes = cost.input_bytes as f64 * GRAIN.div_duration_f64(cost.work);
        self.grain_bytes = (grain_bytes as usize).clamp(1, self.max_grain_bytes);
        let load = (cost.time.div_duration_f64(self.target_time))
            .max(cost.made_bytes as f64 / self.target_bytes as f64)
            .max(cost.counted_bytes as f64 / self.target_counted_bytes as f64);
        if load > 1.0 || cost.input_bytes >= self.budget {
            let fitting = cost.input_bytes as f64 / load.max(0.25);
            self.budget = (fitting as usize).clamp(1, self.max_budget);
        }
    }
}
