//! Where a stream comes from, which decides its watermark.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The job's inputs that feed it.
    pub inputs: BTreeSet<usize>,
    /// The inputs whose watermarks bound its timestamps.
    pub clocks: BTreeSet<usize>,
    /// The earlier steps that can emit later than they take, and so hold its watermark back.
    pub holders: BTreeSet<usize>,
    /// Why no watermark bounds its timestamps, if none does.
    pub untimed: Option<&'static str>,
}

impl Lineage {
    pub fn of_input(input: usize) -> Self {
        let untimed = Some("call `event_time` after reading each topic that feeds it");
        Self { inputs: [input].into(), untimed, ..Self::default() }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            inputs: &self.inputs | &other.inputs,
            clocks: &self.clocks | &other.clocks,
            holders: &self.holders | &other.holders,
            untimed: self.untimed.or(other.untimed),
        }
    }

    pub fn without_time(&self, why: &'static str) -> Self {
        Self { untimed: Some(why), ..self.clone() }
    }
}
