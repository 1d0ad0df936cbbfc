//! Decides which slices are cut down, read back into memory, or saved.

use std::cmp::Reverse;

use crate::shard::SliceUse;

/// The most changelog that a restart reads on top of the local copies: about 700,000 small records.
const MAX_UNSAVED_BYTES: usize = 32 << 20;
/// Less changelog than this is read too quickly to be worth a copy.
const MIN_COPIED_BYTES: usize = 256 << 10;

/// If the slices are over the budget, the size that each is to be brought down to.
pub(crate) fn evictions(slices: &[SliceUse], budget: usize) -> Option<Vec<usize>> {
    let sizes = slices.iter().map(|slice| slice.memory.memory_bytes);
    // An eviction visits every entry of a slice, so it makes room for many rounds at once.
    (sizes.clone().sum::<usize>() > budget).then(|| caps(slices, sizes, budget / 4 * 3))
}

/// Whether each slice has more of its copy to read into memory, and would fit there whole.
pub(crate) fn loadable(slices: &[SliceUse], budget: usize) -> Vec<bool> {
    let sizes = slices.iter().map(|SliceUse { memory, copied, .. }| {
        let lacking = copied.unwrap_or(0).saturating_sub(memory.entries);
        memory.memory_bytes + if memory.is_whole { 0 } else { lacking * memory.entry_bytes }
    });
    let caps = caps(slices, sizes.clone(), budget);
    let fits = sizes.zip(caps).map(|(size, cap)| size <= cap);
    slices.iter().zip(fits).map(|(slice, fits)| slice.memory.is_loading && fits).collect()
}

/// If a restart would have too much to read, which slices to save: the fewest that end that.
pub(crate) fn longest_tails(slices: &[SliceUse]) -> Option<Vec<bool>> {
    let mut unsaved: usize = slices.iter().map(|slice| slice.unsaved_bytes).sum();
    if unsaved <= MAX_UNSAVED_BYTES {
        return None;
    }
    let (mut order, mut chosen) = (Vec::from_iter(0..slices.len()), vec![false; slices.len()]);
    order.sort_by_key(|&index| Reverse(slices[index].unsaved_bytes));
    for index in order {
        chosen[index] = unsaved > MAX_UNSAVED_BYTES;
        unsaved -= slices[index].unsaved_bytes;
    }
    Some(chosen)
}

/// Whether a slice has a copy that is behind, or has changed enough to get one.
pub(crate) fn is_behind(slice: &SliceUse) -> bool {
    slice.unsaved_bytes >= if slice.copied.is_some() { 1 } else { MIN_COPIED_BYTES }
}

/// The largest sizes that slices can be cut down to with their total within `room`. A slice whose
/// lookups all hit gets four times the share of one whose lookups all miss.
fn caps(slices: &[SliceUse], sizes: impl Iterator<Item = usize>, room: usize) -> Vec<usize> {
    let weight = |slice: &SliceUse| {
        let (hits, misses) = (slice.memory.hits as f64, slice.memory.misses as f64);
        1.0 + 3.0 * (hits + 1.0) / (hits + misses + 1.0)
    };
    let level = level(sizes.map(|size| size as f64).zip(slices.iter().map(weight)).collect(), room);
    slices.iter().map(|slice| (level * weight(slice)) as usize).collect()
}

/// The room for each unit of weight, when what needs less than its share leaves the rest to others.
fn level(mut sizes_and_weights: Vec<(f64, f64)>, room: usize) -> f64 {
    sizes_and_weights.sort_unstable_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let mut room = room as f64;
    let mut weights: f64 = sizes_and_weights.iter().map(|(_, weight)| weight).sum();
    for (size, weight) in sizes_and_weights {
        if size / weight > room / weights {
            return room / weights;
        }
        (room, weights) = (room - size, weights - weight);
    }
    f64::INFINITY
}

#[test]
fn small_slices_stay_whole_and_large_ones_share_the_rest_by_weight() {
    assert_eq!(level(vec![(500.0, 1.0), (10.0, 1.0), (900.0, 3.0), (30.0, 2.0)], 240), 50.0);
    assert_eq!(level(vec![(10.0, 1.0), (30.0, 1.0)], 240), f64::INFINITY);
}
