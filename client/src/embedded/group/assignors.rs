//! Sharing partitions out among a group's members, which its leader does. No I/O.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::encoding::Subscription;
use crate::reading::Assignor;
use crate::topic::TopicPartition;

/// How many partitions each topic has, for those that exist.
pub(super) type Sizes = BTreeMap<Arc<str>, u32>;

/// The partitions of each member, in the members' order.
pub(super) type Shares = Vec<BTreeSet<TopicPartition>>;

pub(super) fn assign(assignor: Assignor, members: &[Subscription], sizes: &Sizes) -> Shares {
    match assignor {
        Assignor::Range => range(members, sizes),
        Assignor::CooperativeSticky => cooperative_sticky(members, sizes),
    }
}

fn readers(members: &[Subscription], topic: &str) -> Vec<usize> {
    (0..members.len()).filter(|member| members[*member].topics.contains(topic)).collect()
}

fn range(members: &[Subscription], sizes: &Sizes) -> Shares {
    let mut shares = vec![BTreeSet::new(); members.len()];
    for (topic, size) in sizes {
        let readers = readers(members, topic);
        let mut left = 0..*size;
        for (served, member) in readers.iter().enumerate() {
            let count = left.len().div_ceil(readers.len() - served);
            let run = left.by_ref().take(count);
            shares[*member].extend(run.map(|number| TopicPartition::new(topic.clone(), number)));
        }
    }
    shares
}

/// A partition that changes hands goes to nobody at first. Its owner then gives it up and joins
/// again, and the next generation hands it on.
fn cooperative_sticky(members: &[Subscription], sizes: &Sizes) -> Shares {
    let owners = owners(members);
    // In each, what the member owns comes first, so that it is the last to be moved.
    let mut plan = vec![Vec::new(); members.len()];
    let mut free = Vec::new();
    for (topic, size) in sizes {
        let mut unclaimed = Vec::new();
        for partition in (0..*size).map(|number| TopicPartition::new(topic.clone(), number)) {
            match owners.get(&partition) {
                Some(&Some(owner)) if members[owner].topics.contains(topic) => {
                    plan[owner].push(partition);
                }
                _ => unclaimed.push(partition),
            }
        }
        free.push((readers(members, topic), unclaimed));
    }
    // Topics with the fewest readers have the least choice, and go first.
    free.sort_by_key(|(readers, _)| readers.len());
    for (readers, partitions) in free {
        for partition in partitions {
            if let Some(lightest) = readers.iter().min_by_key(|member| plan[**member].len()) {
                plan[*lightest].push(partition);
            }
        }
    }
    balance(members, &mut plan);
    let shares = plan.into_iter().enumerate().map(|(member, share)| {
        let may_have = |it: &_| owners.get(it).is_none_or(|owner| *owner == Some(member));
        share.into_iter().filter(may_have).collect()
    });
    shares.collect()
}

/// Who has the latest claim to each partition that is claimed: `None` if two tie.
fn owners(members: &[Subscription]) -> BTreeMap<TopicPartition, Option<usize>> {
    let mut claims = BTreeMap::new();
    for (member, Subscription { owned, generation, .. }) in members.iter().enumerate() {
        for partition in owned {
            let ours = (*generation, Some(member));
            claims
                .entry(partition.clone())
                .and_modify(|best: &mut (i32, _)| match generation.cmp(&best.0) {
                    Ordering::Greater => *best = ours,
                    Ordering::Equal => best.1 = None,
                    Ordering::Less => {}
                })
                .or_insert(ours);
        }
    }
    claims.into_iter().map(|(partition, (_, owner))| (partition, owner)).collect()
}

