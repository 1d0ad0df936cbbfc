//! Differences that keep only the best of what is added. Events are never taken back, so these can replace a
//! `reduce`, which would store every row.

use std::cmp::Ordering;

use differential_dataflow::difference::{IsZero, Semigroup};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The `N` least values, in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Least<T, const N: usize>(pub SmallVec<[T; 1]>);

impl<T, const N: usize> Least<T, N> {
    pub fn of(value: T) -> Self {
        Self([value].into())
    }
}

impl<T, const N: usize> IsZero for Least<T, N> {
    fn is_zero(&self) -> bool {
        false
    }
}

impl<T: Ord + Clone, const N: usize> Semigroup for Least<T, N> {
    fn plus_equals(&mut self, other: &Self) {
        for value in &other.0 {
            let place = self.0.partition_point(|kept| kept <= value);
            if place == N {
                break;
            }
            self.0.truncate(N - 1);
            self.0.insert(place, value.clone());
        }
    }
}

/// All values that share the greatest score.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Greatest<T> {
    pub score: u64,
    pub values: SmallVec<[T; 1]>,
}

impl<T> Greatest<T> {
    pub fn of(score: u64, value: T) -> Self {
        Self { score, values: [value].into() }
    }
}

impl<T> IsZero for Greatest<T> {
    fn is_zero(&self) -> bool {
        false
    }
}

impl<T: Ord + Clone> Semigroup for Greatest<T> {
    fn plus_equals(&mut self, other: &Self) {
        match other.score.cmp(&self.score) {
            Ordering::Greater => self.clone_from(other),
            Ordering::Equal => {
                self.values.extend(other.values.iter().cloned());
                // A sum must not depend on the order of its terms.
                self.values.sort_unstable();
            }
            Ordering::Less => {}
        }
    }
}
