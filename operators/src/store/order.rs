//! Compares keys a word at a time. They are short, so a call to `memcmp` would take longer than its work.

use std::cmp::Ordering;

use super::KeyBytes;

/// A key in a slice's order.
#[derive(PartialEq, Eq)]
pub(super) struct Sorted(pub KeyBytes);

impl Sorted {
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        Self(KeyBytes::from_slice(key))
    }
}

impl Ord for Sorted {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(&self.0, &other.0)
    }
}

impl PartialOrd for Sorted {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[inline(always)]
pub(super) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    let len = a.len().min(b.len());
    let (common_a, common_b) = (&a[..len], &b[..len]);
    let order = match common_a.last_chunk().zip(common_b.last_chunk()) {
        Some(last) => {
            let mut words = common_a.as_chunks().0.iter().zip(common_b.as_chunks().0);
            let (a, b) = words.find(|(a, b)| a != b).unwrap_or(last);
            u64::from_be_bytes(*a).cmp(&u64::from_be_bytes(*b))
        }
        None => common_a.iter().cmp(common_b),
    };
    order.then(a.len().cmp(&b.len()))
}

#[inline(always)]
pub(super) fn same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}

#[test]
fn they_agree_with_slices() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let a = Vec::from_iter((0..rng.usize(1..30)).map(|_| rng.u8(..)));
        let mut b = a.clone();
        b[rng.usize(..a.len())] = rng.u8(..2) * 200;
        b.resize(if rng.bool() { a.len() } else { rng.usize(..30) }, 0);
        assert_eq!((compare(&a, &b), same(&a, &b)), (a.cmp(&b), a == b), "{a:?} {b:?}");
        assert!(compare(&a, &a).is_eq() && same(&a, &a));
    }
}
