//! How many records a sink is given at a time.

use std::time::Duration;

const MAX_BATCH_RECORDS: usize = 8192;

#[derive(Default)]
pub(super) struct Pace {
    /// The size that follows a batch which took too long, and how long that took.
    timely: Option<(usize, Duration)>,
    /// The size that leads to a refused record, and how many records may still hold that one.
    searching: Option<(usize, usize)>,
}

impl Pace {
    pub fn records(&self) -> usize {
        let limits = [self.timely.map(|it| it.0), self.searching.map(|it| it.0)];
        limits.into_iter().flatten().fold(MAX_BATCH_RECORDS, usize::min).max(1)
    }

    pub fn timed_out(&mut self, records: usize, time: Duration) {
        self.timely = Some((records / 2, time));
    }

    /// Batches grow only while they are far from the limit, since each timeout costs a transaction.
    pub fn took(&mut self, records: usize, time: Duration) {
        if let Some((size, limit)) = &mut self.timely
            && records >= *size
            && time < *limit / 4
        {
            *size = (*size * 2).clamp(2, MAX_BATCH_RECORDS);
        }
    }

    /// One of the next `suspects` records is refused.
    pub fn search(&mut self, size: usize, suspects: usize) {
        self.searching = Some((size, suspects));
    }

    pub fn passed(&mut self, records: usize) {
        self.searching =
            self.searching.filter(|it| it.1 > records).map(|(size, left)| (size, left - records));
    }
}
