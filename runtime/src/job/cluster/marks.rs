//! Watermarks that travel through repartition topics, behind the values that they vouch for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A promise that these shards send nothing older through these shuffles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub shards: Vec<u32>,
    /// A shuffle's [number](super::Cluster::promise_number), and its watermark.
    pub watermarks: Vec<(usize, i64)>,
}

/// The promises that have come through one partition: for each shuffle, each shard's latest.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Received(BTreeMap<usize, Vec<i64>>);

impl Received {
    pub fn add(&mut self, marks: &Marks, shards: u32) {
        for &(shuffle, ms) in &marks.watermarks {
            let latest = self.0.entry(shuffle).or_insert_with(|| vec![i64::MIN; shards as usize]);
            for &shard in &marks.shards {
                // An instance speaks for the slowest of its shards, so a new owner may promise less.
                latest
                    .get_mut(shard as usize)
                    .into_iter()
                    .for_each(|latest| *latest = ms.max(*latest));
            }
        }
    }

    pub fn watermark(&self, shuffle: usize) -> i64 {
        self.0.get(&shuffle).and_then(|latest| latest.iter().copied().min()).unwrap_or(i64::MIN)
    }

    /// One number stands for all shards if they agree.
    pub fn encode(&self) -> String {
        let shuffles = self.0.iter().map(|(shuffle, latest)| {
            let latest =
                if latest.iter().all(|ms| *ms == latest[0]) { &latest[..1] } else { latest };
            latest.iter().fold(shuffle.to_string(), |text, ms| format!("{text},{ms}"))
        });
        shuffles.collect::<Vec<_>>().join(";")
    }

    /// What cannot be read is left out, which only delays windows until the next promise.
    pub fn decode(text: &str, shards: u32) -> Self {
        let shuffles = text.split(';').filter_map(|part| {
            let mut numbers = part.split(',');
            let shuffle = numbers.next()?.parse().ok()?;
            let latest: Vec<i64> = numbers.map_while(|ms| ms.parse().ok()).collect();
            let latest = if latest.len() == 1 { latest.repeat(shards as usize) } else { latest };
            (latest.len() == shards as usize).then_some((shuffle, latest))
        });
        Self(shuffles.collect())
    }
}

#[test]
fn a_watermark_is_the_least_of_every_shards_greatest_promise() {
    let mut received = Received::default();
    received.add(&Marks { shards: vec![0, 2], watermarks: vec![(1, 50)] }, 3);
    assert_eq!(received.watermark(1), i64::MIN);
    received.add(&Marks { shards: vec![1, 2, 9], watermarks: vec![(1, 40)] }, 3);
    received.add(&Marks { shards: vec![1], watermarks: vec![(1, 70)] }, 3);
    assert_eq!((received.watermark(0), received.watermark(1)), (i64::MIN, 50));
    assert_eq!(Received::decode(&received.encode(), 3), received);
    received.add(&Marks { shards: vec![0, 1, 2], watermarks: vec![(1, 80)] }, 3);
    assert_eq!((&*received.encode(), Received::decode("1,80", 3)), ("1,80", received));
}
