//! A sum of floats that rounds only when it is read, so that taking an amount out undoes putting it in.

use serde::{Deserialize, Serialize};

/// Floats whose bits do not overlap, smallest first, as in Shewchuk's expansions. There are seldom over three.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ExactSum(Vec<f64>);

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let (large, small) = if a.abs() < b.abs() { (b, a) } else { (a, b) };
    let sum = large + small;
    (sum, small - (sum - large))
}

impl ExactSum {
    pub fn add(&mut self, amount: f64) {
        let mut carried = amount;
        self.0.retain_mut(|part| {
            (carried, *part) = two_sum(carried, *part);
            *part != 0.0
        });
        self.0.extend((carried != 0.0).then_some(carried));
    }

    /// The nearest float, whatever the order of the amounts. It is not finite if one of them was not.
    pub fn rounded(&self) -> f64 {
        let (mut parts, mut sum, mut lost) = (self.0.iter().rev().copied(), 0.0, 0.0);
        while lost == 0.0
            && let Some(part) = parts.next()
        {
            (sum, lost) = two_sum(sum, part);
        }
        // What looked like a tie between two floats is none if the smaller parts lean the same way.
        let leans = parts.next().is_some_and(|next| (next < 0.0) == (lost < 0.0));
        let neighbour = sum + 2.0 * lost;
        if leans && neighbour - sum == 2.0 * lost { neighbour } else { sum }
    }
}

#[test]
fn it_is_the_nearest_float_to_the_true_sum() {
    for seed in 0..2000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut sum, mut whole) = (ExactSum::default(), 0i128);
        // Few bits, far apart, make ties.
        let amounts = Vec::from_iter((0..8).map(|_| rng.i128(-3..=3) << (27 * rng.u32(..5))));
        for amount in amounts.iter().copied().chain(amounts.iter().map(|amount| -amount)) {
            sum.add(amount as f64);
            whole += amount;
            assert_eq!(sum.rounded(), whole as f64, "seed {seed}");
        }
        assert!(sum.0.is_empty(), "seed {seed}");
    }
}
