//! How offsets that are kept outside a data directory survive its restore.

use serde::{Deserialize, Serialize};

const MAX_FORKS: usize = 16;

/// The times that a topic went back to an earlier state. Each began a *branch*, in which the offsets
/// from there on hold other records than they once did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Fork>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Fork {
    from: u32,
    to: u32,
    /// By partition, the offset before which the two agree.
    offsets: Vec<i64>,
}

impl History {
    /// The present branch, to be stored with offsets. The first is 0, and the others are random.
    pub fn branch(&self) -> u32 {
        self.0.last().map_or(0, |fork| fork.to)
    }

    /// Whether all that a branch held before these offsets, one for each partition, is in this one too.
    pub fn shares(&self, branch: u32, offsets: &[i64]) -> bool {
        let is_before = |fork: &Fork| {
            (offsets.iter().enumerate()).all(|(at, it)| it <= fork.offsets.get(at).unwrap_or(&0))
        };
        let left = self.0.iter().position(|fork| fork.from == branch);
        branch == self.branch() || left.is_some_and(|at| self.0[at..].iter().all(is_before))
    }

    /// How much of what a branch held before these offsets is in this one too. `None` if the branch is
    /// not among the last ones.
    pub fn shared_part(&self, branch: u32, offsets: &[i64]) -> Option<Vec<i64>> {
        let left = self.0.iter().position(|fork| fork.from == branch);
        let forks = &self.0[left.or((branch == self.branch()).then_some(self.0.len()))?..];
        let shared = |(at, offset): (usize, &i64)| {
            forks
                .iter()
                .map(|fork| fork.offsets.get(at).copied().unwrap_or(0))
                .fold(*offset, i64::min)
        };
        Some(offsets.iter().enumerate().map(shared).collect())
    }

    pub(crate) fn fork(&mut self, to: u32, offsets: Vec<i64>) {
        self.0.push(Fork { from: self.branch(), to, offsets });
        self.0.drain(..self.0.len().saturating_sub(MAX_FORKS));
    }
}
