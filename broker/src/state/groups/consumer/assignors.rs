//! Deciding which member is to read which partition.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::api::{Incarnation, PartitionId};

/// Bounds the work for subscriptions that overlap in a long chain. Equal ones need a single pass.
const MAX_PASSES: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Assignor {
    /// Evens out the members' counts, and moves as few partitions as it can.
    #[default]
    Uniform,
    /// Splits each topic into runs, so topics of one size have the same numbers on the same member.
    Range,
}

/// A topic, and the members that read it, as ascending places in the list of members.
pub(super) struct Demand {
    pub topic: Incarnation,
    pub partitions: i32,
    pub readers: Vec<usize>,
}

type Shares = Vec<BTreeSet<PartitionId>>;

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Each member's new share, given its last. Every demand has a reader.
    pub fn assign(self, demands: &[Demand], last: &[&BTreeSet<PartitionId>]) -> Shares {
        match self {
            Self::Uniform => uniform(demands, last),
            Self::Range => range(demands, last.len()),
        }
    }
}

impl Demand {
    fn each(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.partitions).map(|partition| PartitionId { topic: self.topic, partition })
    }
}

fn range(demands: &[Demand], members: usize) -> Shares {
    let mut shares = vec![BTreeSet::new(); members];
    for demand in demands {
        let (count, readers) = (demand.partitions as usize, demand.readers.len());
        let mut partitions = demand.each();
        for (place, reader) in demand.readers.iter().enumerate() {
            let length = count / readers + usize::from(place < count % readers);
            shares[*reader].extend(partitions.by_ref().take(length));
        }
    }
    shares
}

/// The partitions of all topics that have the same readers, any of whom can take any of them.
struct Pool<'a> {
    readers: &'a [usize],
    /// What each reader has, in the order of `readers`.
    piles: Vec<Vec<PartitionId>>,
    unowned: Vec<PartitionId>,
}

fn uniform(demands: &[Demand], last: &[&BTreeSet<PartitionId>]) -> Shares {
    let owned = last.iter().enumerate().flat_map(|(at, it)| it.iter().map(move |it| (*it, at)));
    let owners: BTreeMap<_, _> = owned.collect();
    let (mut pools, mut loads) = (BTreeMap::new(), vec![0; last.len()]);
    for demand in demands {
        let readers = &demand.readers[..];
        // Those with the least choice go first.
        let pool = pools.entry((readers.len(), readers)).or_insert_with(|| Pool {
            readers,
            piles: vec![Vec::new(); readers.len()],
            unowned: Vec::new(),
        });
        for partition in demand.each() {
            match owners.get(&partition).and_then(|owner| readers.binary_search(owner).ok()) {
                Some(place) => {
                    pool.piles[place].push(partition);
                    loads[readers[place]] += 1;
                }
                None => pool.unowned.push(partition),
            }
        }
    }
    pools.values_mut().for_each(|pool| pool.deal(&mut loads));
    for _ in 0..MAX_PASSES {
        let moves: usize = pools.values_mut().map(|pool| pool.level(&mut loads)).sum();
        if moves == 0 {
            break;
        }
    }
    let mut shares = vec![BTreeSet::new(); last.len()];
    for pool in pools.into_values() {
        pool.readers.iter().zip(pool.piles).for_each(|(at, pile)| shares[*at].extend(pile));
    }
    shares
}

