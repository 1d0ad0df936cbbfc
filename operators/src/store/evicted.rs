//! Remembers which keys may have been evicted, so that a new key is not looked for in the local copy.

const BITS_PER_KEY: usize = 10;
/// Each filter is so many times as large as the one before, if there is room.
const GROWTH: usize = 4;
/// A filter with so many times its share of keys rules out too few to be worth its memory.
const MAX_OVERLOAD: usize = 4;

/// Bloom filters over the hashes of keys. Each key has its bits in one word.
pub(super) struct Evicted {
    filters: Vec<Vec<u64>>,
    /// How many keys the last one has.
    keys: usize,
}

#[inline]
fn place(filter: &[u64], hash: u32) -> (usize, u64) {
    let mixed = u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = [58, 52, 46, 40].into_iter().fold(0, |bits, at| bits | 1 << (mixed >> at & 63));
    (((u64::from(hash) * filter.len() as u64) >> 32) as usize, bits)
}

impl Evicted {
    /// For a slice that has so many keys, and has evicted none.
    pub fn new(keys: usize) -> Self {
        Self { filters: vec![vec![0; 1 + GROWTH * keys * BITS_PER_KEY / 64]], keys: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.filters.iter().map(|filter| size_of_val(&filter[..])).sum()
    }

    #[inline]
    pub fn may_have(&self, hash: u32) -> bool {
        self.filters.iter().fold(false, |found, filter| {
            let (word, bits) = place(filter, hash);
            found | (filter[word] & bits == bits)
        })
    }

    /// Adds keys, or gives up if that would take more than `max_bytes`.
    pub fn with(mut self, hashes: &[u32], max_bytes: usize) -> Option<Self> {
        let words = self.filters.last()?.len();
        let (share, room) = (words * 64 / BITS_PER_KEY, max_bytes.checked_sub(self.bytes())? / 8);
        if self.keys > share && room >= words {
            self.filters.push(vec![0; room.min(words * GROWTH)]);
            self.keys = 0;
        } else if self.keys > share * MAX_OVERLOAD {
            return None;
        }
        for &hash in hashes {
            if !self.may_have(hash) {
                let filter = self.filters.last_mut()?;
                let (word, bits) = place(filter, hash);
                filter[word] |= bits;
                self.keys += 1;
            }
        }
        Some(self)
    }
}

#[test]
fn it_has_all_its_keys_and_few_others_until_it_gives_up() {
    let (mut rng, mut evicted, mut all) = (fastrand::Rng::with_seed(1), Evicted::new(500), vec![]);
    loop {
        let hashes = Vec::from_iter((0..500).map(|_| rng.u32(..)));
        let Some(more) = evicted.with(&hashes, 40_000) else { break };
        all.extend(hashes);
        evicted = more;
        assert!(evicted.bytes() <= 40_000);
        if all.len() == 25_000 {
            assert!(all.iter().all(|&hash| evicted.may_have(hash)));
            assert!((0..1000).filter(|_| evicted.may_have(rng.u32(..))).count() < 100);
        }
    }
    assert!((80_000..200_000).contains(&all.len()), "{}", all.len());
}