/// Moves partitions from the heaviest members to the lightest while that evens them out.
fn balance(members: &[Subscription], plan: &mut [Vec<TopicPartition>]) {
    let mut by_load: BTreeSet<_> = plan.iter().map(Vec::len).zip(0..).collect();
    loop {
        let found = by_load.iter().rev().find_map(|&(heavy_load, heavy): &(usize, usize)| {
            let mut lighter = by_load.iter().take_while(|(load, _)| load + 1 < heavy_load);
            lighter.find_map(|&(_, light)| {
                let reads = |it: &TopicPartition| members[light].topics.contains(it.topic());
                Some((heavy, light, plan[heavy].iter().rposition(reads)?))
            })
        });
        let Some((heavy, light, at)) = found else { return };
        by_load.remove(&(plan[heavy].len(), heavy));
        by_load.remove(&(plan[light].len(), light));
        let partition = plan[heavy].remove(at);
        plan[light].push(partition);
        by_load.extend([(plan[heavy].len(), heavy), (plan[light].len(), light)]);
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn member(topics: &[&str], owned: &[u32], generation: i32) -> Subscription {
        let owned = owned.iter().map(|number| TopicPartition::new("a", *number)).collect();
        Subscription { topics: topics.iter().map(|it| (*it).into()).collect(), owned, generation }
    }

    fn shown(assignor: Assignor, members: &[Subscription], sizes: &[(&str, u32)]) -> String {
        let sizes = sizes.iter().map(|(topic, size)| ((*topic).into(), *size)).collect();
        format!("{:?}", assign(assignor, members, &sizes))
    }

    #[test]
    fn range_gives_each_reader_a_run_and_the_first_the_remainder() {
        let members = [&["a", "b"][..], &["a"], &["a", "b", "gone"]].map(|it| member(it, &[], -1));
        assert_eq!(
            shown(Assignor::Range, &members, &[("a", 5), ("b", 1)]),
            "[{a-0, a-1, b-0}, {a-2, a-3}, {a-4}]"
        );
    }

    #[test]
    fn a_later_claim_wins_and_a_tie_waits() {
        let members =
            [member(&["a"], &[0, 2], 1), member(&["a"], &[0, 1], 2), member(&["a"], &[1], 2)];
        assert_eq!(shown(Assignor::CooperativeSticky, &members, &[("a", 3)]), "[{a-2}, {a-0}, {}]");
    }

    /// Rebalances until nothing is withheld, and gives the number of partitions that were revoked.
    fn settle(members: &mut [Subscription], sizes: &Sizes, seed: u64) -> usize {
        let mut revoked = 0;
        for _ in 0..4 {
            let shares = cooperative_sticky(members, sizes);
            let held: BTreeSet<_> = members.iter().flat_map(|it| it.owned.clone()).collect();
            let before = revoked;
            for (member, share) in members.iter_mut().zip(shares) {
                let mut gained = share.difference(&member.owned);
                assert!(gained.all(|it| !held.contains(it)), "two owners, seed {seed}");
                assert!(share.iter().all(|it| member.topics.contains(it.topic())), "seed {seed}");
                revoked += member.owned.difference(&share).count();
                member.owned = share;
            }
            if revoked == before {
                let read = sizes.iter().filter(|(topic, _)| !readers(members, topic).is_empty());
                let owned: Vec<_> = members.iter().flat_map(|it| &it.owned).collect();
                let counts = (owned.len(), BTreeSet::from_iter(owned).len());
                let wanted = read.map(|(_, size)| *size as usize).sum();
                assert_eq!(counts, (wanted, wanted), "seed {seed}");
                return revoked;
            }
        }
        panic!("the group does not settle, seed {seed}");
    }

    #[test]
    fn sticky_shares_are_whole_disjoint_and_even_and_move_no_more_than_they_must() {
        for seed in 0..400 {
            let (mut rng, alike) = (Rng::with_seed(seed), seed % 2 == 0);
            let sizes: Sizes = ["a", "b", "c"].map(|it| (it.into(), rng.u32(1..12))).into();
            let mut members = Vec::<Subscription>::new();
            for _ in 0..12 {
                if members.len() > 1 && rng.u8(..3) == 0 {
                    members.swap_remove(rng.usize(..members.len()));
                    let revoked = settle(&mut members, &sizes, seed);
                    assert!(!alike || revoked == 0, "seed {seed}");
                } else {
                    let topics = sizes.keys().filter(|_| alike || rng.bool()).cloned().collect();
                    members.push(Subscription { topics, ..Subscription::default() });
                    let revoked = settle(&mut members, &sizes, seed);
                    let fair = sizes.values().sum::<u32>() as usize / members.len();
                    assert!(!alike || members.len() == 1 || revoked == fair, "seed {seed}");
                }
                let loads = || members.iter().map(|it| it.owned.len());
                assert!(!alike || loads().max() <= loads().min().map(|it| it + 1), "seed {seed}");
            }
        }
    }
}
