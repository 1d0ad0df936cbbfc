//! How much input a pass takes.

use std::time::Duration;

use super::throttle::limit_bytes;
use crate::settings::Settings;

const MAX_LANE_BYTES: usize = 512 << 10;

/// What a pass took and made.
pub(crate) struct PassCost {
    pub input_bytes: usize,
    pub made_bytes: usize,
    /// What counted against its allowance, which includes values that only went from step to step.
    pub counted_bytes: usize,
    pub time: Duration,
}

/// Sizes passes so that each uses a small part of a round's limits, however slow or prolific the steps.
pub(crate) struct PassSizer {
    budget: usize,
    max_budget: usize,
    target_bytes: usize,
    target_counted_bytes: usize,
    target_time: Duration,
}

impl PassSizer {
    pub fn new(settings: &Settings, lanes: usize) -> Self {
        Self {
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

    pub fn adjust(&mut self, cost: &PassCost) {
        if cost.input_bytes == 0 {
            return;
        }
        let load = (cost.time.div_duration_f64(self.target_time))
            .max(cost.made_bytes as f64 / self.target_bytes as f64)
            .max(cost.counted_bytes as f64 / self.target_counted_bytes as f64);
        if load > 1.0 || cost.input_bytes >= self.budget {
            let fitting = cost.input_bytes as f64 / load.max(0.25);
            self.budget = (fitting as usize).clamp(1, self.max_budget);
        }
    }
}