impl Pool<'_> {
    /// Gives each partition without an owner to the reader that has least.
    fn deal(&mut self, loads: &mut [usize]) {
        // Piles give from their ends. This order spreads what moves over the topics.
        for pile in &mut self.piles {
            pile.sort_by_key(|it| (it.partition, it.topic));
        }
        let mut takers = self.by_load(loads);
        for partition in std::mem::take(&mut self.unowned) {
            let Some((load, place)) = takers.pop_first() else { return };
            self.piles[place].push(partition);
            loads[self.readers[place]] += 1;
            takers.insert((load + 1, place));
        }
    }

    /// Moves partitions from the fullest readers to the emptiest, and says how many.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let mut takers = self.by_load(loads);
        let givers = takers.iter().filter(|(_, place)| !self.piles[*place].is_empty());
        let mut givers: BTreeSet<_> =
            givers.map(|(load, place)| (Reverse(*load), *place)).collect();
        let mut moves = 0;
        while let (Some((Reverse(most), from)), Some(&(least, to))) =
            (givers.pop_first(), takers.first())
            && most >= least + 2
            && let Some(partition) = self.piles[from].pop()
        {
            self.piles[to].push(partition);
            for (place, old, new) in [(from, most, most - 1), (to, least, least + 1)] {
                loads[self.readers[place]] = new;
                takers.remove(&(old, place));
                takers.insert((new, place));
                givers.remove(&(Reverse(old), place));
                givers.extend((!self.piles[place].is_empty()).then_some((Reverse(new), place)));
            }
            moves += 1;
        }
        moves
    }

    fn by_load(&self, loads: &[usize]) -> BTreeSet<(usize, usize)> {
        self.readers.iter().enumerate().map(|(place, reader)| (loads[*reader], place)).collect()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn demands(rng: &mut Rng, mut readers: impl FnMut(&mut Rng) -> Vec<usize>) -> Vec<Demand> {
        let demand = |topic| Demand {
            topic: Incarnation(topic),
            partitions: rng.i32(1..12),
            readers: readers(rng),
        };
        (0..4).map(demand).filter(|it| !it.readers.is_empty()).collect()
    }

    /// Checks that each partition goes to one member, which reads its topic.
    fn assign(assignor: Assignor, demands: &[Demand], last: &Shares) -> Shares {
        let shares = assignor.assign(demands, &Vec::from_iter(last));
        for demand in demands {
            for partition in demand.each() {
                let mut owners =
                    demand.readers.iter().filter(|it| shares[**it].contains(&partition));
                assert!(owners.next().is_some() && owners.next().is_none());
            }
        }
        let total = shares.iter().map(BTreeSet::len).sum::<usize>();
        assert_eq!(total, demands.iter().flat_map(Demand::each).count());
        shares
    }

    #[test]
    fn with_equal_subscriptions_only_a_newcomers_or_a_leavers_share_moves() {
        for seed in 0..100 {
            let mut shares = Vec::new();
            for members in (1..8).chain((1..7).rev()) {
                let all = demands(&mut Rng::with_seed(seed), |_| Vec::from_iter(0..members));
                let grows = members > shares.len();
                shares.resize(members, BTreeSet::new());
                let next = assign(Assignor::Uniform, &all, &shares);
                let sizes = || next.iter().map(BTreeSet::len);
                assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1, "seed {seed}");
                for (old, new) in shares.iter().zip(&next).take(members - usize::from(grows)) {
                    assert!(if grows { new.is_subset(old) } else { old.is_subset(new) }, "{seed}");
                }
                shares = next;
            }
        }
    }

    #[test]
    fn with_any_subscriptions_no_single_move_would_be_fairer_and_a_second_run_moves_nothing() {
        for seed in 0..200 {
            let (mut rng, mut shares) = (Rng::with_seed(seed), vec![BTreeSet::new(); 6]);
            for _ in 0..3 {
                let all = demands(&mut rng, |rng| (0..6).filter(|_| rng.bool()).collect());
                assign(Assignor::Range, &all, &shares);
                shares = assign(Assignor::Uniform, &all, &shares);
                for demand in &all {
                    let least = demand.readers.iter().map(|it| shares[*it].len()).min().unwrap();
                    let owns = |it: &&BTreeSet<_>| demand.each().any(|one| it.contains(&one));
                    assert!(shares.iter().filter(owns).all(|it| it.len() <= least + 1), "{seed}");
                }
                assert_eq!(assign(Assignor::Uniform, &all, &shares), shares, "seed {seed}");
            }
        }
    }
}
