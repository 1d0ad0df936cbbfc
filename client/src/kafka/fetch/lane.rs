//! What has been fetched ahead in one partition. No I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::backend::Fetched;
use crate::error::{Error, Result};
use crate::kafka::fault::Fault;
use crate::reading::{FetchedBatch, Isolation};

/// After this long without news, the partition's end is asked for. That is how a quiet partition
/// is told from a cluster that is gone.
const SILENCE: Duration = Duration::from_secs(2);

/// A window on a partition, from the position last asked for up to `next`. Reading leaves it as
/// it is, so an answer that is dropped loses nothing.
pub(super) struct Lane {
    /// Tells it from the partition's earlier lanes, whose news is void.
    pub id: u64,
    pub opened_at: Instant,
    pub asked_at: Instant,
    heard_at: Instant,
    origin: i64,
    start: i64,
    pub next: i64,
    batches: VecDeque<FetchedBatch>,
    pub bytes: usize,
    /// A lower bound on how far the partition can be read, once it has been asked for.
    end: Option<i64>,
    /// The value of `next` for which `end` is as good as can be known.
    end_holds_at: i64,
    high_watermark: i64,
    is_measuring: bool,
    /// What stopped the fetching at `next`.
    pub fault: Option<Fault>,
    pub failure: Option<Error>,
}

/// What one look at librdkafka's queue found.
#[derive(Default)]
pub(super) struct News {
    pub batches: Vec<FetchedBatch>,
    pub next: i64,
    pub is_at_end: bool,
    pub high_watermark: i64,
    pub fault: Option<Fault>,
}

impl Lane {
    pub fn new(id: u64, position: i64, now: Instant) -> Self {
        Self {
            id,
            opened_at: now,
            asked_at: now,
            heard_at: now,
            origin: position,
            start: position,
            next: position,
            batches: VecDeque::new(),
            bytes: 0,
            end: None,
            end_holds_at: -1,
            high_watermark: -1,
            is_measuring: false,
            fault: None,
            failure: None,
        }
    }

    pub fn covers(&self, position: i64) -> bool {
        (self.start..=self.next).contains(&position)
    }

    /// Drops what lies before a position that it covers.
    pub fn move_to(&mut self, position: i64) {
        self.start = position;
        while let Some(batch) = self.batches.pop_front_if(|it| it.next_offset() <= position) {
            self.bytes -= batch.end();
        }
    }

    pub fn add(&mut self, news: News, now: Instant) {
        if news.next > self.next {
            (self.next, self.heard_at) = (news.next, now);
        }
        if news.is_at_end {
            self.end_holds_at = self.next;
        }
        self.bytes += news.batches.iter().map(FetchedBatch::end).sum::<usize>();
        self.batches.extend(news.batches);
        self.high_watermark = news.high_watermark;
        self.fault = news.fault;
    }

    pub fn can_move(&self) -> bool {
        self.next > self.start
    }

    /// Whether it has yet to get anywhere.
    pub fn is_new(&self) -> bool {
        self.next == self.origin
    }

    pub fn is_measured(&self) -> bool {
        self.end.is_some()
    }

    /// librdkafka tells the high watermark of each fetch, but not the last stable offset. So what
    /// lies between may be readable or may be an open transaction's.
    pub fn is_end_in_doubt(&self, isolation: Isolation) -> bool {
        isolation == Isolation::ReadCommitted
            && self.high_watermark > self.next
            && self.end <= Some(self.next)
            && self.end_holds_at != self.next
    }

    /// How far the partition can be read. In doubt, it errs towards there being more.
    pub fn end(&self, isolation: Isolation) -> i64 {
        let known = self.end.unwrap_or(0).max(self.next);
        match isolation == Isolation::ReadUncommitted || self.is_end_in_doubt(isolation) {
            true => known.max(self.high_watermark),
            false => known,
        }
    }

    /// Whether its end must be asked for now. The answer goes to [`measured`](Self::measured).
    pub fn start_measuring(&mut self, isolation: Isolation, now: Instant) -> bool {
        let is_due = !self.is_measured()
            || self.is_end_in_doubt(isolation)
            || !self.can_move() && now.saturating_duration_since(self.heard_at) >= SILENCE;
        is_due && !std::mem::replace(&mut self.is_measuring, true)
    }

    /// Takes the end that was asked for when the lane had reached `next`.
    pub fn measured(&mut self, end: Result<i64>, next: i64, now: Instant) {
        (self.is_measuring, self.heard_at) = (false, now);
        match end {
            Ok(end) => {
                self.end = Some(end);
                self.end_holds_at = self.end_holds_at.max(next);
            }
            Err(error) => self.failure = Some(error),
        }
    }

    /// The batches from the start on, up to `limit` bytes and while `budget` lasts.
    pub fn read(&self, limit: usize, budget: &mut usize, isolation: Isolation) -> Result<Fetched> {
        let mut fetched = Fetched {
            batches: Vec::new(),
            next_offset: self.next,
            end_offset: self.end(isolation),
        };
        let mut size = 0;
        for batch in &self.batches {
            let Some(batch) = batch.clone().starting_at(self.start)? else { continue };
            if *budget == 0 || size >= limit {
                fetched.next_offset = batch.first_offset();
                break;
            }
            size += batch.end() - batch.start();
            *budget = budget.saturating_sub(batch.end() - batch.start());
            fetched.batches.push(batch);
        }
        Ok(fetched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMITTED: Isolation = Isolation::ReadCommitted;

    #[test]
    fn an_old_end_does_not_hide_records_that_came_since() {
        let now = Instant::now();
        let mut lane = Lane::new(0, 0, now);
        assert!(lane.start_measuring(COMMITTED, now));
        lane.measured(Ok(10), 0, now);
        lane.add(News { next: 10, high_watermark: 20, ..News::default() }, now);
        assert_eq!(lane.end(COMMITTED), 20);

        // They turn out to be an open transaction's.
        assert!(lane.start_measuring(COMMITTED, now));
        lane.measured(Ok(10), 10, now);
        assert_eq!(lane.end(COMMITTED), 10);
        assert!(!lane.start_measuring(COMMITTED, now));
    }
}
