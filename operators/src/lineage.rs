//! Where a stream comes from, which decides its watermark.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The job's inputs that feed it.
    pub inputs: BTreeSet<usize>,
    /// What bounds its timestamps, all the way back to the inputs.
    pub bounds: Bounds,
    /// The same, back to the nearest shuffles: all that one instance of several can see.
    pub local: Bounds,
    /// The tables that feed it only when a round closes, by their edge of latest values.
    pub late_tables: BTreeSet<usize>,
    /// Whether a join on a foreign key feeds it, which cannot keep pace with a stream.
    pub fans_out: bool,
    /// Why no watermark bounds its timestamps, if none does.
    pub untimed: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Bounds {
    /// Inputs, by their watermarks.
    pub clocks: BTreeSet<usize>,
    /// Shuffles, by the watermarks that come through them.
    pub shuffles: BTreeSet<usize>,
    /// The steps that can emit later than they take.
    pub holders: BTreeSet<usize>,
}

impl Bounds {
    fn union(&self, other: &Self) -> Self {
        Self {
            clocks: &self.clocks | &other.clocks,
            shuffles: &self.shuffles | &other.shuffles,
            holders: &self.holders | &other.holders,
        }
    }
}

impl Lineage {
    pub fn of_input(input: usize) -> Self {
        let untimed = Some("call `event_time` after reading each topic that feeds it");
        Self { inputs: [input].into(), untimed, ..Self::default() }
    }

    pub fn timed_by(inputs: BTreeSet<usize>) -> Self {
        let bounds = Bounds { clocks: inputs.clone(), ..Bounds::default() };
        Self { inputs, local: bounds.clone(), bounds, ..Self::default() }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self {
            inputs: &self.inputs | &other.inputs,
            bounds: self.bounds.union(&other.bounds),
            local: self.local.union(&other.local),
            late_tables: &self.late_tables | &other.late_tables,
            fans_out: self.fans_out || other.fans_out,
            untimed: self.untimed.or(other.untimed),
        }
    }

    pub fn held_by(&self, step: usize) -> Self {
        let mut held = self.clone();
        held.bounds.holders.insert(step);
        held.local.holders.insert(step);
        held
    }

    pub fn through(&self, shuffle: usize) -> Self {
        Self { local: Bounds { shuffles: [shuffle].into(), ..Bounds::default() }, ..self.clone() }
    }

    pub fn without_time(&self, why: &'static str) -> Self {
        Self { untimed: Some(why), ..self.clone() }
    }
}
